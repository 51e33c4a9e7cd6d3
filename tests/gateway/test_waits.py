"""Parked turns as the gateway's clients meet them: who sees a wait, and who may end it."""

import json

import pytest
import trio

from actors import ToolContext, tool
from gateway.access.scopes import ADMIN, APPROVALS, READ, WRITE
from gateway.channels import supervisor
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.protocol.frames import RpcError
from gateway.rpc.methods import waits
from tests.support.model import delta, echo
from tests.support.process import TOKEN, trioclaw, until, write_config
from tests.support.rig import call
from tests.support.served import events_so_far, next_event, serve, transcript, turn
from tests.support.services.bridge import Bridge, signed

ARGUMENTS = '{"path": "note", "content": "QUOKKA"}'
WRITE_IT = f"use write {ARGUMENTS}"
GUARDED = {"tools": {"requireApproval": ["wri*"]}}


def uses_tools(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("use "):
        return call(*last.text.split(maxsplit=2)[1:])
    return f"re: {last.text}"


@tool(safe_to_repeat=True)
async def parcel(ctx: ToolContext):
    return {"got": await ctx.wait_for("parcel")}


async def park(client, key="main", text=WRITE_IT, run_id="r"):
    await client.call("chat.send", sessionKey=key, message=text, idempotencyKey=run_id)
    while (await next_event(client, "agent", stream="run_status", sessionKey=key))["data"][
        "phase"
    ] != "parked":
        pass
    [wait] = (await client.call("agent.wait", runId=run_id, agentId=key.split(":")[1], timeoutMs=0))["waits"]
    return wait["id"]


async def refusal(client, method, **params):
    with pytest.raises(RpcError) as raised:
        await client.call(method, **params)
    return str(raised.value)


def audited(state, event, *fields):
    records = map(json.loads, (state / "audit/audit.jsonl").read_text().splitlines())
    return [tuple(one.get(name) for name in fields) for one in records if one["event"] == event]


def statuses(frames):
    return [one["payload"]["data"] for one in frames if one["payload"].get("stream") == "run_status"]


MAIN = "agent:main:main"


async def test_an_approver_sees_and_decides_a_call_and_others_learn_only_that_the_turn_waits(state):
    async with serve(state, GUARDED, uses_tools) as served, served.connect() as admin:
        token = (await admin.call("tokens.create", name="ann", scope=APPROVALS))["token"]
        async with (
            served.connect(token) as ann,
            served.connect(scopes=[WRITE]) as writer,
            served.connect(scopes=[WRITE]) as watcher,
            served.connect(caps=["session-scoped-events"]) as elsewhere,
        ):
            wait_id = await park(writer, MAIN)
            opened = await next_event(ann, "wait.opened", id=wait_id, tool="write", arguments=ARGUMENTS)
            assert await ann.call("waits.list") == {"waits": [opened], "nextOffset": None}
            assert (await writer.call("chat.history", sessionKey=MAIN))["sessionInfo"]["parked"]
            await writer.call("chat.send", sessionKey=MAIN, message="next", idempotencyKey="next")
            assert "True or False" in await refusal(ann, "waits.resolve", id=wait_id, value="yes")
            assert not (state / "workspace/note").exists()

            await ann.call("waits.resolve", id=wait_id, value=True)
            await next_event(ann, "wait.closed", id=wait_id, how="resolved", approved=True)
            assert (await writer.call("agent.wait", runId="next"))["status"] == "ok"
            assert (state / "workspace/note").read_text() == "QUOKKA"
            assert (await ann.call("waits.resolve", id=wait_id, runId="r", value=True))["ok"]
            assert "another way" in await refusal(ann, "waits.resolve", id=wait_id, runId="r", value=False)
            assert "No such approval" in await refusal(ann, "waits.resolve", id=wait_id, value=True)

            heard = await events_so_far(watcher)
            assert [one["phase"] for one in statuses(heard)] == ["parked", "queued", "resumed"]
            assert "QUOKKA" not in str(statuses(heard)) and {one["event"] for one in heard} == {
                "agent",
                "chat",
            }
            numbers = sorted({one["payload"]["seq"] for one in heard if one["payload"]["runId"] == "r"})
            assert numbers == list(range(1, len(numbers) + 1))
            assert await events_so_far(elsewhere) == [] and not ann.events.statistics().current_buffer_used
    assert audited(state, "resolve", "token", "wait", "approved") == [("ann", wait_id, True)] * 2
    assert audited(state, "approval", "tool", "status") == [("write", "asked"), ("write", "approved")]
    assert "QUOKKA" not in (state / "audit/audit.jsonl").read_text()


async def test_a_token_gets_no_more_than_its_scopes_whatever_it_asks_for(state):
    async with serve(state) as served, served.connect() as admin:
        for number, (made, asked, granted) in enumerate(
            [
                ({"scope": WRITE}, [APPROVALS], []),
                ({"scope": WRITE}, [ADMIN], [WRITE]),
                ({"scope": APPROVALS}, [READ, WRITE], []),
                ({"scope": READ, "approvals": True}, [ADMIN], [READ, APPROVALS]),
                ({"scope": WRITE, "approvals": True}, [WRITE], [WRITE]),
            ]
        ):
            token = (await admin.call("tokens.create", name=str(number), **made))["token"]
            async with served.connect(token, scopes=asked) as client:
                assert client.hello["auth"]["scopes"] == granted


def test_the_command_adds_the_approvals_scope_to_a_token_only_when_asked(state):
    trioclaw("token", "create", "ann", "--scope", "read", "--approvals")
    trioclaw("token", "create", "bob")
    listed = json.loads(trioclaw("token", "list", "--json").stdout)["tokens"]
    assert {one["name"]: set(one["scopes"]) for one in listed} == {
        "ann": {READ, APPROVALS},
        "bob": {READ, WRITE},
    }


async def test_a_client_is_told_which_agent_a_turn_is_handed_to(state):
    async def to_b(ctx: ToolContext):
        await ctx.handoff("b")
        return "done"

    config = {"agents": {"entries": {"a": {"default": True}, "b": {}}}}
    async with serve(state, config, uses_tools, tools=[to_b]) as served, served.connect() as client:
        await client.call("chat.send", sessionKey="agent:a:x", message="use to_b", idempotencyKey="r")
        told = await next_event(client, "agent", stream="run_status", runId="r")
        assert told["data"] == {"phase": "handed_off", "toAgentId": "b"}
        assert (await client.call("agent.wait", runId="r"))["status"] == "ok"


async def test_an_incognito_wait_exists_only_for_admins(state):
    async with (
        serve(state, GUARDED, uses_tools) as served,
        served.connect() as admin,
        served.connect(scopes=[WRITE, APPROVALS]) as other,
    ):
        wait_id = await park(admin, (await admin.call("sessions.create", incognito=True))["key"])
        assert (await other.call("waits.list"))["waits"] == []
        assert "missing scope" in await refusal(other, "waits.list", incognito=True)
        assert "No such approval" in await refusal(other, "waits.resolve", id=wait_id, value=True)
        assert "no such run" in await refusal(other, "waits.resolve", id=wait_id, runId="r", value=True)
        assert await other.call("agent.wait", runId="r", timeoutMs=1) == {"runId": "r", "status": "timeout"}
        assert len((await admin.call("waits.list", incognito=True))["waits"]) == 1
        await admin.call("waits.resolve", id=wait_id, value=False)
        assert "denied" in (await admin.call("agent.wait", runId="r"))["terminalReply"]["text"]
        assert await events_so_far(other) == []


async def test_a_signal_takes_any_json_and_never_goes_to_a_run_that_was_only_guessed(state):
    config = {"agents": {"entries": {"a": {"default": True}, "b": {}}}}
    async with serve(state, config, uses_tools, tools=[parcel]) as served, served.connect() as client:
        await park(client, "agent:a:x", "use parcel")
        assert "No such approval" in await refusal(client, "waits.resolve", id="parcel", value=1)
        await park(client, "agent:b:x", "use parcel")
        assert "Several runs" in await refusal(client, "waits.resolve", id="parcel", runId="r", value=1)
        for agent, value in (("a", {"at": ["QUOKKA", 2.5]}), ("b", None)):
            await client.call("waits.resolve", id="parcel", runId="r", agentId=agent, value=value)
            end = await client.call("agent.wait", runId="r", agentId=agent)
            assert json.loads(end["terminalReply"]["text"].removeprefix("re: ")) == {"got": value}
    assert audited(state, "resolve", "agent", "wait") == [("a", "(signal)"), ("b", "(signal)")]
    assert "QUOKKA" not in (state / "audit/audit.jsonl").read_text()


async def test_a_page_of_long_arguments_ends_early_and_says_where_the_next_begins(state, monkeypatch):
    monkeypatch.setattr(waits, "PAGE_MAX_CHARS", len(ARGUMENTS))
    async with serve(state, GUARDED, uses_tools) as served, served.connect() as client:
        ids = [await park(client, f"agent:main:{name}", run_id=name) for name in "abc"]
        first = await client.call("waits.list")
        rest = await client.call("waits.list", offset=first["nextOffset"])
        assert [one["id"] for one in first["waits"] + rest["waits"]] == ids
        assert (first["nextOffset"], rest["nextOffset"]) == (2, None)


async def test_a_detached_call_is_still_approved_and_its_result_comes_as_a_run_of_its_own(state):
    async with serve(state, GUARDED, uses_tools) as served, served.connect() as client:
        wait_id = await park(client, MAIN)
        assert await turn(client, MAIN, "well?", queueMode="steer") == "re: well?"
        assert (await client.call("agent.wait", runId="r"))["waits"][0]["detached"]
        await events_so_far(client)
        await client.call("waits.resolve", id=wait_id, value=True)
        final = await next_event(client, "chat", state="final")
        assert final["runId"].startswith("call:") and "Wrote 6" in (await transcript(client, MAIN))[-1]
        assert served.gateway.broadcast._run_seq == {}


async def test_the_text_approve_works_for_an_admins_socket_but_no_writer_approver_hook_or_http_client(state):
    config = GUARDED | {
        "hooks": {"enabled": True, "token": "a-hook-secret", "defaultSessionKey": "desk"},
        "gateway": {"http": {"endpoints": {"chatCompletions": {"enabled": True}}}},
    }
    async with serve(state, config, uses_tools) as served, served.connect() as admin:
        text = f"/approve {await park(admin, MAIN)}"
        for scopes in ([WRITE], [WRITE, APPROVALS]):
            async with served.connect(scopes=scopes) as client:
                assert "Only an owner" in await turn(client, MAIN, text, str(scopes))
        for spelling in (text, f"\n\x1c{text.upper()}", text.replace(" ", "@bot: "), "/approve"):
            body = {"messages": [{"role": "user", "content": spelling}]}
            answer = await served.http("POST", "/v1/chat/completions", body, authorization=f"Bearer {TOKEN}")
            assert b"Only an owner" in answer.body
        for path, body in (("agent", {"message": text}), ("wake", {"text": text, "mode": "next-heartbeat"})):
            answer = await served.http("POST", f"/hooks/{path}", body, authorization="Bearer a-hook-secret")
            assert (await admin.call("agent.wait", runId=json.loads(answer.body)["runId"]))["status"] == "ok"
        assert len((await admin.call("waits.list"))["waits"]) == 1
        assert "Approved" in await turn(admin, "desk", text)
        assert "Wrote" in (await admin.call("agent.wait", runId="r"))["terminalReply"]["text"]
    assert audited(state, "approve-command", "token", "wait") == [("(shared)", text.split()[1])]


async def test_a_stream_says_why_it_is_silent_and_ends_once_the_call_is_approved(state, nursery):
    config = GUARDED | {"gateway": {"http": {"endpoints": {"chatCompletions": {"enabled": True}}}}}
    body = {"stream": True, "messages": [{"role": "user", "content": WRITE_IT}]}

    async def approve():
        parked = await next_event(client, "agent", stream="run_status")
        await client.call("waits.resolve", id=parked["data"]["waits"][0]["id"], value=True)

    async with serve(state, config, uses_tools) as served, served.connect() as client:
        nursery.start_soon(approve)
        answer = await served.http("POST", "/v1/chat/completions", body, authorization=f"Bearer {TOKEN}")
    assert b"\n: Waiting for approval of write (approval-" in answer.body
    assert b"Wrote" in answer.body and answer.body.endswith(b"[DONE]\n\n")


async def test_a_chat_shows_no_typing_while_parked_and_only_its_owner_approves(
    state, http_server, monkeypatch
):
    async def held_after_the_call(request):
        wanted = [True] if request.messages[-1].role == "user" else [True, False, True]
        await until(lambda: typing == wanted)
        return uses_tools(request)

    async def note_typing(route, on):
        typing.append(on)

    async def post(sender, text):
        body = json.dumps({"id": f"{sender} {text}", "chat": sender, "sender": sender, "text": text}).encode()
        answer = await served.http("POST", "/channels/bridge", body, **signed(body))
        return served.host.run("main", json.loads(answer.body)["runId"])

    monkeypatch.setattr(supervisor, "TYPING_AFTER_S", 0)
    typing, channels = [], Bridge(http_server, state).config
    channels["bridge"]["allowFrom"] = ["ann", "*"]
    async with serve(state, GUARDED | {"channels": channels}, held_after_the_call) as served:
        [adapter] = served.gateway.channels.adapters.values()
        monkeypatch.setattr(adapter, "typing", note_typing)
        run = await post("bob", WRITE_IT)
        await until(lambda: typing == [True, False])
        [wait] = (await run.status()).waits
        for guest in ("bob", "*"):
            assert "Only an owner" in (await (await post(guest, f"/approve {wait.id}")).result()).text
        await post("ann", f"/approve {wait.id}")
        assert "Wrote" in (await run.result()).text
        await until(lambda: typing == [True, False, True, False])
    assert audited(state, "approve-command", "channel", "sender", "wait") == [("bridge", "ann", wait.id)]


def test_an_agent_adds_to_the_tools_that_need_approval_and_cannot_take_any_away(state):
    agents = {
        "a": {"default": True, "tools": {"requireApproval": []}},
        "b": {"tools": {"requireApproval": ["group:fs"]}},
    }
    write_config(state, {"tools": {"requireApproval": ["Sessions_Send"]}, "agents": {"entries": agents}})
    guarded = [
        {one.schema.name for one in spec.tools if one.needs_approval}
        for spec in agent_specs(load_settings(state))
    ]
    assert guarded == [{"sessions_send"}, {"sessions_send", "read", "write", "edit", "memory_search"}]


async def test_the_commands_decide_with_a_gateway_and_without_one(process, model, state):
    def run(*args):
        return trio.to_thread.run_sync(trioclaw, *args)

    async def chat():
        chats.append(await run("chat", "denied", "-m", "write"))

    def answer(body):
        asks = delta("tool_calls", tool_calls=[{"function": {"name": "write", "arguments": ARGUMENTS}}])
        return [asks] if body["messages"][-1]["role"] == "user" else echo(body)

    model.steps, chats = [answer], []
    process.config |= GUARDED
    await process.start()
    async with process.connect() as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(chat)
            parked = await next_event(client, "agent", stream="run_status")
            denied = parked["data"]["waits"][0]["id"]
            assert (await run("waits", "deny", denied)).stdout == f"Denied {denied} in agent:main:denied.\n"
        assert "denied" in chats[0].stdout and f"approval of write ({denied})" in chats[0].stderr
        wait_id = await park(client, MAIN)
    process.kill()
    assert " parked " in trioclaw("sessions").stdout
    listed = trioclaw("waits", "list").stdout
    assert wait_id in listed and f"write {ARGUMENTS}" in listed
    assert trioclaw("waits", "resolve", "r", wait_id, "yes").returncode == 2
    assert trioclaw("waits", "approve", wait_id).returncode == 0
    conflict = trioclaw("waits", "resolve", "r", wait_id, "false", "--json")
    assert (conflict.returncode, json.loads(conflict.stdout)["error"]["type"]) == (1, "Conflict")
    assert not (state / "workspace/note").exists()
    assert audited(state, "resolve", "token", "wait")[-1] == ("(local)", wait_id)
    await process.start()
    async with process.connect() as client:
        assert "Wrote" in (await client.call("agent.wait", runId="r"))["terminalReply"]["text"]


async def test_waits_are_counted_followed_and_shown_to_a_reader_without_their_arguments(state):
    async with (
        serve(state, GUARDED, uses_tools) as served,
        served.connect() as admin,
        served.connect(scopes=[READ]) as reader,
        served.connect(scopes=[APPROVALS], caps=["session-scoped-events"]) as approver,
    ):
        await approver.call("waits.subscribe")
        hidden = (await admin.call("sessions.create", incognito=True))["key"]
        await park(admin, hidden, run_id="hidden")
        wait_id = await park(admin, "agent:main:a")
        assert (await next_event(approver, "wait.opened"))["id"] == wait_id
        counted = await approver.call("waits.subscribe")
        assert (counted["counts"], counted["incognito"]) == ({"approval": 1}, {})
        assert (await admin.call("waits.subscribe"))["incognito"] == {"approval": 1}
        [seen] = (await reader.call("sessions.waits", key="a"))["waits"]
        assert seen["id"] == wait_id and "QUOKKA" not in str(seen)
        assert (await admin.call("sessions.waits", key=hidden))["waits"][0]["arguments"] == ARGUMENTS
