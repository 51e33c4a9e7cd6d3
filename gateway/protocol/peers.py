"""This node's events, for the other nodes of its cluster. Each gets only the topics that its own clients want."""

from collections.abc import Iterable

import trio

from actors import events
from gateway.protocol import frames
from gateway.protocol.broadcast import ROWS, RUNS, WAITS, Subscriber, run_topic, session_topic


class Peers:
    def __init__(self) -> None:
        self._by_topic: dict[str, set[Subscriber]] = {}
        self._unsent: dict[Subscriber, list[tuple[str, events.Event]]] = {}
        self._queued = trio.Event()

    def follow(self, peer: Subscriber, topics: Iterable[str], on: bool) -> None:
        for topic in topics:
            following = self._by_topic.setdefault(topic, set())
            if on:
                following.add(peer)
            else:
                following.discard(peer)
            if not following:
                del self._by_topic[topic]

    def leave(self, peer: Subscriber) -> None:
        self.follow(peer, list(self._by_topic), False)

    def hear(self, event: events.Event) -> None:
        if not self._by_topic or isinstance(event, events.Committed | events.ModelCalled):
            return
        general = [RUNS, *map(run_topic, event.run_ids)] if isinstance(event, events.RunEvent) else [ROWS]
        if isinstance(event, events.WaitOpened | events.WaitClosed):
            general.append(WAITS)
        topics = (*general, session_topic(event.address))
        for peer in {peer for topic in topics for peer in self._by_topic.get(topic, ())}:
            self._unsent.setdefault(peer, []).append((type(event).__name__, event))
            self._queued.set()

    async def run(self) -> None:
        """Send each peer the events of one scheduler pass in one frame, since a frame costs more than an event."""
        while True:
            await self._queued.wait()
            unsent, self._unsent, self._queued = self._unsent, {}, trio.Event()
            for peer, batch in unsent.items():
                peer.send(frames.open_event("cluster.events", batch))
