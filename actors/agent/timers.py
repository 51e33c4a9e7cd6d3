"""The Timers actor: one sleeper for all of an agent's timers.

A timer is a row, written in the transaction that needs it. This actor hears of each from the Writer, and fires it when
it is due. Firing changes no row: the timer stays until its owner clears or replaces it, so one that fires just before a
crash fires again after it.

There may be a timer for each of a hundred thousand parked turns. So of those that go by the date, only the soonest are
held in memory, and more are read as those are cleared.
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

DATED_PAGE = 1000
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
    """`load` reads the durations, and a page of dated timers. `fire` posts a timer to its owner, and must not raise."""

    def __init__(
        self, clock: WallClock, load: Callable[[], Awaitable[Sequence[Timer]]], fire: Callable[[Timer], None]
    ) -> None:
        self.mailbox = Mailbox[Committed | Postpone | FireAgain]("The timers")
        self._clock, self._load, self._fire = clock, load, fire
        self._armed: dict[tuple[str, TimerName], _Armed] = {}
        self._heap: list[tuple[float, int, _Armed]] = []
        """An entry is stale if its time is no longer that of its timer."""
        self._tiebreak = itertools.count()
        self._dated = 0
        self._horizon = math.inf
        """Dated timers that are due after this are left in the store."""

    async def run(self, surveyed: list[Timer] | None = None) -> None:
        """`surveyed` is what `load` would give, if that has just been read."""
        self._take_stored(await self._load() if surveyed is None else surveyed, fire_again=True)
        while True:
            message = await self.mailbox.receive(self._heap[0][0] if self._heap else math.inf)
            while message is not None:
                self._handle(message)
                message = self.mailbox.take()
            self._fire_due()
            if self._dated > 2 * DATED_PAGE or (self._horizon < math.inf and self._dated <= DATED_PAGE // 2):
                self._take_stored(await self._load(), fire_again=False)

    def _take_stored(self, stored: Sequence[Timer], *, fire_again: bool) -> None:
        """A timer that is armed already keeps its time, so a duration is still measured from when it was set."""
        dated = sorted((timer for timer in stored if timer.length_ms is None), key=lambda timer: timer.due_at)
        self._horizon = dated[DATED_PAGE - 1].due_at if len(dated) >= DATED_PAGE else math.inf
        earlier, self._armed, self._heap, self._dated = self._armed, {}, [], 0
        for timer in [timer for timer in stored if timer.length_ms is not None] + dated[:DATED_PAGE]:
            known = earlier.get((timer.key, timer.name))
            if known is None or known.timer != timer:
                self._arm(timer, self._left_by_date_s(timer))
            elif known.fired and fire_again:
                self._arm(timer, 0)
            else:
                self._arm(timer, known.at - trio.current_time())
                self._armed[timer.key, timer.name].fired = known.fired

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
        if timer.length_ms is None:
            if timer.due_at > self._horizon:
                return
            self._dated += 1
        armed = self._armed[timer.key, timer.name] = _Armed(timer)
        self._schedule(armed, trio.current_time() + max(after_s, 0))

    def _disarm(self, timer: Timer) -> None:
        if (armed := self._armed.pop((timer.key, timer.name), None)) is not None:
            armed.at = math.inf
            if armed.timer.length_ms is None:
                self._dated -= 1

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
