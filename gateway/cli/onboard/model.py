"""The first step: a model, which is saved once it has answered and called a tool."""

import re
from dataclasses import replace

import actors
from gateway.cli.models import try_model
from gateway.cli.onboard.wizard import Change, Flags, Wizard
from gateway.cli.output import say
from gateway.config import providers, schema
from gateway.config.models import Catalog
from gateway.config.providers import PROVIDERS, Known
from gateway.demo import DemoBackend

_OWN_SERVER = "local"
_PROGRAMS = ("claude-cli", "codex-cli")
_MODEL = ("agents", "defaults", "model")


def set_up_model(wizard: Wizard) -> None:
    flags = wizard.flags
    is_named = any((flags.model, flags.base_url, flags.api, flags.api_key))
    if not (wizard.asks or is_named) and wizard.written(*_MODEL):
        return
    wizard.heading("Model")
    name: str | None = None
    change = Change()
    # Another try offers the answers of the last, apart from its key.
    while name := _choose_name(wizard, flags, name):
        try:
            change = _change_for(wizard, flags, name, change)
            settings = wizard.preview(change)
        except actors.Refused as error:
            choice = wizard.after_failure(str(error), can_save=False)
        else:
            choice = "save" if flags.no_test else _try(wizard, Catalog(settings), name)
        if choice == "save":
            wizard.save(change)
            for agent_id, agent in settings.agents.items():
                if Catalog(settings).names_for(agent)[0] != name:
                    say(f"The agent {agent_id} keeps a model of its own.")
        if choice != "retry":
            return
        if not wizard.asks:
            raise actors.Refused("No model is saved. Run again, with --model.")
        flags = replace(flags, model=None, base_url=None, api_key=None)
    say(
        "No model is chosen, so the demo model answers. To choose one, run: trioclaw onboard --model PROVIDER"
    )


def _try(wizard: Wizard, catalog: Catalog, name: str) -> str:
    say(f"Testing {name} with one small call...")
    result = try_model(catalog, name)
    if not result["ok"]:
        return wizard.after_failure(result["detail"], can_save=True)
    say(result["detail"])
    return "save"


def _choose_name(wizard: Wizard, flags: Flags, tried: str | None) -> str | None:
    settings = wizard.settings()
    catalog = Catalog(settings)
    current = tried or catalog.full_name(catalog.names_for(schema.Agent())[0])
    provider_now, _, model_now = ("none", "", "") if current == DemoBackend.name else current.partition("/")
    choices = [*PROVIDERS, *_PROGRAMS, *settings.config.models.providers, _OWN_SERVER, provider_now]
    if flags.model:
        provider, _, model = catalog.full_name(flags.model).partition("/")
        if flags.base_url and not model and provider.lower() not in choices:
            provider, model = _OWN_SERVER, provider
        provider = provider if provider in choices else provider.lower()
    elif flags.base_url:
        provider, model = (
            provider_now if provider_now in settings.config.models.providers else _OWN_SERVER,
            "",
        )
    else:
        if wizard.asks:
            say(f"{_OWN_SERVER} is any server with OpenAI's API. The -cli ones use that program's login.")
        by_lower = {choice.lower(): choice for choice in choices}
        provider, model = by_lower[wizard.choose("Provider", list(by_lower), provider_now.lower())], ""
    if provider == "none":
        if flags.api_key or flags.api:
            raise actors.Refused("Say whose key or API that is, with --model PROVIDER.")
        return None
    if not model:
        usual = model_now if provider == provider_now else PROVIDERS.get(provider, Known()).model
        model = wizard.ask("Model", usual or "default").removeprefix(f"{provider}/")
    return f"{provider}/{model}"


def _change_for(wizard: Wizard, flags: Flags, name: str, tried: Change) -> Change:
    provider, settings = name.partition("/")[0], wizard.settings()
    path = (*_MODEL, "primary") if isinstance(wizard.written(*_MODEL), dict) else _MODEL
    change = Change({path: name})
    if Catalog(settings).program(provider):
        return change
    if not re.fullmatch(r"[A-Za-z][\w-]*", provider, re.ASCII):
        raise actors.Refused("Write the model as provider/model, such as anthropic/claude-sonnet-5.")
    section, known = ("models", "providers", provider), PROVIDERS.get(provider)
    written = settings.config.models.providers.get(provider, schema.Provider())
    url_variable = providers.variable(provider, "BASE_URL")
    url = url_now = written.base_url or settings.environ.get(url_variable, "")
    offered = tried.keys.get((*section, "baseUrl"), url_now)
    if flags.base_url:
        url = flags.base_url.strip()
    elif offered != url_now or (known is None and (provider == _OWN_SERVER or url_now)):
        url = wizard.ask("Its URL, such as http://127.0.0.1:8080/v1", offered)
    elif known and known.is_local:
        usual = url_now or known.url_for(known.api)
        if (answer := wizard.ask("Its URL", usual)) != usual:
            url = answer
    if url != url_now:
        change.keys[*section, "baseUrl"] = url
        if provider == "ollama" and not written.api and not url.rstrip("/").endswith("/v1"):
            change.keys[*section, "api"] = providers.OLLAMA
    if flags.api:
        change.keys[*section, "api"] = flags.api
    if provider == _OWN_SERVER and not url:
        raise actors.Refused("A server of your own needs its URL. Type it when asked, or pass --base-url.")
    if known is None and not url:
        return change  # Its preview says that the provider is unknown, and what may have been meant.

    # With a URL of the user's own, the variable that bears the provider's name is read first.
    names = ((providers.variable(provider, "API_KEY"),) if url else ()) + providers.key_variables(provider)
    is_set = bool(written.api_key or any(map(settings.environ.get, names)))
    what = "API key, if it needs one" if known is None or known.is_local else "API key"
    if key := wizard.secret(what, flags.api_key, is_set):
        change.variables[names[0]] = key
        if written.api_key:
            change.keys[*section, "apiKey"] = f"${{{names[0]}}}"
    change.keep_from_shell(*names, url_variable)
    return change
