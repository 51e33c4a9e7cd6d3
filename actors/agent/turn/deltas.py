"""A reply's provisional text, published at a pace that does not depend on how the model chunks it."""

import trio

from actors.agent.hub import Hub
from actors.core.turn.shown import shown_so_far
from actors.events import Delta
from actors.model.addresses import Address
from actors.model.text import safe_text
from actors.runtime.tick import current_tick

GAP_S = 0.15
# Each delta holds the whole text. Spacing them by its length bounds the bytes a second, so that a long
# reply costs its duration and not its length squared.
CHARS_PER_S = 20_000
FIRST_WORD_WITHIN_CHARS = 100
"""While the output is shorter than this and none is published yet, each chunk is flushed as it arrives."""


class Deltas:
    """With `replace`, clients may still show the text of an earlier attempt."""

    def __init__(self, hub: Hub, address: Address, run_ids: tuple[str, ...], *, replace: bool) -> None:
        self._hub, self._address, self.run_ids = hub, address, run_ids
        self._tick = current_tick()
        self._output = self._published = ""
        self._fresh: list[str] = []
        self._next_at = 0.0
        self._replace, self._closed = replace, False

    @property
    def text(self) -> str:
        return shown_so_far(safe_text(self._output + "".join(self._fresh)))

    def add(self, text: str, now: float) -> None:
        self._fresh.append(text)
        if len(self._fresh) == 1 or (now >= self._next_at and not self._tick.crowded):
            self._tick.call_at(self._next_at, self.flush)

    def flush(self) -> None:
        if self._fresh:
            self._output += "".join(self._fresh)
            self._fresh.clear()
            self._publish(self.text)
            gap_s = max(GAP_S, len(self._output) / CHARS_PER_S)
            awaits_first_word = not self._published and len(self._output) < FIRST_WORD_WITHIN_CHARS
            self._next_at = 0 if awaits_first_word else trio.current_time() + gap_s

    def finish(self, text: str) -> None:
        """The model's call is over, and `text` is what it came to."""
        if self._output or self._fresh:
            self._output, self._fresh = text, []
            self._publish(text)

    def _publish(self, text: str) -> None:
        if self._closed or text in (self._published, self._published.rstrip()):
            return
        goes_on = text.startswith(self._published)
        added = text[len(self._published) :] if goes_on else text
        replace = self._replace or not goes_on
        self._replace, self._published = False, text
        self._hub.publish(Delta(self._address, self.run_ids, text, added, replace))

    def start_over(self) -> None:
        """Begin a new text, because the text so far has been recorded or thrown away."""
        self._replace = self._replace or bool(self._published)
        self._output, self._published, self._next_at = "", "", 0.0
        self._fresh.clear()

    def close(self) -> None:
        self._closed = True
        self._tick.forget(self.flush)
