"""What a reload leaves as it is, or refuses, though a restart would take it."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

import actors
from gateway.access import tokens
from gateway.channels.adapter import Adapter
from gateway.channels.catalog import IS_OFF
from gateway.config.channels import accounts
from gateway.config.models import Catalog
from gateway.config.problems import ConfigError, Problem
from gateway.config.settings import Settings
from gateway.demo import DemoBackend


def fixed_values(settings: Settings, given_token: str | None) -> dict[str, object]:
    """By key. A secret counts by its value, so that a change in `.env` is noticed too."""
    gateway, cluster = settings.config.gateway, settings.config.cluster
    login = "gateway.auth.password" if gateway.auth.mode == "password" else "gateway.auth.token"
    return {
        "gateway.port": gateway.port,
        "gateway.bind": gateway.bind,
        "gateway.customBindHost": gateway.custom_bind_host,
        "gateway.auth.mode": gateway.auth.mode,
        login: given_token or tokens.configured_token(settings),
        "cluster": cluster and (settings.secret(cluster.postgres), cluster.advertise, cluster.lease_seconds),
    }


def as_started(settings: Settings, running: Settings) -> Settings:
    """The settings with those keys as they are in effect, since other parts go by them."""
    wanted, kept = settings.config.gateway, running.config.gateway
    gateway = replace(
        wanted,
        port=kept.port,
        bind=kept.bind,
        custom_bind_host=kept.custom_bind_host,
        auth=replace(kept.auth, rate_limit=wanted.auth.rate_limit),
    )
    config = replace(settings.config, gateway=gateway, cluster=running.config.cluster)
    return dataclasses.replace(settings, config=config)


def refuse_broken_accounts(
    connected: Sequence[Adapter], settings: Settings, adapters: Sequence[Adapter]
) -> None:
    """A start goes on without an account that has a mistake. An edit must not end one that works."""
    lost = {(one.name, one.account) for one in connected} - {(one.name, one.account) for one in adapters}
    problems = []
    for account in accounts(settings.config.channels):
        if account.channel_and_account in lost:
            own = [one for one in settings.findings.warnings if one.path.startswith(f"{account.path}.")]
            problems += [Problem(one.path, one.message.removesuffix(f" {IS_OFF}")) for one in own]
            problems.append(Problem(account.path, "It would stop working. Mend it, or set enabled: false."))
    if problems:
        raise ConfigError(settings.findings.file, problems)


def refuse_lost_keys(
    running: Settings,
    in_use: Sequence[actors.AgentSpec],
    settings: Settings,
    specs: Sequence[actors.AgentSpec],
) -> None:
    """A slip in `.env` must not fail every turn, or leave them to the demo model. Raises `ConfigError`."""
    before, after, problems = Catalog(running), Catalog(settings), list[Problem]()
    had = {spec.id: spec.backend.name for spec in in_use}
    for spec in specs:
        name, old_name = spec.backend.name, had.get(spec.id, DemoBackend.name)
        provider = old_name.partition("/")[0]
        path, written = f"models.providers.{provider}.apiKey", settings.config.models.providers.get(provider)
        if name == DemoBackend.name:
            is_lost = name != old_name and settings.written == running.written
        elif name == old_name and (old := before.endpoint(name)) and (new := after.endpoint(name)):
            is_lost = bool(old.key and not new.key and (new.lacks_key or (written and written.api_key)))
        else:
            is_lost = False
        problem = Problem(path, f"{old_name} would lose its key. Set it again, or choose another model.")
        if is_lost and problem not in problems:
            problems.append(problem)
    if problems:
        raise ConfigError(settings.findings.file, problems)


def refuse_other_roster(
    running: Settings, connected: Sequence[Adapter], settings: Settings, adapters: Sequence[Adapter]
) -> None:
    """The other nodes count on the agents and accounts with which this one entered. Raises `ConfigError`."""
    before, after = _roster(running, connected), _roster(settings, adapters)
    cure = "In a cluster that needs a restart: restart the nodes one at a time."
    problems = [Problem(path, f"It is new. {cure}") for name, path in after.items() if name not in before]
    problems += [Problem(path, f"It is gone. {cure}") for name, path in before.items() if name not in after]
    if problems:
        raise ConfigError(settings.findings.file, problems)


def _roster(settings: Settings, adapters: Sequence[Adapter]) -> dict[object, str]:
    agents: dict[object, str] = {agent: f"agents.entries.{agent}" for agent in settings.agents}
    return agents | {(one.name, one.account): one.config.path for one in adapters}
