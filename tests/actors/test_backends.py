"""The HTTP and command-line backends, against real sockets and processes."""

import json
import os
import signal
import socket
import ssl
import struct
import subprocess
import sys

import pytest
import trio
import trustme

from actors import (
    AgentSpec,
    AnthropicBackend,
    CliBackend,
    Entry,
    HttpClient,
    Image,
    ModelError,
    OpenAIBackend,
    Request,
    ResetRule,
    SessionPolicy,
    ToolCall,
    ToolSchema,
    Usage,
    open_host,
)
from actors.backends import connector
from tests.support.model import ModelServer, delta, event, streamed
from tests.support.process import ROOT, until
from tests.support.rig import EPOCH_MS, ask, lines

HI = Request("Be brief.", [Entry("user", "hi")])


class Heard:
    def __init__(self):
        self.pieces, self.starts = [], 0

    def alive(self):
        pass

    def started(self):
        self.starts += 1

    def text(self, added):
        self.pieces.append(added)

    async def resumable(self, session):
        pass


async def complete(backend, request=HI):
    try:
        return await backend.complete(request, Heard())
    finally:
        await backend.aclose()


def openai(model, **options):
    return OpenAIBackend("m", base_url=model.url, api_key="sk-secret-key", **options)


async def test_a_stream_gives_text_and_usage_and_its_connection_is_kept(model):
    backend, heard = OpenAIBackend(base_url=model.url, api_key="key"), Heard()
    await backend.complete(HI, heard)
    reply = await complete(backend)
    assert (heard.pieces, reply.text, reply.usage) == (["re: ", "hi"], "re: hi", Usage(11, 3))
    assert model.requests[0]["model"] == "first-listed" and model.heads[0][1]["authorization"] == "Bearer key"
    assert model.heads[0][2] == model.heads[1][2]


async def test_a_connection_that_the_server_closed_while_idle_is_replaced(model):
    backend, model.keeps_alive = openai(model), False
    await backend.complete(HI, Heard())
    await until(model.closed_one.is_set)
    assert (await complete(backend)).text == "re: hi" and len(model.requests) == 2


WHOLE = b"".join(streamed("é", "😀"))


@pytest.mark.parametrize(
    "answer",
    [
        [bytes([byte]) for byte in WHOLE],
        [b": keep-alive\n\n", WHOLE.replace(b"\n", b"\r\n").replace(b"data: ", b"data:")],
        [delta(content="é😀", role="assistant", tool_calls=None), delta("stop").strip()],
        [
            event({"choices": []}),
            delta(content=None, reasoning_content="hm"),
            delta(content="é😀"),
            event("[DONE]"),
        ],
        [delta("stop", content=[{"type": "thinking"}, {"type": "text", "text": "é😀"}])],
        (200, {}, {"choices": [{"message": {"content": "é😀"}, "finish_reason": "stop"}]}),
    ],
    ids=["byte by byte", "crlf", "no done", "no finish", "parts", "not streamed"],
)
async def test_servers_differ_in_how_they_stream_text(model, answer):
    model.steps = [answer]
    assert (await complete(openai(model))).text == "é😀"


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("f", "", index=0, id="1"), piece("g", "{}", index=1, id="2"), piece(None, '{"a":1}', index=0)],
        [piece("f", '{"a"', id="1"), piece(None, ":1}"), piece("g", "{}", id="2")],
        [piece("f", {"a": 1}, index=0, id="1"), piece("g", "{}", index=0, id="2")],
        [piece("f", '{"a"', index=0, id="1"), piece("f", ":1}", index=0, id="1"), piece("g", "{}", index=1)],
    ],
    ids=["interleaved", "no index", "one index", "repeated name"],
)
async def test_servers_differ_in_how_they_stream_calls(model, pieces):
    model.steps = [[*pieces, delta("stop")]]
    assert [(c.name, c.arguments) for c in (await complete(openai(model))).calls] == [
        ("f", '{"a":1}'),
        ("g", "{}"),
    ]


@pytest.mark.parametrize(
    ("answer", "kind", "more"),
    [
        ((429, {"retry-after": "7"}, {"error": {"message": "slow down"}}), "transient", {"retry_after_s": 7}),
        ((503, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "down"), "transient", {"retry_after_s": 0}),
        ((429, {}, {"error": {"code": "insufficient_quota"}}), "failed", {}),
        ((401, {}, {"error": {"message": "Bad key sk-secret-key"}}), "failed", {}),
        (
            (400, {}, {"error": {"type": "exceed_context_size_error", "n_ctx": 2048}}),
            "overflow",
            {"window": 2048},
        ),
        (
            (400, {}, {"message": "This model's maximum context length is 4096 tokens"}),
            "overflow",
            {"window": 4096},
        ),
        ([delta(content="a"), event({"error": {"message": "overloaded"}})], "transient", {}),
        ([piece("f", '{"a', index=0)], "transient", {}),
        ([event("<html>")], "failed", {}),
    ],
    ids=range(9),
)
async def test_an_error_is_classified_and_never_shows_the_key(model, answer, kind, more):
    model.steps = [answer]
    with pytest.raises(ModelError) as caught:
        await complete(openai(model))
    assert caught.value.kind == kind and more.items() <= vars(caught.value).items()
    assert "sk-secret-key" not in str(caught.value)


async def test_a_parameter_that_the_server_refuses_is_given_up(model):
    model.steps = [(400, {}, {"error": "Use 'max_completion_tokens' instead."}), streamed("ok")]
    assert (await complete(openai(model, max_tokens=9))).text == "ok"
    assert (model.requests[0]["max_tokens"], model.requests[1]["max_completion_tokens"]) == (9, 9)


async def failure(nursery, serve, request=HI, scheme="http"):
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, serve, listeners)
    url = f"{scheme}://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    with pytest.raises(ModelError) as caught:
        await complete(OpenAIBackend("m", base_url=url), request)
    return caught.value


async def test_a_server_that_hangs_up_on_a_long_request_is_heard(nursery):
    async def refuse(client):
        await client.receive_some()
        await client.send_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")

    error = await failure(nursery, refuse, Request("", [Entry("user", "x" * (32 << 20))]))
    assert error.kind == "overflow"


async def test_a_connection_that_is_reset_in_mid_reply_may_be_tried_again(nursery):
    async def reset(client):
        await client.receive_some()
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n" + delta(content="a"))
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    error = await failure(nursery, reset)
    assert error.kind == "transient" and "reset by peer" in str(error)


async def test_a_stalled_handshake_is_given_up(mock_clock, nursery):
    async def stall(client):
        await client.receive_some()
        mock_clock.jump(60)
        await trio.sleep_forever()

    error = await failure(nursery, stall, scheme="https")
    assert error.kind == "transient" and "no connection in 20 s" in str(error)


@pytest.fixture
def tls():
    authority, served, trusting = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(served)
    authority.configure_trust(trusting)
    with ModelServer(served) as server:
        yield server, trusting


async def test_tls_is_verified(tls):
    assert (await complete(openai(tls[0], ssl_context=tls[1]))).text == "re: hi"
    with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED") as caught:
        await complete(openai(tls[0]))
    assert caught.value.kind == "failed"


@pytest.mark.parametrize(
    ("scheme", "answers", "wanted"),
    [
        ("http", [b"HTTP/1.1 200 OK\r\n\r\n"], [b"CONNECT 127.0.0.1:", b"Basic bWU6cHc="]),
        ("https", [b"HTTP/1.1 200 OK\r\n\r\n"], [b"CONNECT 127.0.0.1:", b"Basic bWU6cHc="]),
        ("http", [b"HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 500 Not the server\r\n\r\n"], [b"CONNECT 127.0.0.1:"]),
        ("socks5", [b"\5\2", b"\1\0", b"\5\0\0\1" + bytes(6)], [b"\5\1\2\1\2me\2pw\5\1\0\3\x09127.0.0.1"]),
    ],
)
async def test_tls_goes_through_a_proxy(tls, nursery, monkeypatch, scheme, answers, wanted):
    heads = []

    async def pump(source, sink):
        async for data in source:
            await sink.send_all(data)

    async def proxy(client):
        for answer in answers:
            heads.append(await client.receive_some())
            await client.send_all(answer)
        async with (
            await trio.open_tcp_stream("127.0.0.1", tls[0].server_port) as server,
            trio.open_nursery() as pumps,
        ):
            pumps.start_soon(pump, server, client)
            await pump(client, server)
            pumps.cancel_scope.cancel()

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    address = f"{scheme}://me:pw@127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    if scheme == "https":
        monkeypatch.setattr(connector, "_system_context", lambda: tls[1])
        listeners = [trio.SSLListener(listeners[0], tls[0].socket.context, https_compatible=True)]
    await nursery.start(trio.serve_listeners, proxy, listeners)
    assert (await complete(openai(tls[0], ssl_context=tls[1], proxy=address))).text == "re: hi"
    assert b"".join(heads).startswith(wanted[0]) and wanted[-1] in b"".join(heads)


@pytest.mark.parametrize(
    ("response", "connections"),
    [
        (b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok", 1),
        (
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            1,
        ),
        (b"HTTP/1.1 200 OK\r\nConnection: Close\r\ncontent-length: 2\r\n\r\nok", 2),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok and more", 2),
        (b"HTTP/1.0 200 OK\r\n\r\nok", 2),
    ],
)
async def test_a_connection_is_used_again_only_after_a_clean_end(nursery, response, connections):
    accepted = []

    async def serve(stream):
        accepted.append(stream)
        async for _ in stream:
            await stream.send_all(response)
            if response.startswith(b"HTTP/1.0"):
                return

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, serve, listeners)
    client = HttpClient(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
    assert [(await client.request("GET", "/")).body for _ in range(2)] == [b"ok", b"ok"]
    await client.aclose()
    assert len(accepted) == connections


async def test_the_environments_proxy_is_used_for_other_hosts(model, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", model.url.removesuffix("/v1"))
    assert (await complete(OpenAIBackend("m", base_url="http://model.invalid/v1"))).text == "re: hi"
    assert model.heads[0][0] == "http://model.invalid/v1/chat/completions"


def anthropic_stream(*blocks, stop="end_turn"):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 10}
    events = [{"type": "message_start", "message": {"usage": usage}}, {"type": "ping"}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}})
    return [f"event: {one['type']}\n".encode() + event(one) for one in [*events, {"type": "message_stop"}]]


async def test_anthropic_thinks_calls_a_tool_and_gets_its_signed_block_back(model, state):
    async def add(a: int):
        return a + 1

    model.steps = [
        anthropic_stream(
            ({"type": "thinking", "thinking": ""}, {"thinking": "hm"}, {"signature": "sig"}),
            (
                {"type": "tool_use", "id": "t1", "name": "add", "input": {}},
                {"partial_json": '{"a"'},
                {"partial_json": ":1}"},
            ),
            stop="tool_use",
        ),
        anthropic_stream(({"type": "text", "text": ""}, {"text": "Two"}, {"text": "."})),
    ]
    backend = AnthropicBackend(
        "claude", base_url=model.url, api_key="key", params={"thinking": {"type": "adaptive"}}
    )
    async with open_host(state, [AgentSpec("main", backend, "Be brief.", [add])]) as host:
        reply = await ask(host, "1+1?", images=(Image("image/png", b"png"),))
    assert (reply.text, reply.usage) == ("Two.", Usage(115, 7, 100))
    (path, headers, _), body = model.heads[1], model.requests[1]
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == ("/v1/messages", "key", "2023-06-01")
    asked, called, answered = (message["content"] for message in body["messages"])
    assert asked[0]["source"] == {"type": "base64", "media_type": "image/png", "data": "cG5n"}
    assert called == [
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}},
    ]
    assert (answered[0]["tool_use_id"], answered[0]["content"]) == ("t1", "2")
    assert "thinking" in body and json.dumps(body).count("cache_control") == 3


async def test_openai_gets_tools_results_and_images_in_its_own_shape(model):
    messages = [
        Entry("user", "see", images=(Image("image/png", b"png"),)),
        Entry("assistant", calls=(ToolCall("c", "f", '{"cut'),)),
        Entry("tool", "result", call_id="c"),
    ]
    await complete(openai(model), Request("", messages, (ToolSchema("f", "does", {"type": "object"}),)))
    user, assistant, result = model.requests[0]["messages"]
    assert user["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert assistant["tool_calls"] == [
        {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    ]
    assert result == {"role": "tool", "content": "result", "tool_call_id": "c"}
    assert model.requests[0]["tools"][0]["function"]["description"] == "does"


PROGRAM = [sys.executable, str(ROOT / "tests/support/coding_agent.py")]


def coding_agent():
    return CliBackend(PROGRAM, name="cli/x", resume_command=[*PROGRAM, "{sessionId}"])


async def test_a_cli_backend_resumes_its_own_session_until_a_reset(state):
    async with open_host(state, [AgentSpec("main", coding_agent())]) as host:
        assert (await ask(host, "--one; $(x)")).text == "new: --one; $(x)"
        assert "tool: listed" in await lines(host)
    async with open_host(state, [AgentSpec("main", coding_agent())]) as host:
        assert (await ask(host, "two")).text == "own-1: two"
        assert (await ask(host, "/new three")).text == "new: three"
        assert "out of credit" in (await ask(host, "/new fail")).error


@pytest.mark.parametrize("rule", [ResetRule(mode="idle", idle_minutes=60), ResetRule(timezone="UTC")])
async def test_a_cli_backends_session_is_reset_by_the_same_policy(state, rule):
    now, spec = EPOCH_MS, AgentSpec("main", coding_agent())
    async with open_host(state, [spec], policy=SessionPolicy(reset=rule), clock=lambda: now) as host:
        replies = []
        for text, minutes in (("one", 0), ("two", 59), ("three", 24 * 60), ("four", 1)):
            now += minutes * 60_000
            replies.append((await ask(host, text)).text)
    assert replies == ["new: one", "own-1: two", "new: three", "own-1: four"]


@pytest.mark.parametrize(("text", "started"), [("fail", False), ("hi", True)])
async def test_a_cli_backend_has_started_only_once_it_speaks_or_acts(text, started):
    heard = Heard()

    async def activity(entry):
        heard.started()

    heard.activity = activity
    try:
        await coding_agent().complete(Request("", [Entry("user", text)]), heard)
    except ModelError:
        assert not started
    assert bool(heard.starts or heard.pieces) == started


async def test_a_cli_backends_children_die_with_a_killed_host(state, tmp_path):
    os.mkfifo(pipe := tmp_path / "held-open-by-the-grandchild")
    reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    code = f"""
import trio, actors
async def main():
    spec = actors.AgentSpec("a", actors.CliBackend({PROGRAM!r}, name="c/x"))
    async with actors.open_host({str(state)!r}, [spec]) as host:
        await (await host.send(actors.Inbound.to("k", "linger {pipe}"))).result()
trio.run(main)"""

    def read():
        try:
            return [os.read(reading, 10)]
        except BlockingIOError:
            return None

    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as host:
        await until(lambda: read() == [b"up"])
        assert read() is None
        host.send_signal(signal.SIGKILL)
    assert await until(read) == [b""]
    os.close(reading)


async def test_an_incognito_thread_runs_a_cli_backend_only_in_its_ephemeral_mode(state):
    ephemeral = CliBackend(PROGRAM, name="cli/x", ephemeral_args=["--no-record"])
    async with open_host(state, [AgentSpec("a", ephemeral), AgentSpec("b", coding_agent())]) as host:
        kept, refused = [
            await ask(host, "hi", (await host.create_incognito(name)).address.key) for name in "ab"
        ]
        assert kept.text == "--no-record: hi" and "no ephemeral mode" in refused.error
        first, again = [(await host.create_incognito("a", id="k")).address for _ in range(2)]
        assert first == again
