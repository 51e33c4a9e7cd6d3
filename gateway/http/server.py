"""One port for HTTP and WebSockets. A connection's first request decides which it is."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import trio
import wsproto.utilities
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from trio_websocket import ConnectionClosed

import actors
from gateway.http.app import make_app
from gateway.rpc.connection import Connection
from gateway.state import Gateway

HEAD_MAX_BYTES = 16 << 10
LOGIN_WITHIN_S = 10
STRANGERS_MAX = 4096
STALLED_AFTER_S = 30

_UPGRADE = re.compile(rb"\nupgrade:[ \t]*websocket", re.IGNORECASE)
_HEAD_END = re.compile(rb"\n\r?\n")
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
_PEER_FAULTS = (
    OSError,
    UnicodeError,
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    ConnectionClosed,
    wsproto.utilities.ProtocolError,
)


class Server:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._make_app()
        self._config = Config()
        # With keep-alive, a later request could be a WebSocket upgrade, and hypercorn would get it instead of us.
        self._config.keep_alive_max_requests = 1
        self._config.errorlog = None
        self._config.include_server_header = False
        self._unauthenticated: dict[trio.CancelScope, None] = {}
        """Connections yet to log in, oldest first. At the limit the oldest is dropped, so none can shut others out."""

    async def handle(self, stream: trio.SocketStream) -> None:
        """Never raises: whatever goes wrong costs only this connection."""
        if len(self._unauthenticated) >= STRANGERS_MAX:
            oldest = next(iter(self._unauthenticated))
            del self._unauthenticated[oldest]
            oldest.cancel()
        with trio.move_on_after(LOGIN_WITHIN_S) as scope:
            self._unauthenticated[scope] = None
            try:
                await self._serve(stream, partial(self._lift_login_deadline, scope))
            except* _PEER_FAULTS:
                pass
            except* Exception as error:  # noqa: BLE001 - this is the connection's supervisor
                actors.report_failure("A connection", error)
            finally:
                self._unauthenticated.pop(scope, None)

    def _make_app(self) -> None:
        """Which routes there are depends on the config."""
        app: Any = make_app(self._gateway)
        self._app, self._app_config = ASGIWrapper(app), self._gateway.settings.config

    def _lift_login_deadline(self, scope: trio.CancelScope) -> None:
        scope.deadline = math.inf
        self._unauthenticated.pop(scope, None)

    async def _serve(self, stream: trio.SocketStream, logged_in: Callable[[], None]) -> None:
        head = b""
        while not (end := _HEAD_END.search(head)):
            if len(head) >= HEAD_MAX_BYTES:
                await stream.send_all(_TOO_LARGE)
                return
            if not (data := await stream.receive_some(HEAD_MAX_BYTES - len(head))):
                return
            head += data
        if _UPGRADE.search(head, 0, end.end()):
            peer = stream.socket.getpeername()[0]
            connection = Connection(self._gateway, _Replay(stream, head, math.inf), peer, logged_in)
            del head, data, end
            await connection.run()
        else:
            if self._app_config is not self._gateway.settings.config:
                self._make_app()
            replay: Any = _Replay(stream, head, STALLED_AFTER_S)
            state: Any = {"logged_in": logged_in}
            server = TCPServer(self._app, self._config, WorkerContext(None), state, replay)
            try:
                await server
            finally:
                vars(server).clear()  # It and its protocol refer to each other, and may have been frozen.


class _Replay(trio.abc.Stream):
    """A stream that first returns `head`, the bytes already read from it.

    Writes get a deadline here, because hypercorn shields them from cancellation.
    """

    def __init__(self, stream: trio.SocketStream, head: bytes, write_within_s: float) -> None:
        self._stream, self._head, self._write_within_s = stream, head, write_within_s
        self.socket, self.send_eof = stream.socket, stream.send_eof

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if head := self._head:
            self._head = b""
            return head
        return await self._stream.receive_some(max_bytes)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with trio.move_on_after(self._write_within_s):
            return await self._stream.send_all(data)
        self.socket.close()
        raise trio.BrokenResourceError("The client has stopped reading.")

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()
