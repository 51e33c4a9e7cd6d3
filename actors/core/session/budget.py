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
    if (limit := limits.session_cost_per_day) is not None and cost >= limit:
        return _out_of_money("session", limit, f"raise {setting('Limits.session_cost_per_day')}", is_guest)
    if (limit := limits.agent_cost_per_day) is not None and round(agent.known_cost, COST_DIGITS) >= limit:
        return _out_of_money("agent", limit, f"raise {setting('Limits.agent_cost_per_day')}", is_guest)
    return None


def _out_of_money(whose: str, limit: float, cure: str, is_guest: bool) -> str:
    if is_guest:
        return f"This {whose} has reached its daily cost limit. {RESTARTS}"
    return f"This {whose} has reached its daily cost limit of {dollars(limit)}. {RESTARTS} To go on sooner, {cure}."


def unpriced_warning(model: str) -> str:
    return (
        f"The price of {model} is unknown, so its calls do not count toward the daily cost limit. "
        f"Give it in {setting('AgentSpec.prices')}."
    )
