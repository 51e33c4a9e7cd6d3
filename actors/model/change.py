"""What is written to a store in one transaction, and what the Writer announces afterwards."""

from collections.abc import Sequence
from typing import Literal

from actors.model.inputs import Input, Outcome
from actors.model.media import StoredFile
from actors.model.outbox import OutboxRow
from actors.model.records import StepRecord, StoredWait
from actors.model.session import Notice, SessionRow
from actors.model.side_notes import SideNote
from actors.model.spending import Charge
from actors.model.timers import Timer
from actors.model.transcript import Entry, Generation
from actors.model.value import Value


class OverheardRow(Value, frozen=True):
    """It replaces the chat's row with the same id. The chat then keeps its newest `keep` rows."""

    key: str
    chat: str
    id: str
    keep: int
    forget_before: int
    input: Input


class Change(Value, frozen=True):
    """One state change of one session, and so one transaction."""

    key: str
    row: SessionRow | None
    """The session's row from now on; None if it has none."""
    claim: str | None = None
    """A run id that must be new. If it is not, nothing is written."""
    accepted: tuple[Input, ...] = ()
    ended: tuple[tuple[Input, Outcome], ...] = ()
    entries: tuple[tuple[str, Entry], ...] = ()
    side_notes: tuple[SideNote, ...] = ()
    generations: tuple[Generation, ...] = ()
    copy_from: str | None = None
    """A generation whose first entries are copied into the row's, up to where this change's own begin."""
    notices: tuple[Notice, ...] = ()
    heard: tuple[Notice, ...] = ()
    forget_notices: bool = False
    overheard: OverheardRow | None = None
    overheard_taken: str = ""
    """The chat whose overheard rows have gone into an input."""
    outbox: tuple[OutboxRow, ...] = ()
    files: tuple[StoredFile, ...] = ()
    timers_set: tuple[Timer, ...] = ()
    timers_cleared: tuple[Timer, ...] = ()
    waits: tuple[StoredWait, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    keep_steps_of: tuple[str, ...] | None = None
    """If set, the session's steps are deleted, but for those of these calls."""
    parked: bool = False
    was_parked: bool = False
    charges: tuple[Charge, ...] = ()
    deleted: bool = False
    erased: bool = False
    """The record of the deletion is not to hold the key."""
    at: int = 0
    count_change: int = 0
    """What the change adds to the number of unarchived sessions."""
    reason: str = ""


class Committed(Value, frozen=True):
    """The Writer has committed a transaction. The outbox rows and timers include those of the `changes`."""

    changes: Sequence[Change] = ()
    outbox: Sequence[OutboxRow] = ()
    timers_set: Sequence[Timer] = ()
    timers_cleared: Sequence[Timer] = ()
    seconds: float = 0


CheckpointResult = Literal["truncated", "complete", "blocked", "failed"]


class Checkpointed(Value, frozen=True):
    """The Writer has tried a checkpoint. `sequence` is its place among the Writer's transactions."""

    sequence: int
    result: CheckpointResult
    wal_before: int = 0
    wal_after: int = 0

    @property
    def complete(self) -> bool:
        return self.result in ("truncated", "complete")
