"""Compaction: older entries give way, in requests, to a summary of them.

The boundary moves in the commit that stores the summary, and only if that is whole and shorter than what it replaces.
Anything less, a crash included, leaves the history as it was. `forgetting` has the one exception.
"""

import logging
from collections.abc import Sequence

from actors.agent.turn.attempt import Attempt
from actors.agent.turn.model_call import call_model
from actors.core.rules import is_private
from actors.core.turn import forgetting
from actors.core.turn.envelopes import with_envelopes
from actors.core.turn.quotations import written_out
from actors.core.turn.request import size, visible
from actors.core.turn.shown import after_reasoning, shown
from actors.model.backend import Backend, Completion, ModelError, Request
from actors.model.settings import setting
from actors.model.specs import AgentSpec
from actors.model.text import cut_middle, estimate_tokens
from actors.model.tool import ToolError
from actors.model.transcript import Entry
from actors.model.turn_commands import AnnounceCompaction, MarkFlushed, MoveBoundary
from actors.model.value import Value

KEPT_SHARE = 0.25
"""The share of the context window for the recent entries, which are kept and not summarised."""
PASS_SHARE = 0.5
"""The share of the context window that the transcript may fill in one request to the summariser."""
PASSES_MAX = 8
SUMMARY_MAX_TOKENS = 4096
SECOND_TRY_MAX_TOKENS = 16_000
"""Some models cannot stop thinking, and their thoughts count against the limit."""
SMALLER_WINDOWS = 3
NOTHING = "NO_REPLY"

SUMMARISE = (
    "Summarise the conversation below for the assistant who will carry it on without seeing it. Keep goals, "
    "decisions, open tasks, facts about the user, and exact names, numbers and identifiers. Be brief. "
    "Reply with the summary only."
)
REMEMBER = (
    "The conversation below is about to be shortened. List, briefly, only the facts and preferences that will "
    f"still matter in later conversations. If there are none, reply {NOTHING}."
)

log = logging.getLogger("trioclaw")


class Compacted(Value, frozen=True):
    """`problem` is empty if the boundary moved."""

    problem: str = ""
    tokens_before: int = 0
    tokens_after: int = 0
    outage: ModelError | None = None
    """The model's error, if compaction failed for a transient reason."""
    unfinished: bool = False
    """The model's summary was cut short or refused, as it may be at every try."""


def split(entries: Sequence[Entry], keep_tokens: int) -> int:
    """How many entries to summarise. The rest begin at a turn if one fits, and never with a tool's result."""
    starts: list[int] = []
    tokens = 0
    for index in range(len(entries) - 1, -1, -1):
        tokens += size(entries[index])
        if tokens > keep_tokens and starts:
            break
        if entries[index].role not in ("tool", "summary"):
            starts.append(index)
    turn_starts = [index for index in starts if entries[index].role != "assistant"]
    return min(turn_starts or starts, default=0)


def _split_as_sent(entries: Sequence[Entry], keep_tokens: int, spec: AgentSpec) -> int:
    """Envelopes count against what is kept, since in a chat of short messages they outweigh those."""
    if spec.prompt is None:
        return split(entries, keep_tokens)
    sent = with_envelopes(entries, spec.timezone)
    return sum(1 for entry in sent[: split(sent, keep_tokens)] if entry.seq)  # An envelope has no seq.


def passes(entries: Sequence[Entry], window: int) -> list[str]:
    """The entries as text, in at most `PASSES_MAX` pieces. If they do not fit, the longest are cut."""
    lines = [_line(entry) for entry in entries]
    chars_per_token = sum(map(len, lines)) / max(1, sum(map(estimate_tokens, lines)))
    room = max(200, int(window * PASS_SHARE * chars_per_token))
    limit = room
    while limit > 40 and sum(min(len(line), limit) + 1 for line in lines) > room * PASSES_MAX:
        limit = limit * 3 // 4
    whole = cut_middle("\n".join(cut_middle(line, limit) for line in lines), room * PASSES_MAX - 60)
    return [whole[start : start + room] for start in range(0, len(whole), room)]


def _line(entry: Entry) -> str:
    calls = "".join(f" [calls {call.name} {call.arguments}]" for call in entry.calls)
    # A skill's command says nothing of its task, which may be far from done.
    skill = "".join(f"system: {aside.text}\n" for aside in entry.asides) if entry.role == "user" else ""
    quoted = f"{written_out(entry.quoted)}\n" if entry.quoted else ""
    return f"{skill}{quoted}{entry.sender or entry.tool or entry.role}: {entry.text}{calls}"


async def compact(attempt: Attempt, backend: Backend, window: int, *, focus: str | None = None) -> Compacted:
    """`focus` is set, if only to an empty text, when a person asked: then only the last turn is kept."""
    policy = attempt.services.rules.spec.compaction
    entries = visible(attempt.context, backend.name)
    keep = min(policy.keep_recent_tokens, int(window * KEPT_SHARE))
    cut = _split_as_sent(entries, keep, attempt.services.rules.spec)
    if focus is not None:
        cut = max((index for index, entry in enumerate(entries) if entry.role == "user"), default=0)
    older = entries[:cut]
    if all(entry.role == "summary" for entry in older):
        return Compacted("there is no earlier history to summarise")
    if not attempt.in_outage:  # During an outage, each try would add two notices to the transcript.
        await attempt.ask(AnnounceCompaction("start", "Compacting the conversation…"))
    if policy.backend is not None:
        backend, window = policy.backend, policy.backend.context_window
    await _flush_memory(attempt, backend, window, older)
    replaced, outage, unfinished = sum(map(size, older)), None, False
    try:
        summary = Entry(
            "summary", await _summarise(attempt, backend, window, older, focus), model=backend.name
        )
        problem = ""
        if not summary.text:
            problem = "the model gave an empty summary"
        elif size(summary) >= replaced:
            problem = "the summary was no shorter than the history"
    except ModelError as error:
        problem = error.reason.rstrip(".")
        outage = error if error.kind == "transient" else None
        unfinished = error.code in ("length", "content_filter", "refusal")
        if unfinished and forgetting.has_tried_enough(attempt.context):
            summary, problem = Entry("summary", forgetting.excerpt(list(map(_line, older)), keep)), ""
    if problem:
        if not (outage and attempt.in_outage):
            text = f"Compaction failed: {problem}. Nothing was lost."
            await attempt.ask(AnnounceCompaction("failed", text))
        return Compacted(problem, outage=outage, unfinished=unfinished)
    before = sum(map(size, entries))
    after = before - replaced + size(summary)
    await attempt.ask(MoveBoundary(summary, first_kept=entries[cut].seq, tokens=after))
    return Compacted("", before, after)


async def _summarise(
    attempt: Attempt, backend: Backend, window: int, older: list[Entry], focus: str | None
) -> str:
    task = SUMMARISE + (f" Pay attention to this: {focus}" if focus else "")
    for tries_left in range(SMALLER_WINDOWS, -1, -1):
        summary = ""
        try:
            for piece in passes(older, window):
                earlier = f"summary of what came before: {summary}\n" if summary else ""
                summary = await _ask(attempt, backend, window, task, earlier + piece)
                if not summary:
                    break
        except ModelError as error:
            if error.kind != "overflow" or not tries_left:
                raise
            window = min(window // 2, error.window or window)
        else:
            break
    return summary


async def _flush_memory(attempt: Attempt, backend: Backend, window: int, older: list[Entry]) -> None:
    """Save lasting facts to the workspace, once for a compaction and all its retries. A failure is only logged."""
    services, row = attempt.services, attempt.row
    wanted = services.rules.flushes_memory and services.rules.spec.workspace is not None
    if not wanted or row.flushed or not is_private(row) or row.expires_at is not None:
        return
    await attempt.ask(MarkFlushed())
    try:
        notes = await ask_in_one_pass(attempt, backend, window, REMEMBER, older)
        if notes and NOTHING not in notes:
            await services.workspace.remember(notes, services.clock())
    except (ModelError, OSError, ToolError) as error:
        log.warning("The memory flush of %s failed with %s", row.key, type(error).__name__)


async def ask_in_one_pass(
    attempt: Attempt, backend: Backend, window: int, task: str, entries: Sequence[Entry]
) -> str:
    """The middle of a transcript that is too long for one request is left out. Raises `ModelError`."""
    pieces = passes(entries, window)
    return await _ask(attempt, backend, window, task, cut_middle("".join(pieces), len(pieces[0])))


async def _ask(attempt: Attempt, backend: Backend, window: int, task: str, transcript: str) -> str:
    """Raises `ModelError` for an answer that was cut short, since what it lacks would be lost for good."""
    message = Entry("user", f"<conversation>\n{transcript}\n</conversation>")
    most, more = max(64, min(SUMMARY_MAX_TOKENS, window // 10)), min(SECOND_TRY_MAX_TOKENS, window // 4)
    completion = await _call(attempt, backend, task, message, most)
    if completion.stop == "length" and more > most:
        completion = await _call(attempt, backend, task, message, more)
    if completion.stop == "length":
        raise ModelError(
            f"the model reached its length limit. Choose another as {setting('Compaction.backend')}",
            code="length",
        )
    if completion.stop == "content_filter":
        raise ModelError("the provider's content filter stopped the model", code="content_filter")
    if completion.declined:
        raise ModelError("the model refused", code="refusal")
    return after_reasoning(completion.text).strip() if shown(completion.text).text else ""


async def _call(attempt: Attempt, backend: Backend, task: str, message: Entry, max_tokens: int) -> Completion:
    request = Request(task, [message], max_tokens=max_tokens, ephemeral=True, thinking="off")
    return await call_model(attempt, backend, request, shown=False)
