"""Markdown as blocks of styled spans, from which every service's form is written."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Literal

import msgspec

from gateway.channels.markup.dialect import NESTING_MAX, parser

if TYPE_CHECKING:
    from markdown_it.token import Token

Style = Literal["strong", "em", "s"]
_STYLES: dict[str, Style] = {"strong": "strong", "em": "em", "s": "s"}
_MAY_HAVE_MARKUP = re.compile(r"[\\`*_~\[<&\n\r\0]|^(?:[\s#>+-]|\d+[.)])")


class Span(msgspec.Struct, frozen=True):
    text: str
    styles: tuple[Style, ...] = ()
    """The outermost first, and each once."""
    link: str = ""
    code: bool = False


Spans = tuple[Span, ...]


class Paragraph(msgspec.Struct, frozen=True):
    spans: Spans


class Heading(msgspec.Struct, frozen=True):
    level: int
    spans: Spans


class Code(msgspec.Struct, frozen=True):
    text: str
    language: str = ""


class Quote(msgspec.Struct, frozen=True):
    blocks: "Blocks"


class Items(msgspec.Struct, frozen=True):
    first_number: int | None
    items: "tuple[Blocks, ...]"


class Table(msgspec.Struct, frozen=True):
    rows: tuple[tuple[Spans, ...], ...]
    """The first is the header."""


class Rule(msgspec.Struct, frozen=True):
    pass


Block = Paragraph | Heading | Code | Quote | Items | Table | Rule
Blocks = tuple[Block, ...]


def parse(text: str) -> Blocks:
    """A text that would lose words to the parser, or show nothing at all, is one paragraph as it was typed."""
    as_typed = (Paragraph((Span(text.strip()),)),)
    if not _MAY_HAVE_MARKUP.search(text):
        return as_typed
    tokens = parser().parse(text)
    if any(token.level >= NESTING_MAX - 1 for token in tokens) or not any(map(_shows, tokens)):
        return as_typed
    return _blocks(iter(tokens))


def _shows(token: "Token") -> bool:
    if token.type == "inline":
        return any(child.content.strip() or child.attrs for child in token.children or ())
    return bool(token.content.strip())


def _blocks(tokens: Iterator["Token"]) -> Blocks:
    """Read up to the token that closes the enclosing block."""
    blocks: list[Block] = []
    for token in tokens:
        match token.type:
            case "paragraph_open":
                blocks.append(Paragraph(_content(tokens)))
            case "heading_open":
                blocks.append(Heading(int(token.tag[1]), _content(tokens)))
            case "fence" | "code_block":
                language = re.match(r"[\w+#.-]{0,32}", token.info.strip(), re.ASCII)
                blocks.append(Code(token.content.removesuffix("\n"), language[0] if language else ""))
            case "blockquote_open":
                blocks.append(Quote(_blocks(tokens)))
            case "bullet_list_open":
                blocks.append(Items(None, tuple(_blocks(tokens) for _ in _children(tokens))))
            case "ordered_list_open":
                blocks += _numbered([(int(item.info), _blocks(tokens)) for item in _children(tokens)])
            case "table_open":
                rows = (row for _ in _children(tokens) for row in _rows(tokens))
                blocks.append(Table(tuple(rows)))
            case "hr":
                blocks.append(Rule())
            case _:
                break
    return tuple(blocks)


def _numbered(items: list[tuple[int, Blocks]]) -> Iterator[Items]:
    """Markdown would count on from the first item, and make `4. Juni` of the `17. Juni` under `3. Mai`.

    So each jump begins a new list. Only a list whose every item is `1.` asks to be counted.
    """
    if all(number == 1 for number, _ in items):
        items = [(number, blocks) for number, (_, blocks) in enumerate(items, 1)]
    for _, group in groupby(enumerate(items), lambda placed: placed[1][0] - placed[0]):
        run = [item for _, item in group]
        yield Items(run[0][0], tuple(blocks for _, blocks in run))


def _children(tokens: Iterator["Token"]) -> Iterator["Token"]:
    """Yield the opening token of each child. The caller reads the rest of that child."""
    while (token := next(tokens)).nesting > 0:
        yield token


def _rows(tokens: Iterator["Token"]) -> Iterator[tuple[Spans, ...]]:
    for _ in _children(tokens):
        yield tuple(_content(tokens) for _ in _children(tokens))


def _content(tokens: Iterator["Token"]) -> Spans:
    inline, _closing = next(tokens), next(tokens)
    return tuple(span for span in _spans(inline.children or ()) if span.text)


def _spans(tokens: Sequence["Token"]) -> Iterator[Span]:
    """Flat, since emphasis can nest deeper than Python recurses."""
    depths: dict[Style, int] = {}
    link, has_label = "", False
    for token in tokens:
        styles = tuple(depths)
        if style := _STYLES.get(token.tag):
            depths[style] = depths.get(style, 0) + token.nesting
            if not depths[style]:
                del depths[style]
        elif token.type == "link_open":
            link, has_label = str(token.attrs["href"]), False
        elif token.type == "link_close":
            if not has_label:
                yield Span(link, styles, link)
            link = ""
        elif token.type == "image":
            source, has_label = str(token.attrs["src"]), True
            yield Span(token.content.strip().replace("\n", " ") or source, styles, link or source)
        elif token.type in ("softbreak", "hardbreak"):
            yield Span(" " if link else "\n", styles, link)
        else:
            has_label = has_label or bool(token.content.strip())
            yield Span(token.content, styles, link, token.type == "code_inline")
