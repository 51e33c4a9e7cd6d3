"""What an agent has spent, from both of its stores. Incognito calls are known only for as long as it runs."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from actors.model.agent_commands import GetUsage
from actors.model.dates import DAY_MS, WallClock
from actors.model.spending import Spending, UsageReport, UsageRow
from actors.store import usage
from actors.store.store import Store


class Ledger:
    """`stores` gives the agent's store, and then its incognito store if that is open."""

    def __init__(
        self,
        agent: str,
        clock: WallClock,
        stores: Callable[[], Sequence[Store]],
        store_for: Callable[[str], Store],
    ) -> None:
        self._agent, self._clock, self._stores, self._store_for = agent, clock, stores, store_for

    def today(self) -> Spending:
        """It reads no store."""
        day = self._clock() // DAY_MS
        return sum((store.spent_on(day) for store in self._stores()), Spending())

    async def report(self, wanted: GetUsage, key: str = "") -> UsageReport:
        """Of the session `key`, or of the agent. The agent's incognito sessions are never listed."""
        read = partial(usage.report, agent=self._agent, key=key, first=wanted.first_day, last=wanted.last_day)
        first, *others = [self._store_for(key)] if key else self._stores()
        found = await first.read("usage", partial(read, sessions=wanted.sessions))
        for store in others if wanted.incognito else ():
            unlisted = await store.read("usage", partial(read, sessions=0))
            found = replace(found, rows=_merged(found.rows + unlisted.rows))
        return found


def _merged(rows: list[UsageRow]) -> list[UsageRow]:
    merged: dict[object, UsageRow] = {}
    for row in sorted(rows, key=lambda row: (row.day, row.model)):
        had = merged.get((row.day, row.model))
        merged[row.day, row.model] = (
            row if had is None else replace(row, spending=had.spending + row.spending)
        )
    return list(merged.values())
