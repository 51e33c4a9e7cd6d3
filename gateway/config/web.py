"""The keys of `web_fetch` and `web_search`. They are checked only where their tool is turned on."""

import importlib.util
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

import actors
from gateway.config.check import check_later
from gateway.config.section import Count, Positive, S, Secret, Section
from gateway.config.settings import Settings
from gateway.config.source import is_unresolved
from gateway.download import Guard, Rules
from gateway.download.guard import BENCHMARK_RANGE, UNIQUE_LOCAL_RANGE, plain_host

BRAVE_URL = "https://api.search.brave.com"
RESPONSE_BYTES_MIN, RESPONSE_BYTES_MAX = 32_000, 10_000_000
NEEDS_EXTRA = "web_fetch needs the web extra to read HTML. Run: pip install 'trioclaw[web]'"

_HOST = r"[A-Za-z0-9_.-]+|\[?[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*\]?"
_HEADER_NAME = r"[a-z0-9!#$%&'*+.^_`|~-]+"
_OWN_HEADERS = (
    r"accept(-language|-encoding)?|user-agent|host|content-length|transfer-encoding|connection|keep-alive"
    r"|upgrade|te|trailer|expect|proxy-.*"
)

HostName = Annotated[
    str, Meta(pattern=rf"^(?:{_HOST})$", description='a host such as "wiki.lan", with no scheme, port or *')
]
HostPattern = Annotated[
    str,
    Meta(pattern=rf"^(?:\*\.)?(?:{_HOST})$", description='a host such as "example.com" or "*.example.com"'),
]
HeaderValue = Annotated[str, Meta(pattern=r"^[ -~]*\Z", description="plain ASCII on one line")]


class SsrfPolicy(Section, frozen=True):
    allowed_hostnames: list[HostName] = []
    blocked_hostnames: list[HostPattern] = []
    dangerously_allow_private_network: bool = False
    allow_rfc2544_benchmark_range: bool = False
    allow_ipv6_unique_local_range: bool = False


class Fetch(Section, frozen=True):
    enabled: bool = True
    max_chars: Count = 20_000
    max_chars_cap: Count = 20_000
    max_response_bytes: Count = 750_000
    timeout_seconds: Positive = 30
    max_redirects: Annotated[int, Meta(ge=0, le=100)] = 3
    readability: bool = True
    user_agent: HeaderValue = "Mozilla/5.0 (compatible; trioclaw)"
    headers: dict[str, str] = {}
    use_trusted_env_proxy: bool = False
    ssrf_policy: SsrfPolicy = SsrfPolicy()


class Service(Section, frozen=True):
    api_key: Secret | None = None
    base_url: Secret | None = None
    mode: Literal["web", "llm-context"] = "web"
    categories: str = ""
    language: str = ""


class Search(Section, frozen=True):
    enabled: bool = True
    provider: Literal["brave", "searxng"] | None = None
    max_results: Count = 5
    timeout_seconds: Positive = 30
    api_key: Secret | None = None


class Web(Section, frozen=True):
    fetch: Any = None
    search: Any = None


class PluginConfig(Section, frozen=True):
    web_search: Service = Service()


class Plugin(Section, frozen=True):
    enabled: bool = True
    config: PluginConfig = PluginConfig()


class PluginEntries(Section, frozen=True):
    brave: Plugin = Plugin()
    searxng: Plugin = Plugin()


class Plugins(Section, frozen=True):
    entries: PluginEntries = PluginEntries()


class Provider(msgspec.Struct, frozen=True):
    """The search service in use, with its secrets resolved."""

    name: Literal["brave", "searxng"]
    base_url: str
    key: str = ""
    categories: str = ""
    language: str = ""

    @property
    def headers(self) -> dict[str, str]:
        return {"accept": "application/json"} | ({"x-subscription-token": self.key} if self.key else {})


def fetch_options(settings: Settings, agent_id: str) -> tuple[Fetch, Rules]:
    fetch = check_later(Fetch, _web(settings).fetch, "tools.web.fetch", settings.findings)
    if fetch.enabled and not has_extra():
        settings.findings.warn("tools.enable", NEEDS_EXTRA)
    rules = Rules(
        max_bytes=min(max(fetch.max_response_bytes, RESPONSE_BYTES_MIN), RESPONSE_BYTES_MAX),
        timeout_s=fetch.timeout_seconds,
        max_redirects=fetch.max_redirects,
        guard=_guard(fetch.ssrf_policy),
        headers={
            "user-agent": fetch.user_agent.strip(),
            "accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
            "accept-language": "en, *;q=0.5",
        },
        secret_headers=_headers(settings, fetch),
        trusts_proxy=fetch.use_trusted_env_proxy,
    )
    return fetch, rules


def has_extra() -> bool:
    return importlib.util.find_spec("turbohtml") is not None


def search_options(settings: Settings, agent_id: str) -> tuple[Search, Provider | str]:
    """Where no provider is ready, the cure stands in its place. A missing key does not stop the gateway."""
    search = check_later(Search, _web(settings).search, "tools.web.search", settings.findings)
    if not search.enabled:
        return search, "web_search is turned off."
    entries = _claim(Plugins, settings.config.plugins, "plugins", settings).entries
    cures = []
    for name, find, plugin in (("brave", _brave, entries.brave), ("searxng", _searxng, entries.searxng)):
        if search.provider not in (None, name):
            continue
        if not plugin.enabled:
            cures.append(f"set plugins.entries.{name}.enabled to true")
        elif isinstance(found := find(settings, search, plugin.config.web_search), str):
            cures.append(found)
        else:
            _check_provider(settings, found)
            return search, found
    cure = f"web_search has no provider. To give it one, {'; or '.join(cures)}."
    settings.findings.warn("tools.web.search", cure)
    return search, cure


def _web(settings: Settings) -> Web:
    return _claim(Web, settings.config.tools.web, "tools.web", settings)


def _claim(section: type[S], data: Any, path: str, settings: Settings) -> S:
    """Read a part that has been listed as ignored so far."""
    if path in settings.findings.ignored:
        settings.findings.ignored.remove(path)
    return check_later(section, data, path, settings.findings)


def _guard(policy: SsrfPolicy) -> Guard:
    ranges = {
        BENCHMARK_RANGE: policy.allow_rfc2544_benchmark_range,
        UNIQUE_LOCAL_RANGE: policy.allow_ipv6_unique_local_range,
    }
    return Guard(
        allowed_hosts=frozenset(map(plain_host, policy.allowed_hostnames)),
        blocked_hosts=frozenset(map(plain_host, policy.blocked_hostnames)),
        allowed_ranges=tuple(network for network, is_allowed in ranges.items() if is_allowed),
        allows_private=policy.dangerously_allow_private_network,
    )


def _headers(settings: Settings, fetch: Fetch) -> dict[str, str]:
    headers = {}
    for written, value in fetch.headers.items():
        name, path = written.lower(), f"tools.web.fetch.headers.{written}"
        if re.fullmatch(_OWN_HEADERS, name):
            settings.findings.warn(path, "It is not sent, since web_fetch decides this header. Remove it.")
        elif not (re.fullmatch(_HEADER_NAME, name) and value.isascii() and value.isprintable()):
            settings.findings.warn(path, "It is not sent. Use a name without spaces, and ASCII on one line.")
        elif not is_unresolved(value):
            headers[name] = value.strip()
    return headers


def _brave(settings: Settings, search: Search, service: Service) -> Provider | str:
    path = "plugins.entries.brave.config.webSearch"
    key = settings.secret(service.api_key) or settings.secret(search.api_key)
    key = key or settings.secret(settings.environ.get("BRAVE_API_KEY"))
    if not key:
        return f"set BRAVE_API_KEY or {path}.apiKey to a key for Brave Search"
    base_url = _url(settings, service.base_url or BRAVE_URL)
    if not base_url:
        return f"set the variable that {path}.baseUrl names"
    if service.mode != "web":
        settings.findings.warn(f"{path}.mode", 'trioclaw has only the mode "web", and uses that.')
    return Provider("brave", base_url, key)


def _searxng(settings: Settings, search: Search, service: Service) -> Provider | str:
    path = "plugins.entries.searxng.config.webSearch.baseUrl"
    base_url = _url(settings, service.base_url or settings.environ.get("SEARXNG_BASE_URL", ""))
    if base_url:
        base_url = base_url.removesuffix("/search")
        return Provider("searxng", base_url, categories=service.categories, language=service.language)
    if service.base_url:
        return f"set the variable that {path} names"
    return f"set SEARXNG_BASE_URL or {path} to the URL of a SearXNG"


def _url(settings: Settings, written: Secret) -> str:
    """A URL that is written out is no secret, and errors should be able to show it."""
    url = written if isinstance(written, str) else settings.secret(written) or ""
    return "" if is_unresolved(url) else url.strip().rstrip("/")


def _check_provider(settings: Settings, provider: Provider) -> None:
    path = f"plugins.entries.{provider.name}.config.webSearch"
    try:
        actors.HttpClient(provider.base_url)
    except ValueError:
        variable = ", here or in SEARXNG_BASE_URL" if provider.name == "searxng" else ""
        message = f"Give a URL like https://host[:port]/path, in ASCII and with no password{variable}."
        settings.findings.error(f"{path}.baseUrl", message)
    if not (provider.key.isascii() and provider.key.isprintable()):
        settings.findings.error(f"{path}.apiKey", "The key must be plain ASCII on one line. Copy it again.")
