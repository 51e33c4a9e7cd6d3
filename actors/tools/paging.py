"""The part of a text that one call of `read` returns. Its memory is bounded, however long the text or a line is."""

import json
import re
import time
from typing import NamedTuple, TextIO

from actors.model.tool import ToolError

CHUNK_CHARS = 1 << 18
SKIP_MAX_S = 30
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")


class Page(NamedTuple):
    """`limit` lines from line `offset`, less the first `cursor` characters, and within `room` characters."""

    offset: int
    limit: int
    cursor: int
    room: int


def is_binary(head: bytes) -> bool:
    """Whether a file that starts so is no text. A log with a few stray NULs still is."""
    encoding = json.detect_encoding(head)
    sample = head.decode(encoding, "replace")[:-1]  # The last character may be cut in two.
    # A byte order is named only if there is no BOM. The encoding is then a guess, which any oddity refutes.
    tolerated = 0 if encoding.endswith(("-le", "-be")) else len(sample) // 10
    return b"\0" in head and len(_NOT_TEXT.findall(sample)) > tolerated


def text_page(file: TextIO, page: Page) -> str:
    """The text as it stands, followed by how to read on if there is more."""
    deadline = time.monotonic() + SKIP_MAX_S
    text, lines = _skip_lines(file, page.offset - 1, deadline)
    text = text or file.read(1)
    if not text and page.offset > 1:
        return f"[The offset {page.offset} is past the end: the last line is line {lines}]"
    text = _skip_characters(file, text, page, deadline)
    text += file.read(max(page.room + 1 - len(text), 0))
    whole = text[: page.room].split("\n")[:-1][: page.limit]
    shown = "".join(f"{line}\n" for line in whole)
    if shown == text or (len(text) <= page.room and len(whole) < page.limit):
        return text
    if whole:
        return f"{shown}[More follows. Read on with offset={page.offset + len(whole)}]"
    cursor = page.cursor + page.room
    return f"{text[: page.room]}\n[The line goes on. Read on with offset={page.offset} and cursor={cursor}]"


def _skip_lines(file: TextIO, count: int, deadline: float) -> tuple[str, int]:
    """What was read beyond them, and how many there were."""
    text, skipped, ends, unfinished = "", 0, 0, False
    while skipped < count:
        if not (text := _chunk(file, deadline)):
            return "", skipped + unfinished
        ends = min(text.count("\n"), count - skipped)
        skipped, unfinished = skipped + ends, not text.endswith("\n")
    return text.split("\n", ends)[-1], skipped


def _skip_characters(file: TextIO, text: str, page: Page, deadline: float) -> str:
    """What was read beyond the cursor. `text` is the line's start."""
    left = page.cursor
    while text and len(text) < left and "\n" not in text:
        left -= len(text)
        text = _chunk(file, deadline)
    if len(text) < left or "\n" in text[:left]:
        raise ToolError(f"Line {page.offset} has fewer than {page.cursor} characters. Leave out cursor.")
    return text[left:]


def _chunk(file: TextIO, deadline: float) -> str:
    if time.monotonic() > deadline:
        raise ToolError(f"That place in the file was not reached in {SKIP_MAX_S} s. Read an earlier part.")
    return file.read(CHUNK_CHARS)
