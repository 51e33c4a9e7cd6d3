"""Logging in, and what bad frames and slow clients cost."""

import json
from collections import Counter

import pytest
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected

from gateway.protocol import broadcast, socket
from gateway.protocol.broadcast import Broadcast
from gateway.protocol.client import Disconnected
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import text_of
from gateway.rpc import connection
from tests.support.process import until
from tests.support.served import exchange, login, next_event, request, serve, turn


async def close_code(peer):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            await peer.get_message()
    return closed.value.reason.code


async def test_health_checks_need_no_token_and_readiness_follows_the_host(state):
    async with serve(state) as served:
        assert [(await served.http("GET", path)).status for path in ("/healthz", "/readyz", "/none")] == [
            200,
            200,
            404,
        ]
        await served.host.drain(0)
        assert [(await served.http("GET", path)).status for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize(
    ("frame", "code", "detail", "closed"),
    [
        (login(auth={"token": "wrong"}), "INVALID_REQUEST", "AUTH_TOKEN_MISMATCH", 1008),
        (login(auth={}), "NOT_PAIRED", "DEVICE_IDENTITY_REQUIRED", 1008),
        (login(minProtocol=3, maxProtocol=3), "INVALID_REQUEST", "PROTOCOL_MISMATCH", 1002),
        (login(client={"id": "mine"}), "INVALID_REQUEST", None, 1008),
        (login(role="node"), "INVALID_REQUEST", None, 1008),
        (login(scopes="all"), "INVALID_REQUEST", None, 1008),
        (request("health"), "INVALID_REQUEST", None, 1008),
    ],
    ids=range(7),
)
async def test_a_failed_login_gets_its_reason_and_then_a_close(state, frame, code, detail, closed):
    async with serve(state) as served, served.socket() as peer:
        error = (await exchange(peer, frame))["error"]
        assert (error["code"], error.get("details", {}).get("code"), await close_code(peer)) == (
            code,
            detail,
            closed,
        )


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        ("https://ui.example", True),
        ("http://localhost:5173", True),
        ("https://other.example", False),
        ("null", False),
    ],
)
async def test_a_browser_is_checked_by_its_origin(state, origin, allowed):
    async with serve(
        state, {"gateway": {"controlUi": {"allowedOrigins": ["https://ui.example/"]}}}
    ) as served:
        try:
            async with served.socket(extra_headers=[(b"origin", origin.encode())]):
                assert allowed
        except ConnectionRejected as rejected:
            assert not allowed and rejected.status_code == 403


@pytest.mark.parametrize(
    ("logged_in", "frame", "code"),
    [
        (False, " " * 65_537, 1009),
        (True, "é" * (13 << 20), 1009),
        (True, "not json", 1008),
        (True, "[]", 1008),
        (True, b"\xff\xfe", 1008),
        (True, request("health", deep=json.loads("[" * 70 + "]" * 70)), 1008),
        (True, '{"type":"req","id":"1","params":' + "[" * 1_000_000, 1008),
    ],
    ids=range(7),
)
async def test_a_bad_frame_costs_only_its_own_connection(state, logged_in, frame, code):
    async with serve(state) as served, served.connect() as other, served.socket() as peer:
        if logged_in:
            await exchange(peer, login())
        await peer.send_message(frame)
        assert await close_code(peer) == code
        assert await turn(other, "chat", "hi") == "re: hi"


async def test_large_bracketed_and_half_encoded_text_is_taken(state):
    async with serve(state) as served, served.socket() as peer:
        await exchange(peer, login(caps=["session-scoped-events"], unknown=1))
        for number, text in enumerate(['\\"' + "[{" * 100_000, "half \ud83d"]):
            frame = request("chat.send", sessionKey="k", message=text, idempotencyKey=str(number), unknown=1)
            assert (await exchange(peer, frame))["payload"]["status"] == "started"


async def test_requests_sent_together_are_admitted_in_order(state):
    async with (
        serve(state, {"messages": {"queue": {"mode": "followup", "cap": 99}}}) as served,
        served.socket() as peer,
    ):
        frames = [
            request("chat.send", sessionKey="k", message=str(n), idempotencyKey=str(n)) for n in range(50)
        ]
        for frame in [login(), *frames]:
            await peer.send_message(frame)
        await until(lambda: len(served.backend.requests) == 50)
        assert [one.messages[-1].text for one in served.backend.requests] == [str(n) for n in range(50)]


async def test_too_many_requests_in_flight_are_refused_as_retryable(state, monkeypatch):
    monkeypatch.setattr(connection, "IN_FLIGHT_MAX", 3)
    async with serve(state) as served, served.socket() as peer:
        await exchange(peer, login())
        for _ in range(3):
            await peer.send_message(request("agent.wait", runId="never"))
        assert (await exchange(peer, request("health")))["error"]["retryable"]


async def test_a_client_that_falls_behind_gets_the_whole_text_again(state, monkeypatch):
    async with serve(state, None, "one two three") as served, served.connect() as client:
        served.backend.pace_s = 0.2
        await client.call("chat.send", sessionKey="k", message="hi", idempotencyKey="r")
        await next_event(client, "chat", deltaText="one")
        with monkeypatch.context() as patch:
            patch.setattr(broadcast, "DELTAS_BELOW_BYTES", -1)
            await until(lambda: any(one.behind for one in served.gateway.broadcast.subscribers))
        caught_up = await next_event(client, "chat")
        assert (
            caught_up.get("replace", caught_up["state"] == "final")
            and text_of(caught_up["message"]) == "one two three"
        )


async def test_a_client_that_never_reads_is_closed_and_slows_nobody(state, monkeypatch):
    monkeypatch.setattr(socket, "BUFFER_MAX_BYTES", 4 << 20)
    async with (
        serve(state, None, "x" * 1_000_000) as served,
        served.connect() as client,
        served.socket() as deaf,
    ):
        await exchange(deaf, login())
        number = 0
        while sum(not one.socket.closing for one in served.gateway.broadcast.subscribers) > 1:
            assert len(await turn(client, str(number := number + 1), "hi")) == 1_000_000
        await until(lambda: len(served.gateway.broadcast.subscribers) == 1)
        await deaf._stream.aclose()


@pytest.mark.logs_errors
async def test_a_bug_in_a_method_costs_only_its_request(state, monkeypatch):
    async with serve(state) as served, served.connect() as client:
        monkeypatch.setattr(served.host, "sessions", None)
        with pytest.raises(RpcError, match="See its log"):
            await client.call("sessions.list")
        assert await turn(client, "chat", "hi") == "re: hi"
    with pytest.raises(Disconnected), trio.fail_after(30):
        async with served.connect():
            pass


async def test_every_client_gets_each_tick_and_not_all_in_one_pass(rig, autojump_clock, nursery):
    class Listening:
        def __init__(self):
            self.times = []

        def send(self, event):
            self.times.append(trio.current_time())

    async with rig.open() as host:
        (broadcast := Broadcast(host)).subscribers = clients = {Listening() for _ in range(1000)}
        nursery.start_soon(broadcast.tick_forever)
        await trio.sleep(89)
    assert all(len(one.times) == 2 and one.times[1] - one.times[0] == pytest.approx(30) for one in clients)
    assert max(Counter(one.times[0] for one in clients).values()) == 5
