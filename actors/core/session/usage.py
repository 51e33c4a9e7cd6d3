"""The `/usage` command, and the footer that it puts under replies."""

from actors.core.routing.keys import key_facts
from actors.core.session import budget
from actors.core.session.draft import Draft
from actors.model.errors import Refused
from actors.model.inputs import Input
from actors.model.spending import Spending, UsageFooter, UsageReport, date_of, dollars
from actors.model.transcript import Entry, Usage

AGENT_DAYS = 30
MODELS_LISTED = 10
HOW = "Usage: /usage [cost|tokens|full|off|reset]"

_RESETS = ("reset", "default", "inherit", "inherited", "clear", "unpin")
_MODES: dict[str, UsageFooter] = {"off": "off", "on": "tokens", "tokens": "tokens", "full": "full"}
_NEXT: dict[UsageFooter, UsageFooter] = {"off": "tokens", "tokens": "full", "full": "off"}


def changes_footer(input: Input, argument: str) -> bool:
    """`/usage` alone steps through the footers, but only for someone who may change this session."""
    if not argument:
        return input.authority.role != "guest" or key_facts(input.key).kind == "direct"
    return argument.lower() != "cost"


def set_footer(draft: Draft, input: Input, argument: str) -> str:
    word = argument.lower()
    if word and word not in _MODES and word not in _RESETS:
        raise Refused(HOW)
    draft.set(usage_footer=_MODES.get(word) if word else _NEXT[_mode(draft, input)])
    return f"Usage footer: {_mode(draft, input)}{', the default' if word in _RESETS else ''}."


def _mode(draft: Draft, input: Input) -> UsageFooter:
    """The host's default is for chats. A program that calls the host does not expect a line to be added."""
    if draft.row.usage_footer is not None:
        return draft.row.usage_footer
    defaults = draft.rules.policy.usage_footer
    if not defaults or input.route is None:
        return "off"
    return defaults.get(input.route.channel.lower()) or defaults.get("default", "off")


def with_footer(draft: Draft, reply: Entry) -> str:
    """The reply as its sender gets it. The transcript, and so the model, has no footer."""
    if draft.row.usage_footer is None and not draft.rules.policy.usage_footer:
        return reply.text
    lead, used = draft.running[0], draft.turn.usage
    mode = _mode(draft, lead)
    for_a_person = lead.kind == "user" and lead.output is None
    if mode == "off" or used is None or not reply.text or not for_a_person:
        return reply.text
    parts = [_kinds(used)]
    if mode == "full":
        parts += [reply.model, "cost unknown" if used.cost is None else dollars(used.cost)]
    return f"{reply.text}\n\nUsage: {' · '.join(parts)}"


def summary(draft: Draft, session: UsageReport, agent: UsageReport | None) -> str:
    """A guest is not shown the `agent`."""
    limits, today = draft.rules.spec.limits, str(date_of(draft.now))
    lines = [f"Session: {_line(session.total)}"]
    if session.rows:
        models = sorted(session.by("model").items(), key=lambda item: (-item[1].known_cost, -item[1].tokens))
        lines += [f"- {name}: {spent.cost_text}, {_kinds(spent)}" for name, spent in models[:MODELS_LISTED]]
    here = session.by("day").get(today, Spending())
    lines.append(f"Session today: {_line(here, limits.session_cost_per_day)}")
    if agent is not None:
        here = agent.by("day").get(today, Spending())
        lines.append(f"Agent today: {_line(here, limits.agent_cost_per_day)}")
        lines.append(f"Agent, last {AGENT_DAYS} days: {_line(agent.total)}")
    if here.unpriced and budget.limits_money(limits):
        lines.append("Calls with no known price do not count toward the daily cost limit.")
    return "\n".join(lines)


def _line(spent: Spending, limit: float | None = None) -> str:
    cost = "cost unknown" if spent.cost_text == "unknown" else spent.cost_text
    parts = [cost if limit is None else f"{cost} (limit {dollars(limit)})", f"{spent.tokens:,} tokens"]
    if 0 < spent.unpriced < spent.calls:
        parts.append(f"{spent.unpriced:,} of {spent.calls:,} calls have no known price")
    return ", ".join(parts)


def _kinds(used: Usage | Spending) -> str:
    cache = [f"{used.cached:,} cached"] if used.cached else []
    if used.cache_written:
        cache.append(f"{used.cache_written:,} written to cache")
    of_input = f" ({', '.join(cache)})" if cache else ""
    of_output = f" ({used.reasoning:,} reasoning)" if used.reasoning else ""
    return f"{used.input:,} in{of_input} / {used.output:,} out{of_output}"
