"""Matrix's `org.matrix.custom.html`."""

import html
import re
from collections.abc import Mapping
from typing import ClassVar

from gateway.channels.markup import tree
from gateway.channels.markup.lines import JOINER, Lines

_PING = re.compile("@(?=room)", re.IGNORECASE)


def without_pings(text: str) -> str:
    """Servers and clients that do not know `m.mentions` notify everyone of a message with `@room` in it."""
    return _PING.sub(f"@{JOINER}", text)


def render(text: str) -> str:
    return _MATRIX.bare(tree.parse(text))


class _Matrix(Lines):
    marks: ClassVar[Mapping[tree.Style, tuple[str, str]]] = {
        "strong": ("<strong>", "</strong>"),
        "em": ("<em>", "</em>"),
        "s": ("<del>", "</del>"),
    }

    def bare(self, blocks: tree.Blocks) -> str:
        """A lone paragraph gets no `<p>`, around which clients leave a margin."""
        match blocks:
            case (tree.Paragraph(spans),):
                return self.spans(spans)
            case (tree.Paragraph(spans), tree.Items() as items):
                return self.spans(spans) + self.items(items)
        return self.blocks(blocks, "")

    def block(self, block: tree.Block) -> str:
        if isinstance(block, tree.Paragraph):
            return f"<p>{self.spans(block.spans)}</p>"
        return "<hr>" if isinstance(block, tree.Rule) else super().block(block)

    def heading(self, heading: tree.Heading) -> str:
        return f"<h{heading.level}>{self.spans(heading.spans)}</h{heading.level}>"

    def code_block(self, code: tree.Code) -> str:
        language = f' class="language-{code.language}"' if code.language else ""
        return f"<pre><code{language}>{_escaped(code.text)}\n</code></pre>"

    def quote(self, quote: tree.Quote) -> str:
        return f"<blockquote>{self.blocks(quote.blocks, '')}</blockquote>"

    def items(self, items: tree.Items, indent: str = "") -> str:
        inner = "".join(f"<li>{self.bare(item)}</li>" for item in items.items)
        if items.first_number is None:
            return f"<ul>{inner}</ul>"
        return (
            f"<ol>{inner}</ol>"
            if items.first_number == 1
            else f'<ol start="{items.first_number}">{inner}</ol>'
        )

    def table(self, table: tree.Table) -> str:
        body = "".join(self._row("td", row) for row in table.rows[1:])
        return f"<table><thead>{self._row('th', table.rows[0])}</thead><tbody>{body}</tbody></table>"

    def _row(self, tag: str, cells: tuple[tree.Spans, ...]) -> str:
        return f"<tr>{''.join(f'<{tag}>{self.spans(cell)}</{tag}>' for cell in cells)}</tr>"

    def link(self, label: str, url: str) -> str:
        return f'<a href="{html.escape(url)}">{self.text(label)}</a>'

    def code(self, text: str) -> str:
        return f"<code>{_escaped(text)}</code>"

    def text(self, text: str) -> str:
        return _escaped(text).replace("\n", "<br>")


def _escaped(text: str) -> str:
    return html.escape(without_pings(text), quote=False)


_MATRIX = _Matrix()
