"""When an open turn that has no attempt may be tried again. It holds the stored dates as times of Trio's clock."""

import math
from collections.abc import Callable

import trio

from actors.core.session import failures, recovery
from actors.model.session import OpenTurn
from actors.runtime.probes import ProbeQueue


class Pacing:
    """`wake` makes the Session look again."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._retry_at, self._failed_at = 0.0, -math.inf
        self._wait_ends_at = self.deadline = math.inf
        self._queue: ProbeQueue | None = None

    def plan(self, turn: OpenTurn, timeout_s: float | None, wait_s: float, date: int) -> None:
        """Call it as the turn is loaded, and after each try."""
        now = trio.current_time()
        self._retry_at = now + recovery.delay_s(turn, date)
        if turn.outage is None or not turn.waiting:
            self._wait_ends_at = math.inf
        elif turn.outage.tries == 1 or self._wait_ends_at == math.inf:  # Later on, the date may have jumped.
            self._wait_ends_at = now + failures.ends_in_s(turn, wait_s, date)
        self.deadline = now + recovery.time_left_s(turn, timeout_s, date)

    def failed(self) -> None:
        self._failed_at = trio.current_time()

    def is_wait_over(self, probes: ProbeQueue) -> bool:
        """Only a try that failed after its end says so, this turn's or another's."""
        return max(self._failed_at, probes.failed_at) >= self._wait_ends_at

    def claim_try(self, probes: ProbeQueue) -> float | None:
        """None if the turn may be tried now. Otherwise when to look again."""
        now = trio.current_time()
        last_try = now >= self._wait_ends_at
        look_at: float | None = self._retry_at
        if self._wait_ends_at == math.inf:
            look_at = None if now >= self._retry_at else look_at
        elif last_try or now >= self._retry_at:
            if probes is not self._queue:
                self.leave()
            self._queue = probes
            look_at = probes.claim(self._wake, last_try=last_try)
        if look_at is None:
            return None
        return min(look_at, self.deadline, math.inf if last_try else self._wait_ends_at)

    def leave(self) -> None:
        if self._queue is not None:
            self._queue.leave(self._wake)
            self._queue = None
