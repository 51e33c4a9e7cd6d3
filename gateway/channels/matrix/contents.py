"""The contents of the events that the bot sends. Pure.

None pings anyone: `m.mentions` is empty, and `@room` is split up for older servers, which read the body.
"""

import re

import msgspec

import actors
from gateway.channels import markup
from gateway.channels.matrix.events import AUTOMATED, VOICE, is_event_id
from gateway.protocol.shapes import Json

TEXT_MAX_BYTES = 56_000
"""An event may have 65,536 bytes. The rest is for its signatures, its relation and an edit's fallback."""
FALLBACK_CUT_CHARS = 500

_MSGTYPES = {"image": "m.image", "voice": "m.audio", "audio": "m.audio", "video": "m.video"}
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


def of_text(text: str, *, verbatim: bool = False, silent: bool = False) -> Json:
    """The default push rules notify nobody of a notice."""
    body = text if verbatim else markup.plain(text) or text
    content = _content("m.notice" if silent else "m.text", body)
    if not verbatim and (html := markup.matrix.render(text)) not in ("", content["body"]):
        content |= {"format": "org.matrix.custom.html", "formatted_body": html}
    return content


def of_file(file: actors.Attachment, address: str) -> Json:
    content = _content(_MSGTYPES.get(file.kind, "m.file"), name_of(file))
    # A `filename` that differed from the body would make the body a caption.
    content |= {"filename": content["body"], "url": address}
    content["info"] = {"mimetype": media_type_of(file), "size": len(file.data)}
    if file.kind == "voice":
        content |= {VOICE: {}, "org.matrix.msc1767.audio": {}}
    return content


def of_edit(event_id: str, new: Json) -> Json:
    """Clients that know no edits show the outer body, which is cut if the event could not hold the text twice."""
    body = new["body"] if 2 * size(new) <= TEXT_MAX_BYTES else new["body"][:FALLBACK_CUT_CHARS] + "…"
    relation = {"rel_type": "m.replace", "event_id": event_id}
    return _content(new["msgtype"], f"* {body}") | {"m.new_content": new, "m.relates_to": relation}


def placed(content: Json, thread: str, reply_to: str) -> Json:
    """Put a message in its thread, and under the message that it answers."""
    reply_to = reply_to if is_event_id(reply_to) else ""
    if not (thread or reply_to):
        return content
    relation: Json = {"m.in_reply_to": {"event_id": reply_to or thread}}
    if thread:
        relation |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": not reply_to}
    return content | {"m.relates_to": relation}


def size(content: Json) -> int:
    return len(msgspec.json.encode(content))


def name_of(file: actors.Attachment) -> str:
    return file.name or file.kind


def media_type_of(file: actors.Attachment) -> str:
    found = _MEDIA_TYPE.match(file.media_type)
    return found[0] if found else "application/octet-stream"


def _content(msgtype: str, body: str) -> Json:
    return {"msgtype": msgtype, "body": markup.matrix.without_pings(body), "m.mentions": {}, AUTOMATED: True}
