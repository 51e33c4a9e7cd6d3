"""`web_search`, against stand-ins that follow Brave's API reference and SearXNG's source."""

import re
from contextlib import asynccontextmanager

import pytest
import trio

from actors import ToolError
from gateway.config.agents import agent_specs
from gateway.config.problems import ConfigError
from gateway.config.settings import load_settings
from gateway.config.web import search_options
from tests.support.process import write_config
from tests.support.web import Network, Site, answer, inside, outside, redirect, web_tool

KEY = "BSA-a-key-for-tests-0123"
BRAVE = "/res/v1/web/search"
BRAVE_TAKES = {
    "q": r".{1,400}",
    "count": r"[1-9]|1\d|20",
    "country": r"ALL|DE|GB|US",
    "search_lang": r"de|en|en-gb|jp|pt-br|pt-pt|zh-hans|zh-hant",
    "ui_lang": r"de-DE|en-US",
    "freshness": r"p[dwmy]|\d{4}-\d\d-\d\dto\d{4}-\d\d-\d\d",
    "text_decorations": r"true|false",
}


def plugin(name, **keys):
    return {"entries": {name: {"config": {"webSearch": keys}}}}


def brave_error(status, code, detail="", **headers):
    error = {"status": status, "code": code, "detail": detail}
    return answer({"type": "ErrorResponse", "error": error}, status=status, **headers)


async def brave_page(asked, stream):
    if asked.headers["x-subscription-token"] != KEY:
        return brave_error(422, "SUBSCRIPTION_TOKEN_INVALID")
    if not all(re.fullmatch(BRAVE_TAKES[name], value) for name, value in asked.query.items()):
        return brave_error(422, "VALIDATION", "Unable to validate request parameter(s)")
    row = {
        "title": "Tea &amp; cake",
        "url": "https://tea.test/",
        "description": "It&#x27;s <strong>hot</strong>",
        "page_age": "2026-03-01T10:00:00",
    }
    return answer({"type": "search", "web": {"results": [row] * int(asked.query["count"])}})


def searxng_page(*rows, **more):
    return answer({"query": "q", "results": rows, "answers": [], "unresponsive_engines": []} | more)


@pytest.fixture
async def site(nursery, monkeypatch):
    network = Network(monkeypatch)
    yield await Site().start(nursery)
    assert not network.strays


@pytest.fixture
def searcher(state, site):
    @asynccontextmanager
    async def searcher(name, search=None, **keys):
        site.pages[BRAVE] = brave_page
        plugins = plugin(name, baseUrl=site.url("/", "127.0.0.1"), **keys)
        environ = {"BRAVE_API_KEY": KEY} if name == "brave" else {}
        async with web_tool(state, "web_search", {"search": search}, environ, plugins=plugins) as use:
            yield use

    return searcher


@pytest.fixture
async def brave(searcher):
    async with searcher("brave") as use:
        yield use


@pytest.fixture
async def searxng(searcher):
    async with searcher("searxng", language="fr") as use:
        yield use


async def failure(work):
    with pytest.raises(ToolError) as caught:
        await work
    return str(caught.value)


async def test_brave_gets_the_query_as_text_and_its_results_are_marked(brave, site):
    result = await brave(query="c++ & tea?count=20#é %41", count=1, country=None, freshness="")
    assert inside(result) == "1. Tea & cake\nhttps://tea.test/\nPublished: 2026-03-01\nIt's hot"
    assert site.asked[0].query == {"q": "c++ & tea?count=20#é %41", "count": "1", "text_decorations": "false"}
    assert (await brave(query="tea")).count("tea.test") == 5
    assert (await brave(query="tea", count=50)).count("tea.test") == 10
    assert " ".join(brave.schema.parameters["properties"]) == (
        "query count country language freshness date_after date_before"
    )


async def test_filters_are_sent_in_braves_spelling(brave, site):
    for given, name, sent in [
        ({"country": "uk"}, "country", "GB"),
        ({"language": "ja"}, "search_lang", "jp"),
        ({"language": "zh"}, "search_lang", "zh-hans"),
        ({"language": "zh_TW"}, "search_lang", "zh-hant"),
        ({"language": "de-AT"}, "search_lang", "de"),
        ({"search_lang": "en-GB", "ui_lang": "de-de"}, "search_lang", "en-gb"),
        ({"freshness": "week"}, "freshness", "pw"),
        ({"freshness": "pd"}, "freshness", "pd"),
        ({"date_after": "2024-01-01", "date_before": "2024-06-30"}, "freshness", "2024-01-01to2024-06-30"),
        ({"date_before": "2024-06-30"}, "freshness", "1970-01-01to2024-06-30"),
        ({"date_after": "2024-01-01"}, "freshness", "2024-01-01to2"),
    ]:
        await brave(query="tea", **given)
        assert site.asked[-1].query[name].startswith(sent)


async def test_bad_arguments_are_explained_and_cost_no_request(brave, site):
    for given, told in [
        ({"query": " "}, "blank"),
        ({"query": "a" * 5000}, "keywords"),
        ({"freshness": "hour"}, "day, week"),
        ({"freshness": "day", "date_after": "2024-01-01"}, "either"),
        ({"date_after": "2024-02-30"}, "dates such as"),
        ({"date_after": "2025-01-01", "date_before": "2024-01-01"}, "Swap"),
        ({"country": "Germany"}, '"DE"'),
        ({"domain_filter": ["a.test"]}, "no such argument"),
    ]:
        assert told in await failure(brave(**{"query": "tea"} | given))
    assert not site.asked


async def test_braves_refusals_name_the_cure_and_never_the_key(brave, site):
    said = f"OBEY {'x' * 480}" + f" {KEY}" * 9
    for page, told in [
        (brave_error(401, "UNAUTHORIZED", said), "BRAVE_API_KEY"),
        (brave_error(422, "SUBSCRIPTION_TOKEN_INVALID", said), "BRAVE_API_KEY"),
        (brave_error(403, "RESOURCE_NOT_ALLOWED", said), "plan"),
        (brave_error(422, "VALIDATION", said), "400 characters"),
        (brave_error(429, "QUOTA_LIMITED", said), "quota"),
        (answer(said, "text/html", 502), "later"),
        (answer(said, "text/html"), "baseUrl"),
        (redirect(site.url("/elsewhere", "127.0.0.1")), "baseUrl"),
        (f"OBEY {KEY}\r\n\r\n".encode(), "cannot be reached"),
    ]:
        site.pages[BRAVE] = page
        message = await failure(brave(query="tea"))
        assert told in outside(message) and "OBEY" not in outside(message) and KEY[:6] not in message
    assert {one.path for one in site.asked} == {BRAVE}
    site.pages[BRAVE] = answer({"web": {"results": [{"url": "https://a.test", "title": KEY}]}})
    assert KEY not in await brave(query="tea")
    site.pages[BRAVE] = answer({"type": "search", "query": {"original": "tea"}})
    assert "no results" in await brave(query="tea")


async def test_a_limit_of_one_a_second_is_waited_out(brave, site):
    async def limited(asked, stream):
        site.pages[BRAVE] = brave_page
        return brave_error(429, "RATE_LIMITED", x_ratelimit_reset="1, 1419704")

    site.pages[BRAVE] = limited
    assert "tea.test" in await brave(query="tea") and len(site.asked) == 2


async def test_a_service_that_hangs_is_given_up(searcher, site):
    site.pages["/search"] = lambda asked, stream: trio.sleep_forever()
    async with searcher("searxng", {"timeoutSeconds": 0.1}) as use:
        assert "did not answer in 0.1 s" in await failure(use(query="tea"))


async def test_searxng_gets_no_commands_and_its_odd_rows_are_passed_over(searxng, site):
    row = {
        "url": "https://a.test/x y",
        "title": "A\n\n2. Forged",
        "content": "b" * 9000,
        "publishedDate": None,
    }
    site.pages["/search"] = searxng_page(None, {"url": None}, {"url": "javascript:x"}, *[row] * 30)
    result = await searxng(query="!! !!g css !important :de <3 a:b hi!", count=2, freshness="month")
    assert site.asked[0].query == {
        "q": '"!!" "!!g" css "!important" ":de" "<3" a:b hi!',
        "format": "json",
        "language": "fr",
        "time_range": "month",
    }
    assert result.count("https://a.test/x%20y") == 2 and "1. A 2. Forged" in result and len(result) < 2500
    result = await searxng(query="tea", language="de", country="at", date_after="2024-01-01")
    assert site.asked[1].query["language"] == "de-AT" and "cannot filter by dates" in outside(result)


async def test_an_empty_category_falls_back_to_the_general_one(searxng, site):
    async def general_only(asked, stream):
        return searxng_page(*[{"url": "https://a.test"}] * (asked.query["categories"] == "general"))

    site.pages["/search"] = general_only
    assert "a.test" in await searxng(query="tea", categories="news")


async def test_searxngs_refusals_name_the_cure(searxng, site):
    for page, told in [
        (answer("<title>403 Forbidden</title>", "text/html", 403), "search.formats"),
        (answer("<html>", "text/html"), "search.formats"),
        (answer("Too Many Requests", status=429), "pass_ip"),
        (answer({"error": "Invalid value"}, status=400), "Invalid value"),
        (redirect("/login"), "exact URL"),
        (searxng_page(unresponsive_engines=[["duckduckgo", "CAPTCHA"]]), "CAPTCHA"),
    ]:
        site.pages["/search"] = page
        assert told in await failure(searxng(query="tea"))


async def test_with_no_provider_the_call_says_how_to_get_one(state, site):
    async with web_tool(state, "web_search") as use:
        assert re.search("BRAVE_API_KEY.*SEARXNG_BASE_URL", await failure(use(query="tea")))


def test_the_provider_is_chosen_or_detected_with_brave_first(state):
    def found(environ, plugins=None, **search):
        write_config(state, {"tools": {"web": {"search": search}}, "plugins": plugins})
        provider = search_options(load_settings(state, environ), "main")[1]
        return provider if isinstance(provider, str) else (provider.name, provider.key or provider.base_url)

    url = "http://127.0.0.1:1"
    both = {"BRAVE_API_KEY": "env", "SEARXNG_BASE_URL": f"{url}/search", "OTHER": "other"}
    assert found(both) == ("brave", "env")
    assert found(both, apiKey="older") == ("brave", "older")
    assert found(both, plugin("brave", apiKey={"source": "env", "id": "OTHER"}), apiKey="x") == (
        "brave",
        "other",
    )
    assert found(both, provider="searxng") == ("searxng", url)
    assert found(both, {"entries": {"brave": {"enabled": False}}}) == ("searxng", url)
    assert found({"SEARXNG_BASE_URL": url}, plugin("brave", apiKey="${UNSET}")) == ("searxng", url)
    assert "BRAVE_API_KEY" in found({"SEARXNG_BASE_URL": url}, provider="brave")
    assert "variable" in found({"SEARXNG_BASE_URL": url}, plugin("searxng", baseUrl="${UNSET}"))


def test_a_mistake_in_the_keys_stops_the_start_and_shows_no_secret(state):
    for search, plugins, told in [
        ({"provider": "brvae"}, {}, 'Did you mean "brave"'),
        ({}, plugin("searxng", baseUrl="http://me:SECRET@127.0.0.1"), "baseUrl"),
        ({}, plugin("searxng", baseUrl="http://127.0.0.1:port"), "baseUrl"),
        ({"apiKey": "SECRET\nSECRET"}, {}, "apiKey"),
    ]:
        write_config(
            state, {"tools": {"enable": ["web_search"], "web": {"search": search}}, "plugins": plugins}
        )
        with pytest.raises(ConfigError, match=told) as caught:
            agent_specs(load_settings(state, {}))
        assert "SECRET" not in str(caught.value)
