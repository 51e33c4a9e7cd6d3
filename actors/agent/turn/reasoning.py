"""The reasoning of one model call, published at the pace of deltas. It is never stored."""

import trio

from actors.agent.turn.attempt import Attempt
from actors.agent.turn.deltas import CHARS_PER_S, GAP_S
from actors.core.turn.shown import LeadingReasoning
from actors.events import Reasoning
from actors.model.text import safe_text
from actors.runtime.tick import current_tick

MAX_CHARS = 200_000
"""Each event holds the whole text, so what a call reasons beyond this is not published."""


class ReasoningDeltas:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._tick = attempt, current_tick()
        self._published = ""
        self._fresh: list[str] = []
        self._room, self._next_at = MAX_CHARS, 0.0
        self._in_tags = LeadingReasoning()

    def add(self, text: str) -> None:
        if text := text[: self._room]:
            self._room -= len(text)
            self._fresh.append(text)
            if len(self._fresh) == 1:
                self._tick.call_at(self._next_at, self.flush)

    def add_output(self, text: str) -> None:
        """Some servers leave the reasoning in the output. Either way it is published ahead of the reply."""
        if not self._in_tags.over:
            self.add(self._in_tags.take(text))
            if self._in_tags.over:
                self.flush()

    def flush(self) -> None:
        attempt = self._attempt
        # A stop publishes the run's end before the attempt's task exits, and nothing may follow that end.
        if not self._fresh or attempt.scope.cancel_called:
            return
        added = safe_text("".join(self._fresh))
        self._fresh.clear()
        replace = attempt.showed_reasoning and not self._published
        attempt.showed_reasoning = True
        self._published += added
        self._next_at = trio.current_time() + max(GAP_S, len(self._published) / CHARS_PER_S)
        attempt.services.hub.publish(
            Reasoning(attempt.address, attempt.run_ids, self._published, added, replace)
        )

    def close(self) -> None:
        self._room = 0
        self._tick.forget(self.flush)
