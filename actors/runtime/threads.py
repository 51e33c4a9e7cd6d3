"""Where blocking work runs: in bounded pools of our own, or inline under a virtual clock."""

import queue
import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

import outcome
import trio

from actors.runtime.gauge import Gauge

T = TypeVar("T")

_Job = tuple[Callable[[], object], trio.lowlevel.Task, trio.lowlevel.TrioToken]


class Executor(Protocol):
    async def run(self, work: Callable[[], T]) -> T:
        """Run `work`. Once it is submitted, cancellation waits for it and its result is returned."""

    def close(self) -> None: ...


class Pool(Executor):
    """Threads of our own. No tool can use them up, and unlike Trio's they are gone after `close`.

    `backlog` counts the work that is submitted and not done.
    """

    def __init__(self, name: str, size: int, backlog: Gauge) -> None:
        self._name, self._size, self._backlog = f"trioclaw-{name}", size, backlog
        self._jobs = queue.SimpleQueue[_Job | None]()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0

    async def run(self, work: Callable[[], T]) -> T:
        # This is all of `ThreadPoolExecutor` that is needed. Its futures and locks would double the cost of a trip.
        if self._unfinished >= len(self._threads) < self._size:
            name = f"{self._name}_{len(self._threads)}"
            (thread := threading.Thread(target=self._serve, name=name, daemon=True)).start()
            self._threads.append(thread)
        self._jobs.put((work, trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()))
        self._unfinished += 1
        self._backlog.increment()
        try:
            result: T = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
            return result
        finally:
            self._unfinished -= 1
            self._backlog.decrement()

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            work, task, token = job
            token.run_sync_soon(trio.lowlevel.reschedule, task, outcome.capture(work))
            del job, work, task


class Inline(Executor):
    """No threads: an autojumping `MockClock` leaps to the next deadline while a thread works."""

    async def run(self, work: Callable[[], T]) -> T:
        await trio.lowlevel.cancel_shielded_checkpoint()
        try:
            return work()
        finally:
            await trio.lowlevel.cancel_shielded_checkpoint()

    def close(self) -> None:
        pass
