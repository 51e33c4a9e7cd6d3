"""Running code that may be written for Trio or for asyncio, which is what `AsyncioBridge` is given.

Only running it can tell which it is, and it cannot be run twice. So it stays in its Trio task, where Trio code works
as ever. While it runs, a stand-in is asyncio's current task, and any asyncio future that it awaits is waited for.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

import trio

T = TypeVar("T")


class _StandIn(asyncio.Future[None]):
    """As much of an `asyncio.Task` as timeouts and task groups use."""

    def __init__(self) -> None:
        super().__init__()
        self._awaited: asyncio.Future[Any] | None = None
        self._requests = 0
        self._undelivered = False
        self._stopped = False

    def get_name(self) -> str:
        return "trioclaw"

    def cancel(self, msg: Any = None) -> bool:
        self._requests += 1
        if self._awaited is None or not self._awaited.cancel(msg):
            self._undelivered = True
        return not self.done()

    def cancelling(self) -> int:
        return self._requests

    def uncancel(self) -> int:
        self._requests = max(0, self._requests - 1)
        if not self._requests:
            self._undelivered = False
        return self._requests

    async def wait(self, future: asyncio.Future[Any] | None) -> None:
        """Do what an asyncio task does when its coroutine yields `future`. Trio's cancellation is passed on once."""
        if future is None:
            future = self.get_loop().create_future()
            future.set_result(None)
        future._asyncio_future_blocking = False
        waiter, self._awaited = trio.lowlevel.current_task(), future
        if self._undelivered and future.cancel():
            self._undelivered = False
        future.add_done_callback(lambda _: trio.lowlevel.reschedule(waiter))
        await trio.lowlevel.wait_task_rescheduled(self._stop)
        self._awaited = None
        if self._undelivered:
            self._undelivered = False
            raise asyncio.CancelledError

    def _stop(self, _: object) -> trio.lowlevel.Abort:
        if not self._stopped:
            self._stopped = True
            self.cancel()
        return trio.lowlevel.Abort.FAILED


async def in_either(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine` in a task of the guest run."""
    if asyncio.current_task() is not None:  # One tool has called another.
        return await coroutine
    task = _StandIn()
    try:
        result = await _drive(coroutine, task)
    except asyncio.CancelledError:
        await trio.lowlevel.checkpoint_if_cancelled()
        raise RuntimeError("An asyncio future was cancelled, but not by the host.") from None
    finally:
        task.set_result(None)
    if task.cancelling():
        await trio.lowlevel.checkpoint_if_cancelled()  # The code has swallowed its cancellation.
    return result


async def _drive(coroutine: Coroutine[Any, Any, T], task: Any) -> T:
    resume: Callable[[Any], Any] = coroutine.send
    value: Any = None
    while True:
        # These two are asyncio's documented way to implement a task, in spite of their names.
        asyncio._enter_task(task.get_loop(), task)
        try:
            yielded = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            asyncio._leave_task(task.get_loop(), task)
        is_asyncio = yielded is None or asyncio.isfuture(yielded)
        waiting: Awaitable[Any] = task.wait(yielded) if is_asyncio else _pass_to_trio(yielded)
        try:
            resume, value = coroutine.send, await waiting
        except BaseException as error:  # noqa: BLE001 - it is the coroutine's to handle
            resume, value = coroutine.throw, error


@types.coroutine
def _pass_to_trio(message: object) -> Generator[object, Any, Any]:
    return (yield message)
