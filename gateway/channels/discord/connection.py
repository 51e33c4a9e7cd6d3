"""One connection to Discord's gateway: hello, then identify or resume, then events and heartbeats until it ends.

Events wait in a queue, so that heartbeats go on while a message waits for its commit. The position passes an event only
once it has been dealt with, and a resume asks for all that follows the position.
"""

import random
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
import trio_websocket

import actors
from gateway.channels.calls import decode
from gateway.channels.discord.api import Api, decoded
from gateway.channels.discord.identifies import Identifies
from gateway.channels.discord.payloads import Entrance
from gateway.channels.discord.position import Keeper
from gateway.channels.websocket import SocketLost, open_socket
from gateway.logs import log
from gateway.tasks import background

DISPATCH, HEARTBEAT, IDENTIFY, RESUME = 0, 1, 2, 6
RECONNECT, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 7, 9, 10, 11
KEEPS_SESSION = 4000
"""Closing with 1000 or 1001 would end the session."""
HELLO_WITHIN_S = 30
EVENT_MAX_BYTES = 32 << 20
QUEUED_EVENTS_MAX = 1000
REFUSED_WAIT_S = 300
FAILED_RESUMES_MAX = 3

_ENDS_SESSION = (1000, 1001, 4003, 4007, 4009)
_REFUSALS = {
    4004: "Discord refused the bot's token. Copy a new one from the developer portal.",
    4010: "Discord refused the bot's shard. Upgrade trioclaw.",
    4011: "The bot is in too many guilds for one connection. Use more bots.",
    4012: "Discord no longer speaks version 10 of its API. Upgrade trioclaw.",
    4013: "Discord does not know the bot's intents. Upgrade trioclaw.",
    4014: "Discord refused the Message Content intent. Turn it on in the developer portal, under Bot, "
    "or set intents.messageContent to false.",
}

Handle = Callable[[str, bytes], Awaitable[None]]
"""Deals with an event, given its name and its JSON."""


class _Frame(msgspec.Struct):
    op: int
    d: msgspec.Raw = msgspec.Raw(b"null")
    s: int | None = None
    t: str | None = None


class _Hello(msgspec.Struct):
    heartbeat_interval: float


_FRAME = msgspec.json.Decoder(_Frame)


class Connector:
    def __init__(self, api: Api, token: str, intents: int) -> None:
        self._api, self._token, self._intents = api, token, intents
        self._failed_resumes = 0

    async def run(self, keeper: Keeper, identifies: Identifies, handle: Handle) -> None:
        """Returns if Discord asks for a new connection, and raises `DeliveryError` if this one fails."""
        position = keeper.position
        url = position.resume_url if position.session else ""
        if not url or self._failed_resumes >= FAILED_RESUMES_MAX:  # The session's own server may be gone.
            entrance = await self._api.get("/gateway/bot", Entrance)
            url = entrance.url
            if self._failed_resumes >= 2 * FAILED_RESUMES_MAX:  # Discord is there, and the session is not.
                position.session, position.seq = "", None
            if not position.session:
                await identifies.wait(entrance.session_start_limit)
        self._failed_resumes += bool(position.session)
        address = f"{url}{'&' if '?' in url else '?'}v=10&encoding=json"

        async def handle_in_session(name: str, data: bytes) -> None:
            self._failed_resumes = 0
            await handle(name, data)

        async with open_socket(
            "Discord", address, close_code=KEEPS_SESSION, max_bytes=EVENT_MAX_BYTES
        ) as socket:
            connection = _Connection(socket, keeper)
            await connection.hear_hello()
            await self._log_in(connection, keeper, identifies)
            await connection.serve(handle_in_session)
        if connection.ended_session or connection.close_code in _ENDS_SESSION:
            position.session, position.seq = "", None
            keeper.note_change()
        if refusal := _REFUSALS.get(connection.close_code or 0):
            raise actors.DeliveryError(refusal, "not-sent", REFUSED_WAIT_S)
        if connection.why_lost:
            raise SocketLost("Discord", connection.why_lost, connection.close_code)
        if self._failed_resumes > 1:  # An error makes the next try wait.
            raise SocketLost("Discord", "did not resume its session")

    async def _log_in(self, connection: "_Connection", keeper: Keeper, identifies: Identifies) -> None:
        position = keeper.position
        if position.session:
            await connection.send(
                RESUME, {"token": self._token, "session_id": position.session, "seq": position.seq}
            )
            return
        await identifies.count()
        keeper.stored_seq = None
        properties = {"os": sys.platform, "browser": "trioclaw", "device": "trioclaw"}
        await connection.send(
            IDENTIFY, {"token": self._token, "intents": self._intents, "properties": properties}
        )


class _Connection:
    def __init__(self, socket: trio_websocket.WebSocketConnection, keeper: Keeper) -> None:
        self._socket, self._keeper = socket, keeper
        self._beat_every_s = 0.0
        self._answered = True
        self.ended_session = False
        self.close_code: int | None = None
        self.why_lost = ""
        """Empty if Discord has asked for a new connection."""

    async def send(self, op: int, data: Any) -> None:
        await self._socket.send_message(msgspec.json.encode({"op": op, "d": data}).decode())

    async def hear_hello(self) -> None:
        with trio.fail_after(HELLO_WITHIN_S):
            frame = await self._receive()
        if frame.op != HELLO:
            raise SocketLost("Discord", "did not begin with a hello")
        self._beat_every_s = max(0.01, decoded(bytes(frame.d), _Hello).heartbeat_interval / 1000)

    async def serve(self, handle: Handle) -> None:
        """The events that came before the connection ended are still dealt with."""
        queue, events = trio.open_memory_channel[_Frame](QUEUED_EVENTS_MAX)
        async with background() as nursery:
            nursery.start_soon(self._fill, queue)
            async for event in events:
                await handle(event.t or "", bytes(event.d))
                if event.s is not None:
                    self._keeper.position.seq = event.s
                self._keeper.note_change()

    async def _fill(self, queue: trio.MemorySendChannel[_Frame]) -> None:
        with queue:
            async with background() as nursery:
                nursery.start_soon(self._until_closed, self._keep_beating, nursery.cancel_scope)
                await self._until_closed(lambda: self._read(queue), nursery.cancel_scope)

    async def _until_closed(self, work: Callable[[], Awaitable[None]], both: trio.CancelScope) -> None:
        try:
            await work()
        except trio_websocket.ConnectionClosed as closed:
            self.close_code = int(closed.reason.code) if closed.reason else 1006
            self.why_lost = f"was closed (code {self.close_code})"
        both.cancel()

    async def _read(self, queue: trio.MemorySendChannel[_Frame]) -> None:
        while True:
            frame = await self._receive()
            if frame.op == DISPATCH:
                await queue.send(frame)
            elif frame.op == HEARTBEAT_ACK:
                self._answered = True
            elif frame.op == HEARTBEAT:
                await self._beat()
            elif frame.op in (RECONNECT, INVALID_SESSION):
                self.ended_session = frame.op == INVALID_SESSION and bytes(frame.d) != b"true"
                return

    async def _keep_beating(self) -> None:
        await trio.sleep(self._beat_every_s * random.random())
        while self._answered:
            self._answered = False
            with trio.move_on_after(self._beat_every_s):
                await self._beat()
                await trio.sleep_forever()
        self.why_lost = "did not answer a heartbeat"

    async def _beat(self) -> None:
        """Discord may drop the events up to this number, so it is the one that a restart would resume from."""
        await self.send(HEARTBEAT, self._keeper.stored_seq)

    async def _receive(self) -> _Frame:
        """A frame that cannot be read is passed over, since a resume would only bring it again."""
        while True:
            try:
                return decode(await self._socket.get_message(), _FRAME)
            except msgspec.DecodeError:
                log.warning("Skipped a frame from Discord that cannot be read.")
