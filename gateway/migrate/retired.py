"""Replaces retired config keys by editing the text, so that comments and layout stay."""

import re
from pathlib import Path
from typing import Any

import msgspec
import pyjson5

from gateway.config.source import files_of, merged_config

Place = tuple[str, ...]

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}\[\]:,]|[^\s\ufeff{}\[\]:,/"']+""",
    re.DOTALL,
)
_RENAMED = {("session", "resetByType", "dm"): "direct", ("session", "maintenance", "pruneDays"): "pruneAfter"}
_REMOVED = ("session", "maintenance", "rotateBytes")
_IDLE = ("session", "idleMinutes")


class _Member(msgspec.Struct):
    """The offsets of a `key: value` in the text, and of the comma that must be removed along with it."""

    start: int
    key_end: int
    value_start: int
    end: int
    comma: int | None = None


def migrated(config: Path) -> dict[Path, bytes]:
    """The new content of each file that holds a retired key. Raises `ConfigError`."""
    data, changed = merged_config(config), dict[Path, bytes]()
    for file, mount in files_of(config):
        text = before = changed.get(file, file.read_bytes()).decode()
        while (edited := _edit_one(text, mount, data)) is not None:
            text = edited
        if text != before:
            changed[file] = text.encode()
    return changed


def _edit_one(text: str, mount: Place, data: Any) -> str | None:
    members = _members(text, mount)
    for place, name in _RENAMED.items():
        if member := members.get(place):
            if _at(data, (*place[:-1], name)) is not None:
                return _without(text, member)
            return f'{text[: member.start]}"{name}"{text[member.key_end :]}'
    if member := members.get(_REMOVED):
        return _without(text, member)
    if (member := members.get(_IDLE)) is None:
        return None
    reset = _at(data, ("session", "reset"))
    setting = f'"idleMinutes": {text[member.value_start : member.end]}'
    if isinstance(reset, dict) and "idleMinutes" in reset:
        return _without(text, member)
    if ("session", "reset") not in members:  # Without a mode, the new block would also reset daily.
        mode = '"mode": "idle", ' if reset is None else ""
        return f'{text[: member.start]}"reset": {{{mode}{setting}}}{text[member.end :]}'
    text = _without(text, member)
    opening = _members(text, mount)["session", "reset"].value_start + 1
    if not isinstance(reset, dict):
        return text
    separator = ", " if reset else ""
    return f"{text[:opening]}{setting}{separator}{text[opening:]}"


def _at(data: Any, place: Place) -> Any:
    for key in place:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _without(text: str, member: _Member) -> str:
    if member.comma is not None:
        text = f"{text[: member.comma]} {text[member.comma + 1 :]}"
    return text[: member.start] + text[member.end :]


def _members(text: str, mount: Place) -> dict[Place, _Member]:
    """Locate every key of valid JSON5 text. A key inside a list gets "[]" in its place, so no rule matches it."""
    tokens = [token for token in _TOKEN.finditer(text) if not token[0].startswith(("//", "/*"))]
    members: dict[Place, _Member] = {}

    def value(index: int, place: Place) -> int:
        """Returns the index of the value's last token."""
        opening = tokens[index][0]
        if opening not in ("{", "["):
            return index
        index += 1
        while tokens[index][0] not in ("}", "]"):
            if opening == "[":
                last = value(index, (*place, "[]"))
            else:
                key = tokens[index]
                inner = (*place, pyjson5.decode(key[0]) if key[0][0] in "\"'" else key[0])
                last = value(index + 2, inner)
                comma = next(
                    (token.start() for token in (tokens[last + 1], tokens[index - 1]) if token[0] == ","),
                    None,
                )
                members[inner] = _Member(
                    key.start(), key.end(), tokens[index + 2].start(), tokens[last].end(), comma
                )
            index = last + 1
            if tokens[index][0] == ",":
                index += 1
        return index

    if tokens:
        value(0, mount)
    return members
