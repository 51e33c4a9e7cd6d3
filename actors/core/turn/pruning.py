"""Context pruning: old tool results are trimmed in the request, never in the store.

Trimming changes the request's prefix, which costs a prompt-cache miss. So the boundary moves only at a pause
long enough for the cache to have expired anyway. Pauses are read from the transcript, so the boundary is the
same in every request until the next one, also after a restart.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from actors.core.turn.request import cut_results, size
from actors.model.transcript import Entry

TRIM_ABOVE_SHARE = 0.3
CLEAR_ABOVE_SHARE = 0.5
TRIMMED_CHARS = 3000
REPLIES_SPARED = 3
CLEARED = "[This old tool result was left out to save space]"


def prune(entries: Sequence[Entry], window: int, pause_s: float) -> list[Entry]:
    trim_before = clear_before = tokens = 0
    replies: list[int] = []
    for index, entry in enumerate(entries):
        paused = replies and entry.role == "user" and entry.at - entries[replies[-1]].at > pause_s * 1000
        if paused and len(replies) >= REPLIES_SPARED and tokens > window * TRIM_ABOVE_SHARE:
            trim_before = replies[-REPLIES_SPARED]
            if tokens > window * CLEAR_ABOVE_SHARE:
                clear_before = trim_before
        if entry.role == "assistant":
            replies.append(index)
        tokens += size(entry)
    cleared = [
        replace(entry, text=CLEARED, images=())
        if entry.role == "tool" and (entry.images or len(entry.text) > len(CLEARED))
        else entry
        for entry in entries[:clear_before]
    ]
    return [*cleared, *cut_results(entries[clear_before:trim_before], TRIMMED_CHARS), *entries[trim_before:]]
