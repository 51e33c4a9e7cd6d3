"""What a room's event says. Its content is whatever its sender wrote, so it is checked before it is used. Pure."""

import re
from typing import Any, Literal
from urllib.parse import unquote

import msgspec
from msgspec import field
from msgspec.structs import replace

import actors
from gateway.protocol.shapes import Json

POLLS = ("m.poll.start", "org.matrix.msc3381.poll.start")
MESSAGES = ("m.room.message", "m.sticker", *POLLS)
AUTOMATED = "org.matrix.msc1767.automated"
"""Marks a bot's message, as MSC3955 proposes. Unlike a notice, it still notifies people."""
VOICE = "org.matrix.msc3245.voice"

_KINDS: dict[str, Literal["image", "audio", "video", "document"]] = {
    "m.image": "image",
    "m.audio": "audio",
    "m.video": "video",
    "m.file": "document",
}
_REPLY_FALLBACK = re.compile(r"> (?:\* )?<(@[^\s>]+)> ?([^\n]*(?:\n>[^\n]*)*)\n*")
_PILL = re.compile(r"""href=["']https://matrix\.to/#/([^"'?\s]{1,800})""")


class Message(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    sender: str
    at: int
    text: str
    file: actors.Attachment | None = None
    thread: str = ""
    answers: str = ""
    """The id of the message that it is a reply to."""
    fallback: actors.Quoted | None = None
    """The copy of that message which older clients put first. The sender may have made it up."""
    replaces: str = ""
    """If it is an edit, the id of the edited message."""
    mentions: frozenset[str] = frozenset()
    from_bot: bool = False

    def quoted(self, kind: Literal["reply", "thread_start", "history"], sender: str) -> actors.Quoted:
        label = f"[{self.file.kind.capitalize()}: {self.file.name}]" if self.file else ""
        return actors.Quoted(kind, f"{label} {self.text}".strip(), sender, self.at, self.id)


def read(event: Json) -> Message | None:
    """None if the event is no message, is malformed, or was deleted."""
    if event.get("type") not in MESSAGES:
        return None
    try:
        content = msgspec.convert(event.get("content"), _Content)
        relation = content.relates_to or _Relation()
        is_edit = relation.rel_type == "m.replace"
        if is_edit:
            content = msgspec.convert(content.new_content, _Content)
    except msgspec.ValidationError:
        return None
    text, file = _text_and_file(event["type"], content)
    if not (text or file):
        return None
    thread = relation.event_id if relation.rel_type == "m.thread" else ""
    replied = relation.in_reply_to.event_id if relation.in_reply_to else ""
    fallback = None
    if (replied or is_edit) and (found := _REPLY_FALLBACK.match(text)):
        fallback = actors.Quoted("reply", re.sub(r"\n> ?", "\n", found[2]), found[1], id=replied)
        text = text[found.end() :]
    pills = _PILL.findall((content.formatted_body or "").rpartition("</mx-reply>")[2])
    named = [*(content.mentions.user_ids if content.mentions else ()), *map(unquote, pills)]
    return Message(
        id=event["event_id"],
        sender=event["sender"],
        at=event.get("origin_server_ts", 0),
        text=text,
        file=file,
        thread=thread,
        # In a thread, a client makes each message a reply to the one before, for clients that know no threads.
        answers="" if thread and relation.is_falling_back else replied,
        fallback=fallback,
        replaces=relation.event_id if is_edit else "",
        mentions=frozenset(name for name in named if name.startswith("@")),
        from_bot=content.msgtype == "m.notice" or content.automated is True,
    )


def read_as_edited(event: Json) -> Message | None:
    """The message with its newest text, which the server sends along with an old event."""
    message = read(event)
    edit = None
    match event:
        case {"unsigned": {"m.relations": {"m.replace": dict(newest)}}}:
            edit = read(newest)
    if message and edit and edit.sender == message.sender:
        return replace(message, text=edit.text)
    return message


def is_event_id(text: str) -> bool:
    return text.startswith("$") and len(text) <= 255


def names(text: str, user: str) -> bool:
    """Whether the text spells out the user's id, and not only a longer one."""
    return re.search(rf"{re.escape(user)}(?![\w-]|\.\w)", text) is not None


def without_mention(text: str, user: str, name: str) -> str:
    """A client writes a mention as a name, an id or a link, any of which would hide a command behind it."""
    by_id = rf"{re.escape(user)}(?![\w-]|\.\w):?"
    as_link = r"\[[^\]\n]{1,255}\]\(https://matrix\.to/[^)\s]{1,800}\):?"
    by_name = rf"[^\s:/][^:\n]{{0,60}}:|@?{re.escape(name)}"
    return re.sub(rf"^(?:{by_id}|(?:{as_link}|{by_name})(?= +/))\s*", "", text) or text


def _text_and_file(event_type: str, content: "_Content") -> tuple[str, actors.Attachment | None]:
    body = content.body
    if event_type in POLLS:
        question = _poll_text(content)
        return f"[Poll: {question}]" if question else "", None
    if event_type == "m.sticker":
        return f"[Sticker: {body}]" if body else "", None
    if content.msgtype == "m.location":
        return f"[Location: {content.geo_uri}] {body}".strip(), None
    if content.msgtype in _KINDS:
        # The body is the file's name, unless the name has a field of its own and differs.
        caption = body if content.filename and content.filename != body else ""
        return caption, _file(content)
    return body if content.msgtype in ("m.text", "m.emote", "m.notice") else "", None


def _file(content: "_Content") -> actors.Attachment:
    info = content.info if isinstance(content.info, dict) else {}
    media_type, size = info.get("mimetype"), info.get("size")
    return actors.Attachment(
        kind="voice"
        if content.msgtype == "m.audio" and content.voice is not None
        else _KINDS[content.msgtype],
        name=content.filename or content.body,
        media_type=media_type if isinstance(media_type, str) else "",
        size=size if isinstance(size, int) and size > 0 else 0,
        # An encrypted file has no `url`. Its download then fails, and the sender is told.
        ref=content.url or "mxc:",
    )


def _poll_text(content: "_Content") -> str:
    """A poll comes with its question and answers as text, for clients that know no polls."""
    text = content.stable_text or content.unstable_text or content.body
    if isinstance(text, list) and text and isinstance(text[-1], dict):
        text = text[-1].get("body")
    return text if isinstance(text, str) else ""


class _Reply(msgspec.Struct, frozen=True):
    event_id: str = ""


class _Relation(msgspec.Struct, frozen=True):
    rel_type: str | None = None
    event_id: str = ""
    is_falling_back: bool | None = None
    in_reply_to: _Reply | None = field(default=None, name="m.in_reply_to")


class _Mentions(msgspec.Struct, frozen=True):
    user_ids: tuple[str, ...] = ()


class _Content(msgspec.Struct, frozen=True):
    msgtype: str = ""
    body: str = ""
    formatted_body: str | None = None
    filename: str | None = None
    url: str | None = None
    info: Any = None
    geo_uri: str = ""
    relates_to: _Relation | None = field(default=None, name="m.relates_to")
    mentions: _Mentions | None = field(default=None, name="m.mentions")
    new_content: Any = field(default=None, name="m.new_content")
    voice: Any = field(default=None, name=VOICE)
    automated: Any = field(default=None, name=AUTOMATED)
    stable_text: Any = field(default=None, name="m.text")
    unstable_text: Any = field(default=None, name="org.matrix.msc1767.text")
