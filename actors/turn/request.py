"""From a transcript to the messages of a request. Pure, and the transcript is not changed.

Whatever a crash, a stop or an import left behind, the result is valid for a server that checks: it opens
with a user message, each call is followed by exactly one result, and no message is empty.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from actors.backends.base import Backend
from actors.messages import Entry
from actors.text import cut_middle, estimate_tokens

NO_RESULT = "No result was recorded for this call. Whether it took effect is unknown."
SUMMARY_HEAD = "[Summary of the conversation so far]\n"


def visible(context: Sequence[Entry]) -> list[Entry]:
    """The entries that the model is to know of, with the newest summary first."""
    withdrawn = {run_id for entry in context for run_id in entry.withdraws}
    summaries = [entry for entry in context if entry.role == "summary"]
    return summaries[-1:] + [
        entry
        for entry in context
        if entry.role not in ("notice", "summary")
        and not entry.parent_call
        and not (entry.role == "user" and entry.run_id in withdrawn)
    ]


def build_messages(entries: Sequence[Entry], backend: Backend, unsigned_before: int = 0) -> list[Entry]:
    """`entries` come from `visible`. Signed blocks go back only to their model, and not before that seq."""
    messages: list[Entry] = []
    for index, entry in enumerate(entries):
        if entry.role == "assistant":
            if not (entry.text.strip() or entry.calls):
                continue
            if entry.signed and (entry.model != backend.name or entry.seq < unsigned_before):
                entry = replace(entry, signed=())
            if not messages:
                messages.append(Entry("user", "[The conversation continues]"))
            messages.append(entry)
            if entry.calls:
                messages += _results(entry, entries, index + 1)
        elif entry.role != "tool":
            messages.append(_as_user(entry, backend))
    return messages


def _results(asking: Entry, entries: Sequence[Entry], start: int) -> list[Entry]:
    found: dict[str, Entry] = {}
    for index in range(start, len(entries)):
        if entries[index].role == "assistant":
            break
        if entries[index].role == "tool":
            found.setdefault(entries[index].call_id, entries[index])
    return [
        found.get(call.id) or Entry("tool", NO_RESULT, call_id=call.id, tool=call.name, error=True)
        for call in asking.calls
    ]


def _as_user(entry: Entry, backend: Backend) -> Entry:
    if entry.role == "summary":
        return Entry("user", SUMMARY_HEAD + entry.text, entry.seq)
    if entry.role == "system":
        return Entry("user", f"[System event, not from the user]\n{entry.text}", entry.seq)
    if entry.sender:
        entry = replace(entry, text=f"[{entry.sender}] {entry.text}")
    if entry.images and not backend.takes_images:
        entry = replace(
            entry, text=f"{entry.text}\n[An image was attached, which this model cannot see]", images=()
        )
    return entry if entry.text.strip() or entry.images else replace(entry, text="[Empty message]")


def size(entry: Entry) -> int:
    """About how many tokens the entry takes. A large image counts for more, to bound a request's bytes."""
    tokens = 4 + estimate_tokens(entry.text)
    for call in entry.calls:
        tokens += 8 + estimate_tokens(call.arguments)
    for image in entry.images:
        tokens += max(800, len(image.data) // 1000)
    return tokens


def cut_results(entries: Sequence[Entry], limit_chars: int) -> list[Entry]:
    return [
        replace(entry, text=cut_middle(entry.text, limit_chars)) if entry.role == "tool" else entry
        for entry in entries
    ]
