"""Dates. Durations never come from here: they use Trio's clock, which does not jump."""

import time
from collections.abc import Callable

import trio

WallClock = Callable[[], int]
"""The present, in Unix milliseconds."""

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


def system_clock() -> int:
    """The date, in Unix milliseconds."""
    return time.time_ns() // 1_000_000


async def unless_overdue() -> None:
    """Do not go on past a deadline that Trio has yet to notice, as it has when a frozen process thaws.

    A cluster's lease is such a deadline, so this comes before whatever the outside world would see.
    """
    while trio.current_effective_deadline() <= trio.current_time():
        await trio.lowlevel.checkpoint()
