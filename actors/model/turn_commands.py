"""What a Turn asks of its session. A Turn never writes to the store itself."""

from typing import Generic, Literal, TypeVar

from actors.model.commands import Command
from actors.model.inputs import Inbound
from actors.model.session import Child
from actors.model.transcript import Entry, Usage
from actors.model.value import Value

T = TypeVar("T")


class FromTurn(Command[T], Generic[T], frozen=True):
    """One of the commands below, with the number of the attempt that sent it."""

    attempt: int
    command: Command[T]


class Record(Command[Entry], frozen=True):
    """Add an entry to the transcript. The answer is the entry as it was stored."""

    entry: Entry


class Steer(Command[None], frozen=True):
    """Take the waiting messages that may join this turn into it."""


class BackendStarted(Command[None], frozen=True):
    """The model has really begun, which refreshes the turn's recovery budget."""


class Spend(Command[None], frozen=True):
    """Count tokens that belong to no entry."""

    usage: Usage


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


class AttemptEnded(Command[None], frozen=True):
    """The Turn's task has exited. `result` is None if it was cancelled.

    `said_early` holds what the model said before its tool calls.
    """

    attempt: int
    result: Entry | Failure | None
    backend_started: bool = False
    said_early: tuple[Entry, ...] = ()
