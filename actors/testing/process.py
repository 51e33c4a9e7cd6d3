"""A simulated process: a host in virtual time, which can be killed at any of its writes.

A kill cancels the host and refuses every later write, so its stores hold what SIGKILL would have left.
"""

import math
import random
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import trio

from actors.model.errors import Unavailable
from actors.store.writer import Writer

T = TypeVar("T")

EPOCH_MS = 1_800_000_000_000  # 2027-01-15 08:00 UTC
THREADS_END_WITHIN_S = 30
SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None
"""Where to keep a simulation's stores, so that a sync costs nothing."""

_WRITE = Writer._on_thread
_one_at_a_time = threading.Lock()


class Process:
    """Run the host inside `life`, and give `life` a new scope at each start. Override `write` to inject faults."""

    def __init__(self) -> None:
        self.life = trio.CancelScope()

    @property
    def dead(self) -> bool:
        return self.life.cancel_called

    def kill(self) -> None:
        self.life.cancel()

    def clock(self) -> int:
        return EPOCH_MS + round(trio.current_time() * 1000)

    def write(self, perform: Callable[[], T], is_commit: bool) -> T:
        """Each use of a store's write connection passes through here. `perform` carries it out."""
        if self.dead:
            raise Unavailable("The process is dead.")
        return perform()

    def run_in_virtual_time(self, main: Callable[[], Awaitable[None]], seed: int) -> None:
        """Blocking. The seed fixes Trio's scheduling and `random`. The host must be opened with `inline=True`.

        All that this replaces is put back at the end. Hosts on other threads write as usual meanwhile.
        """
        from unittest.mock import patch  # Not at the top, where every `import actors` would pay for them.

        from trio.testing import MockClock

        own_thread = threading.get_ident()

        def on_thread(writer: Writer, work: Callable[[Any], T], transaction: bool) -> T:
            perform = partial(_WRITE, writer, work, transaction)
            if threading.get_ident() != own_thread:
                return perform()
            if (
                writer._connection.db is None
            ):  # Opening may migrate the store, which is no part of this write.
                self.write(partial(_WRITE, writer, lambda db: None, False), False)
            return self.write(perform, transaction)

        clock = MockClock(autojump_threshold=0)
        with (
            _one_at_a_time,
            patch.object(Writer, "_on_thread", on_thread),
            # Trio keeps these two for test tools, such as Hypothesis, that need a run to be repeatable.
            patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True),
            patch("trio._core._run._r", random.Random(seed)),
        ):
            state = random.getstate()
            random.seed(seed)
            try:
                trio.run(main, clock=clock, instruments=[_RealTimeForThreads(clock)])
            finally:
                random.setstate(state)


async def threads_finished() -> None:
    """Wait for the threads of blocking tools, which a cancellation only abandons."""
    deadline = trio.current_time() + THREADS_END_WITHIN_S
    while _threads_at_work():
        if trio.current_time() > deadline:
            raise TimeoutError(
                f"A blocking tool has not returned {THREADS_END_WITHIN_S} s after its host ended."
            )
        await trio.sleep(0.001)


def _threads_at_work() -> bool:
    return trio.to_thread.current_default_thread_limiter().borrowed_tokens > 0


class _RealTimeForThreads(trio.abc.Instrument):
    """While a thread works the loop looks idle, and the clock would jump to the tool's timeout. So it runs instead."""

    def __init__(self, clock: "trio.testing.MockClock") -> None:
        self._clock = clock

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        working = _threads_at_work()
        if working != bool(self._clock.rate):
            self._clock.rate = 1 if working else 0
            self._clock.autojump_threshold = math.inf if working else 0
