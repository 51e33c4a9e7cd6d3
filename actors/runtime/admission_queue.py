"""New work enters the loop a little at a time.

Trio gives every ready task one step in each pass, so with a thousand turns begun at once, each of a request's
dozen steps waits for a thousand others. Letting a few in with each pass keeps passes short however much waits.
It is no limit on the rate: a loop with little to do makes its passes at once.

Fewer to a pass means smaller batches, which cost more for each turn. So passes are kept very short only while a busy
agent has a quiet neighbour, whose own work does not queue.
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
"""Nothing enters while the stores' threads have more jobs than this, which would hold up the work that has begun."""
QUIET_BELOW = 4
"""An agent is quiet if it had fewer messages than this under way when its last one came."""
NEIGHBOUR_S = 10
"""How long after that message it counts as a neighbour."""
NEIGHBOUR_PASSES = 4
"""How many passes of the loop go by between two entries while there is one."""
NEIGHBOUR_GAP_S = 0.002
"""Fewer go by if they take this long. Streams make passes long, and new turns must still begin as fast as they come."""
URGENT_PASSES = 8
"""How many passes of the loop go by between two entries while something urgent is under way."""


class AdmissionQueue:
    """`backlog` counts the jobs of the stores' threads."""

    def __init__(self, backlog: Gauge | None = None) -> None:
        self._backlog = backlog or Gauge()
        self._lanes = FairQueue[Callable[[], None]]()
        self._wanted = trio.Event()
        self._entered_at = self._quiet_entered_at = -math.inf
        self._quiet: dict[str, float] = {}
        """When each quiet agent had its last message, the latest last."""
        self._urgent = 0

    @property
    def flooded(self) -> bool:
        return len(self._lanes) > FLOOD

    @property
    def has_neighbour(self) -> bool:
        """With many lanes waiting there is no one agent to hold back, and they only take turns."""
        latest = next(reversed(self._quiet.values()), -math.inf)
        return self._lanes.lanes <= PER_PASS and trio.current_time() < latest + NEIGHBOUR_S

    def is_quiet(self, agent: str) -> bool:
        return agent in self._quiet

    def note_message(self, agent: str, under_way: int) -> None:
        self._quiet.pop(agent, None)
        if under_way < QUIET_BELOW:
            self._quiet[agent] = trio.current_time()

    def enter(self, lane: Hashable, go: Callable[[], None], *, quiet: bool = False) -> None:
        """Call `go` in its turn, which is now if work is sparse. It must not raise."""
        now = trio.current_time()
        if quiet:
            is_sparse = self._lanes.lanes <= PER_PASS and now - self._quiet_entered_at >= SPARSE_S
        else:
            is_sparse = not self._lanes and now - self._entered_at >= SPARSE_S
        if is_sparse and self._backlog.value <= BACKLOG_MAX:
            self._entered_at = now
            self._quiet_entered_at = now if quiet else self._quiet_entered_at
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

    async def _spare_neighbour(self) -> None:
        until = trio.current_time() + NEIGHBOUR_GAP_S
        for _ in range(NEIGHBOUR_PASSES):
            if trio.current_time() < until:
                await trio.lowlevel.checkpoint()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            await self._backlog.wait_until_at_most(BACKLOG_MAX)
            await self.give_way()
            if sparing := self.has_neighbour:
                await self._spare_neighbour()
            for _ in range(min(len(self._lanes), 1 if sparing or self.flooded else PER_PASS)):
                go = self._lanes.take()
                go()
            if not self._lanes:
                self._wanted = trio.Event()
