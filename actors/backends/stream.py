"""A `Connection` as a Trio stream."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from actors.backends.connection import Connection
from actors.backends.framing import PeerError


class ConnectionStream(trio.abc.Stream):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._received = b""
        self._closed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with self._stream_errors():
            await self._connection.send_all(bytes(data))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        with self._stream_errors():
            received = self._received or await self._connection.receive_some()
        count = max_bytes or len(received)
        self._received = received[count:]
        return received[:count]

    async def aclose(self) -> None:
        self._closed = True
        self._connection.close()
        await trio.lowlevel.checkpoint()

    @contextmanager
    def _stream_errors(self) -> Iterator[None]:
        if self._closed:
            raise trio.ClosedResourceError
        try:
            yield
        except (OSError, PeerError) as error:
            raise trio.BrokenResourceError from error
