"""Envelopes: the line ahead of a message that tells the model the time, and who wrote the message and where.

An envelope is worked out from what its message's entry holds, so every later request has the same one in the same
place. It says only what has changed since the last, and is left out if nothing has. The message's text is not touched.
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from actors.model.dates import MINUTE_MS, local_time
from actors.model.inputs import Input
from actors.model.text import as_label
from actors.model.transcript import Entry

ENVELOPE_HEAD = "[Context, not from the user: "
NO_CHAT = "not from a chat service"


def source_of(input: Input) -> str:
    """Where a person wrote. In a group, the label on each message says who did."""
    if input.kind != "user" or (route := input.route) is None:
        return ""
    channel = as_label(route.channel)
    if route.kind != "direct":
        thread = f", thread {_quoted(route.thread)}" if route.thread else ""
        return f"from the group chat {_quoted(route.to)} on {channel}{thread}"
    who = f"id {_quoted(input.person or route.to)}"
    if input.person_name:
        who = f"{_quoted(input.person_name)} ({who})"
    return f"from {who}, in a direct chat on {channel}"


def with_envelopes(entries: Sequence[Entry], zone: str | None) -> list[Entry]:
    merged: list[Entry] = []
    minute, source = 0, ""
    for entry in entries:
        # An aside has no time. An event that waited for a turn has the turn's, which is later than its message's.
        if entry.role in ("user", "system") and entry.at and entry.stop != "heard":
            has_moved = entry.role == "user" and entry.source != source
            if has_moved:
                source = entry.source
            if has_moved or entry.at // MINUTE_MS != minute:
                minute = entry.at // MINUTE_MS
                merged.append(_envelope(minute, zone, (source or NO_CHAT) if has_moved else ""))
        merged.append(entry)
    return merged


@lru_cache(maxsize=4096)
def _envelope(minute: int, zone: str | None, source: str) -> Entry:
    """Each request needs those of its whole history again."""
    where = f" The next message is {source}." if source else ""
    return Entry("user", f"{ENVELOPE_HEAD}it is {_time(minute, zone)}.{where}]")


def _time(minute: int, zone: str | None) -> str:
    try:
        local = local_time(minute * MINUTE_MS, zone)
    except (OverflowError, OSError, ValueError):  # An imported message may have any date.
        return "an unknown time"
    return f"{local:%A %Y-%m-%d %H:%M} in {zone or local.tzname()} (UTC{local:%z})"


def _quoted(name: str) -> str:
    return msgspec.json.encode(as_label(name)).decode()
