"""Bounds and fairness under load. Speed itself is measured in benchmarks/."""

import os
import sys
from contextlib import closing

import apsw
import pytest
import trio
import trio.testing

from actors import AgentSpec, ScriptedBackend, Unavailable, events, open_host
from actors.store import connections
from actors.store.readers import Readers
from tests.support.process import held_by_the_process
from tests.support.rig import ask, call, echo, hang, lines, say, settle, slow


async def test_past_the_backlog_messages_are_refused_but_not_a_stop_or_another_agent(rig, autojump_clock):
    rig.script(hang)
    agents = [AgentSpec(name, rig.backend) for name in ("hot", "quiet")]
    async with rig.open(agents, max_turns=2, max_waiting=3) as host:
        runs = [await say(host, "hi", f"agent:hot:{number}") for number in range(5)]
        with pytest.raises(Unavailable, match="3 messages waiting"):
            await say(host, "hi", "agent:hot:5", id="late")
        await say(host, "hi", "agent:quiet:0")
        await ask(host, "/stop", "agent:hot:4")
        assert (await runs[4].result()).status == "cancelled"
        assert not (await say(host, "hi", "agent:hot:5", id="late")).repeat


async def test_a_flood_does_not_hold_up_a_quiet_agent_or_reorder_a_session(rig, autojump_clock):
    rig.script(slow(1))
    acknowledged = []

    async def send(key, text):
        run = await say(host, text, key)
        acknowledged.append((key, run))

    async with rig.open([AgentSpec(name, rig.backend) for name in ("hot", "quiet")]) as host:
        async with trio.open_nursery() as nursery:
            for number in range(1000):
                nursery.start_soon(send, f"agent:hot:{number}", "hi")
            for key, text in (("agent:hot:last", "hi"), ("agent:hot:last", "/stop"), ("agent:quiet:0", "hi")):
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
                nursery.start_soon(send, key, text)
        keys = [key for key, _ in acknowledged]
        assert keys.index("agent:quiet:0") < 100 and keys.index("agent:hot:last") < 100
        assert (await acknowledged[keys.index("agent:hot:last")][1].result()).status == "cancelled"


@pytest.mark.skipif(sys.platform != "linux", reason="open files are listed through /proc")
async def test_many_agents_keep_only_a_few_stores_open(rig, autojump_clock, monkeypatch):
    monkeypatch.setattr(connections, "OPEN_MAX", 4)
    names = [f"a{number}" for number in range(20)]
    async with rig.open([AgentSpec(name, rig.backend) for name in names]) as host:
        for name in names * 2:
            await ask(host, name, f"agent:{name}:x")
            stores = {
                os.path.dirname(path) for path in held_by_the_process()[0] if f"{rig.state}/agents" in path
            }
            assert 0 < len(stores) <= 4
        assert await lines(host, "agent:a0:x") == ["user: a0", "assistant: re: a0"] * 2


async def test_a_list_over_many_agents_reads_only_those_that_can_be_on_its_page(
    rig, autojump_clock, monkeypatch
):
    rig.script(slow(1, echo))
    reads, original = [], Readers.read
    async with rig.open([AgentSpec(f"a{number}", rig.backend) for number in range(10)]) as host:
        for number in range(10):
            await ask(host, "hi", f"agent:a{number}:x")
        await trio.sleep(5)
        await host.sessions(limit=2)
        await ask(host, "hi", "agent:a3:y")
        await settle()
        monkeypatch.setattr(Readers, "read", lambda *given: reads.append(given[1]) or original(*given))
        page = await host.sessions(limit=2)
        assert ([row.key for _, row in page.rows], page.total) == (["agent:a3:y", "agent:a9:x"], 11)
        assert reads.count("list sessions") == 2
        assert [agent for agent, _ in (await host.sessions(limit=2, offset=2)).rows] == ["a8", "a7"]


@pytest.mark.logs_errors
async def test_one_agents_crashing_tool_does_not_touch_anothers_turn(rig, autojump_clock):
    async def broken():
        raise ZeroDivisionError

    agents = [
        AgentSpec("a", ScriptedBackend(call("broken"), echo), tools=[broken]),
        AgentSpec("b", ScriptedBackend(slow(9))),
    ]
    async with rig.open(agents) as host:
        other = await say(host, "hi", "agent:b:x")
        assert "ZeroDivisionError" in (await ask(host, "go", "agent:a:x")).text
        assert (await other.result()).text == "re: hi" and len(agents[1].backend.requests) == 1


async def test_a_write_lock_of_another_program_stops_neither_reads_nor_the_loop(state):
    async with open_host(state, [AgentSpec("main", ScriptedBackend(echo))]) as host:
        await ask(host, "one")
        with closing(apsw.Connection(str(host.store_path("main")))) as other:
            other.set_busy_timeout(60_000)
            other.execute("BEGIN IMMEDIATE")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(say, host, "two")
                await trio.testing.wait_all_tasks_blocked()
                assert (await host.sessions()).total == 1 and len(nursery.child_tasks) == 1
                other.execute("ROLLBACK")


async def test_the_deltas_of_a_long_reply_cost_its_duration_and_not_its_length_squared(rig, autojump_clock):
    reply = ("x" * 99 + " ") * 1000
    async with rig.open([AgentSpec("main", ScriptedBackend(reply, pace_s=0.05))]) as host:
        run = await say(host, "hi")
        sizes = [len(event.text) async for event in run.events() if isinstance(event, events.Delta)]
    assert len(sizes) > 10 and sum(sizes) <= 20_000 * trio.current_time() + 2 * len(reply)
