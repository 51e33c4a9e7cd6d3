"""What a step of the session machine asks its actor to do, once the step's change is committed."""

from actors.core.session.recovery import is_quarantined
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.timers import Timer
from actors.model.value import Value


class SlotKind(Value, frozen=True):
    """Which limits a turn's slot counts against, and in which lane it waits."""

    subagent: bool = False
    resuming: bool = False
    quarantined: bool = False


def slot_for(row: SessionRow | None, first: Input | None = None) -> SlotKind:
    """The slot that the session's next attempt needs. `first` is the input that is about to create the session."""
    if row is None:
        return SlotKind(subagent=bool(first and first.delegation and first.delegation.lineage))
    subagent = bool(row.lineage)
    if row.turn is None:
        return SlotKind(subagent)
    return SlotKind(subagent, resuming=True, quarantined=is_quarantined(row.turn))


class TakeSlot(Value, frozen=True):
    """Queue for a slot, unless already queued for this kind. `SlotGranted` follows."""

    kind: SlotKind


class ReleaseSlot(Value, frozen=True):
    """Give up any slot or place in its queue, along with the attempt that has ended."""


class StartAttempt(Value, frozen=True):
    """Run the open turn in a task of its own. `AttemptEnded` follows."""

    attempt: int
    recovering: bool


class CancelAttempt(Value, frozen=True):
    """Cancel the Turn's task. `AttemptEnded` still follows."""


class WakeAfter(Value, frozen=True):
    """Send `Wake` after this long. It is not stored: a restart simply ends the quiet period."""

    ms: float


class Probe(Value, frozen=True):
    """Queue with the other turns that wait for the same model.

    `ProbeAllowed` or `ProbeFailed` follows, or else the `retry` timer fires again.
    """

    retry: Timer
    last_try: bool


class StopProbing(Value, frozen=True):
    """Leave the queue of turns that wait for the same model."""


SessionEffect = TakeSlot | ReleaseSlot | StartAttempt | CancelAttempt | WakeAfter | Probe | StopProbing
