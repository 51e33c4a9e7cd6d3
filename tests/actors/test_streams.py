"""Many replies that stream at once are read on a shared tick. What that saves is measured in benchmarks/."""

import ssl
from contextlib import asynccontextmanager

import pytest
import trio
import trustme

from actors import AgentSpec, Entry, Inbound, ModelError, OpenAIBackend, Request, events, open_host
from actors.runtime.tick import FEW_STREAMS, TICK_S, current_tick
from tests.actors.test_backends import Heard
from tests.support.model import delta, event

CROWD = FEW_STREAMS + 2
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


WORD, END = framed(delta(content="word ")), framed(delta("stop") + event("[DONE]")) + b"0\r\n\r\n"


async def arrived():
    """Time stands still, so whatever has not been read after this is waiting for a tick."""
    await trio.testing.wait_all_tasks_blocked(0.02)


class Streams:
    """A server whose every byte is sent by the test."""

    def __init__(self, clock):
        self.clock, self.peers, self.heard, self.results = clock, [], [], {}

    async def send(self, data, peers=None):
        for peer in self.peers if peers is None else peers:
            await peer.send_all(data)
        await arrived()

    async def tick(self):
        self.clock.jump(TICK_S)
        await arrived()

    async def ask(self, number, task_status):
        self.heard.append(heard := Heard())
        with trio.CancelScope() as scope:
            task_status.started(scope)
            try:
                self.results[number] = (await self.backend.complete(Request("", [Entry("user")]), heard)).text
            except ModelError as error:
                self.results[number] = error

    async def accept(self):
        self.peers.append(peer := await self.listener.accept())
        await peer.receive_some()
        await peer.send_all(HEAD)

    async def begin(self, count):
        """Returns with three words of each reply sent, and the time for a short reply over."""
        self.scopes = []
        for number in range(count):
            self.scopes.append(await self.nursery.start(self.ask, number))
            await self.accept()
        await self.warm_up()

    async def warm_up(self):
        await self.send(WORD)
        await self.send(WORD)
        await self.tick()
        await self.send(WORD)

    def words(self):
        return [len(heard.pieces) for heard in self.heard]


@asynccontextmanager
async def streaming(clock, tls=False):
    streams, trusting = Streams(clock), ssl.create_default_context()
    [streams.listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http{'s' * tls}://127.0.0.1:{streams.listener.socket.getsockname()[1]}"
    if tls:
        authority, served = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(served)
        authority.configure_trust(trusting)
        streams.listener = trio.SSLListener(streams.listener, served)
    streams.backend = OpenAIBackend("m", base_url=url, ssl_context=trusting)
    async with streams.listener, trio.open_nursery() as streams.nursery:
        yield streams
        streams.nursery.cancel_scope.cancel()
    for peer in streams.peers:
        await trio.aclose_forcefully(peer)
    await streams.backend.aclose()


@pytest.mark.parametrize("tls", [False, True])
async def test_a_crowd_is_read_at_once_until_its_first_words_and_then_on_the_tick(mock_clock, tls):
    async with streaming(mock_clock, tls) as streams:
        await streams.begin(CROWD)
        assert streams.words() == [3] * CROWD
        await streams.send(WORD + WORD[:20])
        assert streams.words() == [3] * CROWD
        await streams.tick()
        assert streams.words() == [4] * CROWD
        await streams.send(WORD[20:] + END)
        await streams.tick()
        assert list(streams.results.values()) == ["word " * 5] * CROWD

        await streams.nursery.start(streams.ask, "on a connection that was kept")
        await arrived()
        await streams.send(HEAD + WORD + END)
        assert streams.results["on a connection that was kept"] == "word "


@pytest.mark.parametrize("count", [1, CROWD])
async def test_a_lone_stream_is_read_at_once_also_when_the_crowd_has_gone(mock_clock, count):
    async with streaming(mock_clock) as streams:
        await streams.begin(count)
        await streams.send(END, streams.peers[1:])
        await streams.tick()
        await streams.tick()
        await streams.send(WORD + END, streams.peers[:1])
        assert streams.results[0] == "word " * 4


@pytest.mark.parametrize("tls", [False, True])
async def test_a_stream_that_fails_or_is_cancelled_on_the_tick_harms_no_other(mock_clock, tls):
    async with streaming(mock_clock, tls) as streams:
        await streams.begin(CROWD + 5)
        hung_up, malformed, refused, garbled, _, *others = streams.peers
        await trio.aclose_forcefully(hung_up)
        await streams.send(b"no chunk\r\n", [malformed])
        await streams.send(framed(event({"error": {"message": "overloaded", "code": 503}})), [refused])
        await streams.send(b"\x17\x03\x03\x00\x02\r\n", [getattr(garbled, "transport_stream", garbled)])
        streams.scopes[4].cancel()
        await streams.tick()
        assert {number: error.kind for number, error in streams.results.items()} == dict.fromkeys(
            range(4), "transient"
        )
        await streams.send(END, others)
        await streams.tick()
        assert [streams.results[number] for number in range(5, CROWD + 5)] == ["word " * 3] * CROWD
        assert not current_tick().crowded


async def test_a_fast_stream_is_not_held_to_a_read_for_each_tick(mock_clock):
    async with streaming(mock_clock) as streams:
        await streams.begin(CROWD)
        streams.nursery.start_soon(streams.peers[0].send_all, WORD * 5000 + END)
        await arrived()
        await streams.tick()
        assert streams.words()[0] > 1000


async def test_a_delta_leaves_on_the_tick_with_the_whole_read(mock_clock, state):
    deltas = []
    async with (
        streaming(mock_clock) as streams,
        open_host(state, [AgentSpec("main", streams.backend)], inline=True) as host,
    ):
        for number in range(CROWD):
            await streams.tick()
            await host.send(Inbound.to(f"s{number}", "hi"))
            await streams.accept()
        await streams.warm_up()
        for _ in range(8):
            await streams.tick()
        with host.listen(lambda one: isinstance(one, events.Delta) and deltas.append(one.added)):
            await streams.send(WORD * 3)
            assert deltas == []
            await streams.tick()
            assert deltas == ["word " * 3] * CROWD
        await streams.send(END)
        await streams.tick()
