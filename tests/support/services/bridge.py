"""A client of the bridge."""

import hmac
import json
import time
from contextlib import suppress

import trio

from actors import HttpClient, HttpError
from gateway import locator
from tests.support.services.base import StandIn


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
