"""The session machine alone: no task, clock or store. A small model plays the actor and the world around it."""

import random
from collections import Counter
from contextlib import suppress
from itertools import product

import msgspec
import pytest
from msgspec.structs import replace

from actors import (
    Address,
    AgentSpec,
    Authority,
    Entry,
    Inbound,
    Input,
    Piece,
    QueuePolicy,
    Refused,
    Routing,
    ScriptedBackend,
    SessionPolicy,
    SessionRow,
    ToolCall,
    events,
)
from actors.core.rules import Rules
from actors.core.session import effects, machine
from actors.core.session.machine import Exhausted, Facts, Idle, Parked, Retrying, Running, Stopping
from actors.model import commands, runtime_commands, turn_commands
from actors.model.addresses import Route
from actors.model.branches import Cut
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
from actors.model.outbox import Deliver, OutboxRow
from actors.model.records import StepRecord
from actors.model.runtime_commands import (
    Pause,
    ProbeAllowed,
    ProbeFailed,
    Remove,
    SlotGranted,
    TimerFired,
    Wake,
)
from actors.model.session import Child
from actors.model.timers import Timer
from actors.model.turn_commands import AttemptEnded, Failure, FromTurn, Parking

ADDRESS = Address("main", "agent:main:chat")
SPEC = AgentSpec("main", ScriptedBackend(), models={"spare": ScriptedBackend(name="other/spare")})
RULES = Rules(SPEC, SessionPolicy(queue=QueuePolicy(cap=3)), Routing(default_agent="main"))
CHILD = Child(Address("main", "agent:main:subagent:1"), "child")
REPLY = Entry("assistant", "done")
RESULTS = (REPLY, Failure("no"), *[Failure("never began", True)] * 3, *[Failure("away", True, True)] * 4)
TURN_COMMANDS = (
    turn_commands.Record(Entry("assistant", "looking", calls=(ToolCall("c", "look"),))),
    turn_commands.Record(Entry("tool", "found", call_id="c")),
    turn_commands.Steer(),
    turn_commands.BackendStarted(),
    turn_commands.CommitCharges(),
    turn_commands.KeepBackendSession("cli", "1"),
    turn_commands.DropSignatures(),
    turn_commands.MarkFlushed(),
    turn_commands.KeepFile(Entry("notice", "[Attached]")),
    turn_commands.AnnounceCompaction("start", "Compacting"),
    turn_commands.MoveBoundary(Entry("summary", "short"), 1, 1),
    turn_commands.CarryOver(Entry("summary", "earlier")),
    turn_commands.ExpectChild(CHILD, Inbound.to("x", "task")),
    turn_commands.SettleChild(CHILD),
    turn_commands.HandOff("other"),
    turn_commands.BeginPreview("So far"),
    turn_commands.SendToChat(
        OutboxRow("reply-1", "chat", Deliver(Route("chat", "ann"), ("hi",), ADDRESS.key, 0)),
        "fingerprint",
        StepRecord("call", "delivery", ADDRESS.key, "returned"),
    ),
    turn_commands.RecordSteps((StepRecord("call", "step", ADDRESS.key, "started"),)),
)
STATES = {
    "Idle",
    "Queued quiet",
    "Queued slot",
    "Queued drain",
    "Running",
    "Stopping",
    "Retrying crash",
    "Retrying outage",
    "Parked",
    "Exhausted",
}
COMMANDS = {
    name
    for module in (commands, turn_commands, runtime_commands)
    for name, kind in vars(module).items()
    if kind in Command.__subclasses__() and kind is not FromTurn
}


def name_of(state):
    return f"{type(state).__name__} {getattr(state, 'reason', '')}".strip()


class Model:
    """It knows the session only by the changes that were committed and the effects that were asked for."""

    def __init__(self, seed, seen):
        self.chance, self.seen, self.now = random.Random(seed), seen, 1_000_000
        self.row, self.inputs, self.timers, self.waits = None, {}, {}, {}
        self.wait_ends, self.marked_parked = Counter(), False
        self.acknowledged, self.ends = set(), Counter()
        self.restart()

    def restart(self):
        self.task, self.cancelled, self.slot, self.probing, self.wake_at = None, False, None, False, None
        self.fired, self.input_at, self.draining = set(), -float("inf"), False
        inputs = sorted(self.inputs.values(), key=lambda one: one.order)
        timers, waits = list(self.timers.values()), list(self.waits.values())
        self.session = machine.load(ADDRESS, RULES, self.row, inputs, timers, waits)
        if not self.marked_parked:  # A start does not look at a parked session.
            self.apply(Wake())

    def apply(self, command, *, disk_full=False):
        before = self.session
        free = isinstance(command, Admit) and before.state == Idle() and self.chance.random() < 0.7
        granted = self.slot if isinstance(command, SlotGranted) and self.task is None else None
        facts = Facts(
            draining=self.draining,
            slot=effects.slot_for(before.row) if free and not self.draining else granted,
            since_input_ms=self.now - self.input_at,
            cut=self.cut_for(command),
        )
        self.seen.add((name_of(before.state), type(getattr(command, "command", command)).__name__))
        snapshot = (before.row, list(before.inputs), dict(before.timers))
        try:
            decision = machine.step(before, command, self.now, facts)
        finally:
            assert (before.row, before.inputs, before.timers) == snapshot
        if disk_full:
            return
        if isinstance(command, AttemptEnded) and command.attempt == self.task:
            self.task = None
        if isinstance(command, FromTurn):
            assert command.attempt == self.task and not self.cancelled, "an attempt that is over has written"
        self.session = decision.session
        self.commit(decision)
        self.wake_at, self.slot = None, facts.slot or self.slot
        for effect in decision.effects:
            self.carry_out(effect)
        self.check(command, before.state)

    def cut_for(self, command):
        if isinstance(command, Fork):
            return Cut(SessionRow(command.source, "source", 0, 0), 0, [], [])
        return Cut(self.row, 0, [], []) if isinstance(command, Rewind) and self.row else None

    def commit(self, decision):
        change = decision.change
        told = [event.outcome for event in decision.events if isinstance(event, events.Ended)]
        assert told == [outcome for _, outcome in (change.ended if change else ())]
        if change is None:
            return
        self.row = None if change.deleted else change.row or self.row
        self.acknowledged |= {change.claim} - {None}
        self.acknowledged |= {one.run_id for one in change.accepted}
        self.inputs |= {one.run_id: one for one in change.accepted}
        self.waits |= {one.key: one for one in change.waits}
        self.waits = {key: one for key, one in self.waits.items() if one.retired_at is None and self.row}
        assert change.was_parked == self.marked_parked
        self.marked_parked = change.parked
        self.wait_ends.update(
            one.wait.id + one.wait.run_id for one in decision.events if type(one) is events.WaitClosed
        )
        self.input_at = self.now if change.accepted else self.input_at
        for one, _ in change.ended:
            self.inputs.pop(one.run_id, None)
            self.ends[one.run_id] += 1
        for timer in change.timers_cleared:
            del self.timers[timer.name]
        self.timers |= {timer.name: timer for timer in change.timers_set}
        self.fired -= {timer.name for timer in (*change.timers_set, *change.timers_cleared)}

    def carry_out(self, effect):
        match effect:
            case effects.TakeSlot(kind):
                self.slot = kind
            case effects.ReleaseSlot():
                assert self.task is None, "the slot was given up under a task that still runs"
                self.slot = None
            case effects.StartAttempt(attempt):
                assert self.task is None and self.slot is not None and not self.draining
                assert self.row.turn.live, "an attempt started before it was committed"
                self.task, self.cancelled = attempt, False
            case effects.CancelAttempt():
                assert self.task is not None
                self.cancelled = True
            case effects.WakeAfter(ms):
                assert ms > 0
                self.wake_at = self.now + round(ms)
            case effects.Probe():
                self.probing = True
            case effects.StopProbing():
                self.probing = False

    def expected_states(self):
        """What the committed rows and the world allow, worked out without the machine."""
        turn = self.row and self.row.turn
        if self.task is not None:
            return {"Stopping" if self.cancelled else "Running"}
        if self.row and self.row.exhausted:
            return {"Exhausted"}
        if not self.inputs:
            return {"Idle"}
        if self.marked_parked:
            return (
                {"Parked"}
                if any(not one.end and not one.wait.detached for one in self.waits.values())
                else set()
            )
        if self.draining:
            return {"Queued drain"}
        if self.slot is not None:
            return {"Queued slot"}
        if not turn:
            return {"Queued quiet"} if self.wake_at else set()
        return {"Retrying outage" if turn.waiting else "Retrying crash"} if "retry" in self.timers else set()

    def check(self, command, state_before):
        session, state = self.session, self.session.state
        assert name_of(state) in self.expected_states(), (state_before, command, state)
        assert (self.slot is not None) == (name_of(state) in ("Queued slot", "Running", "Stopping"))
        assert not self.probing or state == Retrying("outage")
        assert session.timers == self.timers and session.inputs == list(self.inputs.values())
        assert self.row is None or self.row.open_inputs == len(self.inputs)
        assert (self.row and self.row.turn) or self.timers.keys() <= {"wait"}, "a timer has outlived its turn"
        deadlines = [one.wait.deadline for one in self.waits.values() if not one.end and one.wait.deadline]
        assert min(deadlines, default=None) == (self.timers["wait"].due_at if "wait" in self.timers else None)
        assert session.waits == self.waits and set(self.wait_ends.values()) <= {1}
        if state == Parked():
            assert not any(
                one.mode == "steer" for one in session.inputs if one.run_id not in self.row.turn.run_ids
            )
        assert set(self.ends.values()) <= {1} and self.acknowledged == self.ends.keys() | self.inputs.keys()
        if isinstance(state, Running):
            assert session.row == self.row and "retry" not in self.timers
        if command in (Stop(), Reset(), Delete(), Rewind(0), Erase()):
            assert not self.inputs and not self.waits and isinstance(state, Idle | Stopping)
        if (
            isinstance(state_before, Exhausted)
            and isinstance(command, Admit)
            and command.input.text[0] != "/"
        ):
            assert state == Exhausted()

    def owed(self):
        """The commands that the machine's effects and timers have promised it."""
        found = [TimerFired(timer) for name, timer in self.timers.items() if name not in self.fired]
        if self.task is not None:
            found += [AttemptEnded(self.task, self.chance.choice(RESULTS))] * 2
            if waiting := self.own_open_waits():
                found += [
                    AttemptEnded(self.task, Parking(tuple((one.call_id, one.name) for one in waiting)))
                ] * 8
        elif self.slot is not None:
            found.append(SlotGranted())
        if self.probing:
            found += [ProbeAllowed()] if "outage" in self.timers else [ProbeAllowed(), ProbeFailed()]
        return found + ([Wake()] if self.wake_at else [])

    def own_open_waits(self):
        """Those of the calls that the running attempt has open."""
        if self.cancelled or not (self.row and self.row.turn):
            return []
        detached = self.inputs[self.row.turn.id].call_id
        own = [one for one in self.waits.values() if not one.end]
        return [one for one in own if (one.call_id == detached if one.wait.detached else not detached)]

    def begin_waiting(self):
        """The running attempt's call, or a new one, opens a wait."""
        number, kind = self.chance.getrandbits(48), self.chance.choice(["approval", "signal", "sleep"])
        detached = self.inputs[self.row.turn.id].call_id
        caller = next(
            (one.caller for one in self.waits.values() if detached and one.call_id == detached), None
        )
        call = caller.call if caller else ToolCall(f"c{number}", "order")
        if not caller:
            self.apply(FromTurn(self.task, turn_commands.Record(Entry("assistant", calls=(call,)))))
        timeout_s = 50 if kind == "sleep" else self.chance.choice([None, 100])
        call_id = detached if caller else f"call {number}"
        wait = turn_commands.OpenWait(call, call_id, f"wait {number}", kind, call, "parcel", timeout_s)
        self.apply(FromTurn(self.task, wait))

    def resolution(self):
        targets = [*self.waits, *((run_id, "parcel") for run_id in self.inputs), ("other", "parcel")]
        return Resolve(*self.chance.choice(targets), self.chance.choice(["true", "false"]))

    def deliver(self, command):
        if isinstance(command, TimerFired):
            self.now = max(self.now, command.timer.due_at)
            self.fired.add(command.timer.name)
        self.now = max(self.now, self.wake_at or 0) if command == Wake() else self.now
        self.apply(command)

    def message(self):
        choose, name = self.chance.choice, f"run-{self.chance.getrandbits(48)}"
        input = Input(
            name,
            ADDRESS.key,
            name,
            choose(["hi"] * 12 + ["/status", "/stop", "/new", "/new hi", "/model spare", "/queue nonsense"]),
            at=self.now,
            mode=choose(["steer", "followup", "collect", "collect", "interrupt"]),
            authority=Authority("owner"),
            timeout_s=choose([None, None, None, 30]),
            piece=choose([None, None, None, Piece(), Piece(wait_ms=300), Piece(wait_ms=300, album="a")]),
        )
        return Admit(input)

    def any_command(self):
        """Many come in a state that does not expect them, as late messages do."""
        choose = self.chance.choice
        attempt = choose([self.session.attempts] * 3 + [self.session.attempts - 1])
        return choose(
            [
                *(self.message() for _ in range(3)),
                self.resolution(),
                *(FromTurn(attempt, choose(TURN_COMMANDS)) for _ in range(4)),
                choose([Create(), Patch(model=choose(["spare", None])), Notify("news"), Recover()]),
                choose(
                    [Stop(), Stop(choose([*self.inputs, "other"])), Reset(), Delete(), Pause()] * 2
                    + [Rewind(0), Fork("agent:main:other"), Erase()]
                ),
                choose(
                    [Wake(), SlotGranted(), ProbeAllowed(), TimerFired(Timer(ADDRESS.key, "retry", 0, 0))]
                ),
                AttemptEnded(self.session.attempts - 1, REPLY),
            ]
        )

    def take_a_step(self):
        self.now += self.chance.choice([0, 1, 300])
        roll = self.chance.random()
        if roll < (0.08 if self.draining else 0.06):
            self.restart()
        elif roll < 0.5 and (owed := self.owed()):
            self.deliver(self.chance.choice(owed))
        elif 0.5 < roll < 0.58 and isinstance(self.session.state, Running):
            self.begin_waiting()
        elif roll > 0.95:
            with suppress(Refused):  # A decision that cannot be committed leaves no trace.
                stale_wait = FromTurn(-1, turn_commands.OpenWait(*[None] * 5))
                self.apply(
                    self.chance.choice([self.any_command(), ProbeFailed(), Remove(), stale_wait]),
                    disk_full=True,
                )
        else:
            command = self.any_command()
            if isinstance(command, Pause):
                self.draining = True
            with suppress(Refused):
                self.apply(command)
                if isinstance(command, Delete | Erase):
                    self.apply(Remove())

    def heal(self):
        """With nothing but what it has asked for, and an operator for exhaustion, every input must end."""
        if self.draining:
            self.restart()
        for _ in range(200):
            answerable = [one for one in self.waits.values() if not one.end and one.wait.kind != "sleep"]
            if self.session.state == Idle() and not self.waits:
                return
            if answerable:
                self.apply(Resolve(*answerable[0].key, "true"))
            elif self.session.state == Exhausted():
                self.apply(Recover())
            else:
                command = self.chance.choice(self.owed())
                self.deliver(replace(command, result=REPLY) if isinstance(command, AttemptEnded) else command)
        raise AssertionError(f"It is stuck in {self.session.state}")


def explore(seeds):
    seen = set()
    for seed in seeds:
        print(f"seed {seed}")
        model = Model(seed, seen)
        for _ in range(400):
            model.take_a_step()
        model.heal()
        assert model.ends.keys() == model.acknowledged
    return seen


def test_every_command_in_every_state_agrees_with_the_model_and_every_input_ends_once():
    assert {name.split()[0] for name in STATES} == {kind.__name__ for kind in machine.State.__subclasses__()}
    missed = set(product(STATES, COMMANDS)) - explore(range(400))
    # Any new command changes what each seed does, so a rare pair may need a few seeds more.
    for seed in range(400, 2000):
        missed = missed and missed - explore([seed])
    assert missed == set()


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (machine.failures, "update_timers", lambda draft: None),
        (machine.failures, "plan_retry", lambda draft: True),
        (machine.turns, "pause", lambda draft, refund: draft.end(draft.running[0], "failed")),
        (machine, "CancelAttempt", effects.ReleaseSlot),
        (machine, "StopProbing", effects.ReleaseSlot),
        (machine.parking, "update", lambda draft: None),
        (machine.waits, "retire", lambda draft: None),
    ],
)
def test_the_model_finds_a_planted_bug(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError):
        explore(range(50))


@pytest.mark.parametrize(
    "command",
    [
        Admit(Input("run", ADDRESS.key, "digest", "hi"), routed=True),
        Create("label"),
        Patch(label=None),
        Patch(pinned=True),
        Patch(thinking="high", reasoning=None),
        Stop("run"),
        Reset(),
        Recover(),
        Notify("news"),
        Delete(),
        Rewind(3),
        Fork("agent:main:other"),
        Erase(),
        Resolve("run", "parcel", "null"),
    ],
)
def test_a_callers_command_survives_json(command):
    assert msgspec.json.decode(msgspec.json.encode(command), type=commands.SessionCommand) == command
