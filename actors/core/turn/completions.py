"""From what a backend gives to what is stored: checked, made safe, and told apart from an ending that is no answer.

A value of the wrong type raises `Refused`, which names the field.
"""

import re
import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from actors.core.turn.shown import shown
from actors.model.backend import Completion, ModelError
from actors.model.errors import Refused
from actors.model.settings import setting
from actors.model.spending import COST_MAX
from actors.model.text import safe_text
from actors.model.transcript import Entry, ToolCall, Usage
from actors.model.validation import check_names, checked, is_shallow, safe_json

REPLY_MAX_CHARS = 4 << 20
CALLS_MAX = 128
TOKENS_MAX = 1 << 32

CUT_SHORT = {
    "length": "[The reply was cut short at the model's length limit.]",
    "content_filter": "[The reply was cut short by the provider's content filter.]",
}


def check_length(chars: int) -> None:
    if chars > REPLY_MAX_CHARS:
        raise ModelError(
            f"The model sent over {REPLY_MAX_CHARS:,} characters. Set its {setting('max_tokens')}.",
            code="too_long",
        )


def checked_completion(completion: Completion) -> Completion:
    if not isinstance(completion, Completion):
        raise Refused(f"It returned a {type(completion).__name__}, and not a Completion.")
    if not is_shallow(completion.signed):  # Drop blocks nested too deep to store, and keep the reply.
        completion = replace(completion, signed=())
    completion = checked(completion, Completion, "Completion")
    check_length(len(completion.text))
    return Completion(
        safe_text(completion.text),
        completion.calls,
        completion.usage and bounded_usage(completion.usage),
        "content_filter" if completion.stop == "refusal" else safe_text(completion.stop[:64]),
        tuple(map(safe_json, completion.signed)),
        completion.declined,
    )


def checked_session(backend: str, session: str) -> tuple[str, str]:
    own = checked((backend, session), tuple[str, str], "The id given to Stream.resumable")
    check_names(own, "The id given to Stream.resumable")
    return own


def checked_activity(entry: Entry) -> Entry:
    """Accept only a tool's call or result, and drop the fields that steer later requests: no backend may set those."""
    entry = checked(entry, Entry, "Entry")
    if entry.role not in ("assistant", "tool"):
        raise Refused('Entry.role is wrong: Stream.activity takes "assistant" or "tool".')
    check_length(len(entry.text))
    text = safe_text(entry.text)
    return Entry(
        entry.role,
        shown(text).text if entry.role == "assistant" else text,
        images=tuple(replace(image, media_type=safe_text(image.media_type)) for image in entry.images),
        calls=tuple(_safe_call(call, safe_text(call.id)) for call in entry.calls),
        call_id=safe_text(entry.call_id),
        tool=safe_text(entry.tool),
        parent_call=safe_text(entry.parent_call),
        error=entry.error,
        model=safe_text(entry.model),
        usage=entry.usage and bounded_usage(entry.usage),
        stop=safe_text(entry.stop),
    )


def as_reply(completion: Completion, model: str, context: Sequence[Entry], *, heartbeat: bool) -> Entry:
    """Raises `ModelError` for an ending that is no answer."""
    calls, stop, seen = completion.calls, completion.stop, shown(completion.text, heartbeat=heartbeat)
    if stop == "content_filter" and (calls or not seen.text):
        reason = "The provider's content filter stopped the answer. Put it another way, or send /new."
        raise ModelError(reason, "rejected", code="content_filter")
    if calls and stop == "length":
        reason = f"{model} ran out of tokens inside a tool call, which was not run. Raise its {setting('max_tokens')}."
        raise ModelError(reason, code="length")
    if len(calls) > CALLS_MAX:
        raise ModelError(
            f"{model} made over {CALLS_MAX} tool calls at once, and none was run.", code="too_many_calls"
        )

    text = seen.text
    if calls:
        taken = {call.id for entry in context for call in entry.calls}
        calls, stop = tuple(_with_own_id(call, taken) for call in calls), "toolUse"
    elif text and stop in CUT_SHORT:
        text = f"{text}\n\n{CUT_SHORT[stop]}"
    elif not text and (seen.silent or heartbeat):
        stop = "silent"
    elif not text and stop == "length":
        reason = (
            "The model reached its length limit before it gave an answer. "
            f"Ask for less, or raise its {setting('max_tokens')}."
        )
        raise ModelError(reason, code="length")
    elif not text:
        raise ModelError(
            "The model gave no answer. Send the message again, or put it another way.", code="empty_reply"
        )
    return Entry(
        "assistant",
        text,
        calls=calls,
        model=model,
        usage=completion.usage,
        signed=completion.signed,
        stop=stop,
        reply_to=seen.reply_to,
    )


def bounded_usage(usage: Usage) -> Usage:
    """Clamp the counts, so that their 64-bit totals cannot overflow. A cost that cannot be true is unknown."""
    counts = (usage.input, usage.output, usage.cached, usage.cache_written, usage.reasoning)
    input, output, cached, cache_written, reasoning = (min(max(count, 0), TOKENS_MAX) for count in counts)
    cost = usage.cost if usage.cost is not None and 0 <= usage.cost <= COST_MAX else None
    return Usage(input, output, cached, cache_written, reasoning, cost)


def _with_own_id(call: ToolCall, taken: set[str]) -> ToolCall:
    """Replace an unusable id. Some servers give none, the same one each time, or one that another provider refuses."""
    usable = re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id) and call.id not in taken
    call_id = call.id if usable else f"call_{secrets.token_hex(12)}"
    taken.add(call_id)
    return _safe_call(call, call_id)


def _safe_call(call: ToolCall, call_id: str) -> ToolCall:
    check_length(len(call.arguments))
    return ToolCall(call_id, safe_text(call.name[:128]), safe_text(call.arguments).strip() or "{}")
