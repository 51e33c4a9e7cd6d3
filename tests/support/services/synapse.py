"""A real Matrix server, and its users."""

import http.client
import json
import secrets
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from urllib.parse import quote

import trio

from tests.support.model import ModelServer
from tests.support.process import until
from tests.support.services.base import File, Service, Shown
from tests.support.services.marked import read_html


class Synapse(Service):
    """Each test has users of its own. They and their rooms are made on first use, since that is slow."""

    name = "matrix"
    idempotent = True
    pings_all = "@room"

    def __init__(self, url, state):
        super().__init__()
        self.url, self._state, self._tag = url, state, secrets.token_hex(4)
        self._tokens, self._rooms = {}, {}
        self.people = {name: self.id_of(name) for name in ("ann", "bob", "eve", "robot")}
        self.bot = self.id_of("bot")
        allowed = [self.people["ann"], self.people["bob"]]
        self.config = {"matrix": {"homeserver": url, "accessToken": self.token("bot"), "allowFrom": allowed}}

    def id_of(self, user):
        return f"@{user}-{self._tag}:localhost"

    def token(self, user):
        if user not in self._tokens:
            form = {"username": f"{user}-{self._tag}", "password": "x", "auth": {"type": "m.login.dummy"}}
            self._tokens[user] = self.call(None, "POST", "/register", **form)["access_token"]
        return self._tokens[user]

    def request(self, user, method, path, data=None, media_type="application/json"):
        """It blocks, which the server's own process does not mind."""
        headers = {"content-type": media_type} | (
            {"authorization": f"Bearer {self.token(user)}"} if user else {}
        )
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request(method, f"/_matrix{path}", data, headers)
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return body

    def call(self, user, method, path, /, **body):
        data = None if method == "GET" else json.dumps(body)
        return json.loads(self.request(user, method, f"/client/v3{path}", data))

    def room(self, chat):
        """The id of the chat's room, which the bot has joined."""
        if chat not in self._rooms:
            founder = "ann" if chat == "room" else chat
            self._rooms[chat] = self.call(founder, "POST", "/createRoom", preset="public_chat")["room_id"]
            for user in ["bob", "bot"] if chat == "room" else ["bot"]:
                self.call(user, "POST", f"/join/{quote(self._rooms[chat])}")
        return self._rooms[chat]

    def use_room(self, chat, room):
        self._rooms[chat] = room

    @property
    def targets(self):
        self.room("ann")
        return {
            "ann": self.people["ann"],
            "bob": f"room:{self.room('bob')}",
            "room": f"room:{self.room('room')}",
        }

    async def ready(self):
        """What is said before the gateway's first sync is not answered."""
        await until(lambda: list(self._state.glob("channels/matrix-*.json")))

    def send(self, chat, content, sender=None, event_type="m.room.message"):
        room, sender = quote(self.room(chat)), sender or ("ann" if chat == "room" else chat)
        if sender == "robot":
            self.call(sender, "POST", f"/join/{room}")
        path = f"/rooms/{room}/send/{event_type}/{secrets.token_hex(8)}"
        return self.call(sender, "PUT", path, **content)["event_id"]

    def upload(self, file):
        """The content of a message that carries the file."""
        stored = json.loads(self.request("ann", "POST", "/media/v3/upload", file.data, file.media_type))
        kind = file.media_type.partition("/")[0]
        return {
            "msgtype": f"m.{kind}" if kind in ("image", "audio", "video") else "m.file",
            "body": file.name,
            "filename": file.name,
            "url": stored["content_uri"],
            "info": {"mimetype": file.media_type, "size": len(file.data)},
        } | ({"org.matrix.msc3245.voice": {}} if file.media_type == "audio/ogg" else {})

    async def say(self, chat, text, *, sender=None, mention=True, reply_to=None, thread=None, files=()):
        first, *rest = [self.upload(file) for file in files] or [
            {"msgtype": "m.notice" if sender == "robot" else "m.text"}
        ]
        first |= {"body": text} if text else {}
        first["m.mentions"] = {"user_ids": [self.bot] if mention and chat == "room" else []}
        relation = {"m.in_reply_to": {"event_id": reply_to or thread}} if reply_to or thread else {}
        if thread:
            relation |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": not reply_to}
        placed = {"m.relates_to": relation} if relation else {}
        ids = [await _in_thread(self.send, chat, one | placed, sender) for one in (first, *rest)]
        return ids[0]

    async def edit(self, chat, message_id, text, sender=None):
        content = {
            "msgtype": "m.text",
            "body": f"* {text}",
            "m.new_content": {"msgtype": "m.text", "body": text},
            "m.relates_to": {"rel_type": "m.replace", "event_id": message_id},
        }
        await _in_thread(self.send, chat, content, sender)

    async def events(self, chat):
        """The bot's messages and edits that have not been deleted."""
        path = f"/rooms/{quote(self.room(chat))}/messages?dir=b&limit=1000"
        await trio.sleep(0.05)  # Tests poll this, and would leave the server no time for the gateway.
        page = await _in_thread(self.call, "bot", "GET", path)
        ours = [
            one for one in page["chunk"][::-1] if (one["type"], one["sender"]) == ("m.room.message", self.bot)
        ]
        return [event for event in ours if event["content"]]

    async def shown(self, chat):
        messages = {}
        for event in await self.events(chat):
            content = event["content"]
            relation = content.get("m.relates_to", {})
            if relation.get("rel_type") != "m.replace":
                messages[event["event_id"]] = message = self._shown(event["event_id"], content)
                if not relation.get("is_falling_back"):
                    message.reply_to = relation.get("m.in_reply_to", {}).get("event_id", "")
            elif old := messages.get(relation["event_id"]):
                messages[old.id] = new = self._shown(old.id, content["m.new_content"])
                new.reply_to, new.earlier_texts = old.reply_to, [*old.earlier_texts, old.text]
        return list(messages.values())

    def _shown(self, event_id, content):
        if "url" in content:
            data = self.request(
                "bot", "GET", f"/client/v1/media/download/{content['url'].removeprefix('mxc://')}"
            )
            message = Shown(event_id, files=[File(content["filename"], content["info"]["mimetype"], data)])
        elif content.get("format") == "org.matrix.custom.html":
            message = read_html(event_id, content["formatted_body"])
        else:
            message = Shown(event_id, content["body"])
        message.pings_all = "@room" in content["body"] or content["m.mentions"].get("room", False)
        return message


async def _in_thread(function, *args):
    return await trio.to_thread.run_sync(function, *args)


@contextmanager
def run_synapse(python, folder):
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
        "rc_joins_per_room": plenty,
        "presence": {"enabled": False},
        "max_upload_size": "20M",
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], plenty),
    }
    (folder / "key").write_text("ed25519 a_test " + "A" * 43)
    (folder / "hs.yaml").write_text(json.dumps(config))
    with (folder / "synapse.log").open("wb") as log:
        server = subprocess.Popen(
            [python, "-m", "synapse.app.homeserver", "-c", "hs.yaml"], cwd=folder, stdout=log, stderr=log
        )
    try:
        while not _is_listening(port):
            assert server.poll() is None, (folder / "synapse.log").read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
