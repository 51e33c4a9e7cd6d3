"""Restart policy, and failure reports that hold no conversation text."""

import logging
import traceback
from collections import deque
from collections.abc import Iterator

import apsw
import trio

from actors.model.errors import TrioclawError
from actors.model.redaction import without_secrets

log = logging.getLogger("trioclaw")


class Restarts:
    """At most `count` prompt restarts within `period_s`; the next one waits for the period to pass."""

    def __init__(self, count: int, period_s: float) -> None:
        self._period_s = period_s
        self._times: deque[float] = deque(maxlen=count)

    def delay_s(self) -> float:
        now = trio.current_time()
        full = len(self._times) == self._times.maxlen
        delay = max(0.0, self._times[0] + self._period_s - now) if full else 0.0
        self._times.append(now + delay)
        return delay


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def report_failure(what: str, error: BaseException) -> None:
    """Log where `error` was raised. An arbitrary exception's message may quote a user, so it is left out."""
    for leaf in leaves(error):
        if isinstance(leaf, TrioclawError):
            log.error("%s failed: %s", what, without_secrets(str(leaf)))
        else:
            detail = f": {leaf}" if isinstance(leaf, apsw.Error) else ""
            frames = "".join(traceback.format_tb(leaf.__traceback__)).rstrip()
            log.error("%s failed with %s%s\n%s", what, type(leaf).__name__, detail, frames)
