"""Blocks laid out as lines of text, for the services that have no lists or tables of their own."""

import unicodedata
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar, assert_never
from urllib.parse import unquote

from msgspec.structs import replace

from gateway.channels.markup import tree
from gateway.channels.markup.tree import Block, Blocks, Span, Spans, Style

GRID_COLUMNS_MAX = 60
"""A wider table would wrap on a phone, so its rows become lists."""
JOINER = "\u2060"
"""Invisible. It keeps a service from reading the characters around it as one mark."""


class Lines:
    """Writes plain text. A service's subclass overrides what it can show better."""

    marks: ClassVar[Mapping[Style, tuple[str, str]]] = {}
    bullet = "•"

    def render(self, text: str) -> str:
        return self.blocks(tree.parse(text))

    def blocks(self, blocks: Blocks, gap: str = "\n\n") -> str:
        return gap.join(filter(None, map(self.block, blocks)))

    def block(self, block: Block) -> str:
        match block:
            case tree.Paragraph():
                return self.spans(block.spans)
            case tree.Heading():
                return self.heading(block)
            case tree.Code():
                return self.code_block(block) if block.text.strip() else ""
            case tree.Quote():
                return self.quote(block)
            case tree.Items():
                return self.items(block)
            case tree.Table():
                return self.table(block)
            case tree.Rule():
                return "———"
            case _:
                assert_never(block)

    def heading(self, heading: tree.Heading) -> str:
        return self.spans(_strong(heading.spans))

    def code_block(self, code: tree.Code) -> str:
        return code.text

    def quote(self, quote: tree.Quote) -> str:
        return "\n".join(f"> {line}" for line in self.blocks(unquoted(quote.blocks)).split("\n"))

    def items(self, items: tree.Items, indent: str = "") -> str:
        lines = []
        for index, blocks in enumerate(items.items):
            mark = self.bullet if items.first_number is None else f"{items.first_number + index}."
            inner = indent + " " * (len(mark) + 1)
            first, rest = "", blocks
            if blocks and isinstance(blocks[0], tree.Paragraph):
                first, rest = self.block(blocks[0]).replace("\n", "\n" + inner), blocks[1:]
            lines.append(f"{indent}{mark} {first}".rstrip())
            for block in rest:
                if isinstance(block, tree.Items):
                    lines.append(self.items(block, inner))
                elif isinstance(block, tree.Paragraph):
                    lines.append(inner + self.block(block).replace("\n", "\n" + inner))
                else:
                    lines.append(self.block(block))  # Indenting would change code, and undo a quote.
        return "\n".join(lines)

    def table(self, table: tree.Table) -> str:
        rows = [[_PLAIN.spans(cell) for cell in row] for row in table.rows]
        widths = [max(map(_columns, column)) for column in zip(*rows, strict=True)]
        has_links = any(span.link for row in table.rows for cell in row for span in cell)
        if len(rows) > 1 and (has_links or sum(widths) + 3 * (len(widths) - 1) > GRID_COLUMNS_MAX):
            return "\n\n".join(filter(None, (self._record(table.rows[0], row) for row in table.rows[1:])))
        lines = [
            " | ".join(cell + " " * (width - _columns(cell)) for cell, width in zip(row, widths, strict=True))
            for row in rows
        ]
        lines.insert(1, "-|-".join("-" * width for width in widths))
        return self.code_block(tree.Code("\n".join(line.rstrip() for line in lines)))

    def _record(self, header: tuple[Spans, ...], row: tuple[Spans, ...]) -> str:
        fields = (
            (*_strong(name), Span(": "), *cell) if name else cell
            for name, cell in zip(header, row, strict=True)
        )
        return "\n".join(filter(None, map(self.spans, fields)))

    def spans(self, spans: Spans, depth: int = 0) -> str:
        """Neighbours that share a style share its marks. `depth` of their styles are already open."""
        pieces = []
        for outer, group in groupby(spans, lambda span: span.styles[depth : depth + 1]):
            if outer:
                pieces.append(self.styled(outer[0], self.spans(tuple(group), depth + 1)))
            else:
                pieces.extend(self._unstyled(group))
        return self.joined(pieces)

    def _unstyled(self, spans: Iterator[Span]) -> Iterator[str]:
        for link, group in groupby(spans, lambda span: span.link):
            if link:
                yield self.link("".join(span.text for span in group), link)
                continue
            for is_code, run in groupby(group, lambda span: span.code):
                text = "".join(span.text for span in run)
                yield self.code(text) if is_code else self.text(text)

    def joined(self, pieces: list[str]) -> str:
        return "".join(pieces)

    def styled(self, style: Style, written: str) -> str:
        """Marks touch the words and end with the line, or a service would show them as typed."""
        opening, closing = self.marks.get(style, ("", ""))
        return "\n".join(
            line.replace(words, opening + words + closing, 1) if (words := line.strip()) else line
            for line in written.split("\n")
        )

    def link(self, label: str, url: str) -> str:
        return label if is_address(label, url) else f"{label} ({url})"

    def code(self, text: str) -> str:
        return text

    def text(self, text: str) -> str:
        return text


_PLAIN = Lines()


def plain(text: str) -> str:
    """The text without its marks. A link keeps its address."""
    return _PLAIN.render(text)


def is_address(label: str, url: str) -> bool:
    return unquote(label) == unquote(url).removeprefix("mailto:")


def unquoted(blocks: Blocks) -> Blocks:
    """The blocks with their quotes opened up, since the services cannot nest one in another."""
    flat: list[Block] = []
    for block in blocks:
        if isinstance(block, tree.Quote):
            flat.extend(unquoted(block.blocks))
        elif isinstance(block, tree.Items):
            flat.append(replace(block, items=tuple(map(unquoted, block.items))))
        else:
            flat.append(block)
    return tuple(flat)


def fenced(text: str, language: str = "") -> str:
    """Slack and Discord know only fences of three backticks, which end at the next three."""
    return f"```{language}\n{text.replace('```', f'`{JOINER}`{JOINER}`{JOINER}')}\n```"


def _strong(spans: Spans) -> Spans:
    return tuple(replace(span, styles=tuple(dict.fromkeys(("strong", *span.styles)))) for span in spans)


def _columns(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (char for char in text if unicodedata.category(char) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in shown)
