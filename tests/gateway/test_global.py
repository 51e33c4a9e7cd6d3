"""Under `session.scope: "global"`, every agent has a session of that name, and each keeps its own."""

import json

from actors import Inbound
from gateway.protocol.shapes import text_of
from tests.support.process import trioclaw
from tests.support.rig import call, echo, tell, text_in
from tests.support.served import events_so_far, serve, transcript, turn

CONFIG = {
    "session": {"scope": "global"},
    "agents": {
        "entries": {"a": {"default": True}, "b": {}},
        "defaults": {"subagents": {"allowAgents": ["*"]}},
    },
    "bindings": [{"agentId": "b", "match": {"channel": "irc"}}],
}


async def test_lists_previews_searches_and_events_keep_the_agent(state):
    async with (
        serve(state, CONFIG) as served,
        served.connect() as client,
        served.connect(caps=["session-scoped-events"]) as watcher,
    ):
        await watcher.call("sessions.messages.subscribe", key="global", agentId="b")
        for agent in "ab":
            await turn(client, "global", f"walrus {agent}", agentId=agent)
        assert {frame["payload"]["agentId"] for frame in await events_so_far(watcher)} == {"b"}

        rows = (await client.call("sessions.list"))["sessions"]
        assert sorted((row["agentId"], row["key"]) for row in rows) == [("a", "global"), ("b", "global")]
        (only,) = (await client.call("sessions.list", agentId="b", search="walrus"))["sessions"]
        assert only["lastMessagePreview"] == "re: walrus b"

        previews = (await client.call("sessions.preview", keys=["global", "agent:b:main"]))["previews"]
        assert [(one["agentId"], one["items"][0]["text"]) for one in previews] == [
            ("a", "walrus a"),
            ("b", "walrus b"),
        ]
        for wanted in ({"sessionKeys": ["agent:a:main", "agent:b:other"]}, {"scope": {"agentId": "a"}}):
            hits = (await client.call("sessions.search", query="walrus", **wanted))["results"]
            assert [hit["agentId"] for hit in hits] == ["a", "a"]

    found = trioclaw("sessions", "search", "walrus").stdout
    assert found.count("global (a)") == found.count("global (b)") == 2
    assert trioclaw("sessions", "archive", "global", "--agent", "b").stdout == "Archived global (b).\n"
    assert "archived (manual)" in trioclaw("sessions", "--all-agents", "--archived").stdout
    listed = json.loads(trioclaw("sessions", "--all-agents", "--json").stdout)["sessions"]
    assert [row["agentId"] for row in listed] == ["a"]


async def test_commands_and_notices_keep_the_agent(state):
    async with serve(state, CONFIG) as served, served.connect() as client:
        await tell(served.host, Inbound.group("irc", "#room", "ann", "hi"))
        for agent in "ab":
            await turn(client, "global", f"I am {agent}", agentId=agent)
            assert ("#room" in text_in(served.backend.requests[-1])) == (agent == "b")
        for command in ("/queue collect", "/new"):
            await turn(client, "global", command, agentId="b")
        status = {name: await turn(client, "global", "/status", name, agentId=name) for name in "ab"}
        assert "global (agent a)" in status["a"] and "Queue: followup" in status["a"]
        assert "global (agent b)" in status["b"] and "Queue: collect" in status["b"]
        assert [len(await transcript(client, "global", agentId=name)) for name in "ab"] == [2, 0]


async def test_children_messages_and_reports_keep_the_agent(state):
    calls = {
        "spawn": call("sessions_spawn", '{"task": "task", "agentId": "b", "wait": true}'),
        "send": call(
            "sessions_send", '{"sessionKey": "agent:b:main", "message": "ping", "timeoutSeconds": 0}'
        ),
        "status": call("session_status", '{"sessionKey": "global", "agentId": "b"}'),
    }

    async def children(**parent):
        rows = (await client.call("sessions.list", **parent))["sessions"]
        return [(row["parentAgentId"], row["key"].split(":")[1:3]) for row in rows]

    async with (
        serve(state, CONFIG, lambda request: calls.get(request.messages[-1].text) or echo(request)) as served,
        served.connect() as client,
    ):
        await turn(client, "global", "spawn", agentId="a")
        await client.call("sessions.create", agentId="b")
        assert await children(spawnedBy="agent:a:main") == [("a", ["b", "subagent"])]
        assert await children(spawnedBy="global", agentId="b") == [("b", ["b", "dashboard"])]

        assert '"agentId":"b"' in await turn(client, "global", "send", agentId="a")
        async for frame in client.events:
            said = text_of(frame["payload"].get("message", {}))
            if "has answered" in said and frame["payload"]["state"] == "final":
                break
        assert "global of the agent b has answered" in said and "[global of the agent a] ping" in said
        assert '"agentId":"b"' in await turn(client, "global", "status", agentId="a")
