"""From Slack's envelopes to what was heard."""

from msgspec.structs import replace

import actors
from gateway.channels.adapter import Heard
from gateway.channels.slack import content
from gateway.channels.slack.api import WebApi
from gateway.channels.slack.directory import Directory, Kind
from gateway.channels.slack.layout import THREAD_MARK
from gateway.protocol.shapes import Json

PAGE_SIZE = 200
PAGES_MAX = 5
NAMES_MAX = 10
"""How many people of one message or thread are looked up."""

_SAID = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
_VIEW_EVENTS = ("app_context_changed", "assistant_thread_started", "assistant_thread_context_changed")


class Hearing:
    def __init__(self, api: WebApi, channel: str, account: str) -> None:
        self._api, self._channel, self._account = api, channel, account
        self._directory = Directory(api)
        self.me = self.my_bot_id = ""
        self.threaded_view = False
        """Whether the app uses Agent View or Assistant View, where each top-level direct message starts a thread."""

    async def heard(self, envelope: Json) -> Heard | None:
        payload = envelope.get("payload") or {}
        match envelope.get("type"):
            case "events_api":
                return await self._event(payload.get("event") or {}, payload.get("team_id"))
            case "interactive" if payload.get("type") == "block_actions":
                return await self._press(payload)
            case "slash_commands":
                return await self._command(payload)
        return None

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        """Slack lists a thread from its start. Of one too long to page through, only that start is given."""
        chat, thread = heard.route.to, heard.route.thread
        if thread in ("", heard.id):
            return ()
        messages, is_whole = await self._thread(chat, thread, heard.message_id, PAGE_SIZE if limit else 1)
        starts = [one for one in messages if one["ts"] == thread][:1]
        others = [one for one in messages if one["ts"] not in (thread, heard.id)]
        others = others[-limit:] if limit and is_whole else []
        users = dict.fromkeys(one["user"] for one in starts + others[::-1] if one.get("user"))
        await self._directory.learn_names(list(users)[:NAMES_MAX])
        names = self._directory.names
        return (
            *(content.as_quote("thread_start", one, names) for one in starts),
            *(content.as_quote("history", one, names) for one in others),
        )

    async def _thread(self, chat: str, thread: str, before: str, page_size: int) -> tuple[list[Json], bool]:
        """Its messages, and whether they reach up to `before`. A `page_size` of 1 asks for its start alone."""
        messages: list[Json] = []
        bounds = {"latest": before} if before else {}
        for _ in range(PAGES_MAX if page_size > 1 else 1):
            page = await self._api.get(
                "conversations.replies", channel=chat, ts=thread, limit=page_size, **bounds
            )
            messages += page.get("messages") or ()
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return messages, True
            bounds["cursor"] = cursor
        return messages, False

    async def _event(self, event: Json, team: str | None) -> Heard | None:
        """A mention comes both as `message` and as `app_mention`. They share a `ts`, so the second is a repeat."""
        self.threaded_view = self.threaded_view or _reveals_threaded_view(event)
        if event.get("type") not in ("message", "app_mention"):
            return None
        chat, edited = event["channel"], event.get("subtype") == "message_changed"
        if "channel_type" in event:
            self._directory.note_kind(chat, event["channel_type"])
        message = event.get("message") or {} if edited else event
        sender = content.sender_of(message)
        is_mine = sender == self.me or message.get("bot_id", 0) == self.my_bot_id
        if message.get("subtype") not in _SAID or not sender or is_mine:
            return None
        # A link's preview and a thread's count of replies change a message too.
        if edited and message.get("text") == (event.get("previous_message") or {}).get("text"):
            return None
        heard = await self._message(message, chat, team)
        if not (heard.text or heard.attachments or heard.quoted):
            return None
        if edited:
            at = (message.get("edited") or {}).get("ts") or event["ts"]
            return replace(heard, edited=True, sent_at=content.moment(at))
        return heard

    async def _message(self, message: Json, chat: str, team: str | None) -> Heard:
        ts, sender, kind = message["ts"], content.sender_of(message), await self._directory.kind_of(chat)
        thread = message.get("thread_ts") or ""
        if kind == "direct" and self.threaded_view:
            thread = thread or ts
        elif thread == ts:  # A message that has replies is still not in their thread.
            thread = ""
        mentioned = content.mentions(message)
        others = [user for user in mentioned if user != self.me]
        await self._directory.learn_names(filter(None, [message.get("user"), *others[:NAMES_MAX]]))
        names = self._directory.names
        origin, route = self._place(kind, chat, thread, sender, team)
        return Heard(
            id=ts,
            text=content.text_of(message, names, self.me),
            origin=origin,
            route=route,
            sender=sender,
            sender_name=content.sender_name(message, names),
            mentioned=self.me in mentioned or message.get("parent_user_id") == self.me,
            new_thread=ts,
            message_id=ts,
            sent_at=content.moment(ts),
            attachments=content.attachments_of(message),
            quoted=content.forwards_of(message, names),
            from_bot=bool(message.get("bot_id")) or sender == "USLACKBOT",
            mentions_others=bool(others) or "<!subteam^" in (message.get("text") or ""),
        )

    async def _press(self, payload: Json) -> Heard | None:
        action = payload["actions"][0]
        if not action.get("value"):
            return None
        chat = (payload.get("channel") or {}).get("id") or payload["container"]["channel_id"]
        thread = (payload.get("message") or {}).get("thread_ts", "")
        if action.get("block_id", "").startswith(THREAD_MARK):
            thread = action["block_id"].split(":")[1]
        user, team = payload["user"]["id"], (payload.get("team") or {}).get("id")
        place = self._place(await self._directory.kind_of(chat), chat, thread, user, team)
        heard = await self._order(f"press:{user}:{action['action_ts']}", action["value"], user, *place)
        return replace(heard, sent_at=content.moment(action["action_ts"]))

    async def _command(self, payload: Json) -> Heard:
        chat, user = payload["channel_id"], payload["user_id"]
        kind = await self._directory.kind_of(chat)
        if kind == "direct" and await self._directory.is_outsider(chat):
            chat = user
        text = content.command_text(payload["command"], payload.get("text") or "")
        place = self._place(kind, chat, "", user, payload.get("team_id"))
        return await self._order(f"command:{payload['trigger_id']}", text, user, *place)

    async def _order(
        self, id: str, text: str, user: str, origin: actors.Origin, route: actors.Route
    ) -> Heard:
        """A press or a slash command. It is for the bot, and is no message in the chat."""
        await self._directory.learn_names([user])
        name = self._directory.names.get(user, "")
        return Heard(
            id=id, text=text, origin=origin, route=route, sender=user, sender_name=name, mentioned=True
        )

    def _place(
        self, kind: Kind, chat: str, thread: str, user: str, team: str | None
    ) -> tuple[actors.Origin, actors.Route]:
        # An ordinary thread in a direct chat gets the reply, but no session of its own.
        has_session = bool(thread) and (kind != "direct" or self.threaded_view)
        peer = actors.Peer(kind, user if kind == "direct" else chat)
        origin = actors.Origin(
            self._channel, peer, self._account, team_id=team, thread_id=thread if has_session else None
        )
        return origin, actors.Route(self._channel, chat, self._account, thread, kind)


def _reveals_threaded_view(event: Json) -> bool:
    signs = (
        "app_context" in event or "assistant_thread" in event or event.get("thread_ts", 0) == event.get("ts")
    )
    return event.get("type") in _VIEW_EVENTS or (event.get("channel_type") == "im" and signs)
