"""The Timers actor: one sleeper for all of an agent's timers.

A timer is a row, written in the transaction that needs it. This actor hears of each from the Writer, and fires it when
it is due. Firing changes no row: the timer stays until its owner clears or replaces it, so one that fires just before a
crash fires again after it.
"""

import heapq
import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import get_args

import trio

from actors.model.change import Committed
from actors.model.dates import WallClock
from actors.model.timers import Timer, TimerName
from actors.model.value import Value
from actors.runtime.mailbox import Mailbox

CHECK_DATE_EVERY_S = 30
"""The date can jump, and nothing announces that. So a timer that goes by the date sleeps for no longer than this."""


class Postpone(Value, frozen=True):
    """Fire this timer, which has fired already, again at `until` on Trio's clock. Its row does not change."""

    timer: Timer
    until: float


class FireAgain(Value, frozen=True):
    """The owner of `key` has restarted, and may have lost what was fired at it."""

    key: str


class _Armed:
    __slots__ = ("at", "fired", "timer")

    def __init__(self, timer: Timer) -> None:
        self.timer, self.at, self.fired = timer, math.inf, False


class Timers:
    """`load` reads all timers from the store. `fire` posts a timer to its owner, and must not raise."""

    def __init__(
        self, clock: WallClock, load: Callable[[], Awaitable[Sequence[Timer]]], fire: Callable[[Timer], None]
    ) -> None:
        self.mailbox = Mailbox[Committed | Postpone | FireAgain]("The timers")
        self._clock, self._load, self._fire = clock, load, fire
        self._armed: dict[tuple[str, TimerName], _Armed] = {}
        self._heap: list[tuple[float, int, _Armed]] = []
        """An entry is stale if its time is no longer that of its timer."""
        self._tiebreak = itertools.count()

    async def run(self, surveyed: list[Timer] | None = None) -> None:
        """`surveyed` are the stored timers, if they have just been read."""
        stored = await self._load() if surveyed is None else surveyed
        earlier, self._armed, self._heap = self._armed, {}, []
        for timer in stored:
            known = earlier.get((timer.key, timer.name))
            if known is not None and known.timer == timer:
                # After a restart of this actor alone, a duration is still measured from when it was set.
                self._arm(timer, 0 if known.fired else known.at - trio.current_time())
            else:
                self._arm(timer, self._left_by_date_s(timer))
        while True:
            message = await self.mailbox.receive(self._heap[0][0] if self._heap else math.inf)
            while message is not None:
                self._handle(message)
                message = self.mailbox.take()
            self._fire_due()

    def _handle(self, message: Committed | Postpone | FireAgain) -> None:
        match message:
            case Committed():
                for timer in message.timers_cleared:
                    self._disarm(timer)
                for timer in message.timers_set:
                    length_ms = timer.length_ms
                    self._arm(timer, self._left_by_date_s(timer) if length_ms is None else length_ms / 1000)
            case Postpone(timer, until):
                armed = self._armed.get((timer.key, timer.name))
                if armed is not None and armed.timer == timer and armed.fired:
                    self._schedule(armed, min(armed.at, until))
            case FireAgain(key):
                for name in get_args(TimerName):
                    if (armed := self._armed.get((key, name))) is not None and armed.fired:
                        self._schedule(armed, -math.inf)

    def _left_by_date_s(self, timer: Timer) -> float:
        """A duration is never longer than it was set to be, even if the date was set back since."""
        longest_ms = CHECK_DATE_EVERY_S * 1000 if timer.length_ms is None else timer.length_ms
        return min(timer.due_at - self._clock(), longest_ms) / 1000

    def _arm(self, timer: Timer, after_s: float) -> None:
        self._disarm(timer)
        armed = self._armed[timer.key, timer.name] = _Armed(timer)
        self._schedule(armed, trio.current_time() + max(after_s, 0))

    def _disarm(self, timer: Timer) -> None:
        if (armed := self._armed.pop((timer.key, timer.name), None)) is not None:
            armed.at = math.inf

    def _schedule(self, armed: _Armed, at: float) -> None:
        armed.at = at
        if len(self._heap) > 2 * len(self._armed) + 64:
            self._heap = [entry for entry in self._heap if entry[0] == entry[2].at]
            heapq.heapify(self._heap)
        if at < math.inf:
            heapq.heappush(self._heap, (at, next(self._tiebreak), armed))

    def _fire_due(self) -> None:
        now = trio.current_time()
        while self._heap and self._heap[0][0] <= now:
            at, _, armed = heapq.heappop(self._heap)
            if at != armed.at:
                continue
            if armed.timer.length_ms is None and self._clock() < armed.timer.due_at:
                self._arm(armed.timer, self._left_by_date_s(armed.timer))
            else:
                armed.at, armed.fired = math.inf, True
                self._fire(armed.timer)
