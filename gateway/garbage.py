"""Keeps the garbage collector's pauses short, however many sockets and sessions there are.

A full collection walks every live object, which takes most of a second with 10,000 sockets. So the survivors of a slow
one are frozen, and no later one looks at them. A frozen object is still freed when its last reference goes, but never
if it is part of a cycle. Our own long-lived objects break their cycles as they end. A tool's or a library's may not,
so everything is collected after all if memory doubles while the load does not grow.
"""

import gc
import itertools
import sys
import time
from collections.abc import Callable

import trio

THRESHOLDS = (15_000, 0, 1)
"""Most of a turn's objects are freed before the first is reached. At most about 75,000 are new to a full collection."""
SLOW_S = 0.015
LOOK_EVERY_S = 60
BUSY_S = 0.25
"""A second that takes this much CPU ends with a collection. Python starts one only when allocations outrun frees, so
while sockets come and go at the same rate, unseen objects would pile up for one long pause."""


class Collector:
    """It changes settings of the whole process."""

    def __init__(self) -> None:
        self._began = 0.0
        self._most_load, self._blocks_allowed = -1, 0

    def install(self) -> None:
        gc.freeze()  # All that has been imported.
        gc.set_threshold(*THRESHOLDS)
        gc.callbacks.append(self._freeze_if_slow)

    async def watch(self, load: Callable[[], int]) -> None:
        """`load` counts what memory is rightly spent on."""
        for second in itertools.count(1):
            began = time.thread_time()
            await trio.sleep(1)
            if time.thread_time() - began > BUSY_S:
                gc.collect()
            if second % LOOK_EVERY_S == 0:
                self.look(load())

    def look(self, load: int) -> None:
        if load > self._most_load:
            self._most_load = load
        elif sys.getallocatedblocks() > self._blocks_allowed:
            gc.unfreeze()
            gc.collect()
        else:
            return
        self._blocks_allowed = 2 * sys.getallocatedblocks()

    def _freeze_if_slow(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > SLOW_S:
            gc.freeze()
