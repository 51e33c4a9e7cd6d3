"""One HTTP/1.1 connection. It carries one request at a time, and sets no deadline: its callers hold one."""

import os
import ssl
from collections.abc import Callable

import h11
import trio

from actors.backends.framing import Body, PeerError, body_of
from actors.backends.tls import Tls
from actors.runtime.tick import TICK_S, current_tick

READ_BYTES = 64 << 10
BULK_BYTES = 16 << 10
"""After a read of this size the next is made at once, since a tick would limit the rate and save nothing."""
HEAD_MAX_BYTES = 100 << 10

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
FAILURES = (*BROKEN, h11.ProtocolError, PeerError)
"""All that its methods raise when the network or the server fails."""


class Connection:
    def __init__(self, tcp: trio.SocketStream) -> None:
        self.reusable = False
        """Whether the last response was read to its end, and both sides will take another request."""
        self.idle_since = 0.0
        self._tcp, self._descriptor = tcp, tcp.socket.fileno()
        self._layers: list[Tls] = []
        """The one next to the socket is first. There are two through an HTTPS proxy."""
        self._sent_all = self._ended = False
        self._unread = b""

    @property
    def is_stale(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return self._ended or self._tcp.socket.is_readable()

    async def start_tls(self, context: ssl.SSLContext, hostname: str) -> None:
        self._unread = b""  # What came before the handshake must not pass for the server's words.
        self._layers.append(tls := Tls(context, hostname))
        tls.decrypt(b"")
        while not tls.established:
            if self._ended:
                raise PeerError("the server hung up during the TLS handshake")
            await self._wait_readable()
            self._unread += self._read()

    async def send_all(self, data: bytes) -> None:
        for layer in reversed(self._layers):
            data = layer.encrypt(data)
        await self._tcp.send_all(data)

    async def receive_exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            data += await self._receive("the proxy hung up")
        self._unread = data[count:]
        return data[:count]

    async def receive_some(self) -> bytes:
        """Empty at the end. It never sends, so another task may send meanwhile."""
        data, self._unread = self._unread, b""
        while not (data or self._ended):
            await trio.lowlevel.wait_readable(self._tcp.socket)
            data = self._read()
        return data

    async def send(self, request: h11.Request, body: bytes = b"") -> h11.Response:
        """Send a request, and return the head of its response."""
        self.reusable = False
        parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=HEAD_MAX_BYTES)
        try:
            await self.send_all(parser.send(request) + body)
            self._sent_all = True
        except BROKEN:
            self._sent_all = False  # A server may refuse a long request and hang up. Its answer says why.
        while True:
            parser.receive_data(await self._receive("the server hung up without a response"))
            while isinstance(event := parser.next_event(), h11.InformationalResponse):
                pass
            if isinstance(event, h11.Response):
                self._unread = parser.trailing_data[0]
                return event

    async def read_body(
        self,
        method: bytes,
        response: h11.Response,
        on_data: Callable[[bytes], None],
        is_flowing: Callable[[], bool],
    ) -> None:
        """Give `on_data` the content of each read, up to the end of the body.

        Once `is_flowing` says that nobody waits for the very next chunk, the rest may be read on the tick.
        """
        body, data, self._unread = body_of(method, response), self._unread, b""
        self._feed(body, data, on_data)
        while not (body.done or is_flowing()):
            await self._wait_readable()
            self._feed(body, self._read(), on_data)
        if not body.done:
            await self._read_flowing(body, on_data)
        closing = any(name == b"connection" and b"close" in value.lower() for name, value in response.headers)
        self.reusable = self._sent_all and response.http_version == b"1.1" and not (closing or body.overrun)

    def close(self) -> None:
        self._tcp.socket.close()

    async def _read_flowing(self, body: Body, on_data: Callable[[bytes], None]) -> None:
        def read() -> bool:
            """Returns whether the next read can wait for a tick."""
            self._feed(body, data := self._read(), on_data)
            return not (body.done or len(data) >= BULK_BYTES or self._has_output())

        # A reply that ends within a tick of its first words is not held for one.
        tick, short_until = current_tick(), trio.current_time() + TICK_S
        with tick.streaming():
            while not body.done:
                await self._wait_readable()
                if read() and tick.crowded and trio.current_time() >= short_until:
                    await tick.follow(self._descriptor, read)

    def _feed(self, body: Body, data: bytes, on_data: Callable[[bytes], None]) -> None:
        if content := body.feed(data):
            on_data(content)
        if self._ended and not body.done:
            body.hang_up()

    async def _receive(self, at_hang_up: str) -> bytes:
        data, self._unread = self._unread, b""
        while not data:
            if self._ended:
                raise PeerError(at_hang_up)
            await self._wait_readable()
            data = self._read()
        return data

    def _has_output(self) -> bool:
        return bool(self._layers) and self._layers[-1].has_output

    async def _wait_readable(self) -> None:
        """It waits first. Trio would try a read, which between two chunks of a reply always fails."""
        if self._has_output():
            await self.send_all(b"")
        await trio.lowlevel.wait_readable(self._descriptor)

    def _read(self) -> bytes:
        """What has arrived, which may be nothing. It never blocks."""
        try:
            data = os.read(self._descriptor, READ_BYTES)
        except BlockingIOError:
            return b""
        self._ended = not data
        for layer in self._layers:
            data = layer.decrypt(data)
            self._ended = self._ended or layer.ended
        return data
