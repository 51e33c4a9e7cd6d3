"""Sessions that live in memory only."""

import json

import pytest
import trio

from actors import SESSION_TOOLS, AgentSpec, Compaction, NotFound, Routing, SessionFilter, ToolCall
from tests.support.rig import DAY, HOUR, ask, echo, hang, lines, say, settle, text_in

INCOGNITO = SessionFilter(incognito=True)


@pytest.mark.parametrize("jump_s", [0, -9 * DAY, HOUR / 2])
async def test_it_expires_after_a_day_however_active_and_stops_its_turn(autojump_clock, rig, jump_s):
    async with rig.open() as host:
        key = (await host.create_incognito()).address.key
        await trio.sleep(23 * HOUR)
        assert (await ask(host, "hi", key)).text == "re: hi"
        rig.jumped_s, rig.backend.silence_s = jump_s, DAY
        rig.script(hang)
        assert (await ask(host, "still here", key)).status == "cancelled"
        assert trio.current_time() == DAY - max(0, jump_s)
        await settle()
        assert (await host.sessions(INCOGNITO)).total == 0


@pytest.mark.parametrize("end", ["/new", "reset", "delete", "restart"])
async def test_once_ended_its_key_is_refused_and_nothing_is_left(autojump_clock, rig, end):
    async with rig.open() as host:
        session = await host.create_incognito()
        key = session.address.key
        await ask(host, "hi", key, id="k")
        if end != "restart":
            await (ask(host, end, key) if end == "/new" else getattr(session, end)())
            await settle()
            with pytest.raises(NotFound):
                await say(host, "hi", key, id="k")
    async with rig.open() as host:
        for attempt in (
            say(host, "hi", key),
            say(host, "/status", key),
            host.session(key).create(),
            host.session(key).reset(),
        ):
            with pytest.raises(NotFound, match="incognito"):
                await attempt
        assert await lines(host, key) == []
    assert not (rig.state / "agents").exists()


async def test_its_subagents_are_incognito_too_report_back_and_end_with_it(autojump_clock, rig):
    spawn = ToolCall("c", "sessions_spawn", '{"task": "task", "agentId": "helper"}')
    rig.script(lambda request: spawn if request.messages[-1].text == "go" else echo(request))
    agents = [
        AgentSpec(name, rig.backend, tools=SESSION_TOOLS, spawn_agents=["*"]) for name in ("main", "helper")
    ]
    async with rig.open(agents) as host:
        session = await host.create_incognito("main")
        await ask(host, "go", session.address.key)
        await settle()
        assert "re: task" in (await lines(host, session.address.key))[-1]
        assert ((await host.sessions(INCOGNITO)).total, (await host.sessions()).total) == (2, 0)
        await session.delete()
        await settle()
        assert (await host.sessions(INCOGNITO)).total == 0
    assert all(request.ephemeral for request in rig.backend.requests) and not (rig.state / "agents").exists()


async def test_no_other_session_or_run_learns_of_it(autojump_clock, rig, tmp_path):
    rig.spec = {
        "tools": SESSION_TOOLS,
        "workspace": tmp_path / "w",
        "compaction": Compaction(memory_flush=True),
    }
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        key = (await host.create_incognito()).address.key
        for number in range(3):
            await ask(host, "zebra MARKER " * 20, key, id=str(number))
        rig.script("short")
        assert (await ask(host, "/compact", key)).text.startswith("Compacted")
        rig.backend.requests.clear()
        about = {"sessionKey": key, "message": "x", "query": "zebra"}

        def asking(schema):
            arguments = {name: about[name] for name in about if name in schema.parameters["properties"]}
            return ToolCall(schema.name, schema.name, json.dumps(arguments))

        rig.script([asking(one.schema) for one in SESSION_TOOLS], "done")
        assert (await ask(host, "zebra?", "main", id="0")).text == "done"
    told = "".join(map(text_in, rig.backend.requests))
    assert "MARKER" not in told and told.count(key) == told.count("is not visible") == 3
    assert not (tmp_path / "w").exists()


async def test_a_repeated_creation_does_not_bring_an_ended_thread_back(autojump_clock, rig):
    async with rig.open() as host:
        thread = await host.create_incognito(id="k")
        assert (await host.create_incognito(id="k")).address == thread.address
        await thread.delete()
        with pytest.raises(NotFound, match="has ended"):
            await host.create_incognito(id="k")
