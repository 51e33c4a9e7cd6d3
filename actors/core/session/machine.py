"""The session machine: every state of a session, and every transition between them.

`step` takes a session and one command, and returns a `Decision`. It reads no clock and touches no file. The actor
commits the decision's change, then publishes its events, carries out its effects and sends its result.

    State       Holds a slot   Leaves on
    Idle        no             input
    Queued      no             its reason ending: the quiet period, the wait for a slot, or the host's drain
    Running     yes            the attempt's end, a stop, a pause
    Stopping    yes            the exit of the cancelled attempt's task
    Retrying    no             its timers, a probe of the model, a stop
    Parked      no             the end of one of its waits, a message that steers or interrupts, a stop
    Exhausted   no             a stop, a reset, `Recover`

A step has two parts. `_transition` is the table of what each command does in each state. `_next_state` then finds
where that leaves the session, because a stop, a reset and a reply all raise the same question: what is there to do?

These hold after every step:

- At most one attempt's task exists, and only in Running or Stopping. Only Running accepts its writes.
- An attempt is committed before it starts, so one that kills the process is counted.
- A session in Idle, Retrying, Parked or Exhausted needs no actor: its rows and timers are enough to go on from.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from actors.core.rules import Rules
from actors.core.session import edits, failures, lifecycle, parking, posts, queue, recovery, turns, waits
from actors.core.session.chat_commands import Findings
from actors.core.session.draft import Draft, Waits, is_parked
from actors.core.session.effects import (
    CancelAttempt,
    Probe,
    ReleaseSlot,
    SessionEffect,
    SlotKind,
    StartAttempt,
    StopProbing,
    TakeSlot,
    WakeAfter,
    slot_for,
)
from actors.events import Event
from actors.model.addresses import Address
from actors.model.branches import Cut
from actors.model.change import Change
from actors.model.commands import (
    Admit,
    Command,
    Create,
    Delete,
    Erase,
    Fork,
    Notify,
    Patch,
    Recover,
    Reset,
    Resolve,
    Rewind,
    Stop,
)
from actors.model.errors import Refused
from actors.model.inputs import Input
from actors.model.records import StoredWait
from actors.model.runtime_commands import (
    Pause,
    ProbeAllowed,
    ProbeFailed,
    Remove,
    SlotGranted,
    TimerFired,
    Wake,
)
from actors.model.session import Notice, OpenTurn, SessionRow
from actors.model.spending import Charge
from actors.model.timers import Timer, TimerName
from actors.model.turn_commands import AttemptEnded, FromTurn
from actors.model.value import Value

# States


class State(Value, frozen=True):
    needs_actor: ClassVar[bool] = True
    """False where the rows and timers are enough to go on from, so that the actor may leave."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


class Idle(State, frozen=True):
    """There is no input."""

    needs_actor = False


class Queued(State, frozen=True):
    """There is work that could start but for `reason`."""

    reason: Literal["quiet", "slot", "drain"]


class Running(State, frozen=True):
    """An attempt at the open turn is under way. A `recovering` one has been charged to the recovery budget."""

    attempt: int
    recovering: bool = False


class Stopping(State, frozen=True):
    """The attempt is cancelled, and its task has yet to exit."""

    attempt: int


class Retrying(State, frozen=True):
    """The open turn waits for its next attempt after a crash, or for a model that is unavailable."""

    needs_actor = False
    reason: Literal["crash", "outage"]


class Parked(State, frozen=True):
    """All open calls of the turn wait: for an approval, a signal, a time or another run."""

    needs_actor = False


class Exhausted(State, frozen=True):
    """Recovery has failed for good. New input is held."""

    needs_actor = False


def describe(state: State) -> str:
    """The state in words, for people."""
    match state:
        case Queued("quiet"):
            return "queued, waiting for more messages"
        case Queued("slot"):
            return "queued, waiting for a slot"
        case Queued("drain"):
            return "queued, waiting for the restart"
        case Retrying("outage"):
            return "retrying, waiting for the model"
        case Retrying("crash"):
            return "retrying, after an interruption"
    return state.name


class Session(Value, frozen=True):
    """All that the machine knows of one session. `attempts` counts those started since it was loaded."""

    address: Address
    rules: Rules
    row: SessionRow | None
    inputs: list[Input]
    timers: Mapping[TimerName, Timer]
    waits: Waits
    state: State
    attempts: int = 0


class Facts(Value, frozen=True, kw_only=True):
    """What only the actor can know. It looks these up for each command."""

    draining: bool = False
    slot: SlotKind | None = None
    """The slot that the actor has in hand for a turn to start in, if any."""
    slot_wait_s: float = 0
    notices: Sequence[Notice] = ()
    """The system events that a turn would be told of, if one began now."""
    overheard: Sequence[Input] = ()
    """For a person's message: what the session's chats have said since their last ones."""
    since_input_ms: float = math.inf
    streamed: str = ""
    """The text that the running attempt has streamed and not yet recorded."""
    jitter: float = 1
    """A random factor for a back-off, so that turns that failed together do not return together."""
    findings: Findings = Findings()
    retired_wait: StoredWait | None = None
    """The wait that a `Resolve` names, if the session has let go of it."""
    cut: Cut | None = None
    """Where a `Rewind` or a `Fork` cuts the transcript, if there is such a session."""
    charges: Sequence[Charge] = ()
    """The attempt's model calls that are not yet counted."""


class Decision(Value, frozen=True):
    """Nothing here may be acted on until `change`, if there is one, is committed."""

    session: Session
    change: Change | None
    events: Sequence[Event]
    warnings: Sequence[str]
    effects: Sequence[SessionEffect]
    result: object


NO_FACTS = Facts()


def load(
    address: Address,
    rules: Rules,
    row: SessionRow | None,
    inputs: list[Input],
    timers: Sequence[Timer],
    stored_waits: Sequence[StoredWait],
) -> Session:
    """A session from its rows. Unless it is Idle, its first command must be `Wake`."""
    live_waits = {one.key: one for one in stored_waits}
    state: State
    if row is not None and row.turn is not None and row.turn.parked:
        state = Parked()
    elif row is not None and row.turn is not None:
        # The crash is stored with the next change. Until then, another restart finds it again and counts it once.
        turn = recovery.after_crash(row.turn) if row.turn.live else row.turn
        row, state = replace(row, turn=turn), retrying(turn)
    elif row is not None and row.exhausted:
        state = Exhausted()
    else:
        state = Queued("slot") if inputs else Idle()
    return Session(address, rules, row, inputs, {timer.name: timer for timer in timers}, live_waits, state)


def retrying(turn: OpenTurn) -> Retrying:
    return Retrying("outage" if turn.waiting else "crash")


def step(session: Session, command: Command[Any], now: int, facts: Facts = NO_FACTS) -> Decision:
    """Decide what `command` does. Raises `Refused` for one that cannot be carried out, which changes nothing."""
    address, rules = session.address, session.rules
    draft = Draft(
        address, rules, session.row, session.inputs, session.timers, session.waits, now, facts.streamed
    )
    for charge in facts.charges:
        draft.spend(charge)
    state, result = _transition(draft, session.state, command, facts)
    if draft.waits:
        parking.update(draft)
    if draft.accepted:
        facts = replace(facts, since_input_ms=0)
    state = _next_state(draft, state, facts, session.attempts + 1)
    if draft.waits or draft.timers:
        waits.retire(draft)
    failures.update_timers(draft)

    change = edits.as_change(draft) if draft.changed else None
    if isinstance(command, Admit):
        result = edits.status_of(draft, command.input)
    elif isinstance(command, Create | Patch | Reset | Recover | Rewind | Fork):
        result = draft.maybe_row or session.row
    attempts = state.attempt if isinstance(state, Running) else session.attempts
    after = Session(address, rules, draft.maybe_row, draft.inputs, draft.timers, draft.waits, state, attempts)
    effects = _effects(session, after, command, facts, now)
    return Decision(after, change, draft.events, draft.warnings, effects, result)


def _transition(draft: Draft, state: State, command: Command[Any], facts: Facts) -> tuple[State, object]:
    """The state that the command leads to, and its result. Idle here means only that nothing holds the session."""
    match state, command:
        # From a caller. These apply in every state.
        case _, Admit(input):
            edits.admit(draft, input, facts.findings, describe(state), facts.overheard, facts.since_input_ms)
        case _, Create() | Patch() | Stop() | Reset() | Recover() | Notify() | Delete() | Remove():
            return state, edits.from_caller(draft, command)
        case _, Rewind() | Fork() | Erase():
            return state, edits.from_caller(draft, command, facts.cut)
        case _, Resolve() as resolution:
            waits.resolve(draft, resolution, facts.retired_wait)

        # From the Turn.
        case Running(attempt), FromTurn(sender, edit) if sender == attempt:
            return state, edits.from_turn(draft, edit)
        case _, FromTurn():
            raise Refused("The turn has ended, so it can write nothing more.")
        case Running(attempt), AttemptEnded(sender) as end if sender == attempt:
            edits.end_attempt(draft, end, facts.jitter)
            return Idle(), None
        case Stopping(attempt), AttemptEnded(sender) if sender == attempt:
            return Idle(), None  # Whatever stopped it has settled its turn, so its result is void.

        # From the runtime.
        case Running(recovering=recovering), Pause():
            turns.pause(draft, refund=recovering)
        case _, TimerFired(timer) if draft.timers.get(timer.name) != timer:
            pass  # It was cleared or set again while the message was on its way.
        case _, TimerFired(Timer(name="outage")):
            failures.end_wait(draft)
        case _, TimerFired(Timer(name="wait", due_at=due_at)):
            waits.time_out(draft, max(due_at, draft.now))
        case Retrying() | Parked(), TimerFired(Timer(name="deadline")):
            failures.time_out(draft)
        case (Retrying("crash"), TimerFired(Timer(name="retry"))) | (Retrying("outage"), ProbeAllowed()):
            return Queued("slot"), None
        case Retrying("outage"), ProbeFailed():
            failures.give_up(draft)
            return Idle(), None

        # These change nothing by themselves, or have come too late to matter.
        case (
            _,
            Wake() | SlotGranted() | TimerFired() | ProbeAllowed() | ProbeFailed() | Pause() | AttemptEnded(),
        ):
            pass
        case _:
            raise TypeError(
                f"A session in the state {state.name} has no transition for {type(command).__name__}."
            )
    return state, None


def _next_state(draft: Draft, state: State, facts: Facts, next_attempt: int) -> State:
    row = draft.maybe_row
    if isinstance(state, Running) and row is not None and row.turn is not None and row.turn.live:
        return state
    if isinstance(state, Running | Stopping):
        return Stopping(state.attempt)

    if row is not None and not row.exhausted and not facts.draining:
        failures.fail_unreadable(draft)
        if draft.running and state != Queued("slot"):
            failures.end_if_hopeless(draft)
        row = draft.row
    if row is not None and draft.inputs:
        posts.enter_waiting(draft)
    if row is not None and row.exhausted:
        return Exhausted()
    if row is None or not draft.inputs:
        return Idle()
    if is_parked(row, draft.waits):
        failures.plan_deadline(draft)
        return Parked()
    if facts.draining:
        return Queued("drain")

    if row.turn is None:
        if queue.wait_ms(draft.rules.policy.queue, row, draft.inputs, draft.now, facts.since_input_ms) > 0:
            return Queued("quiet")
    elif state != Queued("slot") and failures.plan_retry(draft):
        return retrying(row.turn)
    if facts.slot != slot_for(row):
        return Queued("slot")

    if row.turn is None:
        batch = queue.next_batch(draft.inputs)
        lifecycle.roll_over_if_stale(draft, batch[0])
        turns.begin(draft, batch, facts.notices)
    else:
        turns.resume(draft, facts.slot_wait_s)
    return Running(next_attempt, recovering=draft.turn.failed_starts > 0)


def _effects(
    before: Session, after: Session, command: Command[Any], facts: Facts, now: int
) -> list[SessionEffect]:
    effects: list[SessionEffect] = []
    if before.state == Retrying("outage"):
        timer = after.timers.get("retry")
        if after.state != before.state or timer is not before.timers.get("retry"):
            effects.append(StopProbing())
        elif timer is not None and command == TimerFired(timer):
            effects.append(Probe(timer, last_try="outage" not in after.timers))

    match before.state, after.state:
        case (Running(), Running()) | (Stopping(), Stopping()):
            pass
        case Running(), Stopping():
            effects.append(CancelAttempt())
        case _, Running(attempt, recovering):
            effects.append(StartAttempt(attempt, recovering))
        case Running() | Stopping(), Queued("slot"):
            # The slot is given back first, so that a busy session cannot keep it from those that wait.
            effects += [ReleaseSlot(), TakeSlot(slot_for(after.row))]
        case _, Queued("slot"):
            effects.append(TakeSlot(slot_for(after.row)))
        case _, Queued("quiet"):
            assert after.row is not None
            ms = queue.wait_ms(after.rules.policy.queue, after.row, after.inputs, now, facts.since_input_ms)
            effects += [ReleaseSlot(), WakeAfter(ms)]
        case _:
            effects.append(ReleaseSlot())
    return effects
