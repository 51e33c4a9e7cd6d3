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
from actors.runtime.threads import Executor

PER_PASS = 4
FLOOD = 512
"""With more than this waiting, one enters a pass: a prompt stop then matters more than a tenth of the speed."""
SPARSE_S = 0.001
BACKLOG_MAX = 12
"""Of the stores' threads. A thousand agents that went in step would close each other's stores at every step."""
URGENT_PASSES = 8
"""Between two entries, while something urgent is under way."""


class AdmissionQueue:
    def __init__(self, *pools: Executor) -> None:
        self._pools = pools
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
        if not self._lanes and now - self._entered_at >= SPARSE_S and not self._stores_behind():
            self._entered_at = now
            go()
        else:
            self._lanes.add(lane, go)
            self._wanted.set()

    @contextmanager
    def urgent(self) -> Iterator[None]:
        """Around a stop or a health check: the passes that it needs carry less other work."""
        self._urgent += 1
        try:
            yield
        finally:
            self._urgent -= 1

    async def give_way(self) -> None:
        """It waits for passes and not for time, so something urgent that is stuck leaves no core idle."""
        for _ in range(URGENT_PASSES):
            if self._urgent:
                await trio.lowlevel.checkpoint()

    def _stores_behind(self) -> bool:
        return sum(pool.backlog for pool in self._pools) > BACKLOG_MAX

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            while self._stores_behind():  # noqa: ASYNC110 - an event would cost every hop
                await trio.sleep(SPARSE_S * 5)
            await self.give_way()
            for _ in range(min(len(self._lanes), 1 if self.flooded else PER_PASS)):
                self._lanes.take()()
            if not self._lanes:
                self._wanted = trio.Event()
