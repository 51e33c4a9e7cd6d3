"""A reply's provisional text, published at a pace that does not depend on how the model chunks it."""

import trio

from actors.events import Delta
from actors.messages import Address
from actors.runtime.hub import Hub
from actors.text import safe_text

GAP_S = 0.15
# Each delta holds the whole text. Spacing them by its length bounds the bytes a second, so that a long
# reply costs its duration and not its length squared.
CHARS_PER_S = 20_000


class Deltas:
    def __init__(self, hub: Hub, address: Address, run_ids: tuple[str, ...]) -> None:
        self._hub, self._address, self.run_ids = hub, address, run_ids
        self._published = ""
        self._fresh: list[str] = []
        self._next_at = 0.0
        self._replace = self._closed = False

    @property
    def text(self) -> str:
        return self._published + safe_text("".join(self._fresh))

    def add(self, text: str, now: float) -> None:
        self._fresh.append(text)
        if now >= self._next_at:
            self.flush()
        elif len(self._fresh) == 1:
            self._hub.flush_at(self._next_at, self.flush)

    def flush(self) -> None:
        if self._fresh and not self._closed:
            before, self._published = len(self._published), self.text
            self._fresh.clear()
            self._next_at = trio.current_time() + max(GAP_S, len(self._published) / CHARS_PER_S)
            added, replace, self._replace = self._published[before:], self._replace, False
            self._hub.publish(Delta(self._address, self.run_ids, self._published, added, replace))

    def start_over(self) -> None:
        """The text so far is recorded, or void."""
        self._replace = self._replace or bool(self._published)
        self._published, self._next_at = "", 0.0
        self._fresh.clear()

    def close(self) -> None:
        self._closed = True
        self._hub.forget_flush(self.flush)
