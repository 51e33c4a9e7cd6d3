"""Supervision: children that restart one by one, and failure reports that hold no conversation text."""

import logging
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

import apsw
import trio

from actors.model.errors import TrioclawError
from actors.model.redaction import without_secrets
from actors.model.value import Value

log = logging.getLogger("trioclaw")


class RestartPolicy(Value, frozen=True):
    """At most `count` prompt restarts within `period_s`. A further one waits for the period to pass."""

    count: int
    period_s: float


class ChildSpec(Value, frozen=True):
    """A task to supervise. With no `policy` it is not restarted alone: its failure is its parent's."""

    name: str
    run: Callable[[], Awaitable[None]]
    policy: RestartPolicy | None


async def supervise(child: ChildSpec) -> None:
    """Run the child until it returns."""
    if child.policy is None:
        return await child.run()
    restarts = Restarts(child.policy)
    while True:
        try:
            return await child.run()
        except Exception as error:  # noqa: BLE001 - this is the supervisor
            report_failure(child.name, error)
        await trio.sleep(restarts.delay_s())


class Restarts:
    """The recent restarts of one child."""

    def __init__(self, policy: RestartPolicy) -> None:
        self._period_s = policy.period_s
        self._times: deque[float] = deque(maxlen=policy.count)

    def delay_s(self) -> float:
        """Count a restart, and return how long it must wait."""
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
