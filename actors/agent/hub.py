"""Event fan-out. Publishing never blocks, so no listener can slow a turn."""

import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

import trio

from actors.core.routing.keys import is_incognito
from actors.events import Delta, Ended, Event, RunEvent
from actors.model.addresses import Address
from actors.model.inputs import Outcome
from actors.runtime.gauge import Gauge
from actors.runtime.supervision import report_failure

EVENTS_KEPT_PER_RUN = 1000
EVENTS_QUEUED_PER_LISTENER = 10_000


class Watch:
    """The recent events of one run, kept for as long as someone holds a `Run` for it."""

    __slots__ = ("__weakref__", "_changed", "count", "events", "missing_up_to", "outcome")

    def __init__(self) -> None:
        self.events: deque[tuple[int, RunEvent]] = deque(maxlen=EVENTS_KEPT_PER_RUN)
        self.count = 0
        self.missing_up_to = 0
        """A reader that has not come past the event of this number may have missed some. -1 if none can have."""
        self.outcome: Outcome | None = None
        self._changed: trio.Event | None = None

    def add(self, event: RunEvent) -> None:
        if self.outcome is not None:
            return
        if isinstance(event, Delta) and self.events and isinstance(self.events[-1][1], Delta):
            self.events.pop()  # Each delta holds the whole text, so the newest is enough.
        elif isinstance(event, Ended):
            self.outcome = event.outcome
        if len(self.events) == EVENTS_KEPT_PER_RUN:
            self.missing_up_to = self.events[0][0]
        self.count += 1
        self.events.append((self.count, event))
        self.wake()

    def wake(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def changed(self) -> None:
        if self._changed is None:
            self._changed = trio.Event()
        await self._changed.wait()


class Hub:
    def __init__(self) -> None:
        self.closed = False
        self.unheard = Gauge()
        """The events that async listeners have yet to finish with."""
        self._listeners: tuple[Callable[[Event], object], ...] = ()
        self._watches = weakref.WeakValueDictionary[tuple[str, str, bool], Watch]()
        self._expected: dict[tuple[Address, str], Ended] = {}

    def expect(self, ends: Iterable[Ended]) -> None:
        """Note ends that are about to be committed, so that none is lost if its actor dies before publishing it."""
        for end in ends:
            self._expected[end.address, end.outcome.run_id] = end

    def forget(self, ends: Iterable[Ended]) -> None:
        for end in ends:
            self._expected.pop((end.address, end.outcome.run_id), None)

    def expected(self, agent: str) -> list[Ended]:
        """The agent's ends that may be committed, and are not published."""
        return [end for end in self._expected.values() if end.address.agent == agent]

    @contextmanager
    def listen(self, listener: Callable[[Event], object]) -> Iterator[None]:
        self._listeners += (listener,)
        try:
            yield
        finally:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

    @contextmanager
    def listen_in_task(
        self,
        listener: Callable[[Event], Awaitable[object]],
        start: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> Iterator[None]:
        """Await `listener` with each event in turn, in a task that `start` starts, and that may outlast the block."""
        sender, queued = trio.open_memory_channel[Event](EVENTS_QUEUED_PER_LISTENER)

        def enqueue(event: Event) -> None:
            sender.send_nowait(event)  # If the queue is full, that is logged as the listener's failure.
            self.unheard.increment()

        async def pass_on() -> None:
            async for event in queued:
                try:
                    await listener(event)
                except Exception as error:  # noqa: BLE001 - a listener's bug must not crash the host
                    report_failure("An event listener", error)
                self.unheard.decrement()

        start(pass_on)
        with sender, self.listen(enqueue):
            yield

    def watch(self, agent: str, run_id: str, incognito: bool) -> Watch:
        """A watch that has seen an end is not shared: once its run has expired, the id may name a new one."""
        watch = self._watches.get((agent, run_id, incognito))
        if watch is None or watch.outcome is not None:
            watch = self._watches[agent, run_id, incognito] = Watch()
        return watch

    def tell_watches(self, event: Event) -> None:
        if isinstance(event, RunEvent):
            for run_id in event.run_ids:
                if watch := self._watches.get((event.address.agent, run_id, is_incognito(event.address.key))):
                    watch.add(event)

    def publish(self, event: Event) -> None:
        if isinstance(event, Ended):
            self.forget([event])
        self.tell_watches(event)
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:  # noqa: BLE001 - a listener's bug must not crash the session
                report_failure("An event listener", error)

    async def run(self) -> None:
        """Lasts as long as the host, and then wakes whoever still waits for an event."""
        try:
            await trio.sleep_forever()
        finally:
            self.closed = True
            for watch in list(self._watches.values()):
                watch.wake()
