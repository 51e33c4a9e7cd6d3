"""New work enters the loop a little at a time.

Trio gives every ready task one step in each pass, so with a thousand turns begun at once, each of a request's
dozen steps waits for a thousand others. Letting a few in with each pass keeps passes short however much waits.
It is no limit on the rate: a loop with little to do makes its passes at once.

Fewer to a pass means smaller batches, which cost more for each turn. So the passes are kept very short only while an
agent with a long queue has a neighbour with none.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import trio

from actors.runtime.fair_queue import FairQueue
from actors.runtime.gauge import Gauge

PER_PASS = 4
FLOOD = 512
"""With more than this waiting, only one enters in each pass. It costs a tenth of the speed and keeps stops prompt."""
SPARSE_S = 0.001
"""Work that arrives at least this long after the last does not queue."""
BACKLOG_MAX = 12
"""Nothing enters while the stores' threads have more jobs than this, or they would hold up the work that has begun."""
LONG_LANE = 8
NEIGHBOUR_S = 10
"""How long an agent counts as a neighbour after its last message."""
NEIGHBOUR_PASSES = 3
"""How many passes go by between two entries from a long queue while there is a neighbour."""
URGENT_PASSES = 8
"""How many passes of the loop go by between two entries while something urgent is under way."""


class AdmissionQueue:
    """`backlog` counts the jobs of the stores' threads."""

    def __init__(self, backlog: Gauge | None = None) -> None:
        self._backlog = backlog or Gauge()
        self._lanes = FairQueue[Callable[[], None]]()
        self._wanted = trio.Event()
        self._entered_at = self._neighbour_until = -math.inf
        self._urgent = 0

    @property
    def flooded(self) -> bool:
        return len(self._lanes) > FLOOD

    @property
    def has_neighbour(self) -> bool:
        """Whether a long queue is being held back for the sake of an agent that has none."""
        return self._is_long and trio.current_time() < self._neighbour_until

    @property
    def _is_long(self) -> bool:
        return len(self._lanes) > LONG_LANE * self._lanes.lanes

    def enter(self, lane: Hashable, go: Callable[[], None]) -> None:
        """Call `go` in its turn, which is now if work is sparse. It must not raise."""
        now = trio.current_time()
        if not self._lanes and now - self._entered_at >= SPARSE_S and self._backlog.value <= BACKLOG_MAX:
            self._entered_at = now
            go()
        else:
            if self._is_long and not self._lanes.has(lane):
                self._neighbour_until = now + NEIGHBOUR_S
            self._lanes.add(lane, go)
            self._wanted.set()

    @contextmanager
    def urgent(self) -> Iterator[None]:
        """Wrap a stop or a health check in this, so that the loop's passes carry less other work meanwhile."""
        self._urgent += 1
        try:
            yield
        finally:
            self._urgent -= 1

    async def give_way(self) -> None:
        """Let urgent work go first. This counts passes and not time, so urgent work that is stuck idles no core."""
        for _ in range(URGENT_PASSES):
            if self._urgent:
                await trio.lowlevel.checkpoint()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            await self._backlog.wait_until_at_most(BACKLOG_MAX)
            await self.give_way()
            if sparing := self.has_neighbour:
                for _ in range(NEIGHBOUR_PASSES):
                    await trio.lowlevel.checkpoint()
            for _ in range(min(len(self._lanes), 1 if sparing or self.flooded else PER_PASS)):
                go = self._lanes.take()
                go()
            if not self._lanes:
                self._wanted = trio.Event()
