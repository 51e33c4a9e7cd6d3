"""The HTTP bridge, for any other service: signed POSTs in, and signed callbacks out.

A client gets plain messages and typing indicators. Any other callback or field is sent only if its account
`accepts` it, since a client written before it existed might show it as a message, or refuse it.
"""

import hmac
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio

import actors
from gateway.channels import markup
from gateway.channels.adapter import Adapter, Heard, Take
from gateway.channels.bridge_posts import Posted, Quote
from gateway.channels.calls import call_api, failure, request_file
from gateway.channels.menu import MENU, TAKES_ARGUMENTS
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

SIGNED_WITHIN_S = 300
MENU_AGAIN_S = 60
GONE = (404, 410)

_CALLBACK = "The bridge's callback"


class Bridge(Adapter):
    idempotent = True
    has_token = False
    max_chars = 100_000

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        self._secret = self.secret("secret", account.keys.secret, "TRIOCLAW_BRIDGE_SECRET").encode()
        self._callback = self.client("callbackUrl", account.keys.callback_url)
        without_query = (account.keys.callback_url or "").partition("?")[0]
        self._trailing_slash = "/" if without_query.endswith("/") else ""
        self.accepts = frozenset(account.keys.accepts or ())
        self.has_buttons = "buttons" in self.accepts
        self.sends_files = "files" in self.accepts
        if "edits" not in self.accepts:
            self.preview = "off"

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        connected()
        if "menu" in self.accepts:
            await self._offer_menu()
        await trio.sleep_forever()

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        if "history" not in self.accepts:
            return ()
        answer = await self._call(heard.route, {"type": "history", "before": heard.id, "limit": limit})
        try:
            quotes = msgspec.convert(answer.get("quoted", []), list[Quote])
        except msgspec.ValidationError as error:
            raise actors.DeliveryError(
                f"{_CALLBACK} gave a malformed history: {error}", "permanent"
            ) from None
        start = [one for one in quotes if one.kind == "thread_start"][:1]
        before = [one for one in quotes if one.kind == "history"][-limit:] if limit else []
        return tuple(one.quoted() for one in start + before)

    async def post(self, message: actors.Outgoing) -> str:
        fields: Json = {"type": "message", "id": message.key}
        if (file := message.file) is None:
            fields |= self._text_fields(message)
        elif self.sends_files:
            described = {
                "kind": file.kind,
                "name": file.name,
                "mediaType": file.media_type,
                "data": file.data,
            }
            fields |= {"type": "file", "file": described}
        else:  # It was stored under an earlier config.
            raise actors.DeliveryError(f"{self.config.path}.accepts does not list files.", "permanent")
        if "replies" in self.accepts:
            fields |= {"replyTo": message.reply_to or None, "silent": message.silent}
        answer = await self._call(message.route, fields, {"idempotency-key": message.key})
        given = answer.get("messageId")
        return str(given) if isinstance(given, str | int) and given != "" else message.key

    async def edit(self, message_id: str, message: actors.Outgoing) -> None:
        if "edits" not in self.accepts:  # A preview may have been shown under an earlier config.
            raise actors.DeliveryError(f"{self.config.path}.accepts does not list edits.", "permanent")
        await self._call(
            message.route, {"type": "edit", "messageId": message_id, **self._text_fields(message)}
        )

    async def delete(self, route: actors.Route, message_id: str) -> None:
        if "edits" in self.accepts:
            await self._call(route, {"type": "delete", "messageId": message_id}, also_fine=GONE)

    async def fetch(self, attachment: actors.Attachment) -> bytes:
        body, headers = self._signed({"type": "fetch", "ref": attachment.ref})
        response = await request_file(
            self._callback,
            self._trailing_slash,
            self.media_max_bytes,
            method="POST",
            body=body,
            headers=headers,
        )
        if response.status != 200:
            raise failure(_CALLBACK, response.status, retry_after_s=response.retry_after_s)
        return response.body

    async def typing(self, route: actors.Route, on: bool) -> None:
        await self._call(route, {"type": "typing", "on": on})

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
            mentioned=posted.mentioned or posted.pressed,
            route=actors.Route(self.name, chat, self.account, thread, posted.kind),
            new_thread=str(posted.new_thread),
            message_id="" if posted.pressed else str(posted.id),
            sent_at=posted.sent_at,
            attachments=tuple(file.attachment() for file in posted.files),
            quoted=tuple(quote.quoted() for quote in posted.quoted),
            album=str(posted.album),
            edited=posted.edited,
            from_bot=posted.from_bot,
            mentions_others=posted.mentions_others,
        )

    def _text_fields(self, message: actors.Outgoing) -> Json:
        fields: Json = {"text": message.text}
        if "markdown" in self.accepts:
            plain = message.text if message.verbatim else markup.plain(message.text)
            fields |= {"verbatim": message.verbatim, "plain": plain}
        if self.has_buttons:
            fields["buttons"] = [{"label": one.label, "command": one.command} for one in message.buttons]
        return fields

    async def _offer_menu(self) -> None:
        """The client may start later than the gateway."""
        commands = [
            {"name": name, "description": description, "takesArguments": name in TAKES_ARGUMENTS}
            for name, description in MENU.items()
        ]
        while True:
            with suppress(actors.DeliveryError):
                await self._call(None, {"type": "menu", "commands": commands})
                return
            await trio.sleep(MENU_AGAIN_S)

    def _signature(self, timestamp: str, body: bytes) -> str:
        return "sha256=" + hmac.digest(self._secret, f"{timestamp}.".encode() + body, "sha256").hex()

    def _signed(self, fields: Json) -> tuple[bytes, dict[str, str]]:
        body, timestamp = msgspec.json.encode(fields), str(actors.system_clock() // 1000)
        signature = self._signature(timestamp, body)
        return body, {"x-trioclaw-timestamp": timestamp, "x-trioclaw-signature": signature}

    async def _call(
        self,
        route: actors.Route | None,
        fields: Json,
        headers: dict[str, str] | None = None,
        also_fine: tuple[int, ...] = (),
    ) -> Json:
        if route is not None:
            fields = fields | {"chat": route.to, "thread": route.thread or None}
        if "file" in fields:  # Signing megabytes would hold up every other chat.
            body, signature = await trio.to_thread.run_sync(self._signed, fields)
        else:
            body, signature = self._signed(fields)
        status, answer, wait_s = await call_api(
            self._callback, "POST", self._trailing_slash, body, (headers or {}) | signature
        )
        if not 200 <= status < 300 and status not in also_fine:
            raise failure(_CALLBACK, status, retry_after_s=wait_s)
        return answer
