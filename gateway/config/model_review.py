"""What `doctor` and `import` say about a config's models, without calling any."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.config import schema
from gateway.config.endpoints import endpoint_of
from gateway.config.models import Catalog
from gateway.config.problems import ConfigError, Findings
from gateway.config.prompt import heartbeat_model
from gateway.config.settings import Settings, read_settings


def named_models(settings: Settings, catalog: Catalog) -> dict[str, list[str]]:
    """Every model that the config names, by its full name, with what it is for, such as `default` or `fallback`."""
    defaults, tags = settings.config.agents.defaults, dict[str, list[str]]()

    def add(name: str | None, tag: str) -> None:
        if name and "*" not in name and tag not in tags.setdefault(name := catalog.full_name(name), []):
            tags[name].append(tag)

    default = settings.routing.default_agent
    for agent in sorted(settings.agents, key=lambda agent: agent != default):
        primary, fallbacks = catalog.names_for(settings.agents[agent])
        add(primary, "default" if agent == default else f"agent:{agent}")
        for name in fallbacks:
            add(name, "fallback")
        if beat := heartbeat_model(settings, agent):
            add(beat[0], "heartbeat")
    add(defaults.compaction.model, "compaction")
    for name, options in defaults.models.items():
        add(name, f"alias:{options.alias}" if options.alias else "configured")
    for name in catalog.listed():
        if name not in tags:
            add(name, "configured")
    return tags


def unserved(settings: Settings) -> list[str]:
    """Each model or provider entry that cannot be used, with the cure."""
    settings = replace(settings, findings=Findings(settings.findings.file))
    catalog = Catalog(settings)
    names = named_models(settings, catalog)
    problems = [problem for name in names if (problem := catalog.problem(name))]
    used = {name.partition("/")[0] for name in names}
    for provider in settings.config.models.providers:
        try:
            if provider not in used:
                endpoint_of(settings, provider, schema.Model("default"))
        except ValueError as error:
            problems.append(f"Cannot use {provider}: {error}")
    return problems


def unserved_in(state_dir: Path, file: Path) -> list[str]:
    """The same for a config that may have other mistakes, so that one round of edits can mend them all."""
    try:
        return unserved(read_settings(state_dir, file=file))
    except ConfigError:
        return []


def advice(settings: Settings) -> list[str]:
    """What works, or may, but would be better another way."""
    catalog, found = Catalog(settings), list[str]()
    for name in named_models(settings, catalog):
        provider = name.partition("/")[0]
        with suppress(ValueError):  # `unserved` reports it.
            if endpoint := catalog.endpoint(name):
                found += [endpoint.advice, endpoint.lacks_key and f"{provider}: {endpoint.lacks_key}"]
    own = settings.config.agents.defaults.cli_backends.get("claude-cli", schema.CliBackend())
    for key, args in (("args", own.args), ("resumeArgs", own.resume_args)):
        if args and not any(arg.startswith("--input-format") for arg in args):
            found.append(
                "Claude runs a message that begins with / as a command, and reads @path as a file. To stop that, "
                f'add "--input-format", "stream-json" to agents.defaults.cliBackends.claude-cli.{key}.'
            )
    return list(dict.fromkeys(filter(None, found)))
