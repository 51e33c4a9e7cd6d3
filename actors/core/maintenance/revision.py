"""Whether a plan still stands.

A revision opens before the plan is read, and notes every write from then on. It has moved, for that plan, only
if a write touched one of the plan's sessions or lowered the count. Other traffic cannot starve maintenance.
"""

import math
from collections.abc import Iterable

from actors.model.change import Change


class Revision:
    def __init__(self) -> None:
        self._touched: dict[str, float] = {}
        self._lowered_at = -math.inf

    def note(self, batch: Iterable[Change], now: float) -> None:
        for change in batch:
            if change.row is not None or change.deleted:
                self._touched[change.key] = now
            if change.count_change < 0:
                self._lowered_at = now

    def moved_at(self, keys: Iterable[str]) -> float | None:
        """When the revision last moved for a plan of these sessions, if it has."""
        latest = max(self._lowered_at, *(self._touched.get(key, -math.inf) for key in keys), -math.inf)
        return None if latest == -math.inf else latest
