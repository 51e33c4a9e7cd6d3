"""Going on past a row that cannot be read: find it, set it aside, and try again."""

import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import apsw
import trio

from actors.model.dates import WallClock
from actors.store import set_aside
from actors.store.rows import Unreadable

T = TypeVar("T")
Transact = Callable[[Callable[[apsw.Connection], Any]], Awaitable[Any]]

REST_S = 600
"""How long to go without searching for bad rows, after a search of the whole store that did not help."""
LOGGED_MAX = 10

log = logging.getLogger("trioclaw")


class Repair:
    """`read` and `write` each run one transaction, and repair nothing themselves."""

    def __init__(self, path: Path | None, clock: WallClock, read: Transact, write: Transact) -> None:
        self._path, self._clock, self._read, self._write = path, clock, read, write
        self._searching = trio.Lock()
        self._rest_until = -math.inf

    async def then_retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Call it when `attempt` has raised `Unreadable`. The error does not say which row it was."""
        async with self._searching:
            if trio.current_time() < self._rest_until:
                return await attempt()
            sources = iter(set_aside.SOURCES)
            while True:
                try:
                    return await attempt()  # An earlier search may have set the bad row aside.
                except Unreadable:
                    for source in sources:
                        if await self._search(source):
                            break
                    else:
                        self._rest_until = trio.current_time() + REST_S
                        raise

    async def _search(self, source: set_aside.Source) -> bool:
        after: set_aside.Id | None = -1
        count = 0
        while after is not None:
            faults, after = await self._read(partial(set_aside.find, source=source, after=after))
            if not faults:
                continue
            work = partial(set_aside.put_aside, source=source, ids=list(faults), now=self._clock())
            for row in await self._write(work):
                count += 1
                if count <= LOGGED_MAX:
                    log.warning(
                        "The row %s of %s in %s was set aside, since %s. What could be read of it is in use. "
                        "See: trioclaw doctor",
                        row.id,
                        row.table,
                        self._path,
                        row.fault,
                    )
        return count > 0
