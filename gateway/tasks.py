"""Tasks that last as long as a block, and work that tasks share."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import trio

T = TypeVar("T")


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """A nursery that is cancelled when the block ends, and that raises a lone exception as itself."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def child_nursery(parent: trio.Nursery) -> trio.Nursery:
    """A nursery that lasts until it is cancelled, or `parent` is."""

    async def hold(task_status: trio.TaskStatus[trio.Nursery]) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started(nursery)
            await trio.sleep_forever()

    child: trio.Nursery = await parent.start(hold)
    return child


class SharedResult(Generic[T]):
    """One caller at a time makes it, for all who want it. If that one is cancelled, the next takes over."""

    def __init__(self) -> None:
        self._result: T
        self._begun_at = -math.inf
        self._making: trio.Event | None = None

    async def get(self, make: Callable[[], Awaitable[T]], max_age_s: float) -> T:
        """One whose making began less than `max_age_s` before this call."""
        oldest = trio.current_time() - max_age_s
        while self._begun_at <= oldest:
            if self._making is not None:
                await self._making.wait()
                continue
            began, self._making = trio.current_time(), trio.Event()
            try:
                self._result, self._begun_at = await make(), began
                break
            finally:
                self._making.set()
                self._making = None
        return self._result
