"""New work enters the loop a little at a time.

Trio gives every ready task one step in each pass, so with a thousand turns begun at once, each of a request's
dozen steps waits for a thousand others. Letting a few in with each pass keeps passes short however much waits.
It is no limit on the rate: a loop with little to do makes its passes at once.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable

import trio

from actors.runtime.threads import Executor

PER_PASS = 4
FLOOD = 512
"""With more than this waiting, one enters a pass: a prompt stop then matters more than a tenth of the speed."""
SPARSE_S = 0.001
BACKLOG_MAX = 12
"""Of the stores' threads. A thousand agents that went in step would close each other's stores at every step."""


class Turnstile:
    """Those that wait stand in lanes, and the lanes take turns."""

    def __init__(self, *pools: Executor) -> None:
        self._pools = pools
        self._lanes: OrderedDict[Hashable, deque[Callable[[], None]]] = OrderedDict()
        self._waiting = 0
        self._wanted = trio.Event()
        self._entered_at = -math.inf

    def enter(self, lane: Hashable, go: Callable[[], None]) -> None:
        """Call `go` in its turn, which is now if work is sparse. It must not raise."""
        now = trio.current_time()
        if not self._lanes and now - self._entered_at >= SPARSE_S and not self._stores_behind():
            self._entered_at = now
            go()
        else:
            self._lanes.setdefault(lane, deque()).append(go)
            self._waiting += 1
            self._wanted.set()

    def _stores_behind(self) -> bool:
        return sum(pool.backlog for pool in self._pools) > BACKLOG_MAX

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            while self._stores_behind():  # noqa: ASYNC110 - an event would cost every hop
                await trio.sleep(SPARSE_S * 5)
            for _ in range(1 if self._waiting > FLOOD else PER_PASS):
                if self._lanes:
                    name, lane = self._lanes.popitem(last=False)
                    go = lane.popleft()
                    self._waiting -= 1
                    if lane:
                        self._lanes[name] = lane
                    go()
            if not self._lanes:
                self._wanted = trio.Event()
