"""Reports of what several agents have spent."""

import datetime
from collections.abc import Sequence

from actors.agent.agent import Agent
from actors.host import placement
from actors.model.agent_commands import GetUsage
from actors.model.errors import Refused
from actors.model.spending import EPOCH, UsageReport

SESSIONS_MAX = 1000


async def report(
    agents: Sequence[Agent],
    key: str,
    since: datetime.date | None,
    until: datetime.date | None,
    sessions: int,
    *,
    incognito: bool = False,
) -> UsageReport:
    """With a `key`, it is of that session alone."""
    if not isinstance(sessions, int) or not 0 <= sessions <= SESSIONS_MAX:
        raise Refused(f"A report lists 0 to {SESSIONS_MAX} sessions. Ask for fewer.")
    first, last = _day(since, datetime.date.min), _day(until, datetime.date.max)
    if first > last:
        raise Refused("The first day of the report is after its last. Swap them.")
    parts = [
        await placement.ask(agent, GetUsage(first, last, sessions, bool(incognito)), key) for agent in agents
    ]
    listed = [(session.total, session) for part in parts for session in part.sessions]
    listed.sort(key=lambda item: (-item[0].known_cost, -item[0].tokens, item[1].key))
    return UsageReport(
        [row for part in parts for row in part.rows],
        [session for _, session in listed[:sessions]],
        sum(part.session_count for part in parts),
    )


def _day(date: datetime.date | None, default: datetime.date) -> int:
    if not isinstance(date, datetime.date | None):
        raise Refused("Give since and until as datetime.date.")
    if isinstance(date, datetime.datetime) and date.tzinfo is not None:
        date = date.astimezone(datetime.UTC)
    return (date or default).toordinal() - EPOCH.toordinal()
