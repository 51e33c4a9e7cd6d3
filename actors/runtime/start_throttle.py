"""Turns give way to acknowledgements.

Asking the model is most of a turn's work, and a sender who waits for an acknowledgement would queue behind it at each
of a dozen steps. So while any is awaited, turns begin their work only now and then, and none is held for long.
Those that are held to the end go together, which at saturation is also the cheapest way to run them.

That would stall a quiet agent. While there is one, its turns are not held, and the others' go through the admission
queue instead.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from actors.runtime.admission_queue import AdmissionQueue
from actors.runtime.fair_queue import FairQueue

GAP_S = 0.02
"""A held turn is released this often. Otherwise a slow disk, on which an acknowledgement is always awaited, would
hold every turn for the whole of `HOLD_MAX_S`."""
HOLD_MAX_S = 0.25


class StartThrottle:
    def __init__(self, admission_queue: AdmissionQueue) -> None:
        self._admission_queue = admission_queue
        self._lanes = FairQueue[trio.Event]()
        self._due: deque[float] = deque()
        """When each hold ends. The lanes decide which turn is released at each of these times."""
        self._awaited = 0
        self._started_at = -math.inf
        self._changed = trio.Event()

    @contextmanager
    def acknowledging(self) -> Iterator[None]:
        self._awaited += 1
        try:
            yield
        finally:
            self._awaited -= 1
            if self._lanes and not self._awaited:
                self._changed.set()

    async def wait(self, agent: str, recovering: bool) -> None:
        lane, queue = (agent, recovering), self._admission_queue
        if queue.has_neighbour:
            if not queue.is_quiet(agent):
                queue.enter((lane, "start"), (entered := trio.Event()).set)
                await entered.wait()
        elif self._awaited or self._lanes:
            if not self._lanes:
                self._changed.set()
            released = trio.Event()
            self._lanes.add(lane, released)
            self._due.append(trio.current_time() + HOLD_MAX_S)
            await released.wait()

    async def run(self) -> None:
        while True:
            if trio.current_time() < (next_at := self._next_at()):
                self._changed = trio.Event()
                with trio.move_on_at(next_at):
                    await self._changed.wait()
                continue
            self._lanes.take().set()
            self._due.popleft()
            self._started_at = trio.current_time()
            await self._admission_queue.give_way()
            if self._admission_queue.flooded or (self._due and self._due[0] > self._started_at):
                await trio.lowlevel.checkpoint()

    def _next_at(self) -> float:
        if not self._lanes:
            return math.inf
        return min(self._due[0], self._started_at + GAP_S) if self._awaited else -math.inf
