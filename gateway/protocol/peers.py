"""This node's events, for the other nodes of its cluster. Each gets only the topics that its own clients want."""

from collections.abc import Iterable

import trio

from actors import events
from gateway.protocol import frames
from gateway.protocol.broadcast import ROWS, RUNS, Subscriber, run_topic, session_topic


class Peers:
    def __init__(self) -> None:
        self._by_topic: dict[str, set[Subscriber]] = {}
        self._unsent: dict[Subscriber, list[tuple[str, events.Event]]] = {}
        self._wanted = trio.Event()

    def follow(self, peer: Subscriber, topics: Iterable[str], on: bool) -> None:
        for topic in topics:
            following = self._by_topic.setdefault(topic, set())
            (following.add if on else following.discard)(peer)
            if not following:
                del self._by_topic[topic]

    def leave(self, peer: Subscriber) -> None:
        self.follow(peer, list(self._by_topic), False)

    def hear(self, event: events.Event) -> None:
        if not self._by_topic or isinstance(event, events.Committed):
            return
        wide = [RUNS, *map(run_topic, event.run_ids)] if isinstance(event, events.RunEvent) else [ROWS]
        topics = (*wide, session_topic(event.address))
        for peer in {peer for topic in topics for peer in self._by_topic.get(topic, ())}:
            self._unsent.setdefault(peer, []).append((type(event).__name__, event))
            self._wanted.set()

    async def run(self) -> None:
        """A frame costs its reader more than an event does, so those of one pass go together."""
        while True:
            await self._wanted.wait()
            unsent, self._unsent, self._wanted = self._unsent, {}, trio.Event()
            for peer, batch in unsent.items():
                peer.send(frames.open_event("cluster.events", batch))
