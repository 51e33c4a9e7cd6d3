"""Discord's Markdown, which has no tables, and takes `2*3*4` for emphasis."""

import re
from collections.abc import Mapping
from typing import ClassVar

from gateway.channels.markup import tree
from gateway.channels.markup.dialect import URL
from gateway.channels.markup.lines import JOINER, Lines, fenced, is_address

HEADING_LEVELS = 3
_MARKS = re.compile(
    rf"({URL.pattern})"
    r"|[\\*`]|(?<![^\W_])_|_(?![^\W_])|~(?=~)|(?<=~)~|\|(?=\|)|(?<=\|)\||(?<=\])\("
    r"|^ *+(?:>|#(?=#* )|-(?=#? ))",
    re.IGNORECASE | re.MULTILINE,
)
_PINGS = re.compile(r"@(?=everyone|here)|(?<=<)@(?=&)")
_TAGS = re.compile(r"<(?=[@#/]|\w*:)")


def escape(text: str) -> str:
    """What Discord shows as exactly this text."""
    return _TAGS.sub(r"\\<", _without_pings(_MARKS.sub(_escaped, text)))


def render(text: str) -> str:
    return _without_pings(_DISCORD.render(text))


def _escaped(found: re.Match[str]) -> str:
    """A backslash in a URL would become part of it."""
    return found[1] or f"{found[0][:-1]}\\{found[0][-1]}"


def _without_pings(text: str) -> str:
    return _PINGS.sub(f"@{JOINER}", text)


class _Discord(Lines):
    marks: ClassVar[Mapping[tree.Style, tuple[str, str]]] = {
        "strong": ("**", "**"),
        "em": ("*", "*"),
        "s": ("~~", "~~"),
    }
    bullet = "-"

    def heading(self, heading: tree.Heading) -> str:
        if heading.level > HEADING_LEVELS:
            return super().heading(heading)
        return f"{'#' * heading.level} {self.spans(heading.spans)}"

    def code_block(self, code: tree.Code) -> str:
        return fenced(code.text, code.language)

    def link(self, label: str, url: str) -> str:
        if url.lower().startswith("mailto:"):
            return self.text(super().link(label, url))
        if is_address(label, url):
            return url
        if "://" in label:  # Discord does not mask one address with another.
            return f"{self.text(label)} ({url})"
        target = url.replace("(", "%28").replace(")", "%29")
        return f"[{self.text(label.replace('[', '(').replace(']', ')'))}]({target})"

    def code(self, text: str) -> str:
        if "`" not in text:
            return f"`{text}`"
        return f"`` {text.replace('``', f'`{JOINER}`{JOINER}')} ``"

    def text(self, text: str) -> str:
        return _MARKS.sub(_escaped, text)


_DISCORD = _Discord()
