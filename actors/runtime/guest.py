"""Trio as a guest of an asyncio loop, and calls from either to the other.

Both run on one thread and take turns, so plain methods and shared objects need no care. A thread can have only one
Trio run, so all who need it share it: it starts with the first and has ended when the last has left.

A call that crosses runs in a task of the other side. Cancelling the caller cancels that task, and waits for it.
"""

import asyncio
import functools
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context, copy_context
from typing import Any, Generic, ParamSpec, TypeVar

import trio

T = TypeVar("T")
P = ParamSpec("P")


class _End(asyncio.Future[Any]):
    """A future that refuses cancellation. asyncio then raises it in the waiting task once the future is done."""

    def __init__(self, on_cancel: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._on_cancel = on_cancel

    def cancel(self, msg: Any = None) -> bool:
        self._on_cancel()
        return False


class _Guest:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.users = 0
        self.stop = trio.Event()
        self.ended = _End()
        on_interrupt = signal.getsignal(signal.SIGINT)
        Context().run(  # The run outlives its first user, and must not keep that one's context variables.
            trio.lowlevel.start_guest_run,
            self.stop.wait,
            run_sync_soon_threadsafe=self.loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=self.loop.call_soon,
            done_callback=self._end,
            host_uses_signal_set_wakeup_fd=True,
        )
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)  # Ctrl-C is the application's to handle.

    def _end(self, outcome: Any) -> None:
        _thread.guest = None
        self.ended.set_result(None)
        outcome.unwrap()


class _Thread(threading.local):
    guest: _Guest | None = None


_thread = _Thread()


def is_guest() -> bool:
    """Whether this thread's Trio run is the guest of an asyncio loop."""
    return _thread.guest is not None


@asynccontextmanager
async def _trio_running() -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    while (guest := _thread.guest) is not None and guest.loop is loop and guest.stop.is_set():
        await guest.ended
    if guest is None:
        guest = _thread.guest = _Guest()
    elif guest.loop is not loop:
        raise RuntimeError(
            "A host is still open on another asyncio loop of this thread. Close that one first."
        )
    guest.users += 1
    try:
        yield
    finally:
        guest.users -= 1
        if not guest.users:
            guest.stop.set()
            await guest.ended


class _TrioTask(Generic[T]):
    """A Trio task that asyncio code starts and waits for."""

    def __init__(
        self, function: Callable[[], Awaitable[T]], context: Context, nursery: trio.Nursery | None = None
    ) -> None:
        self.scope = trio.CancelScope()
        self.ended = _End(self.scope.cancel)
        self.error: BaseException | None = None
        self._returned = False
        if nursery is None:
            trio.lowlevel.spawn_system_task(self._run, function, context=context)
        else:
            context.run(nursery.start_soon, self._run, function)

    async def _run(self, function: Callable[[], Awaitable[T]]) -> None:
        try:
            with self.scope:
                self._value, self._returned = await function(), True
        except trio.Cancelled:
            raise
        except BaseException as error:  # noqa: BLE001 - `result` raises it again
            self.error = error
        finally:
            self.ended.set_result(None)

    async def result(self) -> T:
        await self.ended
        if self.error is not None:
            raise self.error
        if not self._returned:  # Its nursery was cancelled.
            raise asyncio.CancelledError
        return self._value


async def in_trio(
    function: Callable[[], Awaitable[T]], context: Context | None = None, nursery: trio.Nursery | None = None
) -> T:
    """Await Trio code from either side. From asyncio it runs in a copy of `context`, or else of the caller's.

    As a task of `nursery` it is under that one's deadlines and cancellation.
    """
    if trio.lowlevel.in_trio_task():
        return await function()
    async with _trio_running():
        return await _TrioTask(
            function, copy_context() if context is None else context.copy(), nursery
        ).result()


def on_trio(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Mark a Trio function that a user's asyncio code may come to await."""

    @functools.wraps(function)
    async def from_either_side(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_trio(functools.partial(function, *args, **kwargs))

    return from_either_side


@asynccontextmanager
async def enter_in_trio(opening: AbstractAsyncContextManager[T], *, linked: bool = True) -> AsyncIterator[T]:
    """Enter a Trio context manager from asyncio. It has been left by the time that the block is.

    If `linked`, it is as if the block were inside it: a failure of either cancels the other.
    """
    opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    leave, block, interrupted = trio.Event(), asyncio.current_task(), False
    assert block is not None

    async def hold() -> None:
        async with opening as value:
            opened.set_result(value)
            await leave.wait()

    def interrupt(_: object) -> None:
        nonlocal interrupted
        if linked and not leave.is_set():
            interrupted = block.cancel()

    async with _trio_running():
        holder = _TrioTask(hold, copy_context())
        try:
            await asyncio.wait([opened, holder.ended], return_when=asyncio.FIRST_COMPLETED)
            if not holder.ended.done():
                holder.ended.add_done_callback(interrupt)
                yield opened.result()
        except BaseException:
            if linked:
                holder.scope.cancel()
            raise
        finally:
            leave.set()
            if interrupted:
                block.uncancel()
            await holder.ended
            if holder.error is not None:
                raise holder.error


async def in_asyncio(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await asyncio code from a task of the guest, in a copy of that task's context."""
    # Not create_task: an eager task factory would run the first step here, inside the Trio task.
    task = asyncio.Task(coroutine, loop=asyncio.get_running_loop())
    waiter, cancelled = trio.lowlevel.current_task(), False

    def cancel(_: object) -> trio.lowlevel.Abort:
        nonlocal cancelled
        cancelled = task.cancel()
        return trio.lowlevel.Abort.FAILED

    task.add_done_callback(lambda _: trio.lowlevel.reschedule(waiter))
    await trio.lowlevel.wait_task_rescheduled(cancel)
    if task.cancelled() or (cancelled and task.exception() is None):
        await trio.lowlevel.checkpoint_if_cancelled()  # Also if the code has swallowed its cancellation.
    if task.cancelled():
        raise RuntimeError("The asyncio task was cancelled, but not by the host.")
    return task.result()
