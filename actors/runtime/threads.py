"""Where blocking work runs: in bounded pools of our own, or inline under a virtual clock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import trio

from actors.runtime.gauge import Gauge

T = TypeVar("T")


class Executor(Protocol):
    async def run(self, work: Callable[[], T]) -> T:
        """Run `work`. Once it is submitted, cancellation waits for it and its result is returned."""

    def close(self) -> None: ...


class Pool(Executor):
    """Threads of our own. No tool can use them up, and unlike Trio's they are gone after `close`.

    `backlog` counts the work that is submitted and not done.
    """

    def __init__(self, name: str, size: int, backlog: Gauge) -> None:
        self._backlog = backlog
        self._threads = ThreadPoolExecutor(size, f"trioclaw-{name}")

    async def run(self, work: Callable[[], T]) -> T:
        task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
        future = self._threads.submit(work)
        future.add_done_callback(lambda _: token.run_sync_soon(trio.lowlevel.reschedule, task))
        self._backlog.increment()
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        self._backlog.decrement()
        return future.result()

    def close(self) -> None:
        self._threads.shutdown()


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
