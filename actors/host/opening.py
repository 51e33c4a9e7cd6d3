"""The public `open_host` and `open_mcp`, which work in Trio and in asyncio."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import ParamSpec, TypeVar

import trio

from actors.host import lifetime
from actors.host.borrowed_task import in_either
from actors.host.crossing import Crossing
from actors.runtime.guest import enter_in_trio, in_asyncio, is_guest
from actors.tools import mcp

T = TypeVar("T")
P = ParamSpec("P")


def _from_either_side(
    opener: Callable[P, AbstractAsyncContextManager[T]],
) -> Callable[P, AbstractAsyncContextManager[T]]:
    """The result has the signature and the docstring of `opener`."""

    @asynccontextmanager
    @functools.wraps(opener)
    async def opening(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        in_trio = trio.lowlevel.in_trio_task()
        if in_trio and not is_guest():
            async with opener(*args, **kwargs) as value:
                yield value
            return
        # Only `AsyncioBridge` enters it in a task of the guest, and its users' code may be of either kind.
        crossing = Crossing(in_either if in_trio else in_asyncio)
        given = inspect.signature(opener).bind(*args, **kwargs)
        crossing.take_in_parts(given.arguments)
        inner = opener(*given.args, **given.kwargs)
        async with inner if in_trio else enter_in_trio(inner) as value:
            yield crossing.outward(value)

    return opening


open_host = _from_either_side(lifetime.open_host)
open_mcp = _from_either_side(mcp.open_mcp)
