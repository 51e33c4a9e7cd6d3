"""The disk budget's decisions: when to check, and how much to take. Times are seconds of Trio's clock."""

import math
from collections.abc import Iterable

from actors.model.retention import Step

CHECK_EVERY_S = 30 * 60
FORCED_EVERY_S = 60
BACK_OFF_S = 30 * 60


class BudgetChecks:
    """Only activity asks for a check: a store that nobody writes to does not grow."""

    def __init__(self) -> None:
        self.due_at = math.inf
        self._checked_at = self._resting_until = -math.inf

    def ask(self, now: float, *, forced: bool) -> None:
        if forced and now >= self._resting_until:
            self.due_at = min(self.due_at, max(now, self._checked_at + FORCED_EVERY_S))
        elif now >= max(self._checked_at + CHECK_EVERY_S, self._resting_until):
            self.due_at = min(self.due_at, now)

    def checking(self, now: float) -> None:
        self._checked_at, self.due_at = now, math.inf

    def checked(self, now: float, *, stuck: bool) -> None:
        """`stuck` means that the store is still over its budget, and nothing more may be deleted."""
        self._resting_until = now + BACK_OFF_S if stuck else -math.inf
        self.due_at = math.inf if stuck else self.due_at


def enough(candidates: Iterable[Step], excess: float) -> list[Step]:
    """The first candidates whose sizes cover `excess` bytes."""
    chosen = []
    for step in candidates:
        if excess <= 0:
            break
        chosen.append(step)
        excess -= step.size
    return chosen
