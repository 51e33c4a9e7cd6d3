"""A stand-in for Slack's Web API and Socket Mode."""

import json
import secrets
from contextlib import suppress

from trio_websocket import ConnectionClosed, serve_websocket

from tests.support.services.base import StandIn


class Slack(StandIn):
    CHATS = {"ann": "DANN", "bob": "DBOB", "room": "CROOM"}

    def __init__(self, server):
        super().__init__(server)
        self.unacknowledged, self.port, self.socket = {}, None, None
        keys = {
            "botToken": "xoxb-SECRET",
            "appToken": "xapp-SECRET",
            "apiRoot": self.url,
            "allowFrom": ["UANN", "UBOB"],
        }
        self.config = {"slack": keys}

    async def start(self, nursery):
        self.port = (await nursery.start(serve_websocket, self._connected, "127.0.0.1", 0, None)).port

    async def _connected(self, request):
        socket = await request.accept()
        with suppress(ConnectionClosed):
            await socket.send_message(json.dumps({"type": "hello"}))
            done = set()
            while fresh := [name for name in self.unacknowledged if name not in done]:
                # Slack tries them again.
                done.add(fresh[0])
                await socket.send_message(self.unacknowledged[fresh[0]])
            self.socket = socket
            while True:
                self.unacknowledged.pop(json.loads(await socket.get_message())["envelope_id"], None)

    async def say(self, chat, text, sender=None, **more):
        room, ts = chat == "room", f"1700000000.{next(self._ids):06}"
        user = sender or ("UBOB" if chat == "bob" else "UANN")
        event = {
            "channel": self.CHATS[chat],
            "user": user,
            "text": "<@UBOT> " * room + text,
            "ts": ts,
            **more,
        }
        await self.emit({"type": "message", "channel_type": "channel" if room else "im"} | event)
        if room:
            await self.emit({"type": "app_mention"} | event)
        return ts

    async def emit(self, event):
        name = secrets.token_hex(8)
        envelope = {"type": "events_api", "envelope_id": name, "payload": {"team_id": "T1", "event": event}}
        self.unacknowledged[name] = json.dumps(envelope)
        with suppress(ConnectionClosed):
            if self.socket is not None:
                await self.socket.send_message(self.unacknowledged[name])

    async def replies(self, chat):
        return [body["text"] for body in self.sent if body["channel"] == self.CHATS[chat]]

    def answer(self, path, headers, data):
        opening = path == "/apps.connections.open"
        if headers["authorization"] != f"Bearer {'xapp' if opening else 'xoxb'}-SECRET":
            return 200, {}, {"ok": False, "error": "invalid_auth"}
        if path.startswith("/conversations.info"):
            return 200, {}, self.server.pages.get(path, {})
        if path == "/chat.postMessage":
            return self.accept(json.loads(data), {"ok": True})
        return (
            200,
            {},
            {"ok": True, "user_id": "UBOT", "url": f"ws://127.0.0.1:{self.port}/link?ticket=SECRET"},
        )
