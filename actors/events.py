"""What a host tells its listeners. All but `Delta` and `Reasoning` follow the commit that they report."""

from typing import Literal

from actors.model.addresses import Address, Route
from actors.model.inputs import Outcome
from actors.model.session import SessionRow
from actors.model.spending import Spending
from actors.model.transcript import Entry, ToolCall, Usage
from actors.model.value import Value
from actors.model.waits import Wait, WaitEnd


class Event(Value, frozen=True):
    """Something happened in the session at `address`. New kinds may be added in any release."""

    address: Address


class _Numbered(Event, frozen=True, kw_only=True):
    id: str = ""


class RunEvent(_Numbered, frozen=True):
    """Something happened to these runs. Inputs that share a turn are listed together, oldest first.

    `Run.events` gives each an `id`, from which it can resume. Those of `Host.listen` have none.
    """

    run_ids: tuple[str, ...]


class TurnStarted(RunEvent, frozen=True):
    """A turn began, or began again after an interruption."""

    recovered: bool
    route: Route | None = None
    """Where a person waits for its reply."""


class Delta(RunEvent, frozen=True):
    """Provisional text of the reply: `text` is all of it so far, and `added` its new end.

    With `replace`, the text starts over, as it does after a tool call or a retry.
    """

    text: str
    added: str
    replace: bool = False


class Reasoning(RunEvent, frozen=True):
    """The model's reasoning in one call, with the fields of a `Delta`. It is not stored, so it cannot be read later.

    It is published only if the session's `reasoning` is on, and given only to listeners and readers that ask for it.
    """

    text: str
    added: str
    replace: bool = False


class ToolStarted(RunEvent, frozen=True):
    """A tool call is committed and about to run."""

    call: ToolCall
    parent_call: str = ""
    seq: int = 0
    """The entry that holds the call."""
    index: int = 0
    """Its place among that entry's calls."""
    text: str = ""
    """With an entry's first call: what the model said before it."""
    usage: Usage | None = None
    """With an entry's first call: that of the model call which made it."""


class ClientCalled(RunEvent, frozen=True):
    """The model has called tools that the sender runs. Give their results to `Run.give_results`, with `wait_id`.

    It follows the `ToolStarted` of each call in the entry `seq`.
    """

    wait_id: str
    calls: tuple[ToolCall, ...]
    seq: int


class ToolEnded(RunEvent, frozen=True):
    """A tool's result is committed."""

    result: Entry


class Compacting(RunEvent, frozen=True):
    """Compaction of the session's history started, ended or failed."""

    phase: Literal["start", "end", "failed"]


class Waiting(RunEvent, frozen=True):
    """The model is unavailable, and the turn waits for it until `until`. `text` says so to the sender."""

    text: str
    until: int


class WaitOpened(RunEvent, frozen=True):
    """A call has begun to wait, for an approval or for whatever else `wait` says."""

    wait: Wait


class WaitClosed(RunEvent, frozen=True):
    """A wait is over. For an approval that was resolved, `approved` says which way."""

    wait: Wait
    how: WaitEnd
    approved: bool | None = None
    always: bool = False


class Parked(RunEvent, frozen=True):
    """The turn does nothing more until one of `waits` is over."""

    waits: tuple[Wait, ...]


class Resumed(RunEvent, frozen=True):
    """A parked turn goes on. `route` is where a person waits for its reply."""

    route: Route | None = None


class HandedOff(RunEvent, frozen=True):
    """`agent` runs the rest of the turn, and the session's later ones."""

    agent: str


class ModelCalled(Event, frozen=True):
    """A call to `model` for these runs has ended. It is not stored, and only `Host.listen` gives it.

    `error` is the failure's code, and is empty if the model answered. `usage` is None unless the model reported it.
    """

    run_ids: tuple[str, ...]
    agent: str
    model: str
    started_at: int
    seconds: float
    usage: Usage | None = None
    error: str = ""


class Spent(Event, frozen=True):
    """One call to `model` has been counted. Only `Host.listen` gives it."""

    model: str
    spending: Spending


class Ended(RunEvent, frozen=True):
    """A run's last event."""

    outcome: Outcome


class Stored(Event, frozen=True):
    """An entry was added to the transcript of `session_id`."""

    entry: Entry
    session_id: str
    row: SessionRow


class Changed(Event, frozen=True):
    """The session's row changed for `reason`. `row` is None once it is deleted."""

    reason: str
    row: SessionRow | None


class Swept(Event, frozen=True):
    """Maintenance archived or removed sessions of this agent. The address has no key."""


class Committed(Event, frozen=True):
    """The agent's Writer took `seconds` over a batch of this many changes. The address has no key."""

    changes: int
    seconds: float
