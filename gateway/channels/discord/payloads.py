"""The parts of Discord's objects that are read. An id is a snowflake: a number that grows with time."""

from datetime import datetime
from typing import TypeVar

from msgspec import Raw, Struct, json

from gateway.channels.calls import decode

THREAD_TYPES = (10, 11, 12)
_EPOCH_MS = 1_420_070_400_000


T = TypeVar("T")


def parsed(data: bytes, kind: type[T]) -> T:
    return decode(data, json.Decoder(kind))


def snowflake_at(unix_ms: int) -> int:
    return max(0, unix_ms - _EPOCH_MS) << 22


def number(snowflake: str | None) -> int:
    return int(snowflake) if snowflake and snowflake.isdecimal() else 0


def milliseconds(date: datetime | None) -> int:
    return round(date.timestamp() * 1000) if date else 0


class Identified(Struct):
    id: str


class User(Struct):
    id: str
    username: str = ""
    global_name: str | None = None
    bot: bool = False
    system: bool = False

    @property
    def name(self) -> str:
        return self.global_name or self.username or self.id


class Member(Struct):
    roles: tuple[str, ...] = ()
    nick: str | None = None
    user: User | None = None


class RoleTags(Struct):
    bot_id: str | None = None


class Role(Struct):
    id: str
    tags: RoleTags | None = None


class Channel(Struct):
    id: str
    type: int = 0
    name: str | None = None
    parent_id: str | None = None
    """A thread's channel, or a channel's category."""
    last_message_id: str | None = ""
    """None if it has no message, and empty if Discord has not said."""


class Guild(Struct):
    id: str
    unavailable: bool = False
    joined_at: datetime | None = None
    channels: tuple[Raw, ...] = ()
    threads: tuple[Raw, ...] = ()
    """Each is read by itself, so that one of an unknown shape does not hide the others."""
    roles: tuple[Role, ...] = ()


class File(Struct):
    id: str
    filename: str = ""
    url: str = ""
    size: int = 0
    content_type: str | None = None


class Named(Struct):
    name: str = ""


class Embed(Struct):
    type: str = "rich"
    title: str | None = None
    description: str | None = None


class PollText(Struct):
    text: str | None = None


class PollAnswer(Struct):
    poll_media: PollText


class Poll(Struct):
    question: PollText
    answers: tuple[PollAnswer, ...] = ()


class Content(Struct, kw_only=True):
    """What a forward keeps of a message."""

    content: str = ""
    timestamp: datetime | None = None
    flags: int = 0
    mentions: tuple[User, ...] = ()
    attachments: tuple[File, ...] = ()
    embeds: tuple[Embed, ...] = ()
    sticker_items: tuple[Named, ...] = ()
    poll: Poll | None = None


class Snapshot(Struct):
    message: Content


class Message(Content, kw_only=True):
    id: str
    channel_id: str = ""
    author: User | None = None
    """An update that only adds a link's preview may have none."""
    type: int = 0
    guild_id: str | None = None
    member: Member | None = None
    webhook_id: str | None = None
    edited_timestamp: datetime | None = None
    mention_roles: tuple[str, ...] = ()
    referenced_message: "Message | None" = None
    message_snapshots: tuple[Snapshot, ...] = ()


class Option(Struct):
    value: str | float | bool = ""


class InteractionData(Struct):
    name: str = ""
    options: tuple[Option, ...] = ()
    custom_id: str = ""


class Interaction(Struct):
    id: str
    token: str
    type: int
    channel_id: str = ""
    guild_id: str | None = None
    member: Member | None = None
    user: User | None = None
    data: InteractionData | None = None


class Ready(Struct):
    user: User
    session_id: str
    resume_gateway_url: str = ""
    application: Identified | None = None
    guilds: tuple[Identified, ...] = ()


class StartLimit(Struct):
    remaining: int = 1000
    reset_after: float = 0


class Entrance(Struct):
    url: str
    session_start_limit: StartLimit | None = None
