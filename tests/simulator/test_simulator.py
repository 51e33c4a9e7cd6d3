"""The simulator finds nothing in the product, and finds each bug that is planted in it."""

import pytest
import trio
from msgspec.structs import replace

from actors import Host, admission
from actors.maintenance.gate import CheckpointGate
from actors.runtime.mailbox import Reply
from actors.session import turns
from actors.session.actor import Session
from actors.session.attempt import Attempt
from actors.session.requests import Admit
from actors.store import schema
from actors.turn.tool_step import ToolStep
from tests.simulator.world import simulate

SEEDS_PER_TEST = 50


@pytest.mark.parametrize("first", range(0, 150, SEEDS_PER_TEST))
def test_no_seed_breaks_the_promise(first):
    for seed in range(first, first + SEEDS_PER_TEST):
        print(f"python -m tests.simulator {seed}")
        assert simulate(seed)[0] == [], f"Reproduce it with: python -m tests.simulator {seed}"


def test_a_seed_fixes_the_whole_run():
    assert all(simulate(seed) == simulate(seed) != simulate(seed + 1) for seed in range(5))


def acknowledge_before_commit(patch):
    async def send(self, inbound):
        address, given = admission.prepare(inbound, self.routing)
        self._agent(address.agent).post(address.key, Admit(replace(given, at=self.now()), Reply()))
        return self.run(address.agent, given.run_id)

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
    async def settle(self, attempt, result, original=Session._settle):
        if attempt.over and getattr(result, "role", "") == "assistant" and self.row is not None:
            (draft := self._draft()).append(
                result.__class__("assistant", result.text, run_id=attempt.turn_id)
            )
            await self._commit(draft)
        await original(self, attempt, result)

    def cancel(self):
        self.over = True
        self.scope.relative_deadline = 10

    patch.setattr(Attempt, "cancel", cancel)
    patch.setattr(Session, "_settle", settle)


def budget_refreshed_on_queueing(patch):
    def resume(draft, original=turns.resume):
        draft.set_turn(failed_starts=0)
        original(draft)

    patch.setattr(turns, "resume", resume)


def gate_opened_by_time(patch):
    def is_open(gate, original=CheckpointGate.open.fget):
        gate.waiting_since = getattr(gate, "waiting_since", None) or (gate.deferred and trio.current_time())
        return original(gate) or bool(gate.waiting_since and trio.current_time() - gate.waiting_since > 5)

    patch.setattr(CheckpointGate, "open", property(is_open))


@pytest.mark.parametrize(
    ("plant", "kind"),
    [
        (acknowledge_before_commit, "lost"),
        (synchronous_off, "lost"),
        (rerun_unsafe_tool, "tool-twice"),
        (stale_turn_writes, "stale"),
        (budget_refreshed_on_queueing, "unended"),
        (gate_opened_by_time, "gate"),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, kind):
    plant(monkeypatch)
    assert any(one.kind == kind for seed in range(300) for one in simulate(seed)[0])
