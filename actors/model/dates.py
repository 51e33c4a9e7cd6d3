"""Dates. Durations never come from here: they use Trio's clock, which does not jump."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

WallClock = Callable[[], int]
"""The present, in Unix milliseconds."""

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


def system_clock() -> int:
    """The date, in Unix milliseconds."""
    return time.time_ns() // 1_000_000


def local_time(moment: int, zone: str | None) -> datetime:
    """The date in the zone with that IANA name, or in the host's."""
    return datetime.fromtimestamp(moment // 1000, UTC).astimezone(ZoneInfo(zone) if zone else None)
