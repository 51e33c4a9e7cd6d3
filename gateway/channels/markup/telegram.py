"""Telegram's `parse_mode: "HTML"`."""

import html
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from gateway.channels.markup import tree
from gateway.channels.markup.lines import Lines, unquoted


class _Telegram(Lines):
    marks: ClassVar[Mapping[tree.Style, tuple[str, str]]] = {
        "strong": ("<b>", "</b>"),
        "em": ("<i>", "</i>"),
        "s": ("<s>", "</s>"),
    }

    def code_block(self, code: tree.Code) -> str:
        if code.language:
            return f'<pre><code class="language-{code.language}">{self.text(code.text)}</code></pre>'
        return f"<pre>{self.text(code.text)}</pre>"

    def quote(self, quote: tree.Quote) -> str:
        return f"<blockquote>{self.blocks(unquoted(quote.blocks))}</blockquote>"

    def spans(self, spans: tree.Spans, depth: int = 0) -> str:
        """Telegram allows no style around code."""
        bare = (replace(span, styles=()) if span.code and not span.link else span for span in spans)
        return super().spans(tuple(bare), depth)

    def link(self, label: str, url: str) -> str:
        # Telegram drops such a link, and finds the address in the text.
        if url.lower().startswith("mailto:"):
            return self.text(super().link(label, url))
        return f'<a href="{html.escape(url)}">{self.text(label)}</a>'

    def code(self, text: str) -> str:
        return f"<code>{self.text(text)}</code>"

    def text(self, text: str) -> str:
        return html.escape(text, quote=False)


render = _Telegram().render
