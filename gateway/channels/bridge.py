"""The HTTP bridge, for any other service: signed POSTs in, and signed callbacks out."""

import hmac
from collections.abc import Callable
from typing import Literal

import msgspec
import trio

import actors
from gateway.channels.adapter import Adapter, Heard, Take, call_api, failure
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

SIGNED_WITHIN_S = 300


class Posted(msgspec.Struct, frozen=True, rename="camel"):
    id: str | int
    chat: str | int
    sender: str | int
    text: str
    kind: Literal["direct", "group"] = "direct"
    sender_name: str = ""
    thread: str | int = ""
    new_thread: str | int = ""
    mentioned: bool = False


class Bridge(Adapter):
    idempotent = True
    max_chars = 100_000

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        self._secret = self.secret("secret", account.keys.secret, "TRIOCLAW_BRIDGE_SECRET").encode()
        self._callback = self.client("callbackUrl", account.keys.callback_url)
        without_query = (account.keys.callback_url or "").partition("?")[0]
        self._trailing_slash = "/" if without_query.endswith("/") else ""

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        connected()
        await trio.sleep_forever()

    async def post(self, message: actors.Outgoing) -> str:
        await self.send(message.route, message.text, message.key)
        return ""

    async def send(self, route: actors.Route, text: str, key: str) -> None:
        await self._post(route, {"type": "message", "id": key, "text": text}, {"idempotency-key": key})

    async def typing(self, route: actors.Route, on: bool) -> None:
        await self._post(route, {"type": "typing", "on": on}, {})

    def has_signed(self, timestamp: str, signature: str, body: bytes) -> bool:
        well_formed = timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 12
        fresh = well_formed and abs(actors.system_clock() // 1000 - int(timestamp)) <= SIGNED_WITHIN_S
        return fresh and hmac.compare_digest(signature.encode(), self._signature(timestamp, body).encode())

    def heard(self, posted: Posted) -> Heard:
        chat, sender, thread = str(posted.chat), str(posted.sender), str(posted.thread)
        peer = actors.Peer(posted.kind, sender if posted.kind == "direct" else chat)
        return Heard(
            id=str(posted.id),
            text=posted.text,
            sender=sender,
            sender_name=posted.sender_name,
            origin=actors.Origin(self.name, peer, thread_id=thread or None),
            mentioned=posted.mentioned,
            route=actors.Route(self.name, chat, self.account, thread, posted.kind),
            new_thread=str(posted.new_thread),
        )

    def _signature(self, timestamp: str, body: bytes) -> str:
        return "sha256=" + hmac.digest(self._secret, f"{timestamp}.".encode() + body, "sha256").hex()

    async def _post(self, route: actors.Route, fields: Json, headers: dict[str, str]) -> None:
        body = msgspec.json.encode(fields | {"chat": route.to, "thread": route.thread or None})
        timestamp = str(actors.system_clock() // 1000)
        headers |= {
            "x-trioclaw-timestamp": timestamp,
            "x-trioclaw-signature": self._signature(timestamp, body),
        }
        status, _, wait_s = await call_api(self._callback, "POST", self._trailing_slash, body, headers)
        if not 200 <= status < 300:
            raise failure("The bridge's callback", status, retry_after_s=wait_s)
