"""From one of OpenClaw's transcript entries to one of ours. Pure."""

import hashlib
import re
from contextlib import suppress
from typing import Any

import msgspec

import actors

# Matches the metadata that older OpenClaw releases put before a user's words, and never displayed.
_PREAMBLE = re.compile(
    r"(?:[^\n]{0,80}\(untrusted[^\n]{0,40}\):\n```json\n(?P<facts>.*?)\n```\n+)*"
    r"(?:\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,20}\] )?",
    re.DOTALL,
)


class Part(msgspec.Struct, rename="camel"):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Any = None
    data: bytes = b""
    mime_type: str = ""


class Used(msgspec.Struct, rename="camel"):
    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0


class Message(msgspec.Struct, rename="camel"):
    role: str
    content: str | list[Part] | None = None
    provider: str | None = None
    model: str | None = None
    usage: Any = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False


class Body(msgspec.Struct):
    message: Message | None = None
    summary: str = ""
    content: str | list[Part] | None = None


def converted(kind: str, body: Body, *, old: bool, in_group: bool) -> actors.Entry:
    """Convert one entry. Raises `ValueError` for a message whose role is unknown.

    The model's thinking is left out, since its signature cannot be used again.
    """
    if kind == "compaction":
        return actors.Entry("summary", actors.safe_text(body.summary))
    if kind != "message":
        return actors.Entry("system", _text(body.summary or body.content))
    message = body.message or Message("none")
    parts = message.content if isinstance(message.content, list) else []
    text = _text(message.content)
    if message.role == "user":
        images = tuple(
            actors.Image(part.mime_type, part.data) for part in parts if part.type == "image" and part.data
        )
        preamble = _PREAMBLE.match(text) if old else None
        sender = _sender(preamble["facts"]) if preamble and preamble["facts"] and in_group else ""
        return actors.Entry(
            "user", text[preamble.end() :] if preamble else text, sender=sender, images=images
        )
    if message.role == "toolResult":
        if any(part.type == "image" for part in parts):
            text += "\n[An image was left out]"
        call_id, name = _call_id(message.tool_call_id), actors.safe_text(message.tool_name)
        return actors.Entry("tool", text, call_id=call_id, tool=name, error=message.is_error)
    if message.role != "assistant":
        raise ValueError(f"its role is {actors.one_line(message.role, 40)}")
    calls = tuple(
        actors.ToolCall(
            _call_id(part.id), actors.safe_text(part.name), msgspec.json.encode(part.arguments or {}).decode()
        )
        for part in parts
        if part.type == "toolCall"
    )
    if message.stop_reason == "error" and not text and not calls:
        return actors.Entry(
            "notice", actors.safe_text(message.error_message or "The turn failed."), error=True, stop="error"
        )
    usage = None
    with suppress(msgspec.ValidationError):  # A count that is odd or missing must not cost the message.
        used = msgspec.convert(message.usage, Used, strict=False)
        usage = actors.Usage(
            int(used.input + used.cache_read + used.cache_write),
            int(used.output),
            int(used.cache_read),
            int(used.cache_write),
        )
    model = "/".join(filter(None, [message.provider, message.model]))
    return actors.Entry(
        "assistant", text, calls=calls, model=model, usage=usage, stop=message.stop_reason or ""
    )


def _text(content: str | list[Part] | None) -> str:
    joined = (
        content if isinstance(content, str) else "\n".join(p.text for p in content or () if p.type == "text")
    )
    return actors.safe_text(joined)


def _sender(facts: str) -> str:
    with suppress(msgspec.DecodeError):
        label = msgspec.json.decode(facts, type=dict[str, Any]).get("label", "")
        return actors.one_line(str(label), 160).replace("[", "(").replace("]", ")")
    return ""


def _call_id(original: str) -> str:
    """Replace a tool call's id with a hash if another provider could reject it for its length or its characters."""
    usable = re.fullmatch(r"[A-Za-z0-9_-]{1,40}", original)
    return original if usable else "call_" + hashlib.sha256(original.encode()).hexdigest()[:24]
