"""One shared beat for all streams.

A reply comes as hundreds of chunks, and waking its task for each costs ten times what the chunk itself does. So when
many replies stream at once, one task wakes on a tick. It reads every socket that has data, and then makes the calls
that are due, which is how deltas leave. A few streams are cheap enough to be read at once, and are.

There is one `Tick` for each run of Trio, since a backend belongs to no host. Its task ends when it has nothing to do.
"""

import contextvars
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import trio

from actors.runtime.mailbox import Reply
from actors.runtime.supervision import report_failure

TICK_S = 0.05
FEW_STREAMS = 8
SLICE = 32
"""The streams that are served before other tasks get a pass of the loop."""


class _Reader(NamedTuple):
    read: Callable[[], bool]
    context: contextvars.Context
    left: Reply[None]


class Tick:
    def __init__(self) -> None:
        self._streams = 0
        self._poll = select.poll()
        self._readers: dict[int, _Reader] = {}
        self._calls: dict[Callable[[], None], tuple[float, contextvars.Context]] = {}
        self._running = self._reading = False

    @contextmanager
    def streaming(self) -> Iterator[None]:
        """Count a stream while the block lasts."""
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    @property
    def crowded(self) -> bool:
        return self._streams > FEW_STREAMS

    async def follow(self, descriptor: int, read: Callable[[], bool]) -> None:
        """Call `read` on each tick at which there is data, until it returns False or raises, or the crowd is gone."""
        reader = self._readers[descriptor] = _Reader(read, contextvars.copy_context(), Reply())
        self._poll.register(descriptor, select.POLLIN)
        self._start()
        try:
            await reader.left.wait()
        finally:
            if self._readers.get(descriptor) is reader:
                self._drop(descriptor)

    def call_at(self, when: float, call: Callable[[], None]) -> None:
        """Call it on the tick that is nearest to `when`. If that time has come, call it now, or after the reads."""
        if not self._reading and trio.current_time() >= when:
            self.forget(call)
            call()
        else:
            self._calls[call] = (when, contextvars.copy_context())
            self._start()

    def forget(self, call: Callable[[], None]) -> None:
        self._calls.pop(call, None)

    def _start(self) -> None:
        if not self._running:
            self._running = True
            trio.lowlevel.spawn_system_task(self._run, name="tick")

    async def _run(self) -> None:
        at = trio.current_time()
        while self._readers or self._calls:
            at = max(at + TICK_S, trio.current_time())
            await trio.sleep_until(at)
            await self._read_all()
            await self._call_all(due_by=at + TICK_S / 2)
        self._running = False

    async def _read_all(self) -> None:
        for count, (descriptor, _) in enumerate(self._poll.poll(0), 1):
            if (reader := self._readers.get(descriptor)) is not None:
                self._read(descriptor, reader)
            if count % SLICE == 0:
                await trio.lowlevel.checkpoint()
        if not self.crowded:
            for descriptor in list(self._readers):
                self._drop(descriptor).left.set(None)

    def _read(self, descriptor: int, reader: _Reader) -> None:
        self._reading = True
        try:
            if not reader.context.run(reader.read):
                self._drop(descriptor).left.set(None)
        except Exception as error:  # noqa: BLE001 - the stream's own task raises it
            self._drop(descriptor).left.fail(error)
        finally:
            self._reading = False

    async def _call_all(self, due_by: float) -> None:
        for count, call in enumerate([call for call, (when, _) in self._calls.items() if when <= due_by], 1):
            if (entry := self._calls.pop(call, None)) is not None:
                try:
                    entry[1].run(call)
                except Exception as error:  # noqa: BLE001 - an error in a system task would end the process
                    report_failure("A call on the tick", error)
            if count % SLICE == 0:
                await trio.lowlevel.checkpoint()

    def _drop(self, descriptor: int) -> _Reader:
        self._poll.unregister(descriptor)
        return self._readers.pop(descriptor)


_TICK = trio.lowlevel.RunVar[Tick]("tick")


def current_tick() -> Tick:
    try:
        return _TICK.get()
    except LookupError:
        _TICK.set(tick := Tick())
        return tick
