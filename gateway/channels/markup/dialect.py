"""The Markdown that we read: CommonMark with tables and strikethrough, less what would garble a chat message."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline

NESTING_MAX = 20
MISSING_CELLS_MAX = 200
"""The parser fills up short rows, so that a table of 2 KB could otherwise have 65,000 cells."""
URL = re.compile(r"https?://[^\s<>\[\]`\\]*[^\s<>\[\]`\\*_~.,:;!?'\")]", re.IGNORECASE)
_SAFE_LINK = re.compile(r"https?://[^/]|mailto:.", re.IGNORECASE)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_OPERAND = re.compile(r"(?<=[0-9A-Za-z)\]])")
_PYTHON_NAME = re.compile(r"(?<=[./])__[a-z]\w{0,40}__|__[a-z]\w{0,40}__(?=\(|\.\w)")


@cache
def parser(*, inline: bool = True) -> "MarkdownIt":
    from markdown_it import MarkdownIt  # It takes tens of milliseconds to import.

    class Dialect(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return _SAFE_LINK.match(url) is not None

    markdown = Dialect("commonmark", {"html": False, "maxNesting": NESTING_MAX})
    markdown.enable(["table", "strikethrough"])
    # A definition is not shown, so its address would be lost if a split parted it from its use.
    markdown.disable("reference")
    markdown.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
    markdown.core.ruler.after("block", "surplus_cells", _keep_surplus_cells)
    markdown.inline.ruler.before("emphasis", "as_typed", _as_typed)
    markdown.inline.ruler.at("emphasis", _emphasis)
    if not inline:
        markdown.disable("inline")
    # The library fills its caches on first use, which is not safe once threads share it.
    markdown.parse("*a* <https://example.org/%20>")
    return markdown


def _table(state: "StateBlock", first: int, end: int, silent: bool) -> bool:
    """As in GitHub's Markdown, but a table ends once its rows lack too many cells."""
    from markdown_it.rules_block import table

    def borders(line: int) -> int:
        return state.src.count("|", state.bMarks[line], state.eMarks[line])

    if not table(state, first, end, True):
        return False
    after, missing, expected = first + 2, 0, borders(first + 1)
    while not silent and after < end and not state.isEmpty(after) and missing <= MISSING_CELLS_MAX:
        missing += max(0, expected - borders(after) - 2)  # The outer two are optional.
        after += 1
    return silent or table(state, first, after, False)


def _keep_surplus_cells(state: "StateCore") -> None:
    """The parser drops the cells that a row has beyond its header's, as when one holds `a|b`. They join the last."""
    lines: list[str] = []
    row, columns = "", 0
    for index, token in enumerate(state.tokens):
        if token.type == "tr_open" and token.map:
            lines = lines or state.src.split("\n")
            row, columns = lines[token.map[0]], 0
        elif token.type == "td_open":
            columns += 1
        elif token.type == "tr_close" and columns:
            cells = _CELL_BORDER.split(row.lstrip("> \t").removeprefix("|").rstrip().removesuffix("|"))
            if len(cells) > columns:
                state.tokens[index - 2].content = "|".join(cells[columns - 1 :]).strip()


def _as_typed(state: "StateInline", silent: bool) -> bool:
    """Pass over a bare URL, or a name such as `__init__.py`, whose marks are no emphasis."""
    source, at = state.src, state.pos
    found = None
    if source[at] == ":" and at >= 4:
        found = URL.match(source, at - 4, state.posMax) or URL.match(source, max(0, at - 5), state.posMax)
    elif source[at] == "_":
        found = _PYTHON_NAME.match(source, at, state.posMax)
    if found is None:
        return False
    if not silent:
        state.pending += source[at : found.end()]
    state.pos = found.end()
    return True


def _emphasis(state: "StateInline", silent: bool) -> bool:
    """As in CommonMark, but the stars of `2*3*4` and `x**2` open nothing."""
    from markdown_it.rules_inline import emphasis

    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    stars, after = state.src[start : state.pos], state.src[state.pos : state.pos + 1]
    if _OPERAND.match(state.src, start) and (stars == "*" or (stars == "**" and after in "0123456789(")):
        for delimiter in state.delimiters[known:]:
            delimiter.open = False
    return True
