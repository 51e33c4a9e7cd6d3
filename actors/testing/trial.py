"""One run of a scenario: a host on a fresh folder, which suffers the planned faults and is started again."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, TypeVar

import trio

from actors.events import Ended, Event
from actors.host.host import Host
from actors.model.errors import TrioclawError, Unavailable
from actors.model.value import Value
from actors.testing.auditor import Auditor
from actors.testing.process import Process, threads_finished

T = TypeVar("T")

DOWN_S = 1
RETRY_S = 0.25


class Fault(Value, frozen=True):
    """A `restart` is an orderly one. A `refusal` fails one write, as a full disk does."""

    kind: Literal["kill", "restart", "refusal"]
    when: Literal["before", "after"]
    commit: int
    delay_s: float = 0

    def __str__(self) -> str:
        delay = f" {self.delay_s} s" if self.delay_s else ""
        return f"a {self.kind}{delay} {self.when} commit {self.commit}"


class Trial(Process):
    nursery: trio.Nursery
    """Lasts as long as the trial does."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__()
        self.auditor = Auditor(strict=True)
        self.commits = 0
        self.changed = trio.Event()
        """It is set, and replaced, at each commit."""
        self._faults = faults
        self._host: Host | None = None
        self._started, self._stop = trio.Event(), trio.Event()
        self._calls: set[trio.CancelScope] = set()

    async def keep_alive(self, open_host: Callable[[], AbstractAsyncContextManager[Host]]) -> None:
        while True:
            self._stop = trio.Event()
            with trio.CancelScope() as self.life:
                async with open_host() as host:
                    with host.listen(self._hear):
                        self._host = host
                        self._started.set()
                        await self._stop.wait()
                        await host.drain(0)
            self._host = None
            if self._started.is_set():
                self._started = trio.Event()
            for call in self._calls:
                call.cancel()
            await threads_finished()
            await trio.sleep(DOWN_S)

    async def call(self, function: Callable[[Host], Awaitable[T]]) -> T:
        """Call the host until one that is alive has answered. What a dead one says, nobody would have heard."""
        while True:
            await self._started.wait()
            host, life = self._host, self.life
            if host is not None and not self.dead:
                with trio.CancelScope() as call:
                    self._calls.add(call)
                    try:
                        result = await function(host)
                        if not life.cancel_called:
                            return result
                    except TrioclawError as error:
                        if not isinstance(error, Unavailable) and not life.cancel_called:
                            raise
                    finally:
                        self._calls.remove(call)
            await trio.sleep(RETRY_S)

    def write(self, perform: Callable[[], T], is_commit: bool) -> T:
        if self.dead or not is_commit:
            return super().write(perform, is_commit)
        self.commits += 1
        self._inject("before")
        result = super().write(perform, is_commit)
        self.changed.set()
        self.changed = trio.Event()
        self._inject("after")
        return result

    def _inject(self, when: str) -> None:
        for fault in self._faults:
            if (fault.when, fault.commit) != (when, self.commits):
                continue
            if fault.kind == "refusal":
                raise Unavailable("The simulated disk is full.")
            if fault.delay_s:
                self.nursery.start_soon(self._strike_later, fault)
            else:
                self._strike(fault)

    async def _strike_later(self, fault: Fault) -> None:
        await trio.sleep(fault.delay_s)
        self._strike(fault)

    def _strike(self, fault: Fault) -> None:
        if fault.kind == "kill":
            self.kill()
        else:
            self._stop.set()

    def _hear(self, event: Event) -> None:
        if isinstance(event, Ended) and not self.dead:
            self.auditor.ended(event.address.agent, event.outcome.run_id, event.outcome.status)
