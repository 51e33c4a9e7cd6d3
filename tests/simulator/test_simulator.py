"""The simulator finds nothing in the product, and finds each bug that is planted in it."""

import math
from contextlib import suppress

import pytest
import trio
from msgspec.structs import replace

from actors import Conflict, Entry, Host, events
from actors.agent import scheduler
from actors.agent.courier import Courier
from actors.agent.hub import Hub
from actors.agent.timers import Timers
from actors.agent.turn.attempt import Attempt
from actors.agent.turn.journal import Journal
from actors.agent.turn.tool_step import ToolStep
from actors.core import admission
from actors.core.maintenance.gate import CheckpointGate
from actors.core.session import draft as draft_module
from actors.core.session import failures, machine, parking, queue, recovery, turns, waits
from actors.core.session.draft import Draft
from actors.model.commands import Admit
from actors.model.turn_commands import AttemptEnded
from actors.runtime.mailbox import Reply
from actors.store import changes, jobs, schema
from tests.simulator.world import simulate

SEEDS_PER_TEST = 20
SEARCH_FROM = {
    "budget_refreshed_on_queueing": 64,
    "gate_opened_by_time": 210,
    "end_lost_with_its_actor": 32,
    "send_in_doubt_repeated_for_ever": 118,
    "report_never_run": 12,
    "stale_turn_writes": 28,
}
"""Few seeds reach these bugs, so the search begins at one that did. If a change moves it, the search is only longer."""


@pytest.mark.parametrize("first", [0, pytest.param(SEEDS_PER_TEST, marks=pytest.mark.long)])
def test_no_seed_breaks_the_promise(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        print(f"python -m tests.simulator {seed}")
        assert simulate(seed)[0] == [], f"Reproduce it with: python -m tests.simulator {seed}"


def test_a_seed_fixes_the_whole_run():
    assert all(simulate(seed) == simulate(seed) != simulate(seed + 1) for seed in range(2))


def acknowledge_before_commit(patch):
    async def send(self, inbound):
        address, input = admission.prepare(inbound, self.routing)
        sessions = (await self._agent(address.agent).living()).sessions
        sessions.post(address.key, Admit(replace(input, at=self.now())), Reply())
        return self.run(address.agent, input.run_id)

    patch.setattr(Host, "send", send)


def synchronous_off(patch):
    def open_for_writing(path, original=schema.open_for_writing):
        (db := original(path)).pragma("synchronous", "OFF")
        return db

    patch.setattr(schema, "open_for_writing", open_for_writing)


def rerun_unsafe_tool(patch):
    original = ToolStep.call
    patch.setattr(
        ToolStep, "call", lambda self, call, step, parent, replay: original(self, call, step, parent, False)
    )


def stale_turn_writes(patch):
    def transition(draft, state, command, facts, original=machine._transition):
        is_late = isinstance(state, machine.Stopping) and isinstance(command, AttemptEnded)
        if is_late and getattr(command.result, "role", "") == "assistant" and draft.maybe_row:
            draft.append(Entry("assistant", command.result.text, run_id=cancelled[draft.address]))
        return original(draft, state, command, facts)

    def cancel(attempt):
        cancelled[attempt.address] = attempt.turn_id
        attempt.scope.relative_deadline = 10

    cancelled = {}
    patch.setattr(Attempt, "cancel", cancel)
    patch.setattr(machine, "_transition", transition)


def timers_lost_at_a_restart(patch):
    original = Timers.run
    patch.setattr(Timers, "run", lambda timers, surveyed: original(timers, []))


def budget_refreshed_on_queueing(patch):
    def resume(draft, queued_s, original=turns.resume):
        draft.set_turn(failed_starts=0)
        original(draft)

    patch.setattr(turns, "resume", resume)


def gate_opened_by_time(patch):
    def is_open(gate, original=CheckpointGate.open.fget):
        gate.waiting_since = getattr(gate, "waiting_since", None) or (gate.deferred and trio.current_time())
        return original(gate) or bool(gate.waiting_since and trio.current_time() - gate.waiting_since > 5)

    patch.setattr(CheckpointGate, "open", property(is_open))


def every_reply_fails(patch):
    patch.setattr(turns, "answer", lambda draft, *_: turns.fail(draft, "It failed."))


def outage_not_waited_out(patch):
    original = failures.settle
    patch.setattr(
        failures,
        "settle",
        lambda draft, failure, jitter: original(draft, replace(failure, transient=False), jitter),
    )


def wait_is_charged(patch):
    def exhausted_reason(turn, original=recovery.exhausted_reason):
        return original(replace(turn, outage=None, failed_starts=turn.outage.tries) if turn.waiting else turn)

    patch.setattr(recovery, "exhausted_reason", exhausted_reason)


def no_end_is_published(patch):
    original = Hub.publish
    patch.setattr(Hub, "publish", lambda hub, event: isinstance(event, events.Ended) or original(hub, event))


def end_lost_with_its_actor(patch):
    patch.setattr(Hub, "expect", lambda hub, ends: None)


def reason_not_delivered(patch):
    patch.setattr(
        draft_module, "text_to_deliver", lambda input, outcome: outcome.text * (outcome.status == "answered")
    )


def words_before_a_call_not_delivered(patch):
    patch.setattr(Draft, "tell", lambda *_, **__: None)


def report_never_run(patch):
    original = queue.wait_ms
    patch.setattr(
        queue, "wait_ms", lambda *args: math.inf if args[2][0].kind == "report" else original(*args)
    )


def reset_erases_the_earlier_generation(patch):
    def apply(db, batch, original=changes.apply):
        results = original(db, batch)
        db.execute("UPDATE generations SET key = NULL, ended_at = NULL WHERE ended_at IS NOT NULL")
        return results

    patch.setattr(changes, "apply", apply)


def send_in_doubt_repeated_for_ever(patch):
    original = Courier._send_part

    def send_part(courier, row, reply, channel):
        return original(courier, row, replace(reply, doubts=-9), channel)

    patch.setattr(Courier, "_send_part", send_part)


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (acknowledge_before_commit, "lost"),
        (synchronous_off, "lost"),
        (rerun_unsafe_tool, "tool-twice"),
        (stale_turn_writes, "stale"),
        (budget_refreshed_on_queueing, "unended"),
        (timers_lost_at_a_restart, "unended"),
        (gate_opened_by_time, "gate"),
        (every_reply_fails, "unanswered"),
        (outage_not_waited_out, "unanswered"),
        (wait_is_charged, "unanswered"),
        (no_end_is_published, "unheard"),
        (end_lost_with_its_actor, "unheard"),
        (reason_not_delivered, "untold"),
        (words_before_a_call_not_delivered, "delivery"),
        (send_in_doubt_repeated_for_ever, "delivery"),
        (report_never_run, "unended"),
        (reset_erases_the_earlier_generation, "vanished"),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, kind):
    plant(monkeypatch)
    first = SEARCH_FROM.get(plant.__name__, 0)
    assert any(one.kind == kind for seed in range(first, first + 600, 2) for one in simulate(seed)[0])


def steps_forgotten(patch):
    original = Journal.__init__
    patch.setattr(
        Journal, "__init__", lambda self, attempt, call, id, steps: original(self, attempt, call, id, [])
    )


def start_not_recorded(patch):
    """Neither that of a step, nor that of an approved call."""
    original = Journal.note
    patch.setattr(
        Journal,
        "note",
        lambda self, name, state, value=None: state == "started" or original(self, name, state, value),
    )


def denial_ignored(patch):
    def end_wait(draft, stored, how, value="", original=waits.end_wait):
        return original(draft, stored, how, "true" if value == "false" else value)

    patch.setattr(waits, "end_wait", end_wait)


def second_decision_accepted(patch):
    def resolve(*arguments, original=waits.resolve):
        with suppress(Conflict):
            original(*arguments)

    patch.setattr(waits, "resolve", resolve)


def waits_never_retired(patch):
    original = Draft.put_wait
    patch.setattr(Draft, "put_wait", lambda draft, stored: original(draft, replace(stored, retired_at=None)))


def steps_never_deleted(patch):
    original = changes.Packed.__init__
    patch.setattr(
        changes.Packed, "__init__", lambda self, change: original(self, replace(change, keep_steps_of=None))
    )


def sleep_never_ends(patch):
    patch.setattr(waits, "time_out", lambda draft, now: None)
    patch.setattr(Draft, "set_timer_at", lambda *_: None)


def detached_call_dropped(patch):
    def wake(draft, call_id, caller):
        if any(one.end for one in draft.waits.values() if one.call_id == call_id):
            waits.close_call(draft, call_id)

    patch.setattr(parking, "_wake_detached", wake)


def detached_result_told_twice(patch):
    def append(draft, entry, original=Draft.append):
        if entry.text.startswith("Your pending call"):
            original(draft, entry)
        return original(draft, entry)

    patch.setattr(Draft, "append", append)


def job_added_again(patch):
    patch.setattr(jobs, "add_receipt", lambda db, key: None)
    patch.setattr(
        scheduler, "REMINDER_WAITS_MS", 0
    )  # It shows only if the job runs before its call does again.


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (job_added_again, "once"),
        (steps_forgotten, "tool-twice"),
        (start_not_recorded, "tool-twice"),
        (denial_ignored, "unapproved"),
        (second_decision_accepted, "overruled"),
        (waits_never_retired, "leftover"),
        (steps_never_deleted, "leftover"),
        (sleep_never_ends, "unended"),
        (detached_call_dropped, "result"),
        (detached_result_told_twice, "result"),
    ],
)
def test_a_bug_planted_in_parked_turns_is_found(monkeypatch, plant, kind):
    plant(monkeypatch)
    assert any(one.kind == kind for seed in range(1, 100, 2) for one in simulate(seed)[0])
