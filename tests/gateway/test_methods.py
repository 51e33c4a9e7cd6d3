"""The protocol's methods and events."""

import pytest
import trio

from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import text_of
from tests.support.rig import call, echo, hang
from tests.support.served import events_so_far, exchange, login, next_event, request, serve, transcript, turn


def send(client, text, key="chat", **more):
    return client.call("chat.send", sessionKey=key, message=text, **{"idempotencyKey": text} | more)


def gated(gate):
    async def step(request):
        await gate.wait()
        return echo(request)

    return step


async def test_a_turn_streams_and_each_merged_input_gets_one_terminal_event(state):
    gate = trio.Event()
    async with serve(state, None, gated(gate)) as served, served.connect() as client:
        for text in "abc":
            assert await send(client, text, queueMode="collect") == {"runId": text, "status": "started"}
        assert (await send(client, "b"))["status"] == "in_flight"
        gate.set()
        await client.call("agent.wait", runId="c")
        frames = await events_so_far(client)
        assert (await send(client, "b"))["status"] == "ok"
        with pytest.raises(RpcError) as conflict:
            await send(client, "other", idempotencyKey="b")
    assert conflict.value.fields["details"] == {"reason": "chat-request-conflict"}
    assert [frame["seq"] for frame in frames] == list(range(1, len(frames) + 1))
    chat = [frame["payload"] for frame in frames if frame["event"] == "chat"]
    assert [(e["runId"], text_of(e["message"])) for e in chat if e["state"] == "final"] == [
        ("a", "re: a"),
        ("b", "re: c"),
        ("c", "re: c"),
    ]
    assert "".join(e["deltaText"] for e in chat if e["state"] == "delta" and e["runId"] == "a") == "re: a"


async def test_a_second_client_attaches_in_mid_turn_after_the_first_has_gone(state):
    async with serve(state, None, "one two") as served:
        served.backend.pace_s = 600
        async with served.connect() as client:
            for number in range(5):
                await send(client, str(number))
            await next_event(client, "chat", state="delta")
        async with served.connect() as client:
            page = await client.call("chat.history", sessionKey="chat", limit=3)
            assert page["inFlightRun"] == {"runId": "0", "text": "one"}
            pending = page["pendingInputs"]
            rest = await client.call("chat.history", sessionKey="chat", pendingBefore=pending["nextBefore"])
            assert [item["runId"] for item in rest["pendingInputs"]["items"] + pending["items"]] == list(
                "1234"
            )
            assert (await client.call("chat.abort", sessionKey="chat", runId="2"))["runIds"] == ["2"]
            assert (await send(client, "/stop"))["runIds"] == list("1340")
            assert text_of((await next_event(client, "chat", runId="0", state="aborted"))["message"]) == "one"
            assert (await send(client, "0"))["status"] == "timeout"


async def test_history_is_paged_from_the_end(state):
    async with serve(state) as served, served.connect() as client:
        for text in "abc":
            await turn(client, "chat", text)
        page = await client.call("chat.history", sessionKey="chat", limit=4)
        assert (page["hasMore"], page["totalMessages"], text_of(page["messages"][0])) == (True, 6, "b")
        assert await transcript(client, "chat", offset=page["nextOffset"]) == ["user: a", "assistant: re: a"]
        assert await transcript(client, "chat", maxBytes=1) == ["assistant: re: c"]
        assert await transcript(client, "unknown") == []


async def test_agent_answers_twice_and_a_wait_may_come_before_its_run(state):
    async with serve(state) as served, served.socket() as peer, served.connect() as client:
        await exchange(peer, login(caps=["session-scoped-events"]))
        assert (await client.call("agent.wait", runId="r", timeoutMs=0))["status"] == "timeout"
        accepted = await exchange(peer, request("agent", message="hi", idempotencyKey="r", agentId="main"))
        done = await exchange(peer, request("agent.wait", runId="later"))
        assert (accepted["payload"]["status"], done["payload"]["result"]["payloads"][0]["text"]) == (
            "accepted",
            "re: hi",
        )
        await turn(client, "chat", "hi", "later")
        assert '"status":"ok"' in await peer.get_message()


async def test_tools_and_images_show_in_events_and_history(state):
    async with serve(state, None, call("session_status"), "done") as served, served.connect() as client:
        await turn(
            client,
            "chat",
            "look",
            attachments=[{"type": "image", "mimeType": "image/png", "content": "cG5n"}],
        )
        tools = [
            f["payload"]["data"] for f in await events_so_far(client) if f["payload"].get("stream") == "tool"
        ]
        user, asking, result, _ = (await client.call("chat.history", sessionKey="chat"))["messages"]
    assert [(data["phase"], data["name"]) for data in tools] == [
        ("start", "session_status"),
        ("result", "session_status"),
    ]
    assert (
        served.backend.requests[0].messages[-1].images[0].data == b"png"
        and user["content"][1]["data"] == "cG5n"
    )
    assert asking["content"] == [{"type": "toolCall", "id": "c1", "name": "session_status", "arguments": {}}]
    assert (result["role"], result["toolCallId"], result["isError"]) == ("toolResult", "c1", False)


async def test_a_scoped_client_hears_only_the_sessions_that_it_follows(state):
    async with serve(state) as served, served.connect(caps=["session-scoped-events"]) as client:
        await client.call("sessions.messages.subscribe", key="mine")
        for key in ("mine", "other"):
            await turn(client, key, "hi")
        frames = await events_so_far(client)
        assert {frame["payload"]["sessionKey"] for frame in frames} == {"agent:main:mine"}
        assert {frame["event"] for frame in frames} == {
            "agent",
            "chat",
            "session.message",
            "sessions.changed",
        }
        await client.call("sessions.messages.unsubscribe", key="mine")
        await turn(client, "mine", "again")
        assert await events_so_far(client) == []


async def test_a_sessions_life_through_the_methods(state):
    async with serve(state) as served, served.connect() as client:
        await client.call("sessions.subscribe")
        made = await client.call(
            "sessions.create", label="Trip", message="zanzibar " * 99, idempotencyKey="r"
        )
        key = made["key"]
        assert (await client.call("sessions.create", message="zanzibar " * 99, idempotencyKey="r"))[
            "key"
        ] == key
        await client.call("agent.wait", runId=made["runId"])
        for by in (
            {"label": "Trip"},
            {"key": key},
            {"shortId": key.rpartition(":")[2].replace("-", "")[:12]},
        ):
            assert (await client.call("sessions.resolve", **by))["key"] == key
        previews = (await client.call("sessions.preview", keys=[key, "none"]))["previews"]
        assert [(one["status"], len(one["items"])) for one in previews] == [("ok", 2), ("missing", 0)]
        served.backend.steps = ["short"]
        await turn(client, key, "more")
        assert (await client.call("sessions.compact", key=key))["result"]["summary"] == "short"
        assert (await client.call("sessions.patch", key=key, pinned=True, label=None))["entry"]["pinned"]
        assert (await client.call("sessions.reset", key=key))["sessionId"] != made["sessionId"]
        found = await client.call("sessions.search", query="ZANZIBAR", scope={})
        assert {hit["sessionId"] for hit in found["results"]} == {made["sessionId"]} and len(
            found["sessions"]
        ) == 1
        assert (await client.call("sessions.describe", key=key))["generations"][0]["sessionId"] == made[
            "sessionId"
        ]
        await client.call("sessions.patch", key=key, archived=True)
        assert [(await client.call("sessions.list", archived=flag))["count"] for flag in (False, True)] == [
            0,
            1,
        ]
        assert [(await client.call("sessions.delete", key=key))["deleted"] for _ in range(2)] == [True, False]
        reasons = [
            f["payload"]["reason"] for f in await events_so_far(client) if f["event"] == "sessions.changed"
        ]
    assert {"create", "send", "end", "compact", "patch", "reset", "delete"} <= set(reasons)


async def test_lists_span_agents_in_pages(state):
    config = {"agents": {"list": [{"id": "Ops", "name": "Operations"}, {"id": "home", "default": True}]}}
    async with serve(state, config) as served, served.connect() as client:
        keys = [f"agent:{agent}:{number}" for number in range(3) for agent in ("ops", "home")]
        for key in keys:
            await client.call("sessions.create", key=key)
        pages = [await client.call("sessions.list", limit=4, offset=offset) for offset in (0, 4)]
        assert sorted(row["key"] for page in pages for row in page["sessions"]) == sorted(keys)
        assert [page["nextOffset"] for page in pages] == [4, None]
        assert (await client.call("sessions.list", agentId="ops", search=":1"))["totalCount"] == 1
        agents = await client.call("agents.list")
        assert (agents["defaultId"], agents["agents"][0]["name"]) == ("home", "Operations")
        assert (await client.call("models.list"))["models"][0]["provider"] == "scripted"
        assert (await client.call("health"))["sessions"]["count"] == 3


@pytest.mark.parametrize(
    ("method", "params", "told"),
    [
        ("nonsense", {}, "unknown method"),
        ("chat.send", {"sessionKey": "k", "message": "hi"}, "idempotencyKey"),
        ("chat.send", {"sessionKey": "k", "message": " ", "idempotencyKey": "r"}, "required"),
        ("chat.send", {"sessionKey": "agent:x:k", "message": "hi", "idempotencyKey": "r"}, "not configured"),
        (
            "chat.send",
            {"sessionKey": "quiet", "message": "hi", "idempotencyKey": "r"},
            "blocked by session policy",
        ),
        ("chat.history", {"sessionKey": "k", "limit": 1001}, "1 to 1000"),
        ("chat.history", {"sessionKey": "k", "offset": 10**30}, "invalid chat.history params"),
        ("sessions.list", {"limit": 10**6}, "1 to 10000"),
        ("sessions.patch", {"key": "unknown", "pinned": True}, "No session found"),
        ("sessions.create", {"model": "nonsense"}, "not configured"),
        ("sessions.delete", {"key": "main"}, "main session"),
        ("sessions.recover", {"key": "unknown"}, "No session found"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause_and_changes_nothing(state, method, params, told):
    config = {"session": {"sendPolicy": {"rules": [{"action": "deny", "match": {"keyPrefix": "quiet"}}]}}}
    async with serve(state, config, hang) as served, served.connect() as client:
        with pytest.raises(RpcError, match=told) as refused:
            await client.call(method, **params)
        assert refused.value.code == "INVALID_REQUEST" and (await client.call("sessions.list"))["count"] == 0


async def test_a_cursor_gives_only_what_is_new_or_asks_for_a_reload(state):
    async with serve(state) as served, served.connect() as client:
        await turn(client, "chat", "a")
        cursor = (await client.call("chat.startup", sessionKey="chat"))["deltaCursor"]
        await turn(client, "chat", "b")
        page = await client.call("chat.startup", sessionKey="chat", cursor=cursor)
        assert (page["kind"], [text_of(one["message"]) for one in page["messages"]]) == (
            "delta",
            ["b", "re: b"],
        )
        assert (await client.call("chat.history", sessionKey="chat", cursor=page["deltaCursor"]))[
            "messages"
        ] == []
        assert await client.call("chat.history", sessionKey="chat", cursor=cursor, limit=1) == {
            "kind": "reset"
        }
