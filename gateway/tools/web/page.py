"""From a downloaded body to text.

HTML is converted in a child process. Some pages take a parser minutes or gigabytes, and a thread could neither be
stopped nor kept from holding the GIL.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import trio

import actors
from gateway.config.web import NEEDS_EXTRA, has_extra
from gateway.download import Download

CONVERTERS_MAX = 4

_CONVERTER = str(Path(__file__).with_name("converter.py"))
_TEXT_TYPE = re.compile(
    r"text/.*|.*\+(json|xml|yaml)|application/(x-)?(json[l5]?|ndjson|xml|javascript|yaml|toml|sh|sql|markdown)"
)
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|title|h1|p|div)[\s>]", re.I)
_BINARY = re.compile(rb"\A%PDF-|[\x00-\x08\x0e-\x1a]")
_LAST_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]{0,2}\Z")

_converters = trio.CapacityLimiter(CONVERTERS_MAX)


class Wanted(msgspec.Struct, frozen=True):
    mode: Literal["markdown", "text"]
    start: int
    count: int
    main_only: bool


class Page(msgspec.Struct, frozen=True):
    title: str
    text: str
    """The part that was wanted."""
    total_chars: int


def kind_of(got: Download) -> Literal["html", "text"] | None:
    if got.media_type in ("text/html", "application/xhtml+xml"):
        return "html"
    if not got.body or _TEXT_TYPE.fullmatch(got.media_type[:200]):
        return "text"
    if got.media_type not in ("", "application/octet-stream", "binary/octet-stream"):
        return None
    start = got.body[:1024]
    if _HTML_START.match(start):
        return "html"
    return None if _BINARY.search(start) else "text"


async def read_page(got: Download, wanted: Wanted, timeout_s: float) -> Page:
    """For a body that has a kind. Raises `ToolError`."""
    body, is_html = got.body, kind_of(got) == "html"
    if got.is_cut:  # With half a character at its end, it would not be recognised as UTF-8.
        body = body[:-3] + _LAST_CHARACTER.sub(b"", body[-3:])
    if not body or (not is_html and got.charset in (None, "utf-8")):
        with suppress(UnicodeError):
            text = body.decode("utf-8-sig")
            return Page("", text[wanted.start : wanted.start + wanted.count], len(text))
    job = {"url": got.url, "charset": got.charset, "is_html": is_html, **msgspec.structs.asdict(wanted)}
    with trio.move_on_after(timeout_s):
        async with _converters:
            return await _convert(msgspec.json.encode(job) + b"\n" + body)
    raise actors.ToolError(f"Timed out: the page was not converted in {timeout_s:g} s. Try another source.")


async def _convert(job: bytes) -> Page:
    """The job goes by pipe, since any user of the machine can read a command line. The child gets no secrets."""
    if not has_extra():
        raise actors.ToolError(NEEDS_EXTRA)
    needed = ("PYTHON", "HOME", "LD_LIBRARY_PATH")
    done = await trio.run_process(
        [sys.executable, "-P", _CONVERTER],
        stdin=job,
        capture_stdout=True,
        stderr=subprocess.DEVNULL,
        check=False,
        env={name: value for name, value in os.environ.items() if name.startswith(needed)},
        start_new_session=True,  # Ctrl-C begins a drain, in which the call may still end.
    )
    if done.returncode:
        raise actors.ToolError("The page is too complex to convert to text. Try another source.")
    return actors.decode_json(done.stdout, msgspec.json.Decoder(Page))
