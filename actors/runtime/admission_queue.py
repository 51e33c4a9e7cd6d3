"""New work enters the loop a little at a time.

Trio gives every ready task one step in each pass, so with a thousand turns begun at once, each of a request's
dozen steps waits for a thousand others. Letting a few in with each pass keeps passes short however much waits.
It is no limit on the rate: a loop with little to do makes its passes at once.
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
"""Nothing enters while the stores' threads have more jobs than this.

A host keeps only so many connections open. If a thousand agents all began work at once, each would have its
connection closed by the others between any two of its steps.
"""
URGENT_PASSES = 8
"""How many passes of the loop go by between two entries while something urgent is under way."""


class AdmissionQueue:
    """`backlog` counts the jobs of the stores' threads."""

    def __init__(self, backlog: Gauge | None = None) -> None:
        self._backlog = backlog or Gauge()
        self._lanes = FairQueue[Callable[[], None]]()
        self._wanted = trio.Event()
        self._entered_at = -math.inf
        self._urgent = 0

    @property
    def flooded(self) -> bool:
        return len(self._lanes) > FLOOD

    def enter(self, lane: Hashable, go: Callable[[], None]) -> None:
        """Call `go` in its turn, which is now if work is sparse. It must not raise."""
        now = trio.current_time()
        if not self._lanes and now - self._entered_at >= SPARSE_S and self._backlog.value <= BACKLOG_MAX:
            self._entered_at = now
            go()
        else:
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
            for _ in range(min(len(self._lanes), 1 if self.flooded else PER_PASS)):
                go = self._lanes.take()
                go()
            if not self._lanes:
                self._wanted = trio.Event()
