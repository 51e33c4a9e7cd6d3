"""Slack's socket, and the messages that go out. An envelope is acknowledged only after its message is committed."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
import trio
import trio_websocket
from msgspec.structs import replace

import actors
from gateway.channels import calls, markup
from gateway.channels.adapter import (
    Adapter,
    FormattingRefused,
    Heard,
    Take,
    Unconfigured,
    one_event,
    with_plain_fallback,
)
from gateway.channels.slack import layout
from gateway.channels.slack.api import SlackError, WebApi
from gateway.channels.slack.files import Files
from gateway.channels.slack.hearing import Hearing
from gateway.channels.websocket import open_socket
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json

PING_AFTER_S = 30
TURNED_AWAY_BACKOFF_S = (5, 10, 20, 40, 60)

_ROUTINE_DISCONNECTS = ("warning", "refresh_requested")
_DISCONNECT_CURES = {
    "too_many_websockets": " An app may have ten. Stop the other programs that use its appToken.",
    "link_disabled": " Turn Socket Mode on in the app's settings.",
}
_BAD_MARKUP = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
_NO_SUCH_THREAD = ("thread_not_found", "invalid_thread_ts", "cannot_reply_to_message")
_TS = re.compile(r"\d+\.\d+")


class Slack(Adapter):
    max_chars = layout.BLOCKS_MAX_CHARS
    default_chars = layout.TEXT_MAX_CHARS
    cuts_text_at = 3500  # It cuts at a line's end before 4,000, and counts the escapes.
    gap_s = 1
    edit_gap_s = 1.2  # `chat.update` allows 50 calls a minute.
    edits_share_limit = True
    typing_every_s = 60
    check_token_every_s = 30
    has_buttons = True
    obeys_reply_tags = False
    preview = "progress"

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        keys, root = account.keys, account.keys.api_root or "https://slack.com/api"
        if keys.mode not in (None, "socket"):
            raise Unconfigured("mode", 'Only "socket" is supported.')
        bot_token = self.secret("botToken", keys.bot_token, "SLACK_BOT_TOKEN")
        app_token = self.secret("appToken", keys.app_token, "SLACK_APP_TOKEN")
        self._bot = WebApi(self.client("apiRoot", root, bot_token))
        self._app = WebApi(self.client("apiRoot", root, app_token))
        self._files = Files(self._bot, root, bot_token)
        self._hearing = Hearing(self._bot, self.name, self.account)
        self._times_turned_away = 0

    async def check_token(self) -> None:
        await self._bot.post("auth.test")

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        hearing, me = self._hearing, await self._bot.post("auth.test")
        hearing.me, hearing.my_bot_id = me["user_id"], me.get("bot_id", "")
        hearing.threaded_view = (await self.recall()).get("threadedView") == hearing.me
        url = (await self._app.post("apps.connections.open"))["url"]
        async with open_socket("Slack", url) as socket:
            while (envelope := await _next_envelope(socket)).get("type") != "disconnect":
                connected()
                with one_event(self.config):
                    if heard := await self._hear(envelope):
                        await take(heard)
                if "envelope_id" in envelope:
                    self._times_turned_away = 0
                    ack = {"envelope_id": envelope["envelope_id"]}
                    await socket.send_message(msgspec.json.encode(ack).decode())
        self._check_disconnect(str(envelope.get("reason", "warning")))

    async def _hear(self, envelope: Json) -> Heard | None:
        was_threaded = self._hearing.threaded_view
        heard = await self._hearing.heard(envelope)
        if self._hearing.threaded_view and not was_threaded:
            # Slack never says which view an app has, so the first sign is stored.
            with suppress(actors.Unavailable):
                await self.remember({"threadedView": self._hearing.me})
        return heard

    def _check_disconnect(self, reason: str) -> None:
        """Slack may say hello before it turns a socket away, which resets the supervisor's own back-off."""
        if reason in _ROUTINE_DISCONNECTS:
            self._times_turned_away = 0
            return
        wait_s = TURNED_AWAY_BACKOFF_S[min(self._times_turned_away, len(TURNED_AWAY_BACKOFF_S) - 1)]
        self._times_turned_away += 1
        why = f"Slack closed the socket: {actors.one_line(reason, 50)}.{_DISCONNECT_CURES.get(reason, '')}"
        raise actors.DeliveryError(why, "not-sent", wait_s)

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        return await self._hearing.earlier(heard, limit)

    async def fetch(self, attachment: actors.Attachment) -> bytes:
        return await self._files.download(attachment, self.media_max_bytes)

    def fits(self, part: str) -> bool:
        return super().fits(part) and self._holds(markup.slack.render(part))

    def fits_verbatim(self, part: str) -> bool:
        return super().fits_verbatim(part) and self._holds(markup.slack.escape(part))

    def _holds(self, written: str) -> bool:
        """Slack counts the escapes too."""
        return markup.length(written) <= max(self.max_chars, layout.TEXT_MAX_CHARS)

    async def post(self, message: actors.Outgoing) -> str:
        """A reply to a message goes into the thread under it."""
        message = replace(message, route=self.normalised(message.route))
        if not message.route.thread and _TS.fullmatch(message.reply_to):
            try:
                return await self._post_in(message.reply_to, message)
            except SlackError as error:
                if error.code not in _NO_SUCH_THREAD:
                    raise
        return await self._post_in(message.route.thread, message)

    async def _post_in(self, thread: str, message: actors.Outgoing) -> str:
        chat = message.route.to
        # A person's id will do for a plain message, which spares the app the scope im:write.
        if chat.startswith(("U", "W")) and (thread or message.file):
            chat = (await self._bot.post_form("conversations.open", users=chat))["channel"]["id"]
        if message.file is not None:
            return await self._files.upload(message.file, chat, thread)
        return await with_plain_fallback(message, partial(self._post_text, chat, thread))

    async def _post_text(self, chat: str, thread: str, message: actors.Outgoing) -> str:
        """Unfurling is off, or Slack would fetch the model's links."""
        params = layout.NO_PINGS | {"unfurl_links": False, "unfurl_media": False}
        text = layout.text_of(message)
        params |= {"channel": chat, "text": text, "mrkdwn": not message.verbatim}
        if thread:
            params["thread_ts"] = thread
        in_blocks: Json = {}
        if markup.length(text) > layout.TEXT_MAX_CHARS:
            in_blocks = {"text": layout.notification_of(message), "blocks": layout.blocks_of(message)}
        elif message.buttons:
            in_blocks = {"blocks": layout.blocks_of(message)}
        try:
            answer = await self._bot.post("chat.postMessage", **params | in_blocks)
        except SlackError as error:
            if error.code in _BAD_MARKUP and not message.verbatim:
                raise FormattingRefused from None
            if error.code not in _BAD_MARKUP or not in_blocks:
                raise
            # The buttons' commands can be typed too, and Slack cuts a long text itself.
            answer = await self._bot.post("chat.postMessage", **params)
        ts, landed_in = answer.get("ts", ""), answer.get("channel", chat)
        # An edit needs the id of the direct chat, where the route has only the person's.
        return str(ts) if landed_in == message.route.to else f"{landed_in}/{ts}"

    async def edit(self, message_id: str, message: actors.Outgoing) -> None:
        message = replace(message, route=self.normalised(message.route))
        await with_plain_fallback(message, partial(self._update, _address(message.route, message_id)))

    async def _update(self, address: Json, message: actors.Outgoing) -> None:
        """An edit cannot turn mrkdwn off, so verbatim text needs blocks. An empty list removes the old ones."""
        update = partial(self._bot.post, "chat.update", **address, **layout.NO_PINGS)
        blocks = layout.blocks_of(message) if message.verbatim or message.buttons else []
        try:
            try:
                await update(text=layout.text_of(message), blocks=blocks)
            except SlackError as error:
                if error.code != "msg_too_long":
                    raise
                await update(text=layout.notification_of(message), blocks=layout.blocks_of(message))
        except SlackError as error:
            if error.code in _BAD_MARKUP and not message.verbatim:
                raise FormattingRefused from None
            raise

    async def delete(self, route: actors.Route, message_id: str) -> None:
        try:
            await self._bot.post("chat.delete", **_address(self.normalised(route), message_id))
        except SlackError as error:
            if error.code != "message_not_found":
                raise

    async def typing(self, route: actors.Route, on: bool) -> None:
        """Slack offers a bot a typing indicator only inside a thread."""
        route = self.normalised(route)
        if route.thread:
            status = "is typing..." if on else ""
            await self._bot.post(
                "assistant.threads.setStatus", channel_id=route.to, thread_ts=route.thread, status=status
            )


def _address(route: actors.Route, message_id: str) -> Json:
    chat, _, ts = message_id.rpartition("/")
    return {"channel": chat or route.to, "ts": ts}


async def _next_envelope(socket: trio_websocket.WebSocketConnection) -> Json:
    while True:
        with trio.move_on_after(PING_AFTER_S), suppress(msgspec.DecodeError):
            return calls.decode(await socket.get_message(), calls.OBJECT)
        with trio.fail_after(PING_AFTER_S):
            await socket.ping()
