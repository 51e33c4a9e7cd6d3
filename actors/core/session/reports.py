"""The replies of the chat commands that only look."""

from collections.abc import Sequence

from actors.core.rules import is_private
from actors.core.session import freshness, queue, recovery, thinking
from actors.core.session.draft import Draft
from actors.model.dates import DAY_MS, HOUR_MS, MINUTE_MS
from actors.model.inputs import Input
from actors.model.transcript import Generation

GENERATIONS_LISTED = 20


def ago(moment: int, now: int) -> str:
    """How long before `now` the `moment` was, in words."""
    for unit, size in (("d", DAY_MS), ("h", HOUR_MS), ("min", MINUTE_MS)):
        if now - moment >= size:
            return f"{(now - moment) // size} {unit} ago"
    return "just now"


def queue_line(draft: Draft, input: Input) -> str:
    rule = queue.settings(draft.rules.policy.queue, draft.maybe_row, input)
    return (
        f"Queue: {rule.mode}, {len(draft.waiting)} waiting "
        f"(cap {rule.cap}, drop {rule.drop}, debounce {rule.quiet_ms} ms)"
    )


def status(draft: Draft, input: Input, state: str, agent_tokens: int) -> str:
    row, rules = draft.maybe_row, draft.rules
    spec, key = rules.spec, draft.address.key
    backend = spec.backend_for(row.model if row else None)
    used = row.context_tokens if row else 0
    today = row.day_tokens if row and row.day == draft.now // DAY_MS else 0
    flags = {
        "incognito": row and row.expires_at,
        "pinned": row and row.pinned_at,
        "archived": row and row.archived_at,
        "model locked": row and row.model_locked,
        "recall": rules.recalls and row and is_private(row),
        "context pruning": spec.compaction.prune_after_s is not None,
        "delivery denied": not rules.may_send(key, input.route),
    }
    lines = [
        f"Session: {key} (agent {spec.id})",
        f"Conversation: {row.session_id}, began {ago(row.started_at or row.created_at, draft.now)}"
        if row
        else "Conversation: none yet",
        f"Model: {backend.name}" + "".join(f", then {other.name}" for other in spec.fallbacks),
        f"{thinking.thinking_line(draft)}. {thinking.reasoning_line(draft)}",
        f"Context: {used:,} of {backend.context_window:,} tokens ({100 * used // backend.context_window}%), "
        f"{row.compactions if row else 0} compactions",
        f"Tokens today: {_against(today, spec.limits.session_tokens_per_day)} here, "
        f"{_against(agent_tokens, spec.limits.agent_tokens_per_day)} for the agent",
        f"Turn: {_turn(draft, state)}",
        queue_line(draft, input),
        f"Recovery: {_recovery(draft)}",
        f"Reset: {_reset(draft, input)}",
        f"On: {', '.join(name for name, on in flags.items() if on) or 'nothing'}",
    ]
    return "\n".join(lines)


def _against(used: int, limit: int | None) -> str:
    return f"{used:,}" if limit is None else f"{used:,} of {limit:,}"


def _turn(draft: Draft, state: str) -> str:
    row = draft.maybe_row
    delegated = f", {len(row.children)} delegated runs open" if row and row.children else ""
    if row is None or row.turn is None:
        return state + delegated
    return f"{state}, began {ago(row.turn.started_at, draft.now)}, {row.turn.rounds} tool rounds{delegated}"


def _recovery(draft: Draft) -> str:
    row = draft.maybe_row
    if row is not None and row.exhausted:
        return f"exhausted ({row.exhausted}). Send /new or /reset"
    if row is None or row.turn is None or (not row.turn.attempted_at and (row.turn.live or row.turn.waiting)):
        return "not needed"
    return f"{row.turn.failed_starts} of {len(recovery.BACKOFF_S)} attempts used, {row.turn.crashes} crashes"


def _reset(draft: Draft, input: Input) -> str:
    rule = freshness.rule_for_input(draft.rules.policy, input)
    parts = []
    if rule.mode == "daily":
        hour = freshness.DEFAULT_HOUR if rule.at_hour is None else rule.at_hour
        parts.append(f"daily at {hour:02}:00 {rule.timezone or 'host time'}")
    if rule.mode != "none" and rule.idle_minutes:
        parts.append(f"after {rule.idle_minutes:g} idle minutes")
    return " or ".join(parts) or "only on /new or /reset"


def context(draft: Draft, parts: Sequence[tuple[str, int]]) -> str:
    lines = [f"- {name}: {size:,} characters (about {size // 4:,} tokens)" for name, size in parts]
    used = draft.maybe_row.context_tokens if draft.maybe_row else 0
    return "\n".join(
        ["The system prompt holds:", *(lines or ["- nothing"]), f"Last request: {used:,} tokens"]
    )


def generations(draft: Draft, found: Sequence[Generation]) -> str:
    earlier = [generation for generation in found if generation.ended_at and generation.last_seq]
    if not earlier:
        return "There are no earlier conversations here."
    lines = [
        f"{number}. {generation.title or 'Untitled'} ({generation.session_id[:8]}, "
        f"{generation.last_seq} entries, ended {ago(generation.ended_at or 0, draft.now)})"
        for number, generation in enumerate(earlier[:GENERATIONS_LISTED], 1)
    ]
    return "\n".join(
        ["Earlier conversations, the latest first:", *lines, "Return to one with /resume <number>."]
    )
