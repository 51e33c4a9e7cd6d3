"""The stretches of a Markdown text that a split should keep whole, and how to mend one that is too long for that."""

import re
from collections.abc import Iterator
from itertools import accumulate

import msgspec

from gateway.channels.markup.dialect import URL, parser

_INLINE = re.compile(
    r"\\."
    r"|(?<!`)(?P<ticks>`{1,3}+)(?!`)(?:[^`]|(?!(?P=ticks)(?!`))`++)++(?P=ticks)"
    r"|!?\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]\((?:[^()]|\([^()]*+\))*+\)"
    rf"|<?{URL.pattern}>?|&#?\w{{1,32}};"
    r"|(?<![0-9A-Za-z*_])(?P<mark>\*{1,3}+|_{1,3}+|~~)(?=\S)(?:(?!(?P=mark)).)++(?<=\S)(?P=mark)",
    re.DOTALL,
)


class Unit(msgspec.Struct, frozen=True):
    start: int
    end: int
    opening: str = ""
    """What goes before the rest of it after a cut. Its own text begins with as many characters."""
    closing: str = ""
    """What goes after the first piece of it."""
    body_end: int = 0
    """Where its own closing mark begins, if it has one."""
    margin: str | None = None
    """What each line of a code block begins with. None if it is not code."""
    inner: "tuple[Unit, ...]" = ()


class Layout(msgspec.Struct, frozen=True):
    units: tuple[Unit, ...] = ()
    """In order, and without overlap."""
    lists: tuple[Unit, ...] = ()
    """The outermost lists."""


def layout(text: str) -> Layout:
    """The text's lines must end with a bare newline."""
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    units: list[Unit] = []
    lists: list[Unit] = []
    for token in parser(inline=False).parse(text):
        if token.map is None:
            continue
        first, after = token.map
        start, end = starts[first], starts[after] - 1
        if units and start < units[-1].end:
            continue
        if token.type == "fence":
            margin = re.sub(r"[^>\s]", " ", lines[first].partition(token.markup)[0])
            is_closed = after - first > 1 and lines[after - 1].lstrip("> \t").startswith(token.markup)
            body_end = starts[after - 1] - 1 if is_closed else end
            units.append(Unit(start, end, lines[first] + "\n", f"\n{margin}{token.markup}", body_end, margin))
        elif token.type == "code_block":
            units.append(Unit(start, end, body_end=end, margin="    "))
        elif token.type == "table_open":
            rows = (
                Unit(
                    starts[row],
                    starts[row + 1] - 1,
                    inner=tuple(_inline(text, starts[row], starts[row + 1] - 1)),
                )
                for row in range(first + 2, after)
            )
            units.append(Unit(start, end, text[start : starts[first + 2]], inner=tuple(rows)))
        elif token.type == "inline":
            units.extend(_inline(text, start, end))
        elif token.type.endswith("list_open") and token.level == 0:
            lists.append(Unit(start, end))
    return Layout(tuple(units), tuple(lists))


def _inline(text: str, start: int, end: int) -> Iterator[Unit]:
    """The parser gives no offsets within a paragraph. A wrong guess here only moves a cut."""
    for found in _INLINE.finditer(text, start, end):
        mark = found["mark"] or found["ticks"] or ""
        body_end = found.end() - len(mark)
        inner = tuple(_inline(text, found.start() + len(mark), body_end)) if found["mark"] else ()
        yield Unit(found.start(), found.end(), mark, mark, body_end, inner=inner)
