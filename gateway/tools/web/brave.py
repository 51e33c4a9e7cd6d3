"""Brave's Web Search API."""

import html
import re
from datetime import date, timedelta
from urllib.parse import urlencode

import trio
from msgspec.structs import replace

import actors
from gateway.config.web import Provider
from gateway.tools.web.query import PERIODS, Found, Query, failure, hits_of, json_object

RETRIES = 2
RETRY_WITHIN_S = 2

_KEY = "BRAVE_API_KEY or plugins.entries.brave.config.webSearch.apiKey"
_LANGUAGES = {
    "ja": "jp",
    "no": "nb",
    "pt": "pt-br",
    "zh": "zh-hans",
    "zh-tw": "zh-hant",
    "zh-hk": "zh-hant",
    **{code: code for code in ("en-gb", "pt-pt", "zh-hant")},
}
"""Where Brave's code is not the bare one of ISO 639-1. It refuses any other spelling."""


class Brave:
    title = "Brave Search"
    hidden = ("categories", "search_lang", "ui_lang")

    def __init__(self, client: actors.HttpClient, provider: Provider) -> None:
        self._client, self._key = client, provider.key
        self._retrying = trio.Lock()

    async def search(self, query: Query) -> Found:
        path = f"/res/v1/web/search?{urlencode(_parameters(query))}"
        response = await self._client.request("GET", path)
        if _pause_s(response.status, response.headers) is not None:
            # Small plans allow one request a second, and a model makes several at once. So they take turns.
            async with self._retrying:
                for _ in range(RETRIES):
                    if (pause_s := _pause_s(response.status, response.headers)) is not None:
                        await trio.sleep(pause_s)
                        response = await self._client.request("GET", path)
        body = response.body
        if len(self._key) >= 8:  # A shorter one is a placeholder, and may be a common word.
            body = body.replace(self._key.encode(), b"[secret]")
        if response.status != 200:
            raise _refusal(response.status, body.decode(errors="replace"))
        answer = json_object(body)
        if not answer.keys() & {"web", "query", "type"}:
            raise failure("The answer is not Brave's. Check plugins.entries.brave.config.webSearch.baseUrl.")
        web = answer.get("web")  # It is left out when nothing was found.
        rows = web.get("results") if isinstance(web, dict) else None
        hits = hits_of(rows, query.count, snippet="description", published="page_age")
        hits = [replace(hit, title=_plain(hit.title), snippet=_plain(hit.snippet)) for hit in hits]
        return Found(
            hits, ["[Brave Search has no categories, so they were ignored.]"] if query.categories else []
        )


def _parameters(query: Query) -> dict[str, str]:
    freshness = PERIODS.get(query.period, "")
    if query.after or query.before:
        # Brave wants both ends. Somewhere it is tomorrow already.
        last = query.before or max(date.today() + timedelta(days=1), query.after or date.min)
        freshness = f"{query.after or min(date(1970, 1, 1), last)}to{last}"
    language, _, region = query.ui_language.partition("-")
    parameters = {
        "q": query.text,
        "count": str(query.count),
        "country": "GB" if query.country == "uk" else query.country.upper(),
        "search_lang": _search_language(query.language),
        "ui_lang": f"{language}-{region.upper()}" if region else "",
        "freshness": freshness,
        "text_decorations": "false",
    }
    return {name: value for name, value in parameters.items() if value}


def _search_language(code: str) -> str:
    parts = code.split("-")
    if parts[0] in ("all", "auto"):
        return ""
    return _LANGUAGES.get("-".join(parts[:2])) or _LANGUAGES.get(parts[0], parts[0])


def _pause_s(status: int, headers: dict[bytes, bytes]) -> int | None:
    """The header gives the seconds until each window ends, the shortest first."""
    seconds = re.match(rb"\d{1,9}", headers.get(b"x-ratelimit-reset", b""))
    if status != 429 or seconds is None or int(seconds[0]) > RETRY_WITHIN_S:
        return None
    return max(int(seconds[0]), 1)


def _refusal(status: int, said: str) -> actors.ToolError:
    if status == 401 or "SUBSCRIPTION_TOKEN_INVALID" in said:  # That comes with a 422.
        cure = f"It does not accept the key. The owner must correct {_KEY}."
    elif status in (402, 403) or "OPTION_NOT_IN_PLAN" in said:
        cure = f"The key is not allowed this. The owner must check its plan in Brave's dashboard, and {_KEY}."
    elif status == 429:
        cure = (
            "The plan's rate limit or monthly quota is used up. Try again later, or have the owner raise it."
        )
    elif status in (400, 422):
        cure = (
            "It refuses a parameter. Keep the query to 400 characters and 50 words, or leave out the filters."
        )
    elif status >= 500:
        cure = "Try again later."
    else:
        cure = "The owner must check plugins.entries.brave.config.webSearch.baseUrl."
    return failure(f"Brave Search answered HTTP {status}. {cure}", said)


def _plain(text: str) -> str:
    """Brave's texts are HTML."""
    return " ".join(html.unescape(re.sub("</?strong>", "", text)).split())
