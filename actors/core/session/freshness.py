"""Whether a session is due for an automatic reset."""

from datetime import datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from actors.core.routing.keys import key_facts
from actors.model.dates import MINUTE_MS
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.specs import ResetRule, SessionPolicy

DEFAULT_HOUR = 4


def rule_for_input(policy: SessionPolicy, input: Input) -> ResetRule:
    facts = key_facts(input.key)
    session_type = "group" if facts.kind == "group" else "direct"
    if facts.thread:
        session_type = "thread"
    return rule_for(policy, session_type, input.route.channel if input.route else facts.channel or "webchat")


def rule_for(policy: SessionPolicy, session_type: str, channel: str) -> ResetRule:
    """A channel's rule inherits only the time zone; a type's overrides the base field by field. It has a mode."""
    base = policy.reset or ResetRule()
    if (rule := policy.reset_by_channel.get(channel.strip().lower())) is not None:
        base = ResetRule(timezone=base.timezone)
    elif (rule := policy.reset_by_type.get(session_type)) is None:
        if policy.reset is None or base.mode == "none":
            return ResetRule(mode="none")
        rule = ResetRule()
    return ResetRule(
        mode=rule.mode or ("idle" if base.mode == "idle" else "daily"),
        at_hour=base.at_hour if rule.at_hour is None else rule.at_hour,
        idle_minutes=rule.idle_minutes or base.idle_minutes,
        timezone=rule.timezone or base.timezone,
    )


def stale_reason(rule: ResetRule, row: SessionRow, now: int) -> Literal["daily", "idle"] | None:
    """Which limit the session passed first, if any."""
    if rule.mode == "none":
        return None
    started = row.started_at if row.started_at is not None and row.started_at <= now else row.updated_at
    spoken = row.interacted_at if row.interacted_at is not None and row.interacted_at <= now else started
    expiries: list[tuple[float, Literal["daily", "idle"]]] = []
    if rule.mode == "daily" and (boundary := _boundary_after(started, rule)) <= now:
        expiries.append((boundary, "daily"))
    if rule.idle_minutes and (limit := spoken + rule.idle_minutes * MINUTE_MS) < now:
        expiries.append((limit, "idle"))
    return min(expiries)[1] if expiries else None


def _boundary_after(moment: int, rule: ResetRule) -> float:
    """With `fold=0`, a repeated hour is its first occurrence, and a skipped one has the earlier offset."""
    zone = ZoneInfo(rule.timezone) if rule.timezone else None
    day = datetime.fromtimestamp(moment // 1000, zone).date() - timedelta(days=1)
    hour = time(DEFAULT_HOUR if rule.at_hour is None else rule.at_hour)
    while (boundary := datetime.combine(day, hour, zone).timestamp() * 1000) <= moment:
        day += timedelta(days=1)
    return boundary
