"""What a Turn asks of its session. A Turn never writes to the store itself."""

from typing import Generic, Literal, TypeVar

from actors.model.attachments import Attachment
from actors.model.commands import Command
from actors.model.inputs import Inbound
from actors.model.outbox import OutboxRow
from actors.model.records import StepRecord
from actors.model.session import Child
from actors.model.transcript import Entry, ToolCall
from actors.model.value import Value
from actors.model.waits import Approval, WaitKind

T = TypeVar("T")


class FromTurn(Command[T], Generic[T], frozen=True):
    """One of the commands below, with the number of the attempt that sent it."""

    attempt: int
    command: Command[T]


class OpenWait(Command[None], frozen=True):
    """Begin the wait `name` of `call`, the model's call. `tool` is that call or one nested in it, whichever waits.

    `label` is the name that `wait_for` was given.
    """

    call: ToolCall
    call_id: str
    name: str
    kind: WaitKind
    tool: ToolCall
    label: str = ""
    timeout_s: float | None = None
    child: Child | None = None
    client_calls: tuple[ToolCall, ...] = ()
    approval: Approval | None = None


class Record(Command[Entry], frozen=True):
    """Add an entry to the transcript, along with the approvals that its calls need. The answer is the stored entry."""

    entry: Entry
    approvals: tuple[OpenWait, ...] = ()


class RecordSteps(Command[None], frozen=True):
    steps: tuple[StepRecord, ...]


class SendToChat(Command[None], frozen=True):
    """Put a tool's message into the outbox, along with the `record` that this was done."""

    row: OutboxRow
    fingerprint: str
    record: StepRecord
    blobs: tuple[Attachment, ...] = ()
    """The row's files, with their data."""
    tag: str = ""
    """What a reply tag in its text named."""


class KeepFile(Command[None], frozen=True):
    """Record what became of a message's next file, and keep its bytes if they came. `tell` is sent to the chat."""

    notice: Entry
    blob: Attachment | None = None
    tell: str = ""


class BeginPreview(Command[None], frozen=True):
    """Put a preview into the outbox, unless the turn has one."""

    text: str
    verbatim: bool = False


class HandOff(Command[None], frozen=True):
    agent: str


class Steer(Command[None], frozen=True):
    """Take the waiting messages that may join this turn into it."""


class BackendStarted(Command[None], frozen=True):
    """The model has really begun, which refreshes the turn's recovery budget."""


class CommitCharges(Command[None], frozen=True):
    """Commit the attempt's charges, which would otherwise wait for the next change."""


class KeepBackendSession(Command[None], frozen=True):
    """Remember a CLI backend's own id for this conversation."""

    backend: str
    session: str


class DropSignatures(Command[None], frozen=True):
    """Leave the signed blocks of all entries so far out of later requests, since the model refused them."""


class MarkFlushed(Command[None], frozen=True):
    """Note that the memory flush before the next compaction has been tried."""


class AnnounceCompaction(Command[None], frozen=True):
    phase: Literal["start", "failed"]
    text: str


class MoveBoundary(Command[None], frozen=True):
    """Let `summary` stand in for the entries before `first_kept`. The context then holds about `tokens`."""

    summary: Entry
    first_kept: int
    tokens: int


class CarryOver(Command[None], frozen=True):
    """End the try to summarise the generation before a reset. `entry` is the summary, or says why there is none."""

    entry: Entry | None


class ExpectChild(Command[None], frozen=True):
    """Delegate a run: send `inbound`, and accept the report of its result."""

    child: Child
    inbound: Inbound


class SettleChild(Command[None], frozen=True):
    """A tool has the delegated run's result, so no report is wanted."""

    child: Child


class Failure(Value, frozen=True):
    """Why an attempt has no reply. `in_backend` is set if the model could not be made to answer.

    A `transient` failure is worth waiting out. `withdraws` lists the runs whose messages the model rejected.
    """

    error: str
    in_backend: bool = False
    transient: bool = False
    retry_after_s: float | None = None
    withdraws: tuple[str, ...] = ()


class Parking(Value, frozen=True):
    """An attempt has ended because all of its open calls wait. `blocked_on` has a call id and a name for each wait."""

    blocked_on: tuple[tuple[str, str], ...]


AttemptResult = Entry | Failure | Parking


class AttemptEnded(Command[None], frozen=True):
    """The Turn's task has exited. `result` is None if it was cancelled.

    `said_early` holds what the model said before its tool calls.
    """

    attempt: int
    result: AttemptResult | None
    backend_started: bool = False
    said_early: tuple[Entry, ...] = ()
