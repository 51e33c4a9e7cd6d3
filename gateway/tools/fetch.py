"""`web_fetch`: one page, as text that is marked as untrusted."""

from contextlib import suppress
from typing import Literal

import trio
from msgspec.structs import replace

import actors
from gateway.config.settings import Settings
from gateway.config.web import Fetch, fetch_options
from gateway.download import Download, DownloadError, Rules, download
from gateway.tools.web.page import Page, Wanted, kind_of, read_page
from gateway.tools.web.parameters import trimmed
from gateway.tools.web.untrusted import marked, with_detail

ERROR_BODY_CHARS = 1000
URL_SHOWN_CHARS = 2048
SECRET_MIN_CHARS = 8

_ADVICE = {
    401: "The page needs a login, which web_fetch cannot give.",
    403: "The site refuses this request. Try another source.",
    404: "There is no such page. Check the URL.",
    429: "The site limits requests. Try again later.",
}


def tools_for(settings: Settings, agent_id: str, nursery: trio.Nursery) -> list[actors.Tool]:
    options, rules = fetch_options(settings, agent_id)

    @actors.tool(safe_to_repeat=True)
    async def web_fetch(
        url: str, extractMode: Literal["markdown", "text"] = "markdown", maxChars: int = 0, offset: int = 0
    ) -> str:
        """Read a web page by its http(s) URL, from character `offset`. It runs no JavaScript."""
        count = min(maxChars if maxChars > 0 else options.max_chars, options.max_chars_cap)
        offset = min(max(offset, 0), 1 << 53)
        return await _fetch(url, Wanted(extractMode, offset, count, options.readability), options, rules)

    return [trimmed(web_fetch)] if options.enabled else []


async def _fetch(url: str, wanted: Wanted, options: Fetch, rules: Rules) -> str:
    try:
        got = _without_own_headers(await download(url, rules), rules)
    except DownloadError as error:
        raise actors.ToolError(with_detail(str(error), error.detail)) from error
    if not 200 <= got.status < 300:
        raise actors.ToolError(await _refusal(got, options))
    if kind_of(got) is None:
        message = "This type of file cannot be read: web_fetch reads HTML, JSON, XML and plain text."
        raise actors.ToolError(with_detail(message, f"Type: {got.media_type[:100] or 'binary'}"))
    page = await read_page(got, wanted, options.timeout_seconds)
    head = f"URL: {got.url[:URL_SHOWN_CHARS]}" + (f"\nTitle: {page.title}" if page.title else "")
    return "\n".join([marked(f"{head}\n\n{page.text}"), *_notes(got, page, wanted, rules)])


def _without_own_headers(got: Download, rules: Rules) -> Download:
    """Some pages show the request's headers."""
    body = got.body
    for value in rules.secret_headers.values():
        if len(value) >= SECRET_MIN_CHARS:
            body = body.replace(value.encode(), b"[secret]")
    return replace(got, body=body)


async def _refusal(got: Download, options: Fetch) -> str:
    advice = _ADVICE.get(got.status, "Try again later." if got.status >= 500 else "Check the URL.")
    said = ""
    if kind_of(got) is not None:
        with suppress(actors.ToolError):  # The status matters more than a body that cannot be read.
            wanted = Wanted("text", 0, ERROR_BODY_CHARS, main_only=True)
            said = (await read_page(got, wanted, options.timeout_seconds)).text
    return with_detail(f"The server answered HTTP {got.status}. {advice}", said)


def _notes(got: Download, page: Page, wanted: Wanted, rules: Rules) -> list[str]:
    notes, end = [], wanted.start + len(page.text)
    if not page.total_chars:
        is_html = kind_of(got) == "html"
        notes.append("[The page has no text. It may need JavaScript.]" if is_html else "[The page is empty.]")
    elif not page.text:
        notes.append(f"[The page has only {page.total_chars} characters. Use a smaller offset.]")
    elif end < page.total_chars:
        notes.append(f"[Truncated at {end} of {page.total_chars} characters. Read on with offset={end}]")
    if got.is_cut:
        notes.append(
            f"[The download was truncated at {rules.max_bytes} bytes, so the page's end is missing.]"
        )
    return notes
