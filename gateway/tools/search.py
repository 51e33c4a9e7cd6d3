"""`web_search`: a search service's results, marked as untrusted."""

import trio

import actors
from gateway.config.settings import Settings
from gateway.config.web import search_options
from gateway.tools.web.brave import Brave
from gateway.tools.web.parameters import trimmed
from gateway.tools.web.query import Found, Hit, Query, checked_code, checked_text, checked_times, failure
from gateway.tools.web.searxng import Searxng
from gateway.tools.web.untrusted import marked

COUNT_MAX = 10

Service = Brave | Searxng


def tools_for(settings: Settings, agent_id: str, nursery: trio.Nursery) -> list[actors.Tool]:
    options, provider = search_options(settings, agent_id)
    if not options.enabled or settings.findings.errors:
        return []
    service: Service | None = None
    if not isinstance(provider, str):
        client = actors.HttpClient(provider.base_url, provider.headers)
        nursery.start_soon(_close_at_end, client)
        service = Brave(client, provider) if provider.name == "brave" else Searxng(client, provider)

    @actors.tool(safe_to_repeat=True)
    async def web_search(
        query: str,
        count: int = 0,
        country: str = "",
        language: str = "",
        freshness: str = "",
        date_after: str = "",
        date_before: str = "",
        categories: str = "",
        search_lang: str = "",
        ui_lang: str = "",
    ) -> str:
        """Search the web. Optional: count to 10, two-letter codes, freshness day|week|month|year, dates YYYY-MM-DD."""
        if service is None:
            raise actors.ToolError(str(provider))
        period, after, before = checked_times(freshness, date_after, date_before)
        asked = Query(
            text=checked_text(query),
            count=min(count if count > 0 else options.max_results, COUNT_MAX),
            country=checked_code("country", country, "DE"),
            language=checked_code("language", search_lang or language, "de"),
            ui_language=checked_code("ui_lang", ui_lang, "en-US"),
            categories=actors.one_line(actors.safe_text(categories), 200),
            period=period,
            after=after,
            before=before,
        )
        return _report(service, await _search(service, asked, options.timeout_seconds))

    return [trimmed(web_search, hidden=(service or Brave).hidden)]


async def _close_at_end(client: actors.HttpClient) -> None:
    try:
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await client.aclose()


async def _search(service: Service, query: Query, timeout_s: float) -> Found:
    try:
        with trio.move_on_after(timeout_s):
            return await service.search(query)
    except actors.HttpError as error:
        message = f"{service.title} cannot be reached. Try again later, or have the owner check its URL."
        raise failure(message, str(error)) from error
    raise failure(f"Timed out: {service.title} did not answer in {timeout_s:g} s. Try again later.")


def _report(service: Service, found: Found) -> str:
    if not found.hits:
        return "\n".join(
            [f"{service.title} found no results. Try other words, or fewer filters.", *found.notes]
        )
    listed = "\n\n".join(_entry(number, hit) for number, hit in enumerate(found.hits, 1))
    return "\n".join([f"Results from {service.title}.", marked(listed), *found.notes])


def _entry(number: int, hit: Hit) -> str:
    lines = [f"{number}. {hit.title}", hit.url, hit.published and f"Published: {hit.published}", hit.snippet]
    return "\n".join(filter(None, lines))
