"""An Agent's children restart one by one, and a session that waits on a timer costs no actor."""

import pytest
import trio

from actors import AgentSpec, Inbound, Job, Limits, ModelError
from actors.agent.courier import Courier
from actors.agent.maintenance.actor import Maintenance
from actors.agent.scheduler import Scheduler
from actors.agent.timers import Timers
from actors.agent.turn.recall import Recall
from tests.support.chat import Chat
from tests.support.rig import HOUR, ask, echo, go_idle, hang, queue, say, settle, slow

COME_BACK_IN_AN_HOUR = ModelError("Busy.", "transient", retry_after_s=HOUR)


def states(host):
    (agent,) = host.inspect().agents
    return {one.key.split(":")[-1]: f"{one.state} {one.reason}".strip() for one in agent.busiest}


@pytest.mark.logs_errors
@pytest.mark.parametrize(
    ("child", "method"),
    [
        (Courier, "_work"),
        (Timers, "_handle"),
        (Scheduler, "_write"),
        (Maintenance, "_note_commit"),
        (Recall, "_look_up"),
    ],
)
async def test_a_child_that_raises_restarts_alone_and_its_work_gets_done(
    autojump_clock, rig, monkeypatch, caplog, child, method
):
    original, bugs = getattr(child, method), [RuntimeError()]

    def buggy(*arguments):
        if bugs and trio.current_time() > 1:
            raise bugs.pop()
        return original(*arguments)

    monkeypatch.setattr(child, method, buggy)
    rig.spec = {"recall": True}
    rig.script(slow(100), echo)
    async with rig.open(channels=[chat := Chat()]) as host:
        bystander = await say(host, "a long one", "bystander")
        job = await host.schedule("main").add(Job(message="tick", every_ms=30_000))
        await trio.sleep(2)
        await host.send(Inbound.direct("chat", "ann", "something unusual"))
        assert (await bystander.result()).status == "answered" and trio.current_time() == 100
        assert [run.status for run in await host.schedule("main").runs(job.id)] == ["answered"] * 3
    assert chat.arrived == ["ann: re: something unusual"] and not bugs
    assert len(caplog.records) == 1 and "of the agent main failed with RuntimeError" in caplog.text


async def test_a_turn_that_waits_for_its_model_has_no_actor_even_at_a_start(autojump_clock, rig):
    rig.spec = {"limits": Limits(outage_wait_s=2 * HOUR)}
    rig.script(COME_BACK_IN_AN_HOUR, echo)
    async with rig.crashing() as host:
        run_id = (await say(host, "hi")).id
        await say(host, "behind it")
        await go_idle()
        assert host.inspect().agents[0].live_sessions == 0 and states(host) == {"chat": "retrying outage"}
    async with rig.open() as host:
        await settle()
        (agent,) = host.inspect().agents
        assert (agent.live_sessions, agent.waiting_for_model, agent.waiting_inputs) == (0, 1, 1)
        assert (await host.run("main", run_id).result()).text == "re: hi"
        assert trio.current_time() == pytest.approx(HOUR)


async def test_a_lowered_limit_shortens_a_wait_that_began_before_the_restart(autojump_clock, rig):
    rig.script(ModelError("Away.", "transient"))
    async with rig.open() as host:
        run_id = (await say(host, "hi")).id
        await trio.sleep(10)
    rig.spec = {"limits": Limits(outage_wait_s=60)}
    async with rig.open() as host:
        assert (await host.run("main", run_id).result()).status == "failed" and trio.current_time() < 110


async def test_an_agent_that_leaves_does_not_hold_up_anothers_wait_for_the_same_model(autojump_clock, rig):
    rig.script(lambda request: ModelError("Away.", "transient") if trio.current_time() < 100 else "back")

    async with rig.open([AgentSpec("a", rig.backend), AgentSpec("b", rig.backend)]) as host:
        for number in range(10):
            await say(host, "hi", f"agent:a:{number}")
        await trio.sleep(20)
        run = await say(host, "hi", "agent:b:chat")
        await trio.sleep(20)
        await host.remove_agent("a")
        assert (await run.result()).text == "back" and trio.current_time() < 130


async def test_inspect_and_status_show_the_machines_own_state(autojump_clock, rig):
    rig.script(slow(1), hang)
    async with rig.open(max_turns=1, policy=queue("collect", quiet_ms=60_000)) as host:
        for text, key in (("first", "quiet"), ("more", "quiet"), ("hi", "running"), ("hi", "slot")):
            await say(host, text, key)
        await trio.sleep(2)
        assert states(host) == {"quiet": "queued quiet", "running": "running", "slot": "queued slot"}
        assert {name: n for name, n in host.inspect().agents[0].states.items() if n} == {
            "queued": 2,
            "running": 1,
        }
        assert "Turn: queued, waiting for a slot" in (await ask(host, "/status", "slot")).text
        await host.drain(0)
        await settle()
        assert set(states(host).values()) == {"queued drain"}


async def test_a_drain_ends_with_the_last_turn_and_its_reply_still_goes_out(autojump_clock, rig):
    rig.script(slow(3))
    async with rig.open(channels=[chat := Chat()]) as host:
        await host.send(Inbound.direct("chat", "ann", "hi"))
        await host.drain(60)
        assert chat.arrived == ["ann: re: hi"] and trio.current_time() == 3
