"""A real Matrix server, and its users."""

import json
import secrets
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import trio

from actors import HttpClient, HttpError
from tests.support.model import ModelServer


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
