"""`trioclaw acp`, as the Agent Client Protocol's official client meets it."""

import json
import socket
import subprocess
from contextlib import asynccontextmanager

import acp
import pytest
import trio
import trio.testing
from acp import schema
from click.testing import CliRunner

import actors
from gateway import cli
from gateway.access.scopes import WRITE
from gateway.acp import agent, link, session
from gateway.acp.content import Text, to_message
from gateway.acp.editor import AcpError, Editor
from gateway.acp.view import STARTS_OVER, View
from tests.support.editor import connected, editing, result
from tests.support.process import ROOT, TRIOCLAW, until
from tests.support.rig import call
from tests.support.served import serve, transcript, turn

MAIN = "agent:main:main"
ARGUMENTS = '{"path": "note", "content": "QUOKKA"}'
WRITE_IT = f"use write {ARGUMENTS}"
GUARDED = {"tools": {"requireApproval": ["write"]}}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Model(actors.Backend):
    """It echoes, and does what a message's first word says. `hold` stops in mid-reply until it is released."""

    name = "test/model"

    def __init__(self):
        self.requests, self.released = [], trio.Event()

    async def complete(self, request, stream):
        self.requests.append(last := request.messages[-1])
        word, _, rest = last.text.partition(" ")
        if last.role == "tool":
            return actors.Completion("Done.")
        if word == "use":
            stream.text("I will. ")
            return actors.Completion("I will.", calls=(call(*rest.split(maxsplit=1)),))
        if word == "fail":
            raise actors.ModelError("The key is wrong.")
        if word == "hold":
            stream.reasoning("Hmm.")
            stream.text("re: ")
            await self.released.wait()
        return actors.Completion(f"re: {last.text}", **({"stop": "length"} if word == "long" else {}))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(link, "RETRY_S", 0.02)
    monkeypatch.setattr(session, "RETRY_S", 0.02)


@asynccontextmanager
async def bridged(state, config=None, **options):
    async with (
        serve(state, config, Model()) as served,
        served.connect() as other,
        editing(state, **options) as ide,
    ):
        yield ide, other, served


async def refusal(awaitable):
    with pytest.raises(acp.RequestError) as raised:
        await awaitable
    return f"{raised.value.code} {raised.value}"


@asynccontextmanager
async def cut_off(state, served):
    """The gateway goes on, while its clients have lost it and cannot find it."""
    (state / "gateway.json").rename(state / "hidden")
    for subscriber in list(served.gateway.broadcast.subscribers):
        subscriber.socket.close(1012, "service restart")
    await until(lambda: not served.gateway.broadcast.subscribers)
    yield
    (state / "hidden").rename(state / "gateway.json")


async def test_a_prompt_streams_its_reasoning_text_and_tool_calls_once(state):
    async with bridged(state) as (ide, _, served):
        assert ide.hello.agent_capabilities.load_session
        key = await ide.new()
        [offer] = await until(lambda: ide.of("available_commands_update"))
        assert "compact" in [one.name for one in offer.available_commands]
        prompt = ide.send(key, "hold on")
        await until(lambda: ide.text().strip() == "re:" and ide.text("agent_thought_chunk") == "Hmm.")
        served.backend.released.set()
        assert (await result(prompt)).stop_reason == "end_turn"
        assert ide.text() == "re: hold on" and not ide.of("user_message_chunk")
        assert ide.of("session_info_update")[0].title == "hold on"

        ids = set()
        for _ in range(2):
            assert (await ide.ask(key, WRITE_IT)).replace(". ", ".") == "I will.Done."
            started, ended = ide.of("tool_call", "tool_call_update")
            assert (started.title, started.kind, started.raw_input) == (
                "write: note",
                "edit",
                json.loads(ARGUMENTS),
            )
            assert (ended.tool_call_id, ended.status) == (started.tool_call_id, "completed")
            ids.add(started.tool_call_id)
        assert len(ids) == 2


async def test_a_prompt_carries_pictures_resources_and_the_folder_and_a_command_stays_one(state):
    async with bridged(state, tell_cwd=True) as (ide, _, served):
        key = await ide.new()
        source = {"type": "resource", "resource": {"uri": "file:///src/a.py", "text": "x = 1"}}
        blob = {"type": "resource", "resource": {"uri": "file:///src/b%20c.txt", "blob": "aGk="}}
        linked = {"type": "resource_link", "name": "d.py", "uri": "file:///src/d.py"}
        picture = {"type": "image", "mimeType": "image/png", "data": PNG}
        await ide.ask(key, "Look", source, linked, picture, blob)
        [seen] = served.backend.requests
        for part in ("x = 1", "file:///src/a.py", "file:///src/d.py", "b_c.txt", "[Working directory: /src]"):
            assert part in seen.text
        assert "test/model" in await ide.ask(key, "/model")
        assert (await ide.ask(key, "/new hello")).endswith("re: hello")
        assert (await ide.ask(key, "/src/a.py is what?")).endswith("[Working directory: /src]")
        await ide.ask(key, picture)
        ide.updates.clear()
        await ide.load(key)
        assert ide.text("user_message_chunk") == "hello/src/a.py is what?"
        assert ide.of("user_message_chunk")[-1].content.data == PNG


async def test_a_session_begun_elsewhere_is_listed_replayed_followed_and_continued(state, monkeypatch):
    monkeypatch.setattr(session, "FIRST_PAGE", 2)
    monkeypatch.setattr(session, "LATER_PAGES", 3)
    async with bridged(state) as (ide, other, _):
        for text in ("one", WRITE_IT, "three"):
            await turn(other, "main", text)
        [listed] = (await ide.call("list_sessions", cwd="/src")).sessions
        assert (listed.session_id, listed.title, listed.cwd) == (MAIN, "one", "/src")
        await ide.load(MAIN)
        shown = ide.of("user_message_chunk", "agent_message_chunk", "tool_call_update")
        assert [getattr(one, "status", None) or one.content.text for one in shown] == [
            *("one", "re: one", WRITE_IT, "I will.", "completed", "Done.", "three", "re: three")
        ]
        ide.updates.clear()
        await turn(other, "main", "four")
        await until(lambda: (ide.text("user_message_chunk"), ide.text()) == ("four", "re: four"))
        assert await ide.ask(MAIN, "five") == "re: five"
        await ide.call("close_session", session_id=MAIN)
        assert "-32002" in await refusal(ide.ask(MAIN, "six"))
        await ide.call("resume_session", session_id=MAIN, cwd="/src")
        assert ide.text() == "" and await ide.ask(MAIN, "six") == "re: six"


async def test_flags_and_meta_choose_the_session(state):
    async with bridged(state, key="main", reset=True, require_existing=True) as (ide, other, _):
        assert "-32002" in await refusal(ide.new())
        await turn(other, "main", "old")
        assert await ide.new() == MAIN
        await ide.ask(MAIN, "new")
        assert await ide.new() == MAIN
        assert await transcript(other, MAIN) == ["user: new", "assistant: re: new"]
        await other.call("sessions.create", key="desk", label="Support")
        assert await ide.new(sessionLabel="Support", resetSession=False) == "agent:main:desk"
        assert "trioclaw sessions" in await refusal(ide.new(sessionLabel="Nothing"))
        assert "-32002" in await refusal(ide.load("agent:main:nothing"))
        server = schema.McpServerStdio(name="x", command="x", args=[], env=[])
        assert "--ignore-mcp-servers" in await refusal(ide.new(mcp_servers=[server]))
        secret = (await other.call("sessions.create", incognito=True))["key"]
        await ide.load(secret)
        assert await ide.ask(secret, "psst") == "re: psst"


async def test_the_global_session_has_an_id_that_loads(state):
    async with bridged(state, {"session": {"scope": "global"}}, key="main") as (ide, _, _):
        key = await ide.new()
        await ide.ask(key, "one")
        await ide.load(key)
        assert ide.text("user_message_chunk") == "one"


async def test_a_failure_is_an_error_with_its_reason_and_a_cut_reply_says_so(state):
    async with bridged(state) as (ide, _, _):
        key = await ide.new()
        assert (await result(ide.send(key, "long one"))).stop_reason == "max_tokens"
        assert ide.text().count("re: long one") == 1
        assert "The key is wrong" in await refusal(ide.ask(key, "fail"))
        assert "-32602" in await refusal(ide.ask(key, " "))
        assert await ide.ask(key, "again") == "re: again"


async def test_a_cancel_stops_only_the_editors_prompt_and_anothers_reply_is_not_its_answer(state):
    async with bridged(state, key="main") as (ide, other, served):
        await ide.new()
        for at_once in (False, True):
            prompt = ide.send(MAIN, "hold mine")
            await until(lambda at_once=at_once: at_once or ide.text())
            await ide.call("cancel", session_id=MAIN)
            assert (await result(prompt)).stop_reason == "cancelled"
            assert not (await other.call("sessions.describe", key=MAIN))["session"]["hasActiveRun"]

        async def queued():
            return (await other.call("chat.history", sessionKey=MAIN))["pendingInputs"]["total"]

        ide.updates.clear()
        await other.call("chat.send", sessionKey=MAIN, message="hold theirs", idempotencyKey="theirs")
        await until(ide.text)
        prompt = ide.send(MAIN, "unwanted")
        await until(queued)
        await ide.call("cancel", session_id=MAIN)
        assert (await result(prompt)).stop_reason == "cancelled"
        prompt = ide.send(MAIN, "mine")
        await until(queued)
        ide.updates.clear()
        served.backend.released.set()
        await result(prompt)
        assert ide.text() == "re: mine"
        assert (await other.call("agent.wait", runId="theirs"))["status"] == "ok"


async def test_a_call_runs_only_if_the_editor_allows_it(state):
    note = state / "workspace/note"
    async with bridged(state, GUARDED) as (ide, other, _):
        key = await ide.new()
        for ide.choice in ("deny", "error", "allow-always", "made-up"):
            await ide.ask(key, WRITE_IT)
            assert ide.of("tool_call_update")[-1].status == "failed" and not note.exists()
        ide.choice = "cancelled"
        assert (await result(ide.send(key, WRITE_IT))).stop_reason == "cancelled"
        assert not (await other.call("waits.list"))["waits"] and not note.exists()

        ide.choice = "allow-once"
        await ide.ask(key, WRITE_IT)
        asked, kinds = ide.questions[-1]
        assert asked.tool_call_id == ide.of("tool_call")[0].tool_call_id and kinds == [
            "allow_once",
            "reject_once",
        ]
        assert ARGUMENTS in asked.content[0].content.text and note.read_text() == "QUOKKA"
        assert [one.status for one in ide.of("tool_call_update")] == ["pending", "in_progress", "completed"]


async def test_a_question_outlives_the_editor_and_is_withdrawn_when_decided_elsewhere(state):
    async with serve(state, GUARDED, Model()) as served, served.connect() as other:
        async with editing(state) as first:
            first.send(key := await first.new(), WRITE_IT)
            await until(lambda: first.questions)
        async with editing(state) as ide:
            await ide.load(key)
            await until(lambda: ide.questions)
            [wait] = (await other.call("waits.list"))["waits"]
            await other.call("waits.resolve", id=wait["id"], value=True)
            await until(lambda: ide.withdrawn and ide.text().endswith("Done."))

            ide.choice = "allow-once"
            await other.call("chat.send", sessionKey=key, message=WRITE_IT, idempotencyKey="theirs")
            await until(lambda: "trioclaw waits list" in ide.text("agent_thought_chunk"))
            await ide.load(key)
            assert len(ide.questions) == 1 and (await other.call("waits.list"))["waits"]


async def test_a_token_gives_only_its_scopes_and_a_wrong_one_is_sent_once(state):
    async with serve(state, GUARDED, Model()) as served, served.connect() as admin:
        token = (await admin.call("tokens.create", name="ide", scope=WRITE))["token"]
        async with editing(state, token) as ide:
            ide.send(await ide.new(), WRITE_IT)
            await until(lambda: "trioclaw waits list" in ide.text("agent_thought_chunk"))
            assert not ide.questions
        async with editing(served.url, "wrong") as ide:
            for _ in range(12):
                assert "-32000" in await refusal(ide.new())


async def test_what_happens_while_the_gateway_is_away_arrives_once_it_is_back(state, monkeypatch):
    monkeypatch.setattr(session, "CANCEL_WITHIN_S", 0.05)
    async with serve(state, GUARDED, Model()) as served, editing(state, key="main") as ide:

        async def is_idle():
            return not (await served.host.session(MAIN).row()).open_inputs

        prompt = ide.send(await ide.new(), "hold unwanted")
        await until(ide.text)
        async with cut_off(state, served):
            await ide.call("cancel", session_id=MAIN)
            assert (await result(prompt)).stop_reason == "cancelled"
        await until(is_idle)
        await ide.ask(MAIN, "next")

        ide.updates.clear()
        prompt = ide.send(MAIN, "hold on")
        await until(ide.text)
        async with cut_off(state, served):
            served.backend.released.set()
            await served.host.send(actors.Inbound.to(MAIN, "a stranger's"))
            await until(is_idle)
        await result(prompt)
        assert ide.text() == "re: hold on"

        async with cut_off(state, served):
            prompt = ide.send(MAIN, WRITE_IT)
        await until(lambda: ide.questions)
        async with cut_off(state, served):
            ide.choice = "allow-once"
        await result(prompt)
        assert len(ide.questions) == 1 and (state / "workspace/note").exists()


async def test_a_prompt_in_an_incognito_thread_ends_with_the_gateway(state, monkeypatch):
    monkeypatch.setattr(session, "CHECK_EVERY_S", 0.05)
    async with editing(state) as ide:
        async with serve(state, GUARDED, Model()) as served, served.connect() as other:
            await ide.load(key := (await other.call("sessions.create", incognito=True))["key"])
            prompt = ide.send(key, WRITE_IT)
            await until(lambda: ide.questions)
        async with serve(state, GUARDED, Model()):
            assert "is gone" in await refusal(result(prompt))
            await until(lambda: ide.withdrawn)


async def test_a_prompt_that_is_withdrawn_stops_its_turn(state):
    async with bridged(state) as (ide, _, _):
        prompt = ide.send(key := await ide.new(), "hold on")
        await until(ide.text)
        prompt.cancel()
        assert await ide.ask(key, "next") == "re: next"


async def test_a_command_can_be_allowed_always(state):
    config = {"tools": {"enable": ["exec"], "exec": {"security": "allowlist", "ask": "on-miss"}}}
    async with bridged(state, config) as (ide, _, _):
        key, ide.choice = await ide.new(), "allow-always"
        for _ in range(2):
            await ide.ask(key, 'use exec {"command": "uname"}')
            assert ide.of("tool_call_update")[-1].status == "completed"
        [(asked, kinds)] = ide.questions
        assert (asked.title, asked.kind) == ("exec: uname", "execute") and "allow_always" in kinds


def test_a_reply_that_is_tried_again_is_repeated_only_if_it_differs():
    sent = []
    view = View(lambda update: sent.append(update["content"]["text"]))
    for text in ("One two", "One", "One two three", "Other"):
        view.reply.grow(text)
    view.reply.finish("Other words")
    assert sent == ["One two", " three", f"{STARTS_OVER}Other", " words"]


def test_text_that_a_stopped_turn_never_stored_is_no_part_of_the_next_reply():
    sent = []
    view = View(lambda update: sent.append(update["content"]["text"]))
    view.reply.grow("One")
    view.show({"role": "user", "content": "Again"})
    view.reply.grow("One")
    view.show({"role": "assistant", "content": [], "parentToolCallId": "backend"})
    view.reply.finish("One two")
    assert sent == ["One", "Again", "One", " two"]


def test_a_prompt_that_would_close_the_socket_is_refused():
    with pytest.raises(AcpError, match="25 MiB"):
        to_message([Text("x" * (25 << 20))], None)


async def test_bad_lines_get_errors_and_no_gateway_gets_the_cure(state):
    lines = [
        b"nonsense",
        b"[" * 100_000,
        b"[]",
        b'{"id": 1}',
        b'{"id": 2, "method": "session/fork"}',
        b'{"method": "session/cancel", "params": {"sessionId": "none"}}',
        b'{"id": 3, "method": "session/prompt", "params": {"sessionId": "\\ud83d", "prompt": []}}\r',
        b'{"id": 4, "method": "session/prompt", "params": {"sessionId": "a", "prompt": [{"type": "smell"}]}}',
        b'{"id": 99, "result": {}}',
        b'{"id": 5, "method": "session/new", "params": {"cwd": "/"}}',
    ]
    incoming, outgoing = trio.testing.MemoryReceiveStream(), trio.testing.MemorySendStream()
    incoming.put_data(b"\n".join(lines))
    incoming.put_eof()
    await agent.serve(Editor(incoming, outgoing), state, None, agent.Options())
    answers = [json.loads(line) for line in outgoing.get_data_nowait().splitlines()]
    assert [(one["id"], one["error"]["code"]) for one in answers] == [
        *((None, -32700), (None, -32700), (None, -32600), (1, -32600)),
        *((2, -32601), (3, -32002), (4, -32602), (5, -32603)),
    ]
    assert "trioclaw gateway" in answers[-1]["error"]["message"]


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--url", "ws://127.0.0.1:1"], "--token-file"),
        (["--token-file", "no-such-file"], "Check the path"),
        (["--session", "a", "--session-label", "b"], "either"),
    ],
)
def test_bad_flags_name_their_cure(flags, cure):
    ran = CliRunner().invoke(cli.main, ["acp", *flags])
    assert ran.exit_code and cure in ran.stderr and not ran.stdout


@pytest.mark.long
async def test_a_prompt_is_answered_once_though_the_gateway_is_killed_in_its_turn(process, model):
    model.steps = [model.held]
    await process.start()
    ours, theirs = socket.socketpair()
    with theirs:
        bridge = subprocess.Popen(
            [*TRIOCLAW, "acp", "--no-prefix-cwd", "-v"], stdin=theirs, stdout=theirs, cwd=ROOT
        )
    try:
        async with connected(ours) as ide:
            prompt = ide.send(key := await ide.new(), "hello")
            await until(ide.text)
            process.kill()
            model.released.set()
            await process.start()
            assert (await result(prompt)).stop_reason == "end_turn"
            assert ide.text() == "re: hello"
        async with process.connect() as client:
            said = [line for line in await transcript(client, key) if not line.startswith("system")]
            assert said == ["user: hello", "assistant: re: hello"]
        await until(lambda: bridge.poll() is not None)
        assert bridge.returncode == 0
    finally:
        bridge.kill()
        bridge.wait()
