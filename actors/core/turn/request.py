"""From a transcript to the messages of a request. The transcript is not changed.

Whatever a crash, a stop or an import left behind, the result is valid for a server that checks: it opens
with a user message, each call is well formed and followed by exactly one result, and no message is empty.
"""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from actors.core.files import with_received
from actors.core.turn.quotations import written_out
from actors.core.turn.shown import SILENCE
from actors.model.backend import Backend
from actors.model.text import arguments_object, cut_middle, estimate_tokens
from actors.model.transcript import IMAGE_TYPES, Entry, ToolCall
from actors.model.validation import NESTING_MAX, is_shallow

NO_RESULT = "No result was recorded for this call. Whether it took effect is unknown."
NO_WORDS = "[The sender added no words of their own]"
SUMMARY_HEAD = "[Summary of the conversation so far]\n"


LEFT_OUT = "[This is left out, since the model's provider refused it]"
QUOTE_TOKENS = 60

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def visible(context: Sequence[Entry], model: str = "", refused: Collection[int] = ()) -> list[Entry]:
    """The entries that `model` is to know of, with the newest summary first.

    `refused` are left out, by seq, along with those that it has refused before.
    """
    notices = [entry for entry in context if entry.role == "notice"]
    withdrawn = {run_id for notice in notices for run_id in notice.withdraws}
    summaries = [entry for entry in context if entry.role == "summary"]
    entries = summaries[-1:] + [
        entry
        for entry in context
        if entry.role not in ("notice", "summary")
        and not entry.parent_call
        and not _is_message_of(entry, withdrawn)
    ]
    entries = with_received(entries, notices)
    left_out = {seq for notice in notices if notice.model == model for seq in notice.leaves_out}.union(
        refused
    )
    return _leave_out(entries, left_out) if left_out else entries


def omission_steps(entries: Sequence[Entry], model: str, run_ids: Collection[str]) -> list[tuple[int, ...]]:
    """What to leave out of a request that `model` has rejected, in the order to try it.

    It accepted all before its own last reply, so the cause is newer. First try what a model wrote, then also what
    tools returned and earlier messages that failed. If neither helps, the cause is the messages of `run_ids`.
    """
    replies = [entry for entry in entries if entry.role == "assistant"]
    accepted = max((entry.seq for entry in replies if entry.model == model), default=0)
    answered = replies[-1].seq if replies else 0
    newer = [entry for entry in entries if entry.seq >= accepted and entry.text != LEFT_OUT]
    written = tuple(entry.seq for entry in newer if entry.role in ("assistant", "summary"))
    others = tuple(
        entry.seq
        for entry in newer
        if entry.role == "tool"
        or (entry.role in ("user", "system") and entry.seq > answered and not _is_message_of(entry, run_ids))
    )
    return [step for step in (written, written + others if others else ()) if step]


def unaccepted(entries: Sequence[Entry], run_ids: Collection[str]) -> tuple[str, ...]:
    """Return the runs among `run_ids` whose messages no reply has followed."""
    answered = max((entry.seq for entry in entries if entry.role == "assistant"), default=0)
    return tuple(entry.run_id for entry in entries if entry.seq > answered and _is_message_of(entry, run_ids))


def _is_message_of(entry: Entry, run_ids: Collection[str]) -> bool:
    return entry.role in ("user", "system") and entry.run_id in run_ids and entry.stop != "heard"


def _leave_out(entries: Sequence[Entry], seqs: Collection[int]) -> list[Entry]:
    """A call that is left out still has its result told, so that the model does not make it again."""
    kept, orphans = [], set[str]()
    for entry in entries:
        if entry.role == "tool":
            result = replace(entry, text=LEFT_OUT, images=()) if entry.seq in seqs else entry
            if entry.call_id in orphans:
                result = Entry(
                    "system", f"Your call of a tool returned:\n{result.text}", entry.seq, stop="heard"
                )
            kept.append(result)
        elif entry.seq not in seqs:
            kept.append(entry)
        elif entry.role in ("assistant", "summary"):
            orphans.update(call.id for call in entry.calls)
            kept.append(Entry(entry.role, LEFT_OUT, entry.seq, model=entry.model))
    return kept


def build_messages(entries: Sequence[Entry], backend: Backend, unsigned_before: int = 0) -> list[Entry]:
    """`entries` come from `visible`. Signed blocks go back only to their model, and not before that seq."""
    messages: list[Entry] = []
    for index, entry in enumerate(entries):
        if entry.role == "assistant":
            if entry.stop == "silent":  # So that the model knows that it has dealt with the message.
                entry = replace(entry, text=SILENCE[0])
            if not (entry.text.strip() or entry.calls):
                continue
            if entry.calls:
                entry = replace(entry, calls=tuple(map(_well_formed, entry.calls)))
            if entry.signed and (entry.model != backend.name or entry.seq < unsigned_before):
                entry = replace(entry, signed=())
            if not messages:
                messages.append(Entry("user", "[The conversation continues]"))
            messages.append(entry)
            if entry.calls:
                messages += _with_images_last(_results(entry, entries, index + 1), backend)
        elif entry.role != "tool":
            if entry.quoted:
                messages.append(Entry("user", written_out(entry.quoted), entry.seq))
                entry = replace(entry, text=entry.text or ("" if entry.images else NO_WORDS), quoted=())
            messages.append(_as_user(entry, backend))
    return messages


def _well_formed(call: ToolCall) -> ToolCall:
    """Providers let a model write names and arguments that they then refuse in the history."""
    name, arguments = call.name, call.arguments
    if not _TOOL_NAME.fullmatch(name):
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"
    parsed = arguments_object(arguments)
    if not parsed or (arguments.count("[") + arguments.count("{") >= NESTING_MAX and not is_shallow(parsed)):
        arguments = "{}"
    return ToolCall(call.id, name, arguments)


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


def _with_images_last(results: list[Entry], backend: Backend) -> list[Entry]:
    """Many providers take no image in a tool's result, so images follow the results in a message of their own."""
    pictures = [
        Entry("user", f"[From the result of {one.tool}, not from the user]", one.seq, images=one.images)
        for one in results
        if one.images
    ]
    if not pictures:
        return results
    return [*(replace(one, images=()) for one in results), *(_as_user(one, backend) for one in pictures)]


def _as_user(entry: Entry, backend: Backend) -> Entry:
    if entry.role == "summary":
        return Entry("user", SUMMARY_HEAD + entry.text, entry.seq)
    if entry.role == "system":
        return Entry("user", f"[System event, not from the user]\n{entry.text}", entry.seq)
    if entry.sender:
        entry = replace(entry, text=f"[{entry.sender}] {entry.text}")
    if entry.images and not (
        backend.takes_images and all(image.media_type in IMAGE_TYPES for image in entry.images)
    ):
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
    for aside in entry.asides:
        tokens += 4 + estimate_tokens(aside.text) + QUOTE_TOKENS * len(aside.quotes)
    if entry.quoted:
        tokens += 4 + estimate_tokens(written_out(entry.quoted))
    return tokens


def cut_results(entries: Sequence[Entry], limit_chars: int) -> list[Entry]:
    return [
        replace(entry, text=cut_middle(entry.text, limit_chars), images=()) if entry.role == "tool" else entry
        for entry in entries
    ]
