"""What has been spent, in OpenClaw's shapes. Days are UTC days, whatever zone a client asks for."""

import datetime
from collections.abc import Mapping
from typing import Literal

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.protocol.shapes import Json, present
from gateway.rpc.registry import Call, Count, Params, method

DAYS_MAX = 36_600
FILLED_DAYS_MAX = 366
"""A longer report leaves out the days on which nothing was spent."""
SESSIONS_MAX = 1000
_RANGES = {"7d": 7, "30d": 30, "90d": 90, "1y": 365, "all": DAYS_MAX}


class Period(Params, frozen=True):
    agent_id: str | None = None
    agent_scope: Literal["all"] | None = None
    start_date: datetime.date | None = None
    end_date: datetime.date | None = None
    range: Literal["7d", "30d", "90d", "1y", "all"] | None = None
    days: Count = 30


class SessionsPeriod(Period, frozen=True):
    key: str | None = None
    limit: Count = 50


@method("usage.cost", READ)
async def cost(call: Call, params: Period) -> Json:
    first, last = _days(call, params)
    report = await _of_agents(call, params, first, last, 0)
    days, by_day = (last - first).days + 1, report.by("day")
    if days <= FILLED_DAYS_MAX:
        by_day = {str(first + datetime.timedelta(n)): actors.Spending() for n in range(days)} | by_day
    return _head(call, first, last, report) | {"days": days, "daily": _daily(by_day)}


@method("sessions.usage", READ)
async def sessions(call: Call, params: SessionsPeriod) -> Json:
    first, last = _days(call, params)
    if params.key is None:
        limit = min(params.limit, SESSIONS_MAX)
        report = await _of_agents(call, params, first, last, limit)
        listed = [_session(one) for one in report.sessions]
    else:
        report, listed = await _of_session(call, params, params.key, first, last)
    by_day, by_model = report.by("day"), report.by("model")
    by_provider: dict[str, actors.Spending] = {}
    for name, spent in by_model.items():
        provider = name.partition("/")[0]
        by_provider[provider] = by_provider.get(provider, actors.Spending()) + spent
    aggregates = {
        "sessionCount": report.session_count,
        "byModel": _models(by_model),
        "byProvider": _models(by_provider),
        "byAgent": [
            {"agentId": name, "totals": totals(spent)} for name, spent in _ranked(report.by("agent"))
        ],
        "daily": [{"date": day} | _brief(spent) for day, spent in by_day.items()],
        "costDaily": _daily(by_day),
        "modelDaily": _model_days(report),
    }
    return _head(call, first, last, report) | {"sessions": listed, "aggregates": aggregates}


async def _of_session(
    call: Call, params: Period, key: str, first: datetime.date, last: datetime.date
) -> tuple[actors.UsageReport, list[Json]]:
    if params.agent_scope:
        raise actors.Refused("Give either agentScope or key.")
    session = call.session(key, params.agent_id)
    report = await session.usage(since=first, until=last)
    if report.sessions:
        [one] = report.sessions
    elif (row := await session.row()) is not None:
        one = actors.SessionUsage(
            session.address.agent, row.key, row.session_id, row.label, row.updated_at, {}, row.title
        )
    else:
        raise actors.NotFound(
            f"No session found: {session.address.key}. List the sessions to see their keys."
        )
    by_day, body = report.by("day"), _session(one)
    body["usage"] |= {
        "activityDates": list(by_day),
        "dailyBreakdown": [{"date": day} | totals(spent) | _brief(spent) for day, spent in by_day.items()],
        "dailyModelUsage": _model_days(report),
    }
    return report, [body]


def _days(call: Call, params: Period) -> tuple[datetime.date, datetime.date]:
    first, last = params.start_date, params.end_date
    if first is not None and last is not None:
        return first, last
    if first is not None or last is not None:
        raise actors.Refused("Give both startDate and endDate, or neither.")
    today = datetime.datetime.fromtimestamp(call.host.now() / 1000, datetime.UTC).date()
    days = _RANGES[params.range] if params.range else min(params.days, DAYS_MAX)
    return max(today - datetime.timedelta(days - 1), datetime.date(1970, 1, 1)), today


async def _of_agents(
    call: Call, params: Period, first: datetime.date, last: datetime.date, sessions: int
) -> actors.UsageReport:
    """Only an admin may learn that there were incognito calls."""
    if params.agent_scope and params.agent_id:
        raise actors.Refused("Give either agentScope or agentId.")
    agents = call.agents(None if params.agent_scope else params.agent_id or call.host.routing.default_agent)
    return await call.host.usage(
        agents=agents, since=first, until=last, sessions=sessions, incognito=call.caller.may(ADMIN)
    )


def _head(call: Call, first: datetime.date, last: datetime.date, report: actors.UsageReport) -> Json:
    period = {"startDate": str(first), "endDate": str(last), "timeZone": "UTC"}
    total = totals(report.total)
    if unpriced := {name: spent.unpriced for name, spent in report.by("model").items() if spent.unpriced}:
        total["missingCostByModel"] = unpriced
    return {"updatedAt": call.host.now(), **period, "totals": total}


def totals(spent: actors.Spending) -> Json:
    """OpenClaw's `input` leaves the cache out, and its `totalCost` the `missingCostEntries`."""
    return {
        "input": max(0, spent.input - spent.cached - spent.cache_written),
        "output": spent.output,
        "cacheRead": spent.cached,
        "cacheWrite": spent.cache_written,
        "reasoning": spent.reasoning,
        "totalTokens": spent.tokens,
        "totalCost": _money(spent.known_cost),
        "inputCost": _money(spent.input_cost),
        "outputCost": _money(spent.output_cost),
        "cacheReadCost": _money(spent.cached_cost),
        "cacheWriteCost": _money(spent.cache_written_cost),
        "missingCostEntries": spent.unpriced,
        "calls": spent.calls,
        "estimatedCalls": spent.estimated,
        "costText": spent.cost_text,
    }


def _money(amount: float) -> float:
    return round(amount, 10)


def _brief(spent: actors.Spending) -> Json:
    return {"tokens": spent.tokens, "cost": _money(spent.known_cost), "missingCostEntries": spent.unpriced}


def _daily(by_day: Mapping[str, actors.Spending]) -> list[Json]:
    return [{"date": day} | totals(spent) for day, spent in by_day.items()]


def _ranked(found: Mapping[str, actors.Spending]) -> list[tuple[str, actors.Spending]]:
    return sorted(found.items(), key=lambda item: (-item[1].known_cost, -item[1].tokens))


def _named(name: str) -> Json:
    provider, _, model = name.partition("/")
    return {field: value for field, value in (("provider", provider), ("model", model)) if value}


def _models(found: Mapping[str, actors.Spending]) -> list[Json]:
    return [_named(name) | {"count": spent.calls, "totals": totals(spent)} for name, spent in _ranked(found)]


def _model_days(report: actors.UsageReport) -> list[Json]:
    found: dict[tuple[datetime.date, str], actors.Spending] = {}
    for row in report.rows:
        found[row.day, row.model] = found.get((row.day, row.model), actors.Spending()) + row.spending
    return [
        {"date": str(day), "count": spent.calls} | _named(model) | _brief(spent)
        for (day, model), spent in sorted(found.items())
    ]


def _session(one: actors.SessionUsage) -> Json:
    used = totals(one.total) | {"sessionId": one.session_id, "modelUsage": _models(one.models)}
    body = {"key": one.key, "agentId": one.agent, "sessionId": one.session_id, "updatedAt": one.updated_at}
    names = present({"label": one.label or None, "derivedTitle": one.label or one.title or None})
    return body | {"scope": "family", "usage": used} | names
