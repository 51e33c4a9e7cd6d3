"""A program that turns one page into text. `page.py` runs it, and it imports nothing of trioclaw, to start quickly.

It reads a line of JSON and then the body, and writes a `Page` as JSON.
"""

import json
import os
import re
import resource
import sys
from contextlib import suppress
from functools import partial
from urllib.parse import urljoin

import turbohtml
from turbohtml import Document, Element, Markdown, PlainText
from turbohtml.detect import detect

CPU_MAX_S = 5
MEMORY_MAX_BYTES = 1 << 30
TITLE_MAX_CHARS = 256
FEW_CHARS = 200
MENU_CHARS = 1000
SPAN_MAX = 100

_NO_TEXT = "script, style, template, svg, iframe, noembed, noframes, select, datalist"
# React sends parts of a page in hidden blocks with such ids, and a tab is one click away.
_HIDDEN = (
    ':is([hidden], [style*="display:none" i], [style*="display: none" i], [style*="visibility:hidden" i], '
    '[style*="visibility: hidden" i]):not([id^="S:"], [role=tabpanel], [hidden=until-found])'
)
_SURROUNDINGS = (
    ":is(nav, footer, aside, dialog, [role=navigation], [role=contentinfo], [role=search])"
    ":not(main *, article *, [role=main] *, blockquote *):not(:has(main, article, h1))"
)
_MARKDOWN = Markdown(
    inline=Markdown.Inline(sup="^"), escaping=Markdown.Escaping(asterisks=False, underscores=False)
)
# XHTML may write these so. To an HTML parser they would hold the rest of the page.
_SELF_CLOSED = re.compile(r"<(?:script|style|title|iframe|textarea)\b[^<>]*/>")


def main() -> None:
    _limit_self()
    job = json.loads(sys.stdin.buffer.readline())
    title, text = "", _decoded(sys.stdin.buffer.read(), job["charset"])
    if job["is_html"]:
        title, text = convert(text, job["url"], job["mode"], main_only=job["main_only"])
    part = text[job["start"] : job["start"] + job["count"]]
    json.dump({"title": title, "text": part, "total_chars": len(text)}, sys.stdout)


def _limit_self() -> None:
    """These hold even if the gateway is killed meanwhile. A core dump would put an incognito page on disk."""
    os.nice(5)
    limits = {resource.RLIMIT_CPU: CPU_MAX_S, resource.RLIMIT_AS: MEMORY_MAX_BYTES, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError, OSError):  # It is lower already, or macOS does not have it.
            resource.setrlimit(kind, (limit, limit))


def _decoded(body: bytes, charset: str | None) -> str:
    """As a browser decides: by a byte order mark, the header, a `<meta>`, and last by the look of the bytes."""
    found = detect(body)
    if charset and not found.bom:
        with suppress(LookupError, ValueError):
            return body.decode(f"whatwg-{charset}")
    return body.decode(found.codec or "utf-8", "replace").removeprefix("\ufeff")


def convert(html: str, url: str, mode: str, *, main_only: bool) -> tuple[str, str]:
    """The page's title and text."""
    document = turbohtml.parse(_SELF_CLOSED.sub("", html))
    document.remove(_NO_TEXT)
    heading = document.select_one("title")
    title = " ".join(heading.text.split())[:TITLE_MAX_CHARS] if heading is not None else ""
    document.remove("title")
    _make_links_absolute(document, url)
    content = document.select_one("body")
    text = ""
    if content is not None:
        _drop_unless_all(content, _HIDDEN)
        if main_only:
            content = _main_part(content)
        _open_layout_tables(content)
        for table in content.select("table:has([colspan], [rowspan])"):
            _split_spans(table)
        text = content.to_markdown(_MARKDOWN) if mode == "markdown" else content.to_text(PlainText())
    with suppress(ValueError):
        if len(text) < FEW_CHARS and (refresh := document.meta_refresh(url)) and refresh[1] != url:
            text += f"\n\nThis page forwards to {refresh[1]}"
    return title, text.strip()


def _make_links_absolute(document: Document, url: str) -> None:
    document.remove('img[src^="data:" i]')
    document.strip_tags('a[href^="javascript:" i], a[href^="data:" i]')
    with suppress(ValueError):
        url = document.base_url(url)
    document.rewrite_links(partial(_absolute, url))


def _absolute(base: str, link: str) -> str:
    """The library's own way gives up the whole page for one link that is no URL."""
    with suppress(ValueError):
        return urljoin(base, link.strip()).replace(" ", "%20")
    return link


def _size(element: Element) -> int:
    return len("".join(element.text.split()))


def _prose_size(element: Element) -> int:
    return _size(element) - sum(map(_size, element.select("a")))


def _drop_unless_all(body: Element, selector: str) -> None:
    """Some pages hide all until a script has run, and on some a menu is all that there is."""
    outermost = body.select(f":is({selector}):not(:is({selector}) *)")
    whole = _size(body)
    left = whole - sum(map(_size, outermost))
    if left >= min(FEW_CHARS, whole / 20):
        body.remove(selector)


def _main_part(body: Element) -> Element:
    """Only what the page itself declares to be beside the point is dropped. A guess merely changes the order."""
    _drop_unless_all(body, _SURROUNDINGS)
    declared = body.select("main, [role=main]")
    if len(declared) == 1 and _size(declared[0]) >= FEW_CHARS:
        return declared[0] if _size(body) - _size(declared[0]) > MENU_CHARS else body
    guess = body.main_content()
    if guess is not None and body in guess.ancestors:
        is_late = body.text.find(guess.text) > MENU_CHARS
        if is_late and _prose_size(guess) > 0.8 * _prose_size(body):
            body.insert(0, guess.wrap(Element("div")).extract())
    return body


def _open_layout_tables(content: Element) -> None:
    """A Markdown cell is one line, so a table that lays out a page, or numbers lines of code, becomes plain blocks."""
    for table in content.select("table"):
        if table.attr("role") == "presentation" or table.select_one("table, pre, h1, h2, h3") is not None:
            parts = table.select("caption, thead, tbody, tfoot, tr, th, td")
            for part in [*(one for one in parts if one.closest("table") == table), table]:
                part.wrap(Element("div"))
                part.unwrap()


def _split_spans(table: Element) -> None:
    """Markdown has no joined cells, so the library would keep the table as HTML, with all of its styling."""
    covered_until: dict[int, int] = {}
    for number, row in enumerate(table.select("tr")):
        column = 0
        for cell in row.select("th, td"):
            while covered_until.get(column, 0) > number:
                cell.insert_before(Element("td"))
                column += 1
            width, height = _take_span(cell, "colspan"), _take_span(cell, "rowspan")
            for _ in range(width - 1):
                cell.insert_after(Element(cell.tag))
            covered_until |= dict.fromkeys(range(column, column + width), number + height)
            column += width


def _take_span(cell: Element, name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,6})", str(cell.attrs.pop(name, "")))
    return min(max(int(digits[1]), 1), SPAN_MAX) if digits else 1


if __name__ == "__main__":
    main()
