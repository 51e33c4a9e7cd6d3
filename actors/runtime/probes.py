"""The turns that wait for one provider find out together whether it is back.

While it is down they stand in a queue, and only the first may try, at intervals that grow. One that fails goes to
the back, so a message that the provider always fails on holds up no other. Any answer lets them all go.
"""

import math
import random
from collections import OrderedDict
from collections.abc import Callable

import trio

BACKOFF_S = (2, 4, 8, 15, 20)
LAST_TRY_GAP_S = 5
"""Between the tries of turns whose waits are running out, which do not queue."""

Wake = Callable[[], None]


def backoff_s(tries: int) -> float:
    """After this many failed tries. It is spread out, so that turns that failed together do not return together."""
    return BACKOFF_S[min(tries, len(BACKOFF_S)) - 1] * random.uniform(0.75, 1.25)


class ProbeQueue:
    def __init__(self) -> None:
        self.failed_at = -math.inf
        """When a try last failed, unless one has been answered since."""
        self._up = False
        self._tries = 0
        self._tried_at = self._next_at = -math.inf
        self._waiting: OrderedDict[Wake, None] = OrderedDict()

    @property
    def known_down(self) -> bool:
        return trio.current_time() - self.failed_at < 2 * BACKOFF_S[-1]

    def claim(self, wake: Wake, *, last_try: bool) -> float | None:
        """None if the caller may try now. Otherwise when to ask again, unless `wake` is called first."""
        if not self._up:
            now = trio.current_time()
            self._waiting.setdefault(wake)
            if last_try:
                allowed_at = self._tried_at + LAST_TRY_GAP_S
            else:
                allowed_at = self._next_at if self._first() is wake else math.inf
            if allowed_at > now:
                return allowed_at
            self._tries += 1
            self._tried_at, self._next_at = now, now + backoff_s(self._tries)
        self.leave(wake)
        return None

    def leave(self, wake: Wake) -> None:
        was_first = self._first() is wake
        self._waiting.pop(wake, None)
        if was_first and (following := self._first()) is not None:
            following()

    def failed(self) -> None:
        self._up, self.failed_at = False, trio.current_time()

    def answered(self) -> None:
        if not self._up:
            self._up, self._tries = True, 0
            self.failed_at = self._tried_at = self._next_at = -math.inf
            while self._waiting:
                self._waiting.popitem(last=False)[0]()

    def _first(self) -> Wake | None:
        return next(iter(self._waiting), None)
