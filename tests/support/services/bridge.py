"""A client of the bridge."""

import base64
import hmac
import json
import time
from contextlib import suppress

import trio
from markdown_it import MarkdownIt

from actors import HttpClient, HttpError
from gateway import locator
from tests.support.services.base import File, Shown, StandIn
from tests.support.services.marked import read_html

EVERYTHING = ["markdown", "replies", "files", "buttons", "edits", "history", "menu"]
FIRST_CALLBACKS = {
    "message": {"type", "id", "chat", "thread", "text"},
    "typing": {"type", "on", "chat", "thread"},
}
"""All that a client of the first release knows."""


def signed(body, secret="a-bridge-secret", age_s=0):
    timestamp = str(int(time.time()) - age_s)
    digest = hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
    return {"x-trioclaw-timestamp": timestamp, "x-trioclaw-signature": f"sha256={digest}"}


class Bridge(StandIn):
    """Like a careful service, it posts each message until it is acknowledged.

    Unless it is `rich`, it is a client of the first release, and refuses any callback that it does not know.
    """

    name = "bridge"
    idempotent = True

    def __init__(self, server, state, rich=False):
        super().__init__(server)
        own = {
            "secret": "a-bridge-secret",
            "callbackUrl": f"{self.url}/replies/",
            "allowFrom": ["ann", "bob"],
        }
        self.config = {"bridge": own | ({"accepts": EVERYTHING} if rich else {})}
        self.people = {name: name for name in ("ann", "bob", "eve", "robot")}
        self.targets = {chat: chat for chat in ("ann", "bob", "room")}
        self.rich = self.has_buttons = rich
        self.callbacks, self.files = [], {}
        self._said, self._versions = {}, {}
        self._state, (self._outbox, self._waiting) = state, trio.open_memory_channel(1000)

    async def start(self, nursery):
        nursery.start_soon(self._post_forever)

    async def say(self, chat, text, *, sender=None, mention=True, reply_to=None, thread=None, files=()):
        first = self._message(chat, text, sender, mention)
        if thread:
            first["thread"] = thread
        if sender == "robot":
            first["fromBot"] = True
        if reply_to:
            first["quoted"] = [self._quote("reply", reply_to)]
        pieces = [first, *(self._message(chat, "", sender, False) for _ in files[1:])]
        for piece, file in zip(pieces, files, strict=False):
            piece |= {"files": [self._described(file)], "album": first["id"] if files[1:] else ""}
        for piece in pieces:
            self._said[str(piece["id"])] = piece
            self._outbox.send_nowait(piece)
        return str(first["id"])

    async def edit(self, chat, message_id, text):
        self._outbox.send_nowait(self._said[message_id] | {"text": text, "edited": True})

    async def press(self, chat, message_id, label, sender=None):
        [command] = [
            one["command"] for one in self._versions[message_id][-1]["buttons"] if one["label"] == label
        ]
        self._outbox.send_nowait(self._message(chat, command, sender, False) | {"pressed": True})

    def _message(self, chat, text, sender, mention):
        room = {"kind": "group", "sender": sender or "ann", "mentioned": mention} if chat == "room" else {}
        return {"id": next(self._ids), "chat": chat, "sender": sender or chat, "text": text} | room

    def _quote(self, kind, message_id):
        message = self._said.get(message_id) or self._versions[message_id][-1]
        return {
            "kind": kind,
            "id": message_id,
            "text": message["text"],
            "sender": message.get("sender", "bot"),
        }

    def _described(self, file):
        self.files[ref := f"file-{len(self.files)}"] = file.data
        kind = {"image/jpeg": "image", "image/png": "image", "audio/ogg": "voice"}.get(
            file.media_type, "document"
        )
        return {"kind": kind, "name": file.name, "mediaType": file.media_type, "ref": ref}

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

    async def shown(self, chat):
        every = list(self._versions.items())
        return [
            self._shown(message_id, versions) for message_id, versions in every if versions[0]["chat"] == chat
        ]

    def _shown(self, message_id, versions):
        *earlier, body = versions
        if file := body.get("file"):
            message = Shown(
                message_id, files=[File(file["name"], file["mediaType"], base64.b64decode(file["data"]))]
            )
        elif body.get("verbatim", True):
            message = Shown(message_id, body["text"])
        else:
            message = read_html(message_id, MarkdownIt("js-default").render(body["text"]))
        message.buttons = [button["label"] for button in body.get("buttons", ())]
        message.reply_to = versions[0].get("replyTo") or ""
        message.earlier_texts = [one["text"] for one in earlier]
        return message

    def answer(self, path, headers, data):
        digest = hmac.digest(
            b"a-bridge-secret", headers["x-trioclaw-timestamp"].encode() + b"." + data, "sha256"
        ).hex()
        assert (path, headers["x-trioclaw-signature"]) == ("/replies/", f"sha256={digest}")
        self.callbacks.append(body := json.loads(data))
        if not self.rich and set(body) != FIRST_CALLBACKS.get(body["type"]):
            return 400, {}, {}
        match body["type"]:
            case "message" | "file":
                return self._take(body, headers["idempotency-key"])
            case "edit" | "delete" if body["messageId"] not in self._versions:
                return 404, {}, {}
            case "edit":
                self._versions[body["messageId"]].append(body)
            case "delete":
                del self._versions[body["messageId"]]
            case "fetch":
                return self._download(body["ref"])
            case "history":
                return 200, {}, {"quoted": self._history(body)}
        return 200, {}, {}

    def _take(self, body, key):
        message_id = f"sent-{key}"
        answer = {"messageId": message_id} if self.rich else {}
        if any(one["id"] == key for one in self.sent):
            return 200, {}, answer
        if not self.faults:
            self._versions[message_id] = [body]
        return self.accept(body, answer)

    def _download(self, ref):
        if self.download_faults:
            self.download_faults -= 1
            return 503, {}, {}
        return (
            (200, {"content-type": "application/octet-stream"}, self.files[ref])
            if ref in self.files
            else (404, {}, {})
        )

    def _history(self, asked):
        thread, before = asked["thread"], int(asked["before"])
        ids = [
            key for key, one in list(self._said.items()) if one.get("thread") == thread and one["id"] < before
        ]
        return [self._quote("thread_start", thread), *(self._quote("history", key) for key in ids)]
