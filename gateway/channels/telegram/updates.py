"""From one of Telegram's updates to what was heard. Pure."""

import re
from collections.abc import Collection
from typing import Literal

from msgspec.structs import replace

import actors
from gateway.channels.adapter import Heard, files_of_answered
from gateway.channels.telegram import content
from gateway.channels.telegram.identities import Identities, message_name
from gateway.config.channels import Account
from gateway.protocol.shapes import Json

KINDS = ("message", "edited_message", "callback_query")


class Reader:
    """`me` is the bot's own user, and `configured` are the chats that the config names."""

    def __init__(
        self, account: Account, me: Json, identities: Identities, configured: Collection[str], max_bytes: int
    ) -> None:
        self.identities = identities
        self._account, self._bot, self._username = account.id, me["id"], me["username"].lower()
        self._config = account
        self._configured, self._max_bytes = configured, max_bytes
        self._mention = re.compile(
            rf"(^/\w+|(?<!\w))@{re.escape(self._username)}\b", re.IGNORECASE | re.ASCII
        )

    def heard(self, update: Json) -> Heard | None:
        match update:
            case {"message": message}:
                return self._message(message, update["update_id"])
            # A live location is edited every few seconds.
            case {"edited_message": message} if "location" not in message:
                heard = self._message(message, update["update_id"])
                return heard and replace(heard, edited=True)
            case {"callback_query": {"message": message, "data": str(command)} as press} if (
                command[:1] == "/"
            ):
                heard = self._bare(message, press["from"])
                return replace(heard, id=f"press:{press['id']}", text=command, mentioned=True)
        return None

    def _bare(self, message: Json, sender: Json) -> Heard:
        """Who wrote, and where."""
        chat = self._known_as(message["chat"])
        kind = "direct" if message["chat"]["type"] == "private" else "group"
        # A reply outside a forum has a thread id too, and the General topic has none.
        thread = str(message["message_thread_id"]) if message.get("is_topic_message") else ""
        topic = thread or ("1" if message["chat"].get("is_forum") else None)
        return Heard(
            id="",
            text="",
            sender=self._known_as(sender),
            sender_name=content.name_of(sender),
            from_bot=sender.get("is_bot", False),
            origin=actors.Origin("telegram", actors.Peer(kind, chat), self._account, thread_id=topic),
            route=actors.Route("telegram", chat, self._account, thread, kind),
        )

    def _known_as(self, who: Json) -> str:
        return self.identities.known_as(str(who["id"]), self._configured)

    def _message(self, message: Json, update_id: int) -> Heard | None:
        sender = _sender(message)
        text, files = content.words(message), content.files(message, self._max_bytes)
        if not sender or sender["id"] == self._bot or not (text or files):
            return None
        heard = self._bare(message, sender)
        quoted = self._answered(message, heard.route)
        if origin := message.get("forward_origin"):
            # These are not the sender's words, so they hold no command and no mention.
            quoted += (_from_origin("forward", text or _named(files), origin),)
            text = ""
        addressed = re.match(r"/\w+@(\w+)", text, re.ASCII)
        if addressed and addressed[1].lower() != self._username:
            return None
        bare = self._mention.sub(r"\1", text).strip()
        named = self._named_in(message) if text else set()
        answered = _answered_message(message)
        to_bot = answered.get("from", {}).get("id") == self._bot
        if not files and not text.startswith("/"):
            theirs = content.files(answered or message.get("external_reply", {}), self._max_bytes)
            is_own = heard.route.kind == "direct" or _sender(answered) == sender
            files = files_of_answered(self._config, theirs, is_own=is_own)
        number = message["message_id"]  # It is 0 for a message that only the bot can see.
        name = message_name(heard.route, str(message["chat"]["id"]), number) if number else ""
        return replace(
            heard,
            id=self.identities.key(self._bot, name or f"update:{update_id}", message.get("date", 0)),
            text=bare or text,
            sender_name=_signed(heard.sender_name, message),
            message_id=name,
            sent_at=1000 * int(message.get("edit_date") or message.get("date") or 0),
            attachments=files,
            quoted=quoted,
            album=str(message.get("media_group_id", "")),
            mentioned=bare != text.strip() or to_bot or self._bot in named,
            mentions_others=bool(named - {self._bot, self._username}),
        )

    def _named_in(self, message: Json) -> set[int | str]:
        """The ids and usernames of those whom it mentions."""
        units = (message.get("text") or message.get("caption") or "").encode("utf-16-le")
        named = set[int | str]()
        for entity in message.get("entities") or message.get("caption_entities") or ():
            if entity["type"] == "text_mention":
                named.add(entity["user"]["id"])
            elif entity["type"] == "mention":
                start, end = entity["offset"] + 1, entity["offset"] + entity["length"]
                named.add(units[2 * start : 2 * end].decode("utf-16-le", "replace").lower())
        return named

    def _answered(self, message: Json, route: actors.Route) -> tuple[actors.Quoted, ...]:
        """If the sender has picked out a passage, that is the quote."""
        answered, elsewhere = _answered_message(message), message.get("external_reply", {})
        source = answered or elsewhere
        text = message.get("quote", {}).get("text") or content.words(source)
        text = text or _named(content.files(source, self._max_bytes))
        if not text:
            return ()
        if not answered:
            return (_from_origin("reply", text, elsewhere.get("origin", {})),)
        name = message_name(route, str(message["chat"]["id"]), answered.get("message_id", ""))
        if origin := answered.get("forward_origin"):
            return (replace(_from_origin("reply", text, origin), id=name),)
        sender = _signed(content.name_of(_sender(answered)), answered)
        return (actors.Quoted("reply", text, sender, 1000 * answered.get("date", 0), name),)


def _sender(message: Json) -> Json:
    """For an anonymous admin or a channel, `from` is a placeholder: one bot, the same in every group."""
    sender: Json = message.get("sender_chat") or message.get("from") or {}
    return sender


def _answered_message(message: Json) -> Json:
    """In a topic, a message that answers none is given as answering the topic's creation."""
    answered: Json = message.get("reply_to_message", {})
    return {} if "forum_topic_created" in answered else answered


def _signed(name: str, holder: Json) -> str:
    return f"{name}, {holder['author_signature']}" if holder.get("author_signature") else name


def _from_origin(kind: Literal["reply", "forward"], text: str, origin: Json) -> actors.Quoted:
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    name = content.name_of(who) or origin.get("sender_user_name", "")
    return actors.Quoted(kind, text, _signed(name, origin), 1000 * origin.get("date", 0))


def _named(files: tuple[actors.Attachment, ...]) -> str:
    return " ".join(f"[{file.kind.capitalize()}: {file.name}]" for file in files)
