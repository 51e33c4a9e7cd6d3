"""The socket of the stand-in for Discord: sessions, their numbered events, and heartbeats."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import trio
from trio_websocket import ConnectionClosed, serve_websocket

from tests.support.services import discord_objects as objects

MESSAGE_CONTENT = 1 << 15


@dataclass
class Session:
    id: str
    events: list[str] = field(default_factory=list)
    confirmed: int = 0
    """Events up to a heartbeat's number are not kept for a resume."""


class Gateway:
    def __init__(self, guild):
        self._guild, self._lock, self._woken = guild, threading.Lock(), trio.Event()
        self.session = self.socket = self.url = self._closed_here = None
        self.identifies, self.resumes, self.heartbeats, self.events = [], [], [], []
        self.heartbeat_ms, self.answers_heartbeats, self.grants_content, self.starts_a_day = (
            41_250,
            True,
            True,
            1000,
        )

    async def start(self, nursery):
        self._token = trio.lowlevel.current_trio_token()
        server = await nursery.start(serve_websocket, self._connected, "127.0.0.1", 0, None)
        self.url = f"ws://127.0.0.1:{server.port}"

    def entrance(self):
        remaining = self.starts_a_day - len(self.identifies)
        limit = {"total": 1000, "remaining": remaining, "reset_after": 14_400_000, "max_concurrency": 1}
        return {"url": self.url, "shards": 1, "session_start_limit": limit}

    def dispatch(self, name, data):
        """From any thread. With no session, nobody is ever told."""
        with self._lock:
            if session := self.session:
                session.events.append(
                    json.dumps({"op": 0, "t": name, "s": len(session.events) + 1, "d": data})
                )
                self.events.append(json.loads(session.events[-1]))
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(lambda: self._woken.set())

    async def send(self, op, data=None):
        await self.socket.send_message(json.dumps({"op": op, "d": data, "s": None, "t": None}))

    async def close(self, code):
        self._closed_here = self.socket
        await self.socket.aclose(code)

    async def _connected(self, request):
        socket = self.socket = await request.accept()
        if "v=10" not in request.path or "encoding=json" not in request.path:
            return await socket.aclose(4012)
        async with trio.open_nursery() as nursery:
            try:
                await self.send(10, {"heartbeat_interval": self.heartbeat_ms})
                while True:
                    await self._hear(socket, json.loads(await socket.get_message()), nursery)
            except ConnectionClosed as closed:
                # The library reports a close from this side as 1000, whatever its code.
                if closed.reason.code in (1000, 1001) and socket is not self._closed_here:
                    self.session = None
                nursery.cancel_scope.cancel()

    async def _hear(self, socket, frame, nursery):
        op, data, session = frame["op"], frame["d"], self.session
        if op == 1:
            self.heartbeats.append(data)
            if session:
                session.confirmed = max(session.confirmed, data or 0)
            if self.answers_heartbeats:
                await socket.send_message(json.dumps({"op": 11}))
        elif data["token"] != objects.TOKEN:
            await socket.aclose(4004)
        elif op == 2:
            self.identifies.append(data)
            assert {"os", "browser", "device"} <= set(data["properties"])
            if data["intents"] & MESSAGE_CONTENT and not self.grants_content:
                await socket.aclose(4014)
                return
            self.session = session = Session(f"session-{len(self.identifies)}")
            self.dispatch("READY", objects.ready(session.id, f"{self.url}/resume"))
            self.dispatch("GUILD_CREATE", self._guild())
            nursery.start_soon(self._pump, socket, session, 0)
        elif op == 6:
            self.resumes.append(data)
            if session is None or session.id != data["session_id"] or data["seq"] < session.confirmed:
                await socket.send_message(json.dumps({"op": 9, "d": False}))
                return
            if data["seq"] > len(session.events):
                await socket.aclose(4007)
                return
            self.dispatch("RESUMED", None)
            nursery.start_soon(self._pump, socket, session, data["seq"])
        else:
            await socket.aclose(4001)

    async def _pump(self, socket, session, sent):
        with suppress(ConnectionClosed):
            while True:
                if self._woken.is_set():
                    self._woken = trio.Event()
                if sent < len(session.events):
                    await socket.send_message(session.events[sent])
                    sent += 1
                else:
                    await self._woken.wait()
