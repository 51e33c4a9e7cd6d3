"""Telegram's Bot API, by long polling.

Telegram keeps an update until a later offset is asked for, which is done only after the update is committed. So
there is no offset to store: what a crash leaves unconfirmed comes again, and is a repeat.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

import actors
from gateway.channels.adapter import Adapter, Heard, Take, call_api, failure, not_passed_on
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

POLL_S = 30
_MEDIA = (
    "photo",
    "video",
    "voice",
    "audio",
    "document",
    "sticker",
    "video_note",
    "location",
    "contact",
    "poll",
)


class Telegram(Adapter):
    max_chars = 4096
    gap_s = 1
    listed_groups_admit_members = False

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        token = self.secret("botToken", account.keys.bot_token, "TELEGRAM_BOT_TOKEN")
        self._api = self.client(
            "apiRoot", f"{(account.keys.api_root or 'https://api.telegram.org').rstrip('/')}/bot{token}"
        )

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        me = await self._call("getMe")
        # Telegram refuses polling while a webhook is set. Deleting the webhook keeps the waiting updates.
        await self._call("deleteWebhook")
        confirmed: Json = {}
        wait_s = 0
        while True:
            updates = await self._call("getUpdates", timeout=wait_s, allowed_updates=["message"], **confirmed)
            connected()
            for update in updates:
                if heard := self._heard(update.get("message", {}), me):
                    await take(heard)
            # An offset is sent only once. After a quiet week, update ids restart from a random number, and an
            # old offset could then confirm updates that we have never seen.
            confirmed = {"offset": updates[-1]["update_id"] + 1} if updates else {}
            wait_s = POLL_S

    async def post(self, message: actors.Outgoing) -> str:
        await self.send(message.route, message.text, message.key)
        return ""

    async def send(self, route: actors.Route, text: str, key: str) -> None:
        """Send plain text, with no `parse_mode`. Previews are off, or Telegram would fetch the model's links."""
        await self._call(
            "sendMessage", text=text, link_preview_options={"is_disabled": True}, **_where(route)
        )

    async def typing(self, route: actors.Route, on: bool) -> None:
        if on:
            await self._call("sendChatAction", action="typing", **_where(route))

    async def _call(self, method: str, **params: Any) -> Any:
        status, answer, wait_s = await call_api(self._api, "POST", f"/{method}", msgspec.json.encode(params))
        if not answer.get("ok"):
            wait_s = answer.get("parameters", {}).get("retry_after", wait_s)
            # Telegram answers 404 to every method if the token is malformed, so 404 is treated as 401.
            raise failure("Telegram", 401 if status == 404 else status, answer.get("description"), wait_s)
        return answer["result"]

    def _heard(self, message: Json, me: Json) -> Heard | None:
        sender, text = message.get("from"), message.get("text") or message.get("caption") or ""
        if media := next((kind for kind in _MEDIA if kind in message), None):
            text = not_passed_on(media.replace("_", " "), text)
        addressed = re.match(r"/\w+@(\w+)", text)
        if not sender or not text or (addressed and addressed[1].lower() != me["username"].lower()):
            return None
        chat = str(message["chat"]["id"])
        kind = "direct" if message["chat"]["type"] == "private" else "group"
        # A reply outside a forum has a thread id too, and the General topic has none.
        thread = str(message["message_thread_id"]) if message.get("is_topic_message") else ""
        topic = thread or ("1" if message["chat"].get("is_forum") else None)
        bare = re.sub(rf"@{re.escape(me['username'])}\b", "", text, flags=re.IGNORECASE).strip()
        answered = message.get("reply_to_message", {})
        to_bot = answered.get("from", {}).get("id") == me["id"] and "forum_topic_created" not in answered
        return Heard(
            id=str(message["message_id"]),
            text=bare or text,
            sender=str(sender["id"]),
            sender_name=" ".join(filter(None, [sender.get("first_name"), sender.get("last_name")])),
            origin=actors.Origin(self.name, actors.Peer(kind, chat), self.account, thread_id=topic),
            route=actors.Route(self.name, chat, self.account, thread, kind),
            mentioned=bare != text.strip() or to_bot,
        )


def _where(route: actors.Route) -> Json:
    return {"chat_id": route.to} | ({"message_thread_id": route.thread} if route.thread else {})
