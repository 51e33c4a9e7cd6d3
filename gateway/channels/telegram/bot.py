"""The Telegram adapter, which listens by long polling.

Telegram keeps an update until a later offset is asked for, which is done only after the update is committed. So
there is no offset to store: what a crash leaves unconfirmed comes again, and is a repeat.
"""

import html
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import msgspec
import trio

import actors
from gateway.channels import markup
from gateway.channels.adapter import (
    Adapter,
    FormattingRefused,
    Take,
    Unconfigured,
    one_event,
    with_plain_fallback,
)
from gateway.channels.menu import MENU
from gateway.channels.telegram.api import Api, BadRequest
from gateway.channels.telegram.identities import Identities, chat_and_number, message_name
from gateway.channels.telegram.updates import KINDS, Reader
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

API_ROOT = "https://api.telegram.org"
POLL_S = 30
ENTITIES_MAX = 100
"""Telegram drops a message's further formatting without a word, and with it the addresses of its links."""
PHOTO_MAX_BYTES = 10 << 20
UPLOAD_MAX_BYTES = 50 << 20
GROUP_EDIT_GAPS = 3
"""A group takes 20 messages and edits a minute, a third of what a person's chat does."""

_BAD_FORMATTING = r"entit|too long|empty|\burl\b|url_"
_SHOWN_AS = {
    "image/jpeg": "photo",
    "image/png": "photo",
    "image/webp": "photo",
    "audio/mpeg": "audio",
    "audio/mp4": "audio",
    "video/mp4": "video",
}


class Telegram(Adapter):
    max_chars = 4096
    default_chars = 4000
    gap_s = 1
    listed_groups_admit_members = False
    has_buttons = True
    media_max_bytes = 100 << 20
    preview = "progress"
    debounce_ms = 300
    cuts_text_at = 4000

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        token, self._root = self._token(), (account.keys.api_root or API_ROOT).rstrip("/")
        self._api = Api(
            self.client("apiRoot", f"{self._root}/bot{token}"),
            self.client("apiRoot", f"{self._root}/file/bot{token}"),
        )
        bound = (str(one.peer.id).partition(":")[0] for one in settings.routing.bindings if one.peer)
        self._configured = {
            *(account.keys.groups or account.keys.channels or account.keys.rooms or ()),
            *bound,
        }
        self._moved: dict[str, str] = {}
        """The new ids of groups that have refused a send because they are now supergroups."""
        self._next_edit: dict[str, float] = {}
        self._lacks_menu = settings.config.commands.native is not False

    def follow(self, fresh: Self) -> None:
        super().follow(fresh)
        # In place, since the reader of the open connection holds the same set.
        self._configured &= fresh._configured
        self._configured |= fresh._configured

    def _token(self) -> str:
        keys, variable = self.config.keys, "TELEGRAM_BOT_TOKEN"
        if keys.token_file is None:
            return self.secret("botToken", keys.bot_token, variable)
        path = self.settings.path(keys.token_file)
        with suppress(OSError, ValueError, Unconfigured):
            if path.is_file() and not path.is_symlink() and (token := path.read_text("utf-8-sig").strip()):
                token = self.secret("tokenFile", token, variable)
                other = self.settings.environ.get(variable) if self.config.id == "default" else None
                if (self.settings.secret(keys.bot_token) or other or token) != token:
                    self.settings.findings.warn(
                        f"{self.config.path}.tokenFile",
                        f"It overrides another token, in botToken or {variable}. Remove the one that is wrong.",
                    )
                return token
        problem = (
            f"Cannot read a token from {path}. It must be a regular file, not a link, with only the token."
        )
        try:
            token = self.secret("botToken", keys.bot_token, variable)
        except Unconfigured:
            raise Unconfigured("tokenFile", problem) from None
        self.settings.findings.warn(f"{self.config.path}.tokenFile", f"{problem} The other token is used.")
        return token

    async def check_token(self) -> None:
        await self._api.call("getMe")

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        me = await self._api.call("getMe")
        identities = await self._identities(me["id"])
        reader = Reader(self.config, me, identities, self._configured, self.media_max_bytes)
        # Telegram refuses polling while a webhook is set. Deleting the webhook keeps the waiting updates.
        await self._api.call("deleteWebhook")
        if self._lacks_menu:
            commands = [{"command": name, "description": what[:256]} for name, what in MENU.items()]
            self._lacks_menu = not await self._api.try_call("setMyCommands", commands=commands)
        confirmed: Json = {}
        wait_s = 0
        while True:
            updates = await self._api.call("getUpdates", timeout=wait_s, allowed_updates=KINDS, **confirmed)
            connected()
            for update in updates:
                with one_event(self.config):
                    await self._hear(update, reader, take)
            # An offset is sent only once. After a quiet week, update ids restart from a random number, and an
            # old offset could then confirm updates that we have never seen.
            confirmed = {"offset": updates[-1]["update_id"] + 1} if updates else {}
            wait_s = POLL_S

    async def _identities(self, bot: int) -> Identities:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(await self.recall(), Identities)
        identities = Identities(bot, int(time.time()))
        await self.remember(msgspec.to_builtins(identities))
        return identities

    async def _hear(self, update: Json, reader: Reader, take: Take) -> None:
        identities = reader.identities.after(update.get("message", {}), self._configured)
        if identities != reader.identities:
            await self.remember(msgspec.to_builtins(identities))
            reader.identities = identities
        if heard := reader.heard(update):
            await take(heard)
        if press := update.get("callback_query"):
            await self._api.try_call("answerCallbackQuery", callback_query_id=press.get("id"))

    def fits(self, part: str) -> bool:
        if not super().fits(part):
            return False
        shown, tags = re.subn(r"<[^>]*>", "", markup.telegram.render(part))
        return tags <= 2 * ENTITIES_MAX and self.fits_verbatim(html.unescape(shown))

    async def post(self, message: actors.Outgoing) -> str:
        message = msgspec.structs.replace(message, route=self.normalised(message.route))
        try:
            return await self._post(message)
        except BadRequest as refusal:
            if not refusal.moved_to:
                raise
            self._moved[message.route.to] = refusal.moved_to
        return await self._post(message)

    async def _post(self, message: actors.Outgoing) -> str:
        if message.file is not None:
            return await self._send_file(message, message.file)
        return await with_plain_fallback(message, self._send_text)

    async def _send_text(self, message: actors.Outgoing) -> str:
        with _blaming_markup(message):
            return await self._send("sendMessage", message, **_text(message))

    async def _send_file(self, message: actors.Outgoing, file: actors.Attachment) -> str:
        if len(file.data) > UPLOAD_MAX_BYTES and self._root == API_ROOT:
            raise actors.DeliveryError("Telegram takes no file over 50 MB from a bot.", "permanent")
        form = "voice" if file.kind == "voice" else _SHOWN_AS.get(file.media_type)
        if form and not (form == "photo" and len(file.data) > PHOTO_MAX_BYTES):
            # A picture may be too narrow for a photo, and a person may refuse voice notes. A document always does.
            with suppress(BadRequest):
                return await self._send(f"send{form.title()}", message, **{form: file})
        return await self._send("sendDocument", message, document=file)

    async def _send(self, method: str, message: actors.Outgoing, **content: Any) -> str:
        route = message.route
        params = self._where(route) | _buttons(message) | content
        answered = chat_and_number(route, message.reply_to)
        if answered and answered[0] == params["chat_id"]:
            params["reply_parameters"] = {"message_id": answered[1], "allow_sending_without_reply": True}
        if message.silent:
            params["disable_notification"] = True
        sent = await self._api.call(method, **params)
        return message_name(route, params["chat_id"], sent.get("message_id", ""))

    def _where(self, route: actors.Route) -> Json:
        # A forum's General topic is called 1, but Telegram refuses that number in a send.
        has_thread = route.thread and not (route.thread == "1" and route.to.startswith(("-", "@")))
        chat = {"chat_id": self._moved.get(route.to, route.to)}
        return chat | ({"message_thread_id": route.thread} if has_thread else {})

    async def edit(self, message_id: str, message: actors.Outgoing) -> None:
        found = chat_and_number(self.normalised(message.route), message_id)
        if found is None:
            raise actors.DeliveryError(
                "Telegram gave the message no id, so it cannot be edited.", "permanent"
            )
        chat, number = found

        async def send(message: actors.Outgoing) -> str:
            try:
                with _blaming_markup(message):
                    params = _text(message) | _buttons(message)
                    await self._api.call("editMessageText", chat_id=chat, message_id=number, **params)
            except BadRequest as refusal:
                if not refusal.says("not modified"):
                    raise
            return message_id

        if chat.startswith(("-", "@")):
            await self._wait_for_edit(chat)
        await with_plain_fallback(message, send)

    async def _wait_for_edit(self, group: str) -> None:
        now = trio.current_time()
        self._next_edit = {chat: at for chat, at in self._next_edit.items() if at > now}
        at = self._next_edit.get(group, now)
        self._next_edit[group] = at + GROUP_EDIT_GAPS * self.edit_gap_s
        await trio.sleep_until(at)

    async def delete(self, route: actors.Route, message_id: str) -> None:
        if found := chat_and_number(self.normalised(route), message_id):
            try:
                await self._api.call("deleteMessage", chat_id=found[0], message_id=found[1])
            except BadRequest as refusal:
                if not (refusal.says("not found") or refusal.moved_to):
                    raise

    async def fetch(self, attachment: actors.Attachment) -> bytes:
        return await self._api.download(attachment.ref, self.media_max_bytes)

    async def typing(self, route: actors.Route, on: bool) -> None:
        if on:
            await self._api.call("sendChatAction", action="typing", **self._where(self.normalised(route)))


def _text(message: actors.Outgoing) -> Json:
    """Links get no previews, or Telegram would fetch whatever address the model writes."""
    params: Json = {"text": message.text, "link_preview_options": {"is_disabled": True}}
    if message.verbatim:
        return params
    return params | {"text": markup.telegram.render(message.text), "parse_mode": "HTML"}


def _buttons(message: actors.Outgoing) -> Json:
    row = [{"text": button.label, "callback_data": button.command} for button in message.buttons]
    return {"reply_markup": {"inline_keyboard": [row]}} if row else {}


@contextmanager
def _blaming_markup(message: actors.Outgoing) -> Iterator[None]:
    try:
        yield
    except BadRequest as refusal:
        if not message.verbatim and refusal.says(_BAD_FORMATTING):
            raise FormattingRefused(str(refusal)) from None
        raise
