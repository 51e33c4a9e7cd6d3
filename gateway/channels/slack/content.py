"""What one of Slack's messages says and carries. Pure."""

import html
import re
from collections.abc import Mapping
from typing import Literal

import actors
from gateway.channels.adapter import kind_of_file
from gateway.channels.menu import MENU
from gateway.channels.slack.directory import name_in
from gateway.protocol.shapes import Json

_SPECIAL = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_MENTION = re.compile(r"<@(\w+)(?:\|[^<>]*)?>")
_RENAMED_COMMANDS = {"agentstatus": "status"}
"""Slack keeps `/status` for itself."""
_NOT_KEPT = ("external", "tombstone", "hidden_by_limit")


def mentions(message: Json) -> list[str]:
    return _MENTION.findall(message.get("text") or "")


def sender_of(message: Json) -> str:
    return str(message.get("user") or message.get("bot_id") or "")


def sender_name(message: Json, names: Mapping[str, str]) -> str:
    profile = message.get("user_profile") or message.get("bot_profile") or {}
    return names.get(sender_of(message)) or str(message.get("username") or name_in(profile))


def moment(ts: object) -> int:
    """A `ts` in Unix milliseconds."""
    return int(float(str(ts or 0)) * 1000)


def text_of(message: Json, names: Mapping[str, str], me: str = "") -> str:
    """Its words without the mentions of `me`, and a line for each file that cannot be fetched."""
    written = message.get("text") or _text_of_blocks(message)
    without_me = _MENTION.sub(lambda found: "" if found[1] == me else found[0], written).strip()
    # A mention with nothing else is still a message.
    if without_me or message.get("files") or any(map(_is_forward, message.get("attachments") or ())):
        written = without_me
    lines = [readable(written, names)]
    if "bot_id" in message:  # Alerts stand in attachments. Those of a person are only previews of links.
        lines += [readable(_text_of_card(card), names) for card in message.get("attachments") or ()]
    for file in message.get("files") or ():
        if not _can_be_fetched(file):
            about = " ".join(filter(None, [file.get("title") or file.get("name"), file.get("external_url")]))
            lines.append(f"[A file that Slack does not hold: {about or 'deleted or hidden'}]")
    return "\n".join(filter(None, lines))


def readable(written: str, names: Mapping[str, str]) -> str:
    """Slack's text without its escapes. Ids stay, since they are what a message can be sent to."""

    def spelled_out(found: re.Match[str]) -> str:
        target, label = found[1], found[2] or ""
        sign, name = target[0], target[1:]
        if sign in "@#":
            label = label or html.escape(names.get(name, ""))
            return f"{sign}{label} ({name})" if label else target
        if sign == "!":
            return label or f"@{name}"
        if label == target or not label:
            return target
        # Slack makes a link of a bare domain or address, with what was typed as its label.
        return (
            label
            if target in (f"http://{label}", f"mailto:{label}", f"tel:{label}")
            else f"{label} ({target})"
        )

    return html.unescape(_SPECIAL.sub(spelled_out, written))


def attachments_of(message: Json) -> tuple[actors.Attachment, ...]:
    """Its files, and those of what it forwards."""
    own = [_attachment(file, _ref(file)) for file in message.get("files") or () if _can_be_fetched(file)]
    cards = filter(_is_forward, message.get("attachments") or ())
    forwarded = [file for card in cards for file in card.get("files") or () if _can_be_fetched(file)]
    # Whoever posts through the API writes a card themselves. A URL of theirs would be asked for with the bot's token.
    return (*own, *(_attachment(file, file["id"]) for file in forwarded if file.get("id", "").isalnum()))


def forwards_of(message: Json, names: Mapping[str, str]) -> tuple[actors.Quoted, ...]:
    return tuple(
        actors.Quoted(
            "forward",
            readable(card.get("text") or card.get("fallback") or "", names),
            str(card.get("author_name") or card.get("author_subname") or card.get("author_id") or ""),
            moment(card.get("ts")),
        )
        for card in filter(_is_forward, message.get("attachments") or ())
    )


def as_quote(
    kind: Literal["reply", "thread_start", "history"], message: Json, names: Mapping[str, str]
) -> actors.Quoted:
    lines = [text_of(message, names), *(forward.text for forward in forwards_of(message, names))]
    lines += [f"[A file: {file.name}]" for file in attachments_of(message)]
    sender = sender_name(message, names) or sender_of(message)
    return actors.Quoted(kind, "\n".join(filter(None, lines)), sender, moment(message["ts"]), message["ts"])


def command_text(command: str, arguments: str) -> str:
    """What a slash command stands for. One that is not ours by name, such as `/trioclaw`, carries any message."""
    name, arguments = command.removeprefix("/").lower(), readable(arguments, {}).strip()
    name = _RENAMED_COMMANDS.get(name, name)
    if name in MENU:
        return f"/{name} {arguments}".strip()
    return f"/{arguments}" if arguments.lower() in MENU else arguments or "/help"


def _is_forward(card: Json) -> bool:
    """A shared message, or the preview of a link to one."""
    return bool(card.get("is_share") or card.get("is_msg_unfurl"))


def _text_of_blocks(holder: Json) -> str:
    texts = [block.get("text") for block in holder.get("blocks") or ()]
    return "\n".join(text.get("text", "") if isinstance(text, dict) else text for text in texts if text)


def _text_of_card(card: Json) -> str:
    parts = [card.get("pretext"), card.get("title"), card.get("text"), _text_of_blocks(card)]
    return "\n".join(filter(None, parts)) or card.get("fallback") or ""


def _can_be_fetched(file: Json) -> bool:
    return file.get("mode") not in _NOT_KEPT and bool(_ref(file))


def _ref(file: Json) -> str:
    return str(file.get("url_private_download") or file.get("url_private") or file.get("id") or "")


def _attachment(file: Json, ref: str) -> actors.Attachment:
    media_type = str(file.get("mimetype") or "")
    is_clip = file.get("subtype") == "slack_audio"
    if is_clip:  # It may be labelled as video.
        media_type = f"audio/{media_type.partition('/')[2] or 'mp4'}"
    name = str(file.get("name") or file.get("title") or "")
    return actors.Attachment(
        kind="voice" if is_clip else kind_of_file(media_type),
        name=name,
        media_type=media_type,
        size=int(file.get("size") or 0),
        ref=ref,
    )
