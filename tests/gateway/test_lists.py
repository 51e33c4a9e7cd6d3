"""The lists of sessions, hits, actors and dead letters hide nothing."""

import pytest

from actors import Address, Inbound, ModelError, TrioclawError, system_clock
from actors.agent.turn import model_call
from actors.core.session import recovery
from actors.model.session import OpenTurn
from tests.support.process import until
from tests.support.rig import call, hang
from tests.support.served import next_event, serve, turn
from tests.support.stores import bury, fill, interrupt, row

TWO_AGENTS = {"agents": {"entries": {"main": {"default": True}, "ops": {}}}}


async def names(client, **params):
    page = await client.call("sessions.list", **params)
    return [one["key"].removeprefix("agent:main:") for one in page["sessions"]]


async def pages_of(client, query, **params):
    pages, cursor = [], ""
    while cursor is not None:
        page = await client.call("sessions.search", query=query, order="newest", cursor=cursor, **params)
        pages.append([hit["snippet"] for hit in page["results"]])
        cursor = page["nextCursor"]
    return pages


async def test_conversations_are_listed_apart_and_found_by_label_or_sender_in_any_case(state):
    now = system_clock()
    runs = [row(f"cron:job:run:{number}", now=now) for number in range(5)]
    runs.append(row("subagent:s", 90, now, lineage=(Address("main", "agent:main:a"),)))
    fill(state, [row("a", 60, now, label="Ärger [im] Büro?"), *runs])
    config = {"session": {"dmScope": "per-channel-peer"}}
    async with serve(state, config) as served, served.connect() as client:
        assert await names(client, background=False, limit=1) == ["a"]
        assert len(await names(client, background=True)) == 6
        page = await client.call("sessions.list", background=False, includeSpawned=True)
        assert [one["key"] for one in page["spawned"]] == ["agent:main:subagent:s"]
        assert await names(client, search="äRGER [IM] büro?") == ["a"]
        assert await names(client, search="ärger*") == []
        await served.host.send(Inbound.direct("chat", "17", "hi", sender_name="Émile"))
        (found,) = (await client.call("sessions.list", search="émile"))["sessions"]
        assert (found["channel"], found["senderLabel"]) == ("chat", "Émile")


async def test_the_pages_of_a_search_hold_every_hit_of_every_agent_once(state):
    fill(state, [row("notes", now=system_clock())], lambda _: [f"word {n}" for n in range(249)], earlier=1)
    async with serve(state, TWO_AGENTS) as served, served.connect() as client:
        await turn(client, "agent:ops:chat", "word of ops")
        await turn(client, "chat", "last word")
        newest = ["re: last word", "last word", "re: word of ops", "word of ops"]
        older = [f"word {n}" for n in reversed(range(249))]
        pages = await pages_of(client, "word", limit=23)
        assert len(pages) == 11 and [text for page in pages for text in page] == newest + older
        keys = ["chat", "agent:ops:chat"]
        assert await pages_of(client, "word", limit=3, sessionKeys=keys) == [newest[:3], newest[3:]]
        for bad in ({"order": "newest", "cursor": "main:x"}, {"cursor": "main:1"}):
            with pytest.raises(TrioclawError, match="cursor"):
                await client.call("sessions.search", query="word", **bad)


async def test_a_crowd_of_queued_sessions_hides_neither_the_running_nor_the_exhausted(state):
    fill(state, [row("given-up", now=system_clock(), exhausted="backend-never-started")])
    config = {"agents": {"defaults": {"maxConcurrent": 1}}}
    async with serve(state, config, hang) as served, served.connect() as client:
        for name in ("running", *map(str, range(105))):
            await served.host.send(Inbound.to(name, "hi"))
        (agent,) = (await client.call("runtime.status"))["agents"]
        assert [one["state"] for one in agent["sessions"]] == ["exhausted", "running", *["queued"] * 100]
        assert (agent["states"]["exhausted"], agent["states"]["queued"]) == (1, 105)
        assert await names(client, exhausted=True) == ["given-up"]
        for key, activity in (("running", "running"), ("0", "queued"), ("given-up", "exhausted")):
            assert (await client.call("sessions.describe", key=key))["session"]["activity"] == activity
        await client.call("sessions.recover", key="given-up")
        assert (await client.call("runtime.status"))["agents"][0]["states"]["exhausted"] == 0
        await served.host.drain(0)


async def test_a_session_that_has_just_been_exhausted_is_listed_once(state):
    interrupt(state, "lost", OpenTurn(("lost",), 0, failed_starts=3))
    async with serve(state) as served, served.connect() as client:
        await until(lambda: served.host.inspect().agents[0].states["exhausted"])
        (agent,) = (await client.call("runtime.status"))["agents"]
        assert len(agent["sessions"]) == agent["states"]["exhausted"] == 1


async def test_a_turn_that_waits_for_its_model_is_not_said_to_run(state):
    away = ModelError("Busy.", "transient", retry_after_s=200)
    async with serve(state, None, away) as served, served.connect() as client:
        await client.call("sessions.subscribe")
        await served.host.send(Inbound.to("chat", "hi"))
        changed = await next_event(client, "sessions.changed", reason="wait")
        assert changed["session"]["activity"] == "waiting-for-model"


async def test_a_turn_whose_model_is_back_is_said_to_run_again(state, monkeypatch):
    monkeypatch.setattr(recovery, "OUTAGE_BACKOFF_S", (0.01,))
    monkeypatch.setattr(model_call, "RETRY_AFTER_S", ())
    away = ModelError("Busy.", "transient")
    async with serve(state, None, away, call("session_status"), hang) as served, served.connect() as client:
        await client.call("sessions.subscribe")
        await served.host.send(Inbound.to("chat", "hi"))
        await next_event(client, "sessions.changed", reason="wait")
        changed = await next_event(client, "sessions.changed", reason="start")
        await served.host.drain(0)
    assert changed["session"]["activity"] == "running"


async def test_a_turn_that_waits_for_a_slot_after_a_crash_is_not_said_to_run(state):
    for name in "ab":
        interrupt(state, name, OpenTurn((name,), 0))
    config = {"agents": {"defaults": {"maxConcurrent": 1}}}
    async with serve(state, config, hang) as served, served.connect() as client:
        await until(lambda: served.host.inspect().agents[0].running_turns)
        listed = {one["key"]: one["activity"] for one in (await client.call("sessions.list"))["sessions"]}
        assert sorted(listed.values()) == ["retrying", "running"]
        for key, activity in listed.items():
            assert (await client.call("sessions.describe", key=key))["session"]["activity"] == activity
            assert (await client.call("chat.history", sessionKey=key))["sessionInfo"]["activity"] == activity
        await served.host.drain(0)


async def test_a_turn_that_waits_while_slots_are_free_is_given_the_reason(state):
    config = {"agents": TWO_AGENTS["agents"] | {"defaults": {"maxConcurrent": 2}}}
    async with serve(state, config, hang) as served, served.connect() as client:
        for name in "ab":
            await served.host.send(Inbound.to(name, "hi"))
        status = await client.call("runtime.status")
        await served.host.drain(0)
    assert (status["slotsHeld"], status["agentsElsewhere"]) == (1, 0)
    assert status["agents"][0]["sessions"][1]["stateText"].endswith("kept for other agents")


async def test_every_store_can_be_reached(state):
    async with serve(state, TWO_AGENTS) as served, served.connect() as client:
        page = await client.call("storage.status", limit=1, offset=1)
        assert ([one["agentId"] for one in page["stores"]], page["totalCount"]) == (["ops"], 2)


async def test_every_dead_letter_of_every_agent_can_be_reached(state):
    bury(state, 230)
    bury(state, 20, "ops")
    async with serve(state, TWO_AGENTS) as served, served.connect() as client:
        whole = await client.call("deliveries.list")
        assert len(whole["deliveries"]) == whole["totalCount"] == whole["deadCount"] == 250
        pages = [await client.call("deliveries.list", limit=100, offset=at) for at in (0, 100, 200, 300)]
        assert [one for page in pages for one in page["deliveries"]] == whole["deliveries"]
