"""A host in an asyncio program whose tools, backends and channels are Trio code. Others need only `open_host`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

import trio

from actors.model.errors import Unavailable
from actors.runtime.guest import enter_in_trio

T = TypeVar("T")
P = ParamSpec("P")


class AsyncioBridge:
    """Every async method of a host, and of what it returns, goes through `call`. Cancellation is passed on."""

    def __init__(self) -> None:
        self._running: tuple[trio.lowlevel.TrioToken, trio.Nursery] | None = None

    @asynccontextmanager
    async def open(self, opening: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Pass `open_host(...)` as `opening`. However the block ends, the host has closed when it is left."""
        self._loop = asyncio.get_running_loop()
        async with enter_in_trio(self._serving(opening), linked=False) as value:
            yield value

    @asynccontextmanager
    async def _serving(self, opening: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        async with opening as value, trio.open_nursery() as nursery:
            self._running = (trio.lowlevel.current_trio_token(), nursery)
            try:
                yield value
            finally:
                self._running = None
            nursery.cancel_scope.cancel()

    async def call(self, function: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Await a Trio function from asyncio. Raises `Unavailable` once the host has closed."""
        result, scope = Future[T](), trio.CancelScope()
        result.set_running_or_notify_cancel()
        gone = Unavailable("The host has closed. Its runs go on when it is next opened.")

        async def work() -> None:
            try:
                with scope:
                    result.set_result(await function(*args, **kwargs))
            except Exception as error:  # noqa: BLE001 - it is raised again on the asyncio side
                result.set_exception(error)
            finally:
                if not result.done():
                    result.set_exception(gone)

        def start() -> None:
            if self._running is None:
                result.set_exception(gone)
            else:
                self._running[1].start_soon(work)

        if (running := self._running) is None or not _soon(running[0], start):
            raise gone
        try:
            return await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            _soon(running[0], scope.cancel)
            raise

    async def call_plain(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method that is not async, in a Trio task on the host's thread."""

        async def work() -> T:
            return function(*args, **kwargs)

        return await self.call(work)

    async def iterate(self, items: AsyncIterator[T]) -> AsyncIterator[T]:
        """Read a Trio iterator, such as `Run.events()`, from asyncio."""
        with suppress(StopAsyncIteration):
            while True:
                yield await self.call(items.__anext__)

    async def in_asyncio(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await an asyncio coroutine from the Trio side, such as from a tool or a backend."""
        future, done = asyncio.run_coroutine_threadsafe(coroutine, self._loop), trio.Event()
        future.add_done_callback(partial(_soon, trio.lowlevel.current_trio_token(), done.set))
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()


def _soon(token: trio.lowlevel.TrioToken, work: Callable[[], object], _: object = None) -> bool:
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(work)
        return True
    return False
