"""What a Telegram message holds, as text and files. Pure."""

from collections.abc import Iterator
from typing import Any, Literal

import actors
from gateway.protocol.shapes import Json

# An animation is a `document` too, so the order counts.
_FILES: dict[str, tuple[Literal["voice", "audio", "video", "document"], str, str]] = {
    "voice": ("voice", "voice.ogg", "audio/ogg"),
    "voice_note": ("voice", "voice.ogg", "audio/ogg"),
    "audio": ("audio", "audio", ""),
    "video": ("video", "video.mp4", "video/mp4"),
    "video_note": ("video", "video.mp4", "video/mp4"),
    "animation": ("video", "animation.mp4", "video/mp4"),
    "document": ("document", "document", ""),
}
_PICTURES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_UNREADABLE = ("story", "game", "invoice", "paid_media", "giveaway", "giveaway_winners")


def words(message: Json) -> str:
    """Its text or caption, and a line for what is neither text nor a file. Empty for a service message."""
    written = _with_links(
        message.get("text") or message.get("caption") or "",
        message.get("entities") or message.get("caption_entities") or [],
    )
    rich = _blocks(message.get("rich_message", {}).get("blocks", []))
    return "\n".join(filter(None, [rich or written, _described(message)]))


def files(message: Json, max_bytes: int) -> tuple[actors.Attachment, ...]:
    holders = [message, *_nested(message.get("rich_message", {}))]
    return tuple(file for holder in holders if (file := _file(holder, max_bytes)))


def name_of(who: Json) -> str:
    """Of a user or a chat."""
    return who.get("title") or " ".join(filter(None, [who.get("first_name"), who.get("last_name")]))


def _with_links(text: str, entities: list[Json]) -> str:
    """Put each hidden link's address after its words. Telegram counts in UTF-16 code units."""
    links = sorted(
        (one["offset"] + one["length"], one["url"]) for one in entities if one["type"] == "text_link"
    )
    if not links:
        return text
    units, pieces, start = text.encode("utf-16-le"), [], 0
    for end, url in links:
        pieces += [units[2 * start : 2 * end].decode("utf-16-le", "replace"), f" ({url})"]
        start = end
    return "".join(pieces) + units[2 * start :].decode("utf-16-le", "replace")


def _file(holder: Json, max_bytes: int) -> actors.Attachment | None:
    if sizes := holder.get("photo"):
        fitting = [size for size in sizes if size.get("file_size", 0) <= max_bytes] or sizes
        best = max(fitting, key=lambda size: size.get("width", 0) * size.get("height", 0))
        return actors.Attachment(
            kind="image",
            name="photo.jpg",
            media_type="image/jpeg",
            size=best.get("file_size", 0),
            ref=best.get("file_id", ""),
        )
    for field, (kind, name, media_type) in _FILES.items():
        if file := holder.get(field):
            media_type = file.get("mime_type") or media_type
            return actors.Attachment(
                kind="image" if media_type in _PICTURES else kind,
                name=file.get("file_name") or name,
                media_type=media_type,
                size=file.get("file_size", 0),
                ref=file.get("file_id", ""),
            )
    return None


def _described(message: Json) -> str:
    match message:
        case {"sticker": sticker}:
            return _line("Sticker", sticker.get("emoji"))
        case {"venue": venue}:
            return _line("Place", venue.get("title"), venue.get("address"), _position(venue["location"]))
        case {"location": location}:
            return _line("Live location" if "live_period" in location else "Location", _position(location))
        case {"contact": contact}:
            return _line("Contact", name_of(contact), contact.get("phone_number"))
        case {"poll": poll}:
            return _line("Poll", poll.get("question"), *(one["text"] for one in poll.get("options", [])))
        case {"checklist": checklist}:
            return _line("Checklist", checklist["title"], *(one["text"] for one in checklist["tasks"]))
        case {"dice": dice}:
            return _line("Dice", dice["emoji"], str(dice["value"]))
    kind = next((kind for kind in _UNREADABLE if kind in message), None)
    return _line(kind.replace("_", " ").capitalize(), "not passed on") if kind else ""


def _line(kind: str, *facts: str | None) -> str:
    known = "; ".join(filter(None, facts))
    return f"[{kind}: {known}]" if known else f"[{kind}]"


def _position(location: Json) -> str:
    return f"{location['latitude']}, {location['longitude']}"


def _nested(holder: Json) -> Iterator[Json]:
    """Every block and list item of a rich message."""
    for child in (*holder.get("blocks", ()), *holder.get("items", ())):
        yield child
        yield from _nested(child)


def _blocks(blocks: list[Json], between: str = "\n\n") -> str:
    return between.join(filter(None, map(_block, blocks)))


def _block(block: Json) -> str:
    """A rich message's block as Markdown. One of a kind that is new to us still gives its words."""
    parts = [_inline(block.get(field)) for field in ("summary", "text", "expression", "buttons")]
    parts += [_blocks(block.get("blocks", [])), _inline(block.get("caption")), _inline(block.get("credit"))]
    text = "\n".join(filter(None, parts))
    match block.get("type"):
        case "heading":
            return f"{'#' * min(block.get('size', 1), 6)} {text}"
        case "pre":
            return f"```{block.get('language', '')}\n{text}\n```"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            return "> " + text.replace("\n", "\n> ")
        case "list":
            return "\n".join(map(_item, block["items"]))
        case "table":
            rows = [f"| {' | '.join(map(_inline, row))} |" for row in block["cells"]]
            return "\n".join([*rows, text]).strip()
        case "map":
            return f"{_described(block)}\n{text}".strip()
    return text


def _item(item: Json) -> str:
    box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
    text = _blocks(item["blocks"], "\n").replace("\n", "\n  ")
    return f"{item.get('label') or '-'} {box}{text}"


def _inline(rich: Any) -> str:
    match rich:
        case str():
            return rich
        case list():
            return "".join(map(_inline, rich))
        case {"type": "code", "text": text}:
            return f"`{_inline(text)}`"
        case {"type": "strikethrough", "text": text}:
            return f"~~{_inline(text)}~~"
        case {"url": url, "text": text} if text != url:
            return f"{_inline(text)} ({url})"
        case dict():
            fields = ("text", "alternative_text", "expression", "button")
            return "".join(_inline(rich.get(field)) for field in fields)
    return ""
