"""This node's events, for the other nodes of its cluster. Each gets only the topics that its own clients want."""

from collections.abc import Iterable

from actors import events
from gateway.rpc import frames
from gateway.rpc.broadcast import ROWS, RUNS, Subscriber, run_topic, session_topic


class Peers:
    def __init__(self) -> None:
        self._by_topic: dict[str, set[Subscriber]] = {}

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
        if audience := {peer for topic in topics for peer in self._by_topic.get(topic, ())}:
            frame = frames.open_event("cluster.event", (type(event).__name__, event))
            for peer in audience:
                peer.send(frame)
