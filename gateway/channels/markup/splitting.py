"""Cuts a text into messages.

Only the service's `fits` knows how long a part may be, and it may have to render the part to tell. So each part is
found in two steps: a search for about how far it can reach, and then the best place to cut before that.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence

from gateway.channels.markup.units import Layout, Unit, layout

FIRST_GUESS_CHARS = 2000
_NOT_A_BLOCK = r"(?![\s#>+*|=~`-]|\d+[.)] )"
_BREAKS = tuple(
    re.compile(pattern)
    for pattern in (
        r"\n(?=\n)",
        r"\n(?![ \t])",
        r"\n",
        rf"(?<=[.!?]) {_NOT_A_BLOCK}|(?<=[。！？])",
        rf" {_NOT_A_BLOCK}",
        " ",
    )
)
"""Where to cut, the best first. After a cut within a line, the next word must not pass for the mark of a block."""
_QUOTE_MARGIN = re.compile(r"(?: {0,3}> ?){1,4}")
_ITEM_MARGIN = re.compile(r"[ \t]{0,40}(?:(?:[-+*]|\d{1,9}[.)]) {1,4})?(?:> ?)?")


def length(text: str) -> int:
    """In UTF-16 units, as the services count."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def split(text: str, fits: Callable[[str], bool], *, verbatim: bool = False) -> tuple[str, ...]:
    """Parts that each fit, unless one character alone does not. Only white space at the cuts is left out.

    A code block, table, link or emphasis that fits in a message is not cut. One that does not is closed, and opened
    again in the next part. `verbatim` says that the text is not Markdown.
    """
    text = text.strip("\r\n").rstrip()
    if not text or fits(text):
        return (text,) if text else ()
    if verbatim:
        return tuple(_Splitter(text, fits, None).parts())
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return tuple(_Splitter(text, fits, layout(text)).parts())


class _Splitter:
    def __init__(self, text: str, fits: Callable[[str], bool], markdown: Layout | None) -> None:
        self._text, self._fits, self._is_markdown = text, fits, markdown is not None
        self._layout = markdown or Layout()

    def parts(self) -> Iterator[str]:
        start, guess = 0, FIRST_GUESS_CHARS
        while start < len(self._text):
            reach = self._reach(start, guess)
            guess = max(1, reach - start)
            end = self._end(start, reach)
            if end is None:
                start = yield from self._unmended(start)
                continue
            if part := self._piece(start, end):
                yield part
            start = end

    def _unmended(self, start: int) -> Generator[str, None, int]:
        """The marks that would mend a cut leave no room for text, so the rest of the unit is cut as it stands."""
        around = _around(self._layout.units, start + 1)
        end = around[0].end if around else start + 1
        rest = self._text[start:end]
        if len(rest) > 1:
            yield from _Splitter(rest, self._fits, None).parts()
        elif rest.strip():
            yield rest
        return end

    def _can_end(self, start: int, end: int) -> bool:
        piece = self._piece(start, end)
        return not piece or self._fits(piece)

    def _reach(self, start: int, guess: int) -> int:
        """The furthest end that fits, to within a hundredth. The last part's length is usually a good guess."""
        good, bad = 0, len(self._text) - start + 1
        size, stride = guess, max(1, guess // 100)
        while bad - good > max(1, good // 100) or (bad > len(self._text) - start > good):
            if not good < size < bad:
                size = bad - 1 if size >= bad > len(self._text) - start else (good + bad) // 2
                stride = len(self._text)  # The end is between two sizes that were tried: halve from here on.
            if self._can_end(start, start + size):
                good, size = size, size + stride
            else:
                bad, size = size, size - stride
            stride *= 4
        return start + good

    def _end(self, start: int, reach: int) -> int | None:
        while reach > start:
            end = reach if reach == len(self._text) else self._best_cut(start, reach)
            if end > start and self._can_end(start, end):
                return end
            # A shorter text can render longer, as when a cut turns a table into a paragraph.
            reach = start + (min(end, reach) - start) * 3 // 4
        return None

    def _best_cut(self, start: int, reach: int) -> int:
        too_long: list[Unit] = []
        for unit in _around(self._layout.units, reach):
            if self._can_end(start, unit.end):
                return unit.end
            has_text_before = unit.start > start + sum(
                len(one.opening) for one in too_long if one.start >= start
            )
            if has_text_before and self._can_end(unit.start, unit.end):
                reach = unit.start
                break
            if reach <= unit.start + len(unit.opening):
                reach = unit.start
                break
            too_long.append(unit)
            if unit.closing:
                reach = min(reach, unit.body_end - 1)
        if reach <= start:
            return start
        earliest = max([(start + reach) // 2, *(unit.start + len(unit.opening) for unit in too_long)])
        in_code = any(unit.margin is not None for unit in too_long)
        for pattern in _BREAKS[2:] if in_code else _BREAKS:
            for found in reversed(list(pattern.finditer(self._text, earliest, reach + 12))):
                cut = found.end()
                is_open = len(_around(self._layout.units, cut)) == len(too_long)
                if start < found.start() <= reach and is_open and all(cut < unit.end for unit in too_long):
                    return cut
        if too_long and too_long[0].start > start:
            return too_long[0].start
        return self._between_characters(earliest, reach)

    def _between_characters(self, earliest: int, cut: int) -> int:
        """Keep an accent with its letter, and the parts of an emoji together."""
        text = self._text
        for at in range(cut, max(earliest, cut - 32), -1):
            continues = unicodedata.category(text[at]) in ("Mn", "Mc", "Me", "Sk", "Cf")
            if not continues and text[at - 1] != "\u200d":
                return at
        return cut

    def _piece(self, start: int, end: int) -> str:
        """The text between two cuts, as Markdown of its own."""
        text = self._text
        reopened, left_open = _around(self._layout.units, start), _around(self._layout.units, end)
        body = text[start:end]
        if not body.strip():
            return ""
        margin = reopened[0].margin if reopened else None
        is_mid_line = start > 0 and text[start - 1] != "\n"
        if margin is not None:
            body = reopened[0].opening + (margin if is_mid_line else "") + body
        else:
            body = body.lstrip(" ") if is_mid_line else body
            body = "".join(unit.opening for unit in reopened) + body.lstrip("\n")
            if is_mid_line and self._is_markdown:
                body = self._margin_at(start) + body
        in_code = bool(left_open) and left_open[0].margin is not None
        body = body.removesuffix("\n") if in_code else body.rstrip()
        body += "".join(unit.closing for unit in reversed(left_open))
        return _dedented(body) if _around(self._layout.lists, start) else body

    def _margin_at(self, cut: int) -> str:
        """What keeps the rest of a line in its quote, and level with the rest of its list item."""
        pattern = _ITEM_MARGIN if _around(self._layout.lists, cut) else _QUOTE_MARGIN
        found = pattern.match(self._text, self._text.rfind("\n", 0, cut) + 1, cut)
        return re.sub(r"[^>\s]", " ", found[0]) if found else ""


def _around(units: Sequence[Unit], at: int) -> list[Unit]:
    """The units that a cut here would part, the outermost first."""
    index = bisect_left(units, at, key=lambda unit: unit.start) - 1
    if index < 0 or units[index].end <= at:
        return []
    return [units[index], *_around(units[index].inner, at)]


def _dedented(piece: str) -> str:
    """Without the items above them, the indented lines of a list would be read as code."""
    lines, indent = [], len(piece)
    for line in piece.split("\n"):
        if line.strip():
            indent = min(indent, len(line) - len(line.lstrip(" \t")))
        lines.append(line[indent:])
    return "\n".join(lines)
