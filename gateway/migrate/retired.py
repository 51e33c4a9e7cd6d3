"""Replaces retired config keys by editing the text, so that comments and layout stay."""

from pathlib import Path
from typing import Any

import pyjson5

from gateway.config import json5_text
from gateway.config.editing import UNSET, KeyPath, value_at
from gateway.config.source import files_of, merged_config

_RENAMED = {("session", "resetByType", "dm"): "direct", ("session", "maintenance", "pruneDays"): "pruneAfter"}
_REMOVED = ("session", "maintenance", "rotateBytes")
_IDLE = ("session", "idleMinutes")


def migrated(config: Path) -> dict[Path, bytes]:
    """The new content of each file that holds a retired key. Raises `ConfigError`."""
    data, changed = merged_config(config), dict[Path, bytes]()
    for file, mount in files_of(config):
        before = changed.get(file, file.read_bytes()).decode()
        if (text := _edited(before, mount, data)) != before:
            changed[file] = text.encode()
    return changed


def _edited(text: str, mount: KeyPath, data: Any) -> str:
    """`text` is that of a file which is included at `mount`, and `data` the whole config."""
    for path in (*_RENAMED, _REMOVED, _IDLE):
        place = path[len(mount) :]
        if path[: len(mount)] != mount or not place or not json5_text.has(text, place):
            continue
        if path in _RENAMED and value_at(data, (*path[:-1], _RENAMED[path])) in (None, UNSET):
            text = json5_text.without(text, (*place[:-1], _RENAMED[path]))
            text = json5_text.renamed(text, place, _RENAMED[path])
        elif path == _IDLE:
            text = _with_idle_reset(text, (*place[:-1], "reset"), value_at(data, ("session",)))
        text = json5_text.without(text, place)
    return text


def _with_idle_reset(text: str, place: KeyPath, session: Any) -> str:
    minutes, reset = value_at(session, ("idleMinutes",)), value_at(session, ("reset",))
    if minutes is UNSET:
        return text
    if reset in (None, UNSET):  # Without a mode, the new block would also reset daily.
        return json5_text.with_value(text, place, {"mode": "idle", "idleMinutes": minutes})
    if not isinstance(reset, dict) or "idleMinutes" in reset:
        return text
    if isinstance(value_at(pyjson5.decode(text), place), dict):
        return json5_text.with_value(text, (*place, "idleMinutes"), minutes)
    return json5_text.with_value(text, place, {"idleMinutes": minutes})
