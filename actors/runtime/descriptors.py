"""Open files. Running out of them is our own shortage: it passes, and is no reason for a turn to fail."""

import errno
import os
import random
import resource
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

T = TypeVar("T")

RESERVED_MAX = 64
RETRY_S = 0.5

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def is_reserved(descriptor: int) -> bool:
    """Whether the descriptor is among the last few, which are kept for the stores and for clients.

    The system gives out the lowest free number, so all below a new descriptor are in use.
    """
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and descriptor >= limit - min(RESERVED_MAX, limit // 4)


def only_reserved_left() -> bool:
    try:
        descriptor = os.open(os.devnull, os.O_RDONLY)
    except OSError as error:
        return error.errno in _SHORTAGES
    os.close(descriptor)
    return is_reserved(descriptor)


def is_shortage(error: BaseException) -> bool:
    """Whether a shortage lies behind `error`, however it was wrapped."""
    ahead, seen = [error], set()
    while ahead:
        cause = ahead.pop()
        if id(cause) in seen:
            continue
        seen.add(id(cause))
        if isinstance(cause, OSError) and cause.errno in _SHORTAGES:
            return True
        ahead += filter(None, (cause.__cause__, cause.__context__))
        ahead += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
    return False


async def retry_on_shortage(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` again for as long as it fails for want of descriptors or memory."""
    while True:
        try:
            return await work()
        except Exception as error:
            if not is_shortage(error):
                raise
        await trio.sleep(RETRY_S * random.uniform(0.5, 1.5))
