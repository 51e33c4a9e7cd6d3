"""The connections under the HTTP client.

A model's reply is hundreds of reads. httpcore's own connections wrap each in a deadline, which our callers already
hold, and cost a streamed turn a third more.
"""

import errno
import math
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpcore2
import trio

from actors.runtime import descriptors

READ_BYTES = 64 << 10

_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


class Network(httpcore2.AsyncNetworkBackend):
    """`can_wait` says that another connection is in use, so that this one need not take a reserved descriptor."""

    def __init__(self, can_wait: Callable[[], bool]) -> None:
        self._can_wait = can_wait

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore2.AsyncNetworkStream:
        with _connecting(timeout):
            if not (self._can_wait() and descriptors.only_reserved_left()):
                tcp = await trio.open_tcp_stream(host, port)
                # Many that connect at once all pass the first check.
                if not (self._can_wait() and descriptors.is_reserved(tcp.socket.fileno())):
                    return _Stream(tcp)
                tcp.socket.close()
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


class _Stream(httpcore2.AsyncNetworkStream):
    """What is written goes out at the next read. In HTTP/1.1 one always follows."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self._socket = tcp.socket
        self._stream: trio.abc.Stream = trio.StapledStream(tcp, _Receiver(tcp))
        self._unsent: list[bytes] = []

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._unsent:
            with suppress(*_BROKEN):  # A server may refuse a long request and hang up. Its answer says why.
                await self._stream.send_all(b"".join(self._unsent))
            self._unsent.clear()
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except _BROKEN as error:
            raise httpcore2.ReadError from error

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        self._stream = tls = trio.SSLStream(
            self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True
        )
        try:
            with _connecting(timeout):
                await tls.do_handshake()
        except BaseException:
            self._socket.close()
            raise
        return self

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._socket.is_readable() if info == "is_readable" else None


class _Receiver(trio.abc.ReceiveStream):
    """Waits, then reads. Trio tries a read first, which between two chunks always fails."""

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


@contextmanager
def _connecting(within_s: float | None) -> Iterator[None]:
    try:
        with trio.fail_after(within_s or math.inf):
            yield
    except trio.TooSlowError:
        raise httpcore2.ConnectTimeout(f"no connection in {within_s} s") from None
    except _BROKEN as error:
        raise httpcore2.ConnectError from error
