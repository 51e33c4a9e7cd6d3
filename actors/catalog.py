"""Listing and searching the sessions of several agents."""

from collections.abc import Sequence
from functools import partial

from actors.agent import Agent
from actors.errors import Refused
from actors.messages import SessionRow, Value
from actors.store import search, sessions
from actors.store.search import Hit
from actors.store.sessions import SessionFilter
from actors.store.store import Store
from actors.text import safe_text

PAGE_MAX_ROWS = 10_000
FILTERS_KEPT = 8
HITS_MAX = 200
QUERY_MAX_CHARS = 4096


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

    async def add(agent: str, store: Store) -> int:
        """A store that has nothing new enough is not opened: there may be a thousand."""
        listed = store.listed
        if wanted in listed:
            newest, count = listed[wanted]
            if not count or (len(rows) == most and newest <= rows[-1][1].updated_at):
                return count
        page = partial(sessions.page, wanted=wanted, limit=most, offset=skipped)
        found, count = await store.read("list sessions", page)
        if len(listed) >= FILTERS_KEPT:
            listed.clear()
        if not skipped:
            listed[wanted] = (found[0].updated_at if found else 0, count)
        rows[:] = sorted([*rows, *((agent, row) for row in found)], key=lambda item: -item[1].updated_at)[
            :most
        ]
        return count

    total = 0
    for agent in sorted(agents, key=lambda agent: -agent.newest_listed(wanted)):
        total += await agent.use_store(wanted.incognito, partial(add, agent.id))
    return SessionPage(rows[offset - skipped :], total)


async def search_sessions(
    agents: Sequence[Agent], query: str, keys: Sequence[str] | None, limit: int
) -> list[tuple[str, Hit]]:
    if len(query) > QUERY_MAX_CHARS or not 1 <= limit <= HITS_MAX:
        raise Refused(f"A search takes up to {QUERY_MAX_CHARS} characters and gives 1 to {HITS_MAX} results.")
    find = partial(search.find, query=safe_text(query), keys=keys, limit=limit)
    hits = [
        (agent.id, hit)
        for agent in agents
        for hit in await agent.use_store(False, partial(Store.search, work=find))
    ]
    return sorted(hits, key=lambda item: (-item[1].score, -item[1].at))[:limit]
