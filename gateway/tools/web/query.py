"""A search and its results, whichever service runs it."""

import re
from datetime import date
from typing import Any

import msgspec

import actors
from gateway.tools.web.untrusted import with_detail

QUERY_MAX_CHARS = 2000
TITLE_MAX_CHARS, SNIPPET_MAX_CHARS, URL_MAX_CHARS, ERROR_MAX_CHARS = 256, 1000, 2048, 600

PERIODS = {"day": "pd", "week": "pw", "month": "pm", "year": "py"}
"""With Brave's names for them, which older skills use."""

_ANY = msgspec.json.Decoder()


class Query(msgspec.Struct, frozen=True, kw_only=True):
    text: str
    count: int
    country: str
    language: str
    ui_language: str
    categories: str
    period: str
    after: date | None
    before: date | None


class Hit(msgspec.Struct, frozen=True):
    title: str
    url: str
    snippet: str
    published: str


class Found(msgspec.Struct, frozen=True):
    hits: list[Hit]
    notes: list[str] = []
    """In our own words."""


def checked_text(query: str) -> str:
    if len(query) > QUERY_MAX_CHARS:
        raise actors.ToolError(f"The query is longer than {QUERY_MAX_CHARS} characters. Use a few keywords.")
    if not query.strip():
        raise actors.ToolError("The query is blank. Say what to search for.")
    return " ".join(actors.safe_text(query).split())


def checked_code(name: str, written: str, example: str) -> str:
    code = written.strip().lower().replace("_", "-")
    if code and not re.fullmatch(r"[a-z]{2,3}(-[a-z]{2,4}){0,2}|auto", code):
        raise actors.ToolError(f'{name} must be a code such as "{example}", or be left out.')
    return code


def checked_times(freshness: str, after: str, before: str) -> tuple[str, date | None, date | None]:
    """The period, or else the two ends of a range."""
    period = freshness.strip().lower()
    if period and (after or before):
        raise actors.ToolError("Give either freshness, or date_after and date_before.")
    if span := re.fullmatch(r"([\d-]{10})to([\d-]{10})", period):
        period, after, before = "", span[1], span[2]
    period = next((name for name, short in PERIODS.items() if period == short), period)
    if period and period not in PERIODS:
        raise actors.ToolError(f"freshness must be one of: {', '.join(PERIODS)}.")
    try:
        first, last = (date.fromisoformat(one.strip()) if one else None for one in (after, before))
    except ValueError:
        raise actors.ToolError("date_after and date_before must be dates such as 2026-01-31.") from None
    if first and last and first > last:
        raise actors.ToolError("date_after is later than date_before. Swap them.")
    return period, first, last


def json_object(body: bytes) -> dict[str, Any]:
    """Empty if `body` is anything else."""
    try:
        value = actors.decode_json(body, _ANY)
    except (msgspec.DecodeError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def hits_of(rows: object, count: int, *, snippet: str, published: str) -> list[Hit]:
    """The first rows that lead to a web page. The keywords name a row's fields, any of which may be missing."""
    hits: list[Hit] = []
    for row in rows if isinstance(rows, list) else []:
        if len(hits) == count:
            break
        fields = row if isinstance(row, dict) else {}
        texts = {name: value for name, value in fields.items() if isinstance(value, str)}
        url = texts.get("url", "").replace(" ", "%20")
        if len(url) <= URL_MAX_CHARS and re.fullmatch(r"https?://\S+", url, re.IGNORECASE):
            day = re.match(r"\d{4}-\d\d-\d\d", texts.get(published, ""))
            title = actors.one_line(texts.get("title", ""), TITLE_MAX_CHARS)
            about = actors.one_line(texts.get(snippet, ""), SNIPPET_MAX_CHARS)
            hits.append(Hit(title, url, about, day[0] if day else ""))
    return hits


def failure(message: str, said: str = "") -> actors.ToolError:
    """Secrets go before the cut, which could leave half of one."""
    return actors.ToolError(
        with_detail(message, actors.one_line(actors.without_secrets(said), ERROR_MAX_CHARS))
    )
