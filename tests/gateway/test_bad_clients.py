"""Clients that send nonsense, never log in or never read, beside one that chats."""

import random
import resource
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
import trio
from trio_websocket import ConnectionClosed, connect_websocket_url, open_websocket_url

from gateway.http import server
from gateway.rpc.registry import METHODS
from tests.support.model import streamed
from tests.support.process import TOKEN
from tests.support.served import exchange, login, request, serve, turn

ODD = [
    None,
    True,
    0,
    -1,
    1,
    2**63,
    1e308,
    0.5,
    "",
    " ",
    "main",
    "\0",
    "\ud800",
    "agent::",
    "%",
    "x" * 9000,
    [],
    [""],
    {},
    {"a": {}},
]
UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nOrigin: http://localhost\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nX-Forwarded-For: 10.0.0.1\r\n\r\n"
)
BODY = b'{"messages": [{"role": "user", "content": [{"text": "hi"}]}], "user": "u", "stream": true}'
POST = b"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s"


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data))
        insert = chance.choice([b"", chance.randbytes(2), b"\r\n", b"\xff", b"[", b"9" * 30, b"a" * 20_000])
        data[at : at + chance.randint(0, 6)] = insert
    return bytes(data)


async def test_odd_parameters_get_an_answer_and_never_an_internal_error(state):
    chance = random.Random(1)
    async with serve(state) as served, served.socket() as peer:
        await exchange(peer, login(caps=["session-scoped-events"]))
        for name in sorted(METHODS) * 60:
            if name in ("agent", "agent.wait") or "subscribe" in name:
                continue  # Their later frames would be mistaken for the next answer.
            fields = METHODS[name].params.type.__struct_encode_fields__
            usual = {
                "key": "k",
                "sessionKey": "k",
                "message": "hi",
                "idempotencyKey": str(chance.random()),
                "query": "hi",
            }
            odd = {
                field: chance.choice(ODD)
                for field in chance.sample(fields, min(len(fields), chance.randint(1, 2)))
            }
            answer = await exchange(peer, request(name, **usual | odd))
            assert answer["ok"] or answer["error"]["code"] == "INVALID_REQUEST", (name, odd, answer)


async def test_mangled_heads_and_frames_leave_other_clients_unharmed(state):
    chance = random.Random(2)
    mask = b"\x81\xfe%s\0\0\0\0%s"
    frames = b"".join(
        mask % (len(text).to_bytes(2), text)
        for text in (login().encode(), request("health", a="x" * 99).encode())
    )
    config = {
        "gateway": {
            "http": {"endpoints": {"chatCompletions": {"enabled": True}}},
            "trustedProxies": ["127.0.0.1"],
        }
    }
    async with serve(state, config) as served, served.connect() as client:
        for number in range(600):
            head = chance.choice(
                [
                    UPGRADE,
                    UPGRADE,
                    POST % (TOKEN.encode(), len(BODY), BODY),
                    b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n",
                ]
            )
            async with await trio.open_tcp_stream("127.0.0.1", served.port) as stream:
                with suppress(trio.BrokenResourceError):
                    if head == UPGRADE and number % 2:
                        await stream.send_all(head)
                        await stream.receive_some()
                        head = frames
                    await stream.send_all(mutated(chance, head))
                    await stream.send_eof()
                    async for _ in stream:
                        pass
            if number % 50 == 0:
                assert await turn(client, "chat", str(number)) == f"re: {number}"


async def test_strangers_are_closed_in_time_and_the_oldest_makes_room(state, monkeypatch):
    monkeypatch.setattr(server, "STRANGERS_MAX", 5)
    async with serve(state) as served, served.connect() as early, AsyncExitStack() as stack:
        idle = [await stack.enter_async_context(served.socket()) for _ in range(6)]
        with pytest.raises(ConnectionClosed):
            await idle[0].get_message()
        monkeypatch.setattr(server, "LOGIN_WITHIN_S", 0.05)
        async with await trio.open_tcp_stream("127.0.0.1", served.port) as silent:
            assert await silent.receive_some() == b""
        assert await turn(early, "chat", "hi") == "re: hi"


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads a process's memory from /proc")
async def test_a_thousand_strangers_and_a_deaf_client_leave_memory_bounded(process, model, nursery):
    def megabytes():
        status = Path(f"/proc/{process.popen.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    model.steps = [streamed("x" * 100_000)]
    await process.start()
    async with process.connect(caps=["session-scoped-events"]) as client, AsyncExitStack() as stack:
        await turn(client, "chat", "hi")
        before = megabytes()
        deaf = await connect_websocket_url(nursery, process.url)
        await deaf.send_message(login())
        for _ in range(1000):
            stranger = await trio.open_tcp_stream("127.0.0.1", int(process.url.rpartition(":")[2]))
            await (await stack.enter_async_context(stranger)).send_all(UPGRADE)
        with suppress(ConnectionClosed):
            for number in range(3000):  # 300 MB of answers, if all were kept.
                await deaf.send_message(request("chat.history", sessionKey="chat"))
                if number % 100 == 0:
                    assert len(await turn(client, str(number), "hi")) == 100_000
                    assert megabytes() < before + 150
        while len(await client.call("system-presence")) > 2:
            await trio.sleep(0.05)
    assert "error" not in process.log


async def test_a_client_that_logs_in_before_its_challenge_is_answered(state):
    async def log_in(url):
        async with open_websocket_url(url) as socket:
            await socket.send_message(login())
            assert "connect.challenge" in await socket.get_message()
            assert "hello-ok" in await socket.get_message()

    async with serve(state) as served, trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(log_in, served.url)
