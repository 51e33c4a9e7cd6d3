"""What an edit makes of a file's bytes. Whatever it does not replace stays as it is, byte for byte.

Matches are sought in the text as `read` shows it, with `\\n` to end each line, and then traced back to the file.
"""

import itertools
import json
import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from actors.model.text import safe_text
from actors.model.tool import ToolError
from actors.model.value import Value
from actors.tools.paging import is_binary

_LOOKALIKES = str.maketrans("‘’‚‛“”„‟‐‑‒–—―−\u00a0\u2009\u202f\u3000", "''''\"\"\"\"-------    ")
"""Models often type the plain character where the file has one of these."""


class Replacement(Value, frozen=True, rename="camel"):
    old_text: str
    new_text: str


class _Span(NamedTuple):
    start: int
    end: int
    number: int
    """Which of the call's replacements matched here."""


class Document:
    """Raises `ToolError` for a file that could not be written back unharmed."""

    def __init__(self, data: bytes) -> None:
        # A codec that names its byte order takes a BOM for a character, and so keeps it.
        order = "le" if data.startswith(b"\xff") else "be"
        found = json.detect_encoding(data)
        codec = {"utf-8-sig": "utf-8", "utf-16": f"utf-16-{order}", "utf-32": f"utf-32-{order}"}.get(
            found, found
        )
        self._coding = (codec, "surrogateescape" if codec == "utf-8" else "surrogatepass")
        raw = None
        with suppress(UnicodeError):
            raw = data.decode(*self._coding)
        if raw is None or is_binary(data[:8192]):
            raise ToolError("It is binary or damaged. Only text can be edited.")
        self._raw = raw
        self.text = _with_plain_endings(raw)

    def replaced(self, replacements: Sequence[Replacement]) -> bytes:
        """Raises `ToolError` unless each old text occurs once, apart from the others."""
        spans = sorted(self._find(_typed(one.old_text), number) for number, one in enumerate(replacements))
        for first, second in itertools.pairwise(spans):
            if second.start < first.end:
                raise ToolError(
                    f"edits[{first.number}] and edits[{second.number}] overlap. Merge them into one."
                )
        # Where in `text` a CRLF has become one character.
        shortened = [match.start() - count for count, match in enumerate(re.finditer("\r\n", self._raw))]
        parts, done = [], 0
        for span in spans:
            *places, new = self._changed_part(span, replacements[span.number])
            start, end = (place + bisect_left(shortened, place) for place in places)
            self._refuse_mixed_encodings(new)
            parts += [self._raw[done:start], self._with_endings_of(start, end, new)]
            done = end
        return "".join([*parts, self._raw[done:]]).encode(*self._coding)

    def _find(self, old: str, number: int) -> _Span:
        which = f"The oldText of edits[{number}]"
        if not old:
            raise ToolError(f"{which} is empty. To insert, replace a nearby line by itself and the new text.")
        text = self.text
        if old not in text:
            text, old = _loosened(text), _loosened(old)
        if (start := text.find(old)) < 0:
            raise ToolError(f"{which} is not in the file. {_hint(text, old)}")
        if (again := text.find(old, start + 1)) >= 0:
            raise ToolError(
                f"{which} occurs more than once, as at lines {_line_at(text, start)} and {_line_at(text, again)}. "
                "Add some of the text around it, so that it is unique."
            )
        return _Span(self._traced(text, start), self._traced(text, start + len(old)), number)

    def _traced(self, text: str, place: int) -> int:
        """The place in `self.text` that has the same line and column."""
        if text is self.text:
            return place
        column = place - text.rfind("\n", 0, place) - 1
        return len(self.text) - len(self.text.split("\n", text.count("\n", 0, place))[-1]) + column

    def _changed_part(self, span: _Span, replacement: Replacement) -> tuple[int, int, str]:
        """Its start, end and new text, without what the model only repeated to make the match unique."""
        old, new = _typed(replacement.old_text), _typed(replacement.new_text)
        found = self.text[span.start : span.end]
        if found.translate(_LOOKALIKES) != old.translate(_LOOKALIKES):
            old = found
        before = _shared_start(old, new)
        after = _shared_start(old[before:][::-1], new[before:][::-1])
        return span.start + before, span.end - after, new[before : len(new) - after]

    def _with_endings_of(self, start: int, end: int, new: str) -> str:
        """`new` with the line endings of the part that it replaces, and then with that of the line where it ends."""
        usual = _ending_near(self._raw, end)
        endings = iter(re.findall("\r\n|\r|\n", self._raw[start:end]))
        return re.sub("\n", lambda _: next(endings, usual), new)

    def _refuse_mixed_encodings(self, new: str) -> None:
        """In a file of an older encoding, every byte beyond ASCII has been kept as a surrogate."""
        if new.isascii() or self._coding[0] != "utf-8":
            return
        if re.search("[\udc80-\udcff]", self._raw) and not re.search("[^\0-\x7f\udc80-\udcff]", self._raw):
            raise ToolError(
                "It is in an older encoding than UTF-8, so newText may hold only ASCII. Ask for it in UTF-8."
            )


def _with_plain_endings(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _ending_near(raw: str, place: int) -> str:
    """A lone CR counts only if there is nothing else, since logs use it to redraw a line."""
    if (near := raw.find("\n", place)) < 0:
        near = raw.rfind("\n")
    if near < 0:
        return "\r" if "\r" in raw else "\n"
    return "\r\n" if raw.endswith("\r", 0, near) else "\n"


def _shared_start(one: str, other: str) -> int:
    differences = (place for place, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def _typed(text: str) -> str:
    return _with_plain_endings(safe_text(text))


def _loosened(text: str) -> str:
    """Without lookalikes, or blanks at the ends of lines. What is left keeps its line and column."""
    *lines, last = text.translate(_LOOKALIKES).split("\n")
    return "\n".join([*(line.rstrip(" \t") for line in lines), last])


def _line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _hint(text: str, old: str) -> str:
    if "\ufffd" in old:
        return "A \ufffd stands for bytes that cannot be matched. Choose text beside it."
    place = text.find(first) if (first := old.strip().partition("\n")[0]) else -1
    if place >= 0:
        return (
            f"Its first line is at line {_line_at(text, place)}. Read from there, and copy the text exactly."
        )
    return "Read the file, and copy the text exactly, with its indentation."
