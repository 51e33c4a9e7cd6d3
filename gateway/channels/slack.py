"""Slack, in Socket Mode. An envelope is acknowledged only after its message is committed."""

import html
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
import trio
import trio_websocket

import actors
from gateway.channels.adapter import (
    CALL_WITHIN_S,
    Adapter,
    Heard,
    Take,
    Unconfigured,
    call_api,
    failure,
    not_passed_on,
)
from gateway.config.channels import Account
from gateway.config.settings import Settings
from gateway.protocol.shapes import Json
from gateway.tasks import background

PING_AFTER_S = 30

# Slack reports these errors with status 200, so each is mapped to the status that it stands for. Any other error
# is taken to be a problem with the chat itself, and so permanent.
_AS_STATUS = {
    "ratelimited": 429,
    "rate_limited": 429,
    "service_unavailable": 503,
    "internal_error": 500,
    "fatal_error": 500,
    "invalid_auth": 401,
    "not_authed": 401,
    "token_expired": 401,
    "token_revoked": 401,
    "account_inactive": 401,
    "missing_scope": 401,
    "request_timeout": 408,
}
_VIEW_EVENTS = ("app_context_changed", "assistant_thread_started", "assistant_thread_context_changed")
_ENVELOPE = msgspec.json.Decoder(Json)


class Slack(Adapter):
    gap_s = 1
    typing_every_s = 60

    def __init__(self, account: Account, settings: Settings) -> None:
        super().__init__(account, settings)
        keys, root = account.keys, account.keys.api_root or "https://slack.com/api"
        if keys.mode not in (None, "socket"):
            raise Unconfigured("mode", 'Only "socket" is supported.')
        self._bot = self.client("apiRoot", root, self.secret("botToken", keys.bot_token, "SLACK_BOT_TOKEN"))
        self._app = self.client("apiRoot", root, self.secret("appToken", keys.app_token, "SLACK_APP_TOKEN"))
        self._me = ""
        self._chat_types: dict[str, str] = {}
        self._threaded_view = False
        """Whether the app uses Agent View or Assistant View. Slack never says so, so the first sign is stored."""

    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        self._me = (await _call(self._bot, "auth.test"))["user_id"]
        self._threaded_view = (await self.recall()).get("threadedView") == self._me
        url = (await _call(self._app, "apps.connections.open"))["url"]
        try:
            async with background() as nursery:
                with trio.fail_after(CALL_WITHIN_S):
                    socket = await trio_websocket.connect_websocket_url(
                        nursery, url, message_queue_size=100, max_message_size=4 << 20
                    )
                try:
                    await self._serve(socket, take, connected)
                finally:
                    with trio.move_on_after(1):
                        await socket.aclose()
        except (
            OSError,
            trio.TooSlowError,
            trio_websocket.HandshakeError,
            trio_websocket.ConnectionClosed,
        ) as error:
            # The URL holds a ticket, so the error's own text is left out.
            raise actors.DeliveryError(
                f"Slack's socket was lost ({type(error).__name__}).", "not-sent"
            ) from None

    async def _serve(
        self, socket: trio_websocket.WebSocketConnection, take: Take, connected: Callable[[], None]
    ) -> None:
        while True:
            envelope = None
            with trio.move_on_after(PING_AFTER_S):
                envelope = actors.decode_json(await socket.get_message(), _ENVELOPE)
            if envelope is None:
                with trio.fail_after(PING_AFTER_S):
                    await socket.ping()
                continue
            if envelope.get("type") == "disconnect":
                return
            connected()
            if envelope.get("type") == "events_api":
                event = envelope["payload"].get("event", {})
                await self._note_view(event)
                await self._note_chat_type(event)
                if heard := self._heard(event, envelope["payload"].get("team_id")):
                    await take(heard)
            if "envelope_id" in envelope:
                await socket.send_message(
                    msgspec.json.encode({"envelope_id": envelope["envelope_id"]}).decode()
                )

    async def post(self, message: actors.Outgoing) -> str:
        await self.send(message.route, message.text, message.key)
        return ""

    async def send(self, route: actors.Route, text: str, key: str) -> None:
        """Escape the text, so `<!channel>` pings nobody. Unfurling is off, or Slack would fetch the model's links."""
        plain = {
            "mrkdwn": False,
            "parse": "none",
            "link_names": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }
        thread = {"thread_ts": route.thread} if route.thread else {}
        await _call(
            self._bot,
            "chat.postMessage",
            channel=route.to,
            text=html.escape(text, quote=False),
            **plain,
            **thread,
        )

    async def typing(self, route: actors.Route, on: bool) -> None:
        """Slack offers a bot a typing indicator only inside a thread."""
        if route.thread:
            status = "is typing..." if on else ""
            await _call(
                self._bot,
                "assistant.threads.setStatus",
                channel_id=route.to,
                thread_ts=route.thread,
                status=status,
            )

    async def _note_view(self, event: Json) -> None:
        signs = (
            "app_context" in event
            or "assistant_thread" in event
            or event.get("thread_ts", 0) == event.get("ts")
        )
        if not self._threaded_view and (
            event.get("type") in _VIEW_EVENTS or (event.get("channel_type") == "im" and signs)
        ):
            self._threaded_view = True
            with suppress(actors.Unavailable):
                await self.remember({"threadedView": self._me})

    async def _note_chat_type(self, event: Json) -> None:
        """An `app_mention` does not say that it is from a group DM, and may come before the `message` that does."""
        if event.get("type") == "message" and "channel_type" in event:
            self._chat_types[event["channel"]] = event["channel_type"]
        elif event.get("type") == "app_mention" and (chat := event["channel"]) not in self._chat_types:
            _, answer, _ = await call_api(
                self._bot, "GET", f"/conversations.info?{urlencode({'channel': chat})}"
            )
            if answer.get("ok"):  # After a failure the next mention asks again.
                self._chat_types[chat] = "mpim" if answer.get("channel", {}).get("is_mpim") else "channel"

    def _heard(self, event: Json, team: str | None) -> Heard | None:
        """A mention comes both as `message` and as `app_mention`. They share a `ts`, so the second is a repeat."""
        usual = event.get("subtype") in (None, "file_share", "thread_broadcast")
        if (
            event.get("type") not in ("message", "app_mention")
            or not usual
            or "bot_id" in event
            or "user" not in event
        ):
            return None
        written, user, chat = event.get("text", ""), event["user"], event["channel"]
        text = html.unescape(written.replace(f"<@{self._me}>", "").strip() or written)
        text = not_passed_on("file", text) if event.get("files") else text
        if user == self._me or not text:
            return None
        kind = {"im": "direct", "mpim": "group"}.get(self._chat_types.get(chat, ""), "channel")
        thread = session_thread = event.get("thread_ts", "")
        if kind == "direct" and self._threaded_view:
            thread = session_thread = thread or event["ts"]
        elif kind == "direct":
            # An ordinary thread in a direct chat gets the reply, but no session of its own.
            session_thread = ""
        peer = actors.Peer(kind, user if kind == "direct" else chat)
        return Heard(
            id=event["ts"],
            text=text,
            sender=user,
            new_thread=event["ts"],
            origin=actors.Origin(
                self.name, peer, self.account, team_id=team, thread_id=session_thread or None
            ),
            route=actors.Route(self.name, chat, self.account, thread, kind),
            mentioned=f"<@{self._me}>" in written or event.get("parent_user_id") == self._me,
        )


async def _call(client: actors.HttpClient, method: str, **params: Any) -> Json:
    status, answer, wait_s = await call_api(client, "POST", f"/{method}", msgspec.json.encode(params))
    if not answer.get("ok"):
        error = str(answer.get("error", ""))
        if status == 200 and error:
            status = _AS_STATUS.get(error, 400)
        raise failure("Slack", status, error, wait_s)
    return answer
