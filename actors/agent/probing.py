"""The turns that wait for one provider find out together whether it is back.

While it is down, the turns queue, and only the first may try, at intervals that grow. One that fails goes to
the back, so a message that the provider always fails on holds up no other. Any answer lets them all go.

A session in the queue needs no actor: it is woken by firing its `retry` timer again.
"""

import math
import random
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import trio

from actors.agent.timers import Postpone
from actors.core.session.recovery import OUTAGE_BACKOFF_S, outage_backoff_s
from actors.model.runtime_commands import ProbeAllowed, ProbeFailed
from actors.model.timers import Timer
from actors.model.value import Value

LAST_TRY_GAP_S = 5
"""A turn whose wait has run out does not queue for its last try. Such tries are at least this far apart."""

Waker = Callable[[], None]


def jitter() -> float:
    """A factor for a pause, so that turns that failed together do not return together."""
    return random.uniform(0.75, 1.25)


class ProbeQueue:
    """The queue for one model and its fallbacks. All of a host's agents that use them share it."""

    def __init__(self) -> None:
        self.failed_at = -math.inf
        """When a try last failed. Minus infinity if the model has answered since."""
        self._up = False
        self._tries = 0
        self._tried_at = self._next_at = -math.inf
        self._waiting: OrderedDict[Waker, None] = OrderedDict()

    @property
    def known_down(self) -> bool:
        return trio.current_time() - self.failed_at < 2 * OUTAGE_BACKOFF_S[-1]

    def claim(self, wake: Waker, *, last_try: bool) -> float | None:
        """Return None if the caller may try now, or else the time to ask again. `wake` may be called sooner."""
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
            self._tried_at, self._next_at = now, now + outage_backoff_s(self._tries) * jitter()
        self.leave(wake)
        return None

    def leave(self, wake: Waker) -> None:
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
            self.dissolve()

    def dissolve(self) -> None:
        """Wake all who wait. Each asks again, of the queue that its models have by then."""
        while self._waiting:
            wake, _ = self._waiting.popitem(last=False)
            wake()

    def _first(self) -> Waker | None:
        return next(iter(self._waiting), None)


class _Place(Value, frozen=True):
    queue: ProbeQueue
    wake: Waker
    since: float


class Probing:
    """The places of one agent's sessions in those queues. `postpone` posts to the agent's Timers."""

    def __init__(self, postpone: Callable[[Postpone], None]) -> None:
        self._postpone = postpone
        self._places: dict[str, _Place] = {}

    def ask(self, queue: ProbeQueue, retry: Timer, *, last_try: bool) -> ProbeAllowed | ProbeFailed | None:
        """The answer for the session whose `retry` timer has fired. With None, that timer will fire again."""
        place = self._places.get(retry.key)
        if place is None or place.queue is not queue:
            self.leave(retry.key)
            wake = partial(self._postpone, Postpone(retry, -math.inf))
            place = self._places[retry.key] = _Place(queue, wake, trio.current_time())
        if last_try and queue.failed_at >= place.since:
            return ProbeFailed()
        ask_again_at = queue.claim(place.wake, last_try=last_try)
        if ask_again_at is None:
            return ProbeAllowed()
        self._postpone(Postpone(retry, ask_again_at))
        return None

    def leave(self, key: str) -> None:
        if (place := self._places.pop(key, None)) is not None:
            place.queue.leave(place.wake)

    def leave_all(self) -> None:
        """Give up all of this agent's places: an abandoned one would hold up the other agents' sessions behind it."""
        for key in list(self._places):
            self.leave(key)
