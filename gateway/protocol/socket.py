"""A server's WebSocket whose owner never waits: frames are handed over as they arrive, and queued to go out.

trio-websocket takes several scheduler passes for each frame in and out. Beside thousands of streams a pass is
long, so this takes every frame of one read in one step, and sends all that is queued in one write.
"""

import struct
from collections.abc import Callable

import trio
import wsproto
from trio_websocket import WebSocketConnection, WebSocketRequest
from wsproto.events import BytesMessage, Ping, TextMessage

from gateway.protocol.frames import BUFFER_MAX_BYTES, LOGIN_MAX_BYTES

READ_BYTES = 64 << 10
WRITE_BYTES = 1 << 20
CLOSE_WITHIN_S = 2
_NO_HANDSHAKE = wsproto.WSConnection(wsproto.ConnectionType.SERVER).handshake


class Socket(WebSocketConnection):
    # Without slots, an instance with more than 30 attributes gets a whole dict of its own. That dict, with a deque
    # for the outbox, would add a tenth to an idle socket's memory.
    __slots__ = (
        "_arriving",
        "_outbox",
        "_queued",
        "buffered",
        "closing",
        "frame_max_bytes",
        "on_frame",
        "scope",
    )

    def __init__(self, stream: trio.abc.Stream) -> None:
        server = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        super().__init__(stream, server, receive_buffer_size=READ_BYTES)
        self.on_frame: Callable[[bytes], None] = _ignore
        self.frame_max_bytes = LOGIN_MAX_BYTES
        self.buffered = 0
        self.scope = trio.CancelScope()
        """The socket's owner runs in this scope. It is cancelled when the peer leaves, or soon after `close`."""
        self.closing: tuple[int, str] | None = None
        self._arriving = bytearray()
        self._outbox: list[tuple[bytes, bytes]] = []
        self._queued = trio.Event()

    async def read_forever(self) -> None:
        await self._reader_task()
        self.scope.cancel()

    async def proposal(self) -> WebSocketRequest:
        return await self._get_request()

    def forget_handshake(self) -> None:
        """Free the finished handshake's state, which takes a fifth of an idle socket's memory."""
        self._wsproto.handshake = _NO_HANDSHAKE

    def break_cycles(self) -> None:
        """Call it last. The collector may have frozen this socket, and would then never free it."""
        self.on_frame = _ignore
        if (connection := self._wsproto.connection) is not None:
            vars(connection._proto).clear()  # It holds a generator of its own.

    def post(self, head: bytes, tail: bytes = b"") -> None:
        """Queue the text frame `head + tail`. Many sockets can share one `head` without a copy."""
        if self.closing is not None:
            return
        if self.buffered > BUFFER_MAX_BYTES:
            self._outbox.clear()
            self.close(1008, "slow consumer")
            return
        self._outbox.append((head, tail))
        self.buffered += len(head) + len(tail)
        self._queued.set()

    def close(self, code: int, reason: str) -> None:
        """Send what is queued and close. Whatever arrives from now on is dropped."""
        if self.closing is None:
            self.closing = (code, reason)
            self.scope.relative_deadline = CLOSE_WITHIN_S
            self._queued.set()

    async def write_forever(self) -> None:
        while self._outbox or self.closing is None:
            if self._outbox:
                await self._write_some()
            else:
                self._queued = trio.Event()
                await self._queued.wait()
        await self.aclose(*self.closing)

    async def _write_some(self) -> None:
        parts: list[bytes] = []
        size = 0
        async with self._stream_lock:
            for head, tail in self._outbox:
                length = len(head) + len(tail)
                size += length
                parts += (_text_header(length), head, tail)
                if size >= WRITE_BYTES:
                    break
            del self._outbox[: len(parts) // 3]
            if self.closed is None:
                await self._stream.send_all(b"".join(parts))
        self.buffered -= size

    async def _handle_message_event(self, event: BytesMessage | TextMessage) -> None:
        if self.closing is not None:
            return
        self._arriving += event.data.encode() if isinstance(event.data, str) else event.data
        if len(self._arriving) > self.frame_max_bytes:
            self._arriving.clear()
            self.close(1009, f"A frame may have {self.frame_max_bytes} bytes. Send less at once.")
        elif event.message_finished:
            frame, self._arriving = bytes(self._arriving), bytearray()
            self.on_frame(frame)

    async def _handle_ping_event(self, event: Ping) -> None:
        if self.closed is None:  # wsproto raises if a pong follows our close frame.
            await super()._handle_ping_event(event)


def _ignore(frame: bytes) -> None:
    pass


def _text_header(length: int) -> bytes:
    if length < 126:
        return bytes((0x81, length))
    if length < 1 << 16:
        return struct.pack("!BBH", 0x81, 126, length)
    return struct.pack("!BBQ", 0x81, 127, length)
