"""A protocol 4 client, for the command line and for the links between a cluster's nodes."""

import itertools
import math
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
import trio
import trio_websocket

import actors
from gateway import VERSION
from gateway.access.scopes import ADMIN
from gateway.protocol import frames
from gateway.protocol.shapes import Json
from gateway.tasks import background

CONNECT_WITHIN_S = 10


class Disconnected(actors.Unavailable):
    """The gateway cannot be reached, or the connection was lost."""


class Client:
    def __init__(self, socket: trio_websocket.WebSocketConnection) -> None:
        self.socket = socket
        self.hello: Json = {}
        self.on_progress: Callable[[Any], None] = lambda _: None
        """Gets the early responses of a call that asked for `progress`."""
        self._ids = itertools.count(1)
        self._waiting: dict[str, trio.MemorySendChannel[Json]] = {}
        self._outbox, self._outgoing = trio.open_memory_channel[bytes](math.inf)
        self._lost = False
        self._new_events, self.events = trio.open_memory_channel[Json](math.inf)
        """Yields the frame of every event, and ends when the connection does."""
        self.on_event: Callable[[Json], None] = self._new_events.send_nowait
        """Replace it to get each event at once, and so in order with the responses, in place of through `events`."""

    def tell(self, method: str, /, **params: Any) -> str:
        """Queue a request, and return its id. Requests go out in order, and no cancellation cuts one in half."""
        request_id = str(next(self._ids))
        self._outbox.send_nowait(
            frames.encode({"type": "req", "id": request_id, "method": method, "params": params})
        )
        return request_id

    async def call(self, method: str, /, **params: Any) -> Any:
        """The first response's payload. Raises `RpcError` or `Disconnected`."""
        request_id = self.tell(method, **params)
        self._waiting[request_id], answers = trio.open_memory_channel[Json](math.inf)
        if self._lost:
            self._waiting[request_id].close()
        try:
            answer = await answers.receive()
            while params.get("progress") and answer.get("payload", {}).get("status") == "progress":
                self.on_progress(answer["payload"])
                answer = await answers.receive()
        except trio.EndOfChannel:
            raise Disconnected(
                "The connection to the gateway was lost. See its log, then try again."
            ) from None
        finally:
            del self._waiting[request_id]
        if not answer["ok"]:
            raise frames.RpcError(**answer["error"])
        return answer.get("payload")

    async def _write(self) -> None:
        with suppress(trio_websocket.ConnectionClosed):
            async for request in self._outgoing:
                await self.socket.send_message(request.decode())

    async def _read(self) -> None:
        try:
            with self._new_events, suppress(trio_websocket.ConnectionClosed, msgspec.DecodeError):
                while True:
                    frame = msgspec.json.decode(await self.socket.get_message(), type=Json)
                    if frame.get("type") == "event":
                        self.on_event(frame)
                    elif waiter := self._waiting.get(frame.get("id", "")):
                        waiter.send_nowait(frame)
        finally:
            self._lost = True
            for waiter in self._waiting.values():
                waiter.close()


@asynccontextmanager
async def connect(
    url: str,
    token: str,
    *,
    scopes: Sequence[str] = (ADMIN,),
    caps: Sequence[str] = ("session-scoped-events",),
) -> AsyncIterator[Client]:
    """Raises `Disconnected` if there is no gateway at `url`, and `RpcError` if it refuses the login."""
    async with background() as nursery:
        try:
            with trio.fail_after(CONNECT_WITHIN_S):
                socket = await trio_websocket.connect_websocket_url(
                    nursery,
                    url,
                    max_message_size=frames.BUFFER_MAX_BYTES,
                    receive_buffer_size=64 << 10,
                    message_queue_size=256,
                )
                client = Client(socket)
                nursery.start_soon(client._read)
                nursery.start_soon(client._write)
                await client.events.receive()
        except (OSError, trio.TooSlowError, trio.EndOfChannel, trio_websocket.HandshakeError):
            raise Disconnected(f"No gateway answers at {url}. Start one with: trioclaw gateway") from None
        except ValueError:
            raise actors.Refused("A gateway's URL looks like ws://127.0.0.1:18789.") from None
        try:
            with trio.move_on_after(CONNECT_WITHIN_S):
                client.hello = await client.call(
                    "connect",
                    minProtocol=frames.PROTOCOL,
                    maxProtocol=frames.PROTOCOL,
                    role="operator",
                    scopes=scopes,
                    caps=caps,
                    auth={"token": token},
                    client={"id": "cli", "version": VERSION, "platform": sys.platform, "mode": "cli"},
                )
            if not client.hello:
                raise Disconnected(f"The gateway at {url} is not answering. See its log.")
            yield client
        finally:
            with trio.move_on_after(1):
                await socket.aclose()
