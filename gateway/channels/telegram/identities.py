"""The names under which we store Telegram's chats and messages, and what must be remembered to keep them the same.

A group that becomes a supergroup gets a new id, and counts its messages from 1 again. We go on calling it by its old
id, so that its session, its entry in the config and its jobs still apply. Its new messages are `<new id>:<number>`, so
that none is mistaken for one of the old group.
"""

from collections.abc import Collection

import msgspec

import actors
from gateway.protocol.shapes import Json

CLOCKS_DIFFER_MAX_S = 3600
MOVES_KEPT = 1000


class Identities(msgspec.Struct, frozen=True):
    first_bot: int
    """The bot that was in use when this record was made."""
    since_s: int
    former_ids: dict[str, str] = {}
    """For each supergroup, the id that it had as a group."""

    def key(self, bot: int, message_id: str, date_s: int) -> str:
        """What tells a repeat. Each bot numbers its messages from 1, so the key holds the bot's id.

        Keys were once stored without it. A message that may be stored so, and come again, keeps that form.
        """
        if bot == self.first_bot and date_s <= self.since_s + CLOCKS_DIFFER_MAX_S:
            return message_id
        return f"{bot}:{message_id}"

    def known_as(self, chat: str, configured: Collection[str]) -> str:
        """An operator who has put the new id in the config means that one."""
        return chat if chat in configured else self.former_ids.get(chat, chat)

    def after(self, message: Json, configured: Collection[str]) -> "Identities":
        """The record after this message. Telegram tells of a move in both chats, before anyone can write."""
        if not {"migrate_from_chat_id", "migrate_to_chat_id"} & message.keys():
            return self
        here = message["chat"]["id"]
        old, new = message.get("migrate_from_chat_id", here), message.get("migrate_to_chat_id", here)
        former_ids = self.former_ids | {str(new): str(old)}
        if len(former_ids) > MOVES_KEPT:  # Anyone can add a bot to groups.
            del former_ids[min(former_ids, key=lambda chat: former_ids[chat] in configured)]
        return msgspec.structs.replace(self, former_ids=former_ids)


def message_name(route: actors.Route, chat: str, number: object) -> str:
    """The id of a message in `chat`, which is where `route` leads today."""
    return str(number) if chat == route.to else f"{chat}:{number}"


def chat_and_number(route: actors.Route, name: str) -> tuple[str, int] | None:
    """The inverse of `message_name`. None for what is no message's id, since a model may make one up."""
    chat, _, number = name.rpartition(":")
    if not (number.isascii() and number.isdigit() and len(number) <= 10 and 0 < int(number) < 1 << 31):
        return None
    return chat or route.to, int(number)
