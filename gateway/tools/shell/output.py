"""The latest of what a command has printed."""

import re

import actors

KEPT_CHARS = 200_000

_TERMINAL_CODES = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\))")


class Output:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._chars = self._dropped = 0

    def add(self, text: str) -> None:
        self._parts.append(text)
        self._chars += len(text)
        if self._chars > 2 * KEPT_CHARS or len(self._parts) > 1000:
            self._shorten()

    def text(self) -> str:
        """Without secrets and a terminal's codes."""
        self._shorten()
        plain = _TERMINAL_CODES.sub("", self._parts[0]).replace("\r\n", "\n")
        note = f"[{self._dropped:,} earlier characters were dropped]\n" if self._dropped else ""
        return note + actors.without_secrets(plain)

    def _shorten(self) -> None:
        whole = "".join(self._parts)
        if len(whole) > KEPT_CHARS:
            whole = actors.without_secrets(whole)  # First, since the cut could leave half of one.
        self._parts = [whole[-KEPT_CHARS:]]
        self._chars = len(self._parts[0])
        self._dropped += len(whole) - self._chars
