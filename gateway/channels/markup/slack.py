"""Slack's mrkdwn."""

import html
import re
from collections.abc import Mapping
from typing import ClassVar

from gateway.channels.markup import tree
from gateway.channels.markup.dialect import URL
from gateway.channels.markup.lines import JOINER, Lines, fenced

_BOUNDARY = "\u200b"
"""A space without width. Slack takes a mark only at the edge of a word."""
_WOULD_BE_MARKS = re.compile(
    rf"{URL.pattern}|(?<![\w*~])([*_~])(?=\S)(?!\1)(?=(?:(?!\1).)*+(?<=\S)\1(?![^\W_]))|(`)(?=[^`]*`)",
    re.IGNORECASE,
)


def escape(text: str) -> str:
    """With `<` escaped, nothing in the text is a mention, so `<!channel>` pings nobody."""
    return html.escape(text, quote=False)


class _Slack(Lines):
    marks: ClassVar[Mapping[tree.Style, tuple[str, str]]] = {
        "strong": ("*", "*"),
        "em": ("_", "_"),
        "s": ("~", "~"),
    }

    def code_block(self, code: tree.Code) -> str:
        return fenced(escape(code.text))

    def joined(self, pieces: list[str]) -> str:
        written: list[str] = []
        for piece in filter(None, pieces):
            before, after = written[-1][-1] if written else " ", piece[0]
            if (before in "*_~" and after.isalnum()) or (before.isalnum() and after in "*_~"):
                written.append(_BOUNDARY)
            written.append(piece)
        return "".join(written)

    def link(self, label: str, url: str) -> str:
        return f"<{escape(url)}>" if label == url else f"<{escape(url)}|{escape(label)}>"

    def code(self, text: str) -> str:
        return self.text(text) if "`" in text else f"`{escape(text)}`"

    def text(self, text: str) -> str:
        """Slack has no escape for its marks, so one that would open a style is set apart from its word."""
        return escape(_WOULD_BE_MARKS.sub(_set_apart, text))


def _set_apart(found: re.Match[str]) -> str:
    return f"{JOINER}{found[0]}{JOINER}" if found.lastindex else found[0]


render = _Slack().render
