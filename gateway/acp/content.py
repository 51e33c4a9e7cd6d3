"""From a prompt's content blocks to a message for the gateway, and back. Pure."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import PurePosixPath
from urllib.parse import unquote

import msgspec

from gateway.acp.editor import INVALID_PARAMS, AcpError
from gateway.protocol.frames import FRAME_MAX_BYTES, encode
from gateway.protocol.shapes import Json, text_of

_CWD_NOTE = re.compile(r"(?:\n\n| )\[Working directory: [^\n]*\Z")
_ENVELOPE_BYTES = 64 << 10


class _Block(msgspec.Struct, frozen=True, rename="camel", tag_field="type"):
    pass


class Text(_Block, frozen=True, tag="text"):
    text: str


class Image(_Block, frozen=True, tag="image"):
    data: bytes
    mime_type: str


class Audio(Image, frozen=True, tag="audio"):
    pass


class ResourceLink(_Block, frozen=True, tag="resource_link"):
    uri: str
    name: str = ""


class Contents(msgspec.Struct, frozen=True, rename="camel"):
    uri: str
    text: str | None = None
    blob: bytes = b""
    mime_type: str | None = None


class Resource(_Block, frozen=True, tag="resource"):
    resource: Contents


Block = Text | Image | Audio | ResourceLink | Resource


def to_message(blocks: Sequence[Block], cwd: str | None) -> Json:
    """The `message` and `attachments` of a `chat.send`."""
    parts: list[str] = []
    files: list[Json] = []
    for block in blocks:
        if isinstance(block, Text):
            parts.append(block.text)
        elif isinstance(block, Image):
            files.append({"mimeType": block.mime_type, "content": block.data})
        elif isinstance(block, ResourceLink):
            parts.append(f"[{block.name or block.uri}]({block.uri})")
        elif (one := block.resource).text is not None:
            parts.append(f'<resource uri="{escape(one.uri)}">\n{one.text}\n</resource>')
        else:
            name = PurePosixPath(unquote(one.uri)).name
            files.append({"mimeType": one.mime_type or "", "content": one.blob, "fileName": name})
    text = "\n".join(parts)
    if not text.strip() and not files:
        raise AcpError(INVALID_PARAMS, "The prompt is empty. Give it a text or a file.")
    # The note comes last, since a session's title is the start of its first message. A command gets none,
    # which it would take for its argument.
    if cwd and text.strip() and not re.match(r"\s*/[\w-]+(?![\w/.-])", text):
        text += f"\n\n[Working directory: {cwd}]"
    message = {"message": text, "attachments": files}
    # The gateway would close the socket on such a frame, each time that it is sent again.
    if len(encode(message)) > FRAME_MAX_BYTES - _ENVELOPE_BYTES:
        raise AcpError(INVALID_PARAMS, f"The prompt has more than {FRAME_MAX_BYTES >> 20} MiB. Attach less.")
    return message


def without_cwd(text: str) -> str:
    return _CWD_NOTE.sub("", text)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def user_blocks(message: Json) -> list[Json]:
    """What a stored message of a person holds. Of a file other than a picture, only the name is at hand."""
    names = [f"[{file['fileName'] or file['mimeType']}]" for file in message.get("attachments", ())]
    text = "\n".join(filter(None, [without_cwd(text_of(message)), *names]))
    parts = message["content"] if isinstance(message["content"], list) else []
    return ([text_block(text)] if text else []) + [part for part in parts if part["type"] == "image"]
