"""Chat services on loopback. Telegram and Slack are stand-ins that follow their API references; Matrix is Synapse.

Each has `config` for the gateway, `say(chat, text)` and `replies(chat)`, for the chats "ann", "bob" and "room".
"""

import hmac
import itertools
import json
import secrets
import subprocess
import threading
import time
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import trio
from trio_websocket import ConnectionClosed, serve_websocket

from actors import HttpClient, HttpError
from gateway import locator
from tests.support.model import ModelServer


class StandIn:
    def __init__(self, server):
        self.server, self.url = server, server.url.removesuffix("/v1")
        self.sent, self.calls, self.faults = [], [], []
        self.on_send = lambda: None
        self._ids = itertools.count(1)
        server.answer = self._answer

    def _answer(self, path, headers, data):
        self.calls.append(path.rpartition("/")[2])
        return self.answer(path, headers, data)

    def accept(self, body, answer):
        if self.faults:
            return self.faults.pop(0)
        self.sent.append(body)
        self.on_send()
        return 200, {}, answer


class Telegram(StandIn):
    CHATS = {"ann": 11, "bob": 12, "room": -100}

    def __init__(self, server):
        super().__init__(server)
        self.updates, self._changed = [], threading.Condition()
        self.config = {"telegram": {"botToken": "1:SECRET", "apiRoot": self.url, "allowFrom": [11, "tg:12"]}}

    async def say(self, chat, text, sender=None, **more):
        room = chat == "room"
        self.post(
            self.CHATS[chat], sender or (11 if room else self.CHATS[chat]), "@claw_bot " * room + text, **more
        )

    def post(self, chat, sender, text, forum=False, **more):
        number, kind = next(self._ids), "private" if chat > 0 else "supergroup"
        message = {"message_id": number, "from": {"id": sender, "first_name": "Ann"}, "text": text, **more}
        with self._changed:
            self.updates.append(
                {
                    "update_id": number,
                    "message": message | {"chat": {"id": chat, "type": kind, "is_forum": forum}},
                }
            )
            self._changed.notify_all()

    async def replies(self, chat):
        return [body["text"] for body in self.sent if int(body["chat_id"]) == self.CHATS[chat]]

    def answer(self, path, headers, data):
        body, (root, _, method) = json.loads(data), path.rpartition("/")
        if root != "/bot1:SECRET":
            return 401, {}, {"ok": False, "description": "Unauthorized"}
        if method == "sendMessage":
            assert 0 < len(body["text"].encode("utf-16-le")) <= 8192
            return self.accept(body, {"ok": True, "result": {}})
        if method == "getUpdates":
            with self._changed:
                self.updates = [one for one in self.updates if one["update_id"] >= body.get("offset", 0)]
                self._changed.wait_for(lambda: self.updates, body["timeout"])
                return 200, {}, {"ok": True, "result": self.updates[:100]}
        return (
            200,
            {},
            {"ok": True, "result": {"id": 1, "username": "claw_bot"} if method == "getMe" else True},
        )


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
        if path == "/chat.postMessage":
            return self.accept(json.loads(data), {"ok": True})
        return (
            200,
            {},
            {"ok": True, "user_id": "UBOT", "url": f"ws://127.0.0.1:{self.port}/link?ticket=SECRET"},
        )


def signed(body, secret="a-bridge-secret", age_s=0):
    timestamp = str(int(time.time()) - age_s)
    digest = hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
    return {"x-trioclaw-timestamp": timestamp, "x-trioclaw-signature": f"sha256={digest}"}


class Bridge(StandIn):
    """Like a careful service, it posts each message until it is acknowledged."""

    def __init__(self, server, state):
        super().__init__(server)
        self.config = {
            "bridge": {
                "secret": "a-bridge-secret",
                "callbackUrl": f"{self.url}/replies/",
                "allowFrom": ["ann", "bob"],
            }
        }
        self._state, (self._outbox, self._waiting) = state, trio.open_memory_channel(1000)

    async def start(self, nursery):
        nursery.start_soon(self._post_forever)

    async def say(self, chat, text):
        room = {"kind": "group", "sender": "ann", "mentioned": True} if chat == "room" else {}
        self._outbox.send_nowait({"id": next(self._ids), "chat": chat, "sender": chat, "text": text} | room)

    async def _post_forever(self):
        async for message in self._waiting:
            body = json.dumps(message).encode()
            while not await self._post(body):
                await trio.sleep(0.02)

    async def _post(self, body):
        with suppress(HttpError):
            if found := locator.find(self._state):
                client = HttpClient(found.url.replace("ws:", "http:"))
                return (
                    await client.request("POST", "/channels/bridge", body, headers=signed(body))
                ).status == 200
        return False

    async def replies(self, chat):
        return [body["text"] for body in self.sent if body["chat"] == chat]

    def answer(self, path, headers, data):
        digest = hmac.digest(
            b"a-bridge-secret", headers["x-trioclaw-timestamp"].encode() + b"." + data, "sha256"
        ).hex()
        assert (path, headers["x-trioclaw-signature"]) == ("/replies/", f"sha256={digest}")
        body = json.loads(data)
        if body["type"] != "message" or any(one["id"] == headers["idempotency-key"] for one in self.sent):
            return 200, {}, {}
        return self.accept(body, {})


class Synapse:
    BOT = "@bot:localhost"

    def __init__(self, url):
        self._api, self._tokens, self.rooms = HttpClient(f"{url}/_matrix/client/v3"), {}, {}
        self.url, self.config = url, None

    async def call(self, user, method, path, **body):
        headers = {"authorization": f"Bearer {self._tokens[user]}"} if user else {}
        response = await self._api.request(
            method, path, json.dumps(body).encode() if method != "GET" else b"", headers=headers
        )
        assert response.status == 200, response.body
        return json.loads(response.body)

    async def register(self):
        for user in ("bot", "ann", "bob", "eve"):
            made = await self.call(
                None, "POST", "/register", username=user, password="x", auth={"type": "m.login.dummy"}
            )
            self._tokens[user] = made["access_token"]
        people = ["@ann:localhost", "@bob:localhost"]
        self.config = {
            "matrix": {"homeserver": self.url, "accessToken": self._tokens["bot"], "allowFrom": people}
        }

    async def open_rooms(self):
        """The users invite the bot. Returns once it has joined."""
        for chat, user in (("ann", "ann"), ("bob", "bob"), ("room", "ann")):
            self.rooms[chat] = quote(
                (await self.call(user, "POST", "/createRoom", preset="public_chat"))["room_id"]
            )
            if chat == "room":
                await self.call("bob", "POST", f"/join/{self.rooms[chat]}")
                await self.say("room", "said before the bot came")
            await self.call(user, "POST", f"/rooms/{self.rooms[chat]}/invite", user_id=self.BOT)
        while len((await self.call("bot", "GET", "/joined_rooms"))["joined_rooms"]) < 3:
            await trio.sleep(0.05)

    async def say(self, chat, text, **more):
        content = {
            "msgtype": "m.text",
            "body": text,
            "m.mentions": {"user_ids": [self.BOT] * (chat == "room")},
        } | more
        path = f"/rooms/{self.rooms[chat]}/send/m.room.message/{secrets.token_hex(8)}"
        return (await self.call("bob" if chat == "bob" else "ann", "PUT", path, **content))["event_id"]

    async def contents(self, chat):
        page = await self.call("bot", "GET", f"/rooms/{self.rooms[chat]}/messages?dir=b&limit=1000")
        return [
            e["content"]
            for e in page["chunk"][::-1]
            if (e["type"], e["sender"]) == ("m.room.message", self.BOT)
        ]

    async def replies(self, chat):
        return [content["body"] for content in await self.contents(chat)]


@asynccontextmanager
async def run_synapse(python, folder):
    with ModelServer() as probe:
        port = probe.server_port
    plenty = {"per_second": 1000, "burst_count": 1000}
    config = {
        "server_name": "localhost",
        "report_stats": False,
        "signing_key_path": f"{folder}/key",
        "bcrypt_rounds": 4,
        "listeners": [
            {
                "port": port,
                "bind_addresses": ["127.0.0.1"],
                "type": "http",
                "resources": [{"names": ["client"]}],
            }
        ],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "media_store_path": f"{folder}/media",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "macaroon_secret_key": "for tests",
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "rc_message": plenty,
        "rc_registration": plenty,
        "rc_room_creation": plenty,
        "rc_joins": {"local": plenty},
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], plenty),
    }
    (folder / "key").write_text("ed25519 a_test " + "A" * 43)
    (folder / "hs.yaml").write_text(json.dumps(config))
    with (folder / "synapse.log").open("wb") as log:
        server = subprocess.Popen(
            [python, "-m", "synapse.app.homeserver", "-c", "hs.yaml"], cwd=folder, stdout=log, stderr=log
        )
    try:
        synapse = Synapse(f"http://127.0.0.1:{port}")
        while synapse.config is None:
            assert server.poll() is None, (folder / "synapse.log").read_text()
            with suppress(HttpError):
                await synapse.register()
            await trio.sleep(0.2)
        yield synapse
    finally:
        server.kill()
        server.wait()
