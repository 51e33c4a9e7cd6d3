"""Where a model is reached, over which API and with which key: the config, then the environment, then the table."""

from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec

import actors
from gateway.config import providers, schema
from gateway.config.problems import did_you_mean
from gateway.config.providers import PROVIDERS, Known
from gateway.config.settings import Settings

BACKENDS: dict[str, Callable[..., actors.Backend]] = {
    providers.CHAT: actors.OpenAIBackend,
    providers.RESPONSES: actors.ResponsesBackend,
    providers.MESSAGES: actors.AnthropicBackend,
    providers.GEMINI: actors.GeminiBackend,
    providers.OLLAMA: actors.OllamaBackend,
}


class Endpoint(msgspec.Struct, frozen=True):
    api: str
    base_url: str
    key: str | None
    lacks_key: str
    """The cure, if the provider is known to need a key and none is set."""
    advice: str
    """Names a better API, if the one in use was never chosen."""


def endpoint_of(settings: Settings, provider: str, model: schema.Model) -> Endpoint:
    """Raises `ValueError`, with the cure, if the model cannot be served."""
    entries, path = settings.config.models.providers, f"models.providers.{provider}"
    written, known = entries.get(provider, schema.Provider()), PROVIDERS.get(provider, Known())
    url_variable = providers.variable(provider, "BASE_URL")
    own_url = written.base_url or settings.environ.get(url_variable)
    chosen = model.api or written.api
    if chosen and chosen not in BACKENDS:
        cure = providers.UNSERVED_APIS.get(chosen) or f"Use one of: {', '.join(BACKENDS)}."
        raise ValueError(f'{path}.api is "{chosen}", which trioclaw does not speak. {cure}')
    if not known.urls and not (provider in entries and own_url):
        if provider in providers.UNSERVED_PROVIDERS:
            raise ValueError(
                f"trioclaw cannot sign in to {provider}. {providers.UNSERVED_PROVIDERS[provider]}"
            )
        hint = "" if provider in entries else did_you_mean(provider, [*entries, *PROVIDERS])
        raise ValueError(f"add its provider as {path}, with a baseUrl.{hint}")
    api = chosen or (known.api_elsewhere if own_url else known.api)
    base_url = own_url or known.url_for(api)

    variables = providers.key_variables(provider)
    if own_url:  # A server of the user's own is first given the key that bears its name.
        variables = (providers.variable(provider, "API_KEY"), *variables)
    if written.api_key:
        key, cure = settings.secret(written.api_key), f"Set the variable that {path}.apiKey names."
        if key is None and (ref := settings.secrets.reference(written.api_key)) and ref.source != "env":
            cure = f"{path}.apiKey: {settings.why_missing(ref)}"
        elif key and key.endswith("_API_KEY"):  # Older releases of OpenClaw took a variable's bare name.
            key = settings.environ.get(key, key)
    else:
        key = next(filter(None, map(settings.environ.get, variables)), None)
        cure = f"Set {providers.key_variables(provider)[0]}, or {path}.apiKey."
    owner = _owner_of(base_url)
    lacks_key = not (key or written.headers) and owner is not None and not owner.is_local

    best, advice = owner or known, ""
    if own_url and not chosen and best.urls and best.api != api:
        cure_url = f", with a baseUrl like {best.url_for(best.api)}" if best.api == providers.MESSAGES else ""
        advice = (
            f'{provider} has a base URL and no api, so it is called with "{api}". '
            f'If its server has "{best.api}", set {path}.api to that{cure_url}: {providers.GAINS[best.api]}.'
        )
    return Endpoint(api, base_url, key, f"It has no key. {cure}" if lacks_key else "", advice)


def _owner_of(url: str) -> Known | None:
    """The built-in provider that `url` leads to. A local one is known by its port, on any host."""
    try:
        given = urlsplit(url.strip())
        for known in PROVIDERS.values():
            own = urlsplit(known.url_for(known.api))
            if given.port == own.port if known.is_local else given.hostname == own.hostname:
                return known
    except ValueError:
        pass  # The backend says what is wrong with the URL.
    return None
