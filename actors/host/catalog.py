"""Listing and searching the sessions of several agents, and checking a listing of their waits."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import get_args

from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.host import placement
from actors.model.agent_commands import ListSessions, Search
from actors.model.errors import Refused
from actors.model.listing import Hit, SessionFilter
from actors.model.session import SessionRow
from actors.model.text import safe_text
from actors.model.value import Value
from actors.model.waits import WaitKind

PAGE_MAX_ROWS = 10_000
HITS_MAX = 200
QUERY_MAX_CHARS = 4096
POSITION_MAX = 1 << 62


class SessionPage(Value, frozen=True):
    """Rows with their agents' ids, the last written first, and how many fit the filter in all."""

    rows: list[tuple[str, SessionRow]]
    total: int


async def list_sessions(
    agents: Sequence[Agent], wanted: SessionFilter, limit: int, offset: int
) -> SessionPage:
    if not 1 <= limit <= PAGE_MAX_ROWS or not 0 <= offset < 1 << 31:
        raise Refused(f"A page holds 1 to {PAGE_MAX_ROWS} sessions. Ask for the rest with an offset.")
    # With several agents, any of them may hold all of the rows up to this page's end.
    skipped = offset if len(agents) == 1 else 0
    most = limit + offset - skipped
    rows: list[tuple[str, SessionRow]] = []
    total = 0
    for agent in sorted(agents, key=lambda agent: -_newest_known(agent, wanted)):
        oldest = rows[-1][1].updated_at if len(rows) == most else -1
        found, count = await placement.ask(agent, ListSessions(wanted, most, skipped, oldest))
        rows += [(agent.id, row) for row in found]
        rows.sort(key=lambda item: -item[1].updated_at)
        del rows[most:]
        total += count
    return SessionPage(rows[offset - skipped :], total)


def _newest_known(agent: Agent, wanted: SessionFilter) -> float:
    """The time of the agent's newest session that fits, or infinity if only a read could tell."""
    known = agent.incarnation.store.listed.get(wanted) if agent.incarnation else None
    return math.inf if known is None else known[0]


async def search_sessions(
    agents: Sequence[Agent],
    query: str,
    keys: Sequence[str] | None,
    limit: int,
    before: Mapping[str, int] | None,
) -> list[tuple[str, Hit]]:
    if len(query) > QUERY_MAX_CHARS or not 1 <= limit <= HITS_MAX:
        raise Refused(f"A search takes up to {QUERY_MAX_CHARS} characters and gives 1 to {HITS_MAX} results.")
    search = Search(safe_text(query), None if keys is None else list(keys), limit)
    if before is not None:
        return await _newest_hits(agents, search, before)
    hits = [(agent.id, hit) for agent in agents for hit in await placement.ask(agent, search)]
    return sorted(hits, key=lambda item: (-item[1].score, -item[1].at))[:limit]


async def _newest_hits(
    agents: Sequence[Agent], search: Search, before: Mapping[str, int]
) -> list[tuple[str, Hit]]:
    if not all(isinstance(position, int) and 0 <= position <= POSITION_MAX for position in before.values()):
        raise Refused("A search goes on from the positions of its last hits. Pass those, or none.")
    found = []
    for agent in agents:
        hits = await placement.ask(agent, replace(search, before=before.get(agent.id, POSITION_MAX)))
        found.append([(agent.id, hit) for hit in hits])
    # A merge keeps each agent's own order even where its dates go backwards, so the next page skips nothing.
    return list(heapq.merge(*found, key=lambda item: -item[1].at))[: search.limit]


def check_wait_listing(kind: WaitKind | None, limit: int, offset: int) -> None:
    if not 1 <= limit <= PAGE_MAX_ROWS or not 0 <= offset < 1 << 31:
        raise Refused(f"A page holds 1 to {PAGE_MAX_ROWS} waits. Ask for the rest with an offset.")
    if kind not in (None, *get_args(WaitKind)):
        raise Refused(f"A wait's kind is one of: {', '.join(get_args(WaitKind))}.")
