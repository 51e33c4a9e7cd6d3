"""A SearXNG's JSON API."""

import re
from typing import Any
from urllib.parse import urlencode

import actors
from gateway.config.web import Provider
from gateway.tools.web.query import Found, Query, failure, hits_of, json_object

_URL = "SEARXNG_BASE_URL or plugins.entries.searxng.config.webSearch.baseUrl"
_ALLOW_JSON = "The owner must add json to search.formats in its settings.yml, and restart it."
# SearXNG takes such a word for a command: to use other engines, another language or another timeout, or to redirect.
_COMMAND = re.compile(r"(?<!\S)(?:[!:]\S+|<\d+(?!\S))")


class Searxng:
    title = "SearXNG"
    hidden = ("country", "date_after", "date_before", "search_lang", "ui_lang")

    def __init__(self, client: actors.HttpClient, provider: Provider) -> None:
        self._client, self._provider = client, provider

    async def search(self, query: Query) -> Found:
        notes = []
        if query.after or query.before:
            notes.append("[SearXNG cannot filter by dates, so they were ignored. It has only freshness.]")
        if query.country and not query.language:
            notes.append("[SearXNG uses a country only with a language, so it was ignored.]")
        categories = query.categories or self._provider.categories
        answer = await self._ask(query, categories)
        if not answer["results"] and categories not in ("", "general"):
            notes.append("[Nothing was found in those categories, so the general one was searched.]")
            answer = await self._ask(query, "general")
        hits = hits_of(answer["results"], query.count, snippet="content", published="publishedDate")
        if not hits and (failed := answer.get("unresponsive_engines")):
            raise failure("SearXNG found nothing, and engines of it failed. Try again later.", str(failed))
        return Found(hits, notes)

    async def _ask(self, query: Query, categories: str) -> dict[str, Any]:
        parameters = {
            "q": _COMMAND.sub(r'"\g<0>"', query.text),
            "format": "json",
            "categories": categories,
            "language": _locale(query) or self._provider.language,
            "time_range": query.period,
        }
        given = {name: value for name, value in parameters.items() if value}
        response = await self._client.request("GET", f"/search?{urlencode(given)}")
        answer = json_object(response.body)
        if response.status != 200:
            message = f"SearXNG answered HTTP {response.status}. {_cure(response.status)}"
            raise failure(message, str(answer.get("error", "")))
        if not isinstance(answer.get("results"), list):
            raise failure(f"SearXNG did not answer in JSON. {_ALLOW_JSON} If it is there, check {_URL}.")
        return answer


def _locale(query: Query) -> str:
    language, *rest = query.language.split("-")
    region = rest[-1] if rest else query.country
    region = {"hans": "cn", "hant": "tw", "uk": "gb"}.get(region, region)
    if language in ("", "all", "auto") or len(region) != 2:
        return language
    return f"{language}-{region.upper()}"


def _cure(status: int) -> str:
    if status == 403:
        return f"It does so while its JSON format is off. {_ALLOW_JSON}"
    if status == 429:
        return (
            "Its rate limit is reached. Try again later, or have the owner list this machine in its pass_ip."
        )
    if status == 401:
        return "It asks for a login, which web_search cannot give. The owner must let this machine in."
    if status == 400:
        return "It refuses a parameter. Leave out language and categories."
    if status >= 500:
        return "Try again later."
    return f"The owner must set {_URL} to its exact URL. A redirect is not followed."
