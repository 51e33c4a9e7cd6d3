"""The daily limits, in tokens and in money."""

from actors.model.session import SessionRow
from actors.model.settings import setting
from actors.model.specs import Limits
from actors.model.spending import COST_DIGITS, Spending, dollars

RESTARTS = "The count restarts at 00:00 UTC."


def limits_money(limits: Limits) -> bool:
    return limits.session_cost_per_day is not None or limits.agent_cost_per_day is not None


def limits_days(limits: Limits) -> bool:
    in_tokens = limits.session_tokens_per_day is not None or limits.agent_tokens_per_day is not None
    return in_tokens or limits_money(limits)


def exceeded(limits: Limits, row: SessionRow, agent: Spending, day: int, is_guest: bool) -> str | None:
    """The reason for the sender, if a limit is reached. `agent` is what the agent has spent on that day."""
    tokens, cost = (row.day_tokens, row.day_cost) if row.day == day else (0, 0)
    if (most := limits.session_tokens_per_day) is not None and tokens >= most:
        return f"This session has used its {most:,} tokens for today. {RESTARTS}"
    if (most := limits.agent_tokens_per_day) is not None and agent.tokens >= most:
        return f"This agent has used its {most:,} tokens for today. {RESTARTS}"
    agent_cost = round(agent.known_cost, COST_DIGITS)
    for whose, spent, limit, name in (
        ("session", cost, limits.session_cost_per_day, setting("Limits.session_cost_per_day")),
        ("agent", agent_cost, limits.agent_cost_per_day, setting("Limits.agent_cost_per_day")),
    ):
        if limit is not None and spent >= limit:
            if is_guest:
                return f"This {whose} has reached its daily cost limit. {RESTARTS}"
            cure = f"To go on sooner, raise {name}."
            return f"This {whose} has reached its daily cost limit of {dollars(limit)}. {RESTARTS} {cure}"
    return None


def unpriced_warning(model: str) -> str:
    return (
        f"The price of {model} is unknown, so its calls do not count toward the daily cost limit. "
        f"Give it in {setting('AgentSpec.prices')}."
    )
