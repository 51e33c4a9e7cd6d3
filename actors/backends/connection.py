"""One HTTP/1.1 connection. It carries one request at a time, and sets no deadline: its callers hold one."""

import os
import ssl
from collections.abc import Callable

import h11
import trio

from actors.backends.framing import PeerError, body_of

READ_BYTES = 64 << 10
HEAD_MAX_BYTES = 100 << 10

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
FAILURES = (*BROKEN, h11.ProtocolError, PeerError)
"""All that its methods raise when the network or the server fails."""


class Connection:
    def __init__(self, tcp: trio.SocketStream) -> None:
        self.stream: trio.abc.Stream = trio.StapledStream(tcp, _Receiver(tcp))
        self.reusable = False
        """Whether the last response was read to its end, and both sides will take another request."""
        self.idle_since = 0.0
        self._socket = tcp.socket
        self._sent_all, self._after_head = False, b""

    @property
    def is_stale(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return self._socket.is_readable()

    async def start_tls(self, context: ssl.SSLContext, hostname: str) -> None:
        self.stream = tls = trio.SSLStream(
            self.stream, context, server_hostname=hostname.removesuffix("."), https_compatible=True
        )
        await tls.do_handshake()

    async def send(self, request: h11.Request, body: bytes = b"") -> h11.Response:
        """Send a request, and return the head of its response."""
        self.reusable = False
        parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=HEAD_MAX_BYTES)
        try:
            await self.stream.send_all(parser.send(request) + body)
            self._sent_all = True
        except BROKEN:
            self._sent_all = False  # A server may refuse a long request and hang up. Its answer says why.
        while True:
            data = await self.stream.receive_some(READ_BYTES)
            if not data:
                raise PeerError("the server hung up without a response")
            parser.receive_data(bytes(data))
            while isinstance(event := parser.next_event(), h11.InformationalResponse):
                pass
            if isinstance(event, h11.Response):
                self._after_head = parser.trailing_data[0]
                return event

    async def read_body(
        self, method: bytes, response: h11.Response, on_data: Callable[[bytes], None]
    ) -> None:
        """Give `on_data` the content of each read, up to the end of the body."""
        body, data = body_of(method, response), self._after_head
        self._after_head = b""
        while True:
            if content := body.feed(data):
                on_data(content)
            if body.done:
                break
            data = bytes(await self.stream.receive_some(READ_BYTES))
            if not data:
                body.hang_up()
                break
        closing = any(name == b"connection" and b"close" in value.lower() for name, value in response.headers)
        self.reusable = self._sent_all and response.http_version == b"1.1" and not (closing or body.overrun)

    def close(self) -> None:
        self._socket.close()


class _Receiver(trio.abc.ReceiveStream):
    """Waits for data, then reads. Trio would try a read first, which between two chunks of a reply always fails."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self._tcp = tcp

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._tcp.socket)
            try:
                return os.read(self._tcp.socket.fileno(), max_bytes or READ_BYTES)
            except BlockingIOError:
                pass
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def aclose(self) -> None:
        await self._tcp.aclose()
