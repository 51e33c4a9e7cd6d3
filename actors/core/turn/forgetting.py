"""The last resort for a request that overflows a model which will not finish a summary.

The oldest turns are left out of that one request. The boundary stays, so a later summary still has all of them. But
each such request first pays for a summary, so after a few an excerpt takes the summary's place.
"""

from collections.abc import Sequence

from actors.core.turn.request import size
from actors.model.text import cut_middle
from actors.model.transcript import Entry

REQUESTS_MAX = 3

EXCERPT_HEAD = "[No summary could be made. This is only how the earlier conversation began and ended]\n"
TOLD_THE_MODEL = "Earlier messages of this conversation are left out, since they do not fit."
NOTICE = "The conversation could not be summarised and does not fit, so the model was not sent its oldest messages."


def without_oldest(entries: list[Entry], tokens: int, turn_start: int) -> list[Entry]:
    """`entries` come from `visible`. The newest whole turns within `tokens` stay, and all from the seq `turn_start`."""
    first = len(entries)
    for index, entry in reversed(list(enumerate(entries))):
        tokens -= size(entry)
        is_this_turns = entry.seq >= turn_start and entry.role != "summary"
        if is_this_turns or (tokens >= 0 and entry.role not in ("assistant", "tool")):
            first = index
    return [Entry("system", TOLD_THE_MODEL), *entries[first:]] if first else entries


def has_tried_enough(context: Sequence[Entry]) -> bool:
    since = max((entry.seq for entry in context if entry.role == "summary"), default=0)
    notices = [entry.text for entry in context if entry.role == "notice" and entry.seq > since]
    return notices.count(NOTICE) >= REQUESTS_MAX


def excerpt(lines: Sequence[str], chars: int) -> str:
    return EXCERPT_HEAD + cut_middle("\n".join(lines).replace(EXCERPT_HEAD, ""), chars)
