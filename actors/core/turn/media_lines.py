"""The `MEDIA:` lines by which a reply attaches files. One in Markdown code is only text."""

import re
from collections.abc import Iterator, Mapping

HOW_TO_ATTACH = (
    "To send a file to a chat, give it a line of its own in your final reply: MEDIA:<path or https URL>"
)
AS_VOICE = re.compile(r"(?<!`)\[\[ {0,4}audio_as_voice {0,4}]]", re.IGNORECASE)

_LINE = re.compile(r" {0,3}MEDIA:(.*)")
_FENCE = re.compile(r"[ \t>]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?(`{3,}|~{3,})(.*)")


def references(text: str) -> dict[int, str]:
    """Each path or URL, by the number of its line."""
    return dict(_references(text.split("\n"))) if "MEDIA:" in text else {}


def _references(lines: list[str]) -> Iterator[tuple[int, str]]:
    opened = ""
    for number, line in enumerate(lines):
        if fence := _FENCE.match(line):
            if not opened and not (fence[1][0] == "`" and "`" in fence[2]):
                opened = fence[1]
            elif opened and fence[1].startswith(opened) and not fence[2].strip():
                opened = ""
        elif not opened and (match := _LINE.match(line)) and (reference := _unquoted(match[1].strip())):
            yield number, reference


def _unquoted(written: str) -> str:
    is_quoted = len(written) > 1 and written[0] + written[-1] in ('""', "''", "``", "<>")
    return written[1:-1].strip() if is_quoted else written


def with_lines(text: str, replacements: Mapping[int, str]) -> str:
    return "\n".join(replacements.get(number, line) for number, line in enumerate(text.split("\n")))


def without_references(text: str) -> str:
    attached = references(text)
    return "\n".join(line for number, line in enumerate(text.split("\n")) if number not in attached)
