"""A checked config, and the routing and session policy that it stands for. Needs no model and no token."""

import ipaddress
import os
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

import actors
from gateway.config import environment, older, openclaw_keys, schema, sessions
from gateway.config.automation import PRESETS, why_unusable
from gateway.config.channels import SERVICES
from gateway.config.check import check_config
from gateway.config.prices import prices, usage_footer
from gateway.config.problems import Findings, did_you_mean
from gateway.config.secrets import Secrets
from gateway.config.section import Secret, SecretRef
from gateway.config.source import is_unresolved, read_config
from gateway.config.units import duration_ms, size_bytes


@dataclass(frozen=True)
class Settings:
    state_dir: Path
    config: schema.Config
    environ: Mapping[str, str]
    findings: Findings
    agents: Mapping[str, schema.Agent]
    routing: actors.Routing
    policy: actors.SessionPolicy
    prices: Mapping[str, actors.Price]
    secrets: Secrets
    written: object = None
    """The whole config as plain data, ignored keys included."""

    def secret(self, value: Secret | None) -> str | None:
        """Resolve a secret, or warn and return None. The name of an unset variable never serves as the secret.

        The first use of a reference to a file or a program blocks.
        """
        if value and (ref := self.secrets.reference(value)):
            secret = self.secrets.resolve(ref, self.findings)
        elif isinstance(value, str) and not is_unresolved(value):
            secret = self.secrets.literal(value, self.findings) or None
        else:
            secret = None
        actors.keep_secret(secret)
        return secret

    def why_missing(self, value: Secret) -> str:
        """The cause and the cure, for a secret that could not be resolved."""
        ref = self.secrets.reference(value)
        return self.secrets.problem(ref) if ref else "It is blank, or its variable is not set. Set it."

    def texts(self, written: Mapping[str, str | float | SecretRef]) -> dict[str, str]:
        """Headers or a program's variables, as text. One whose secret cannot be had is left out."""
        found = {}
        for name, value in written.items():
            if not isinstance(value, SecretRef):
                found[name] = str(value).lower() if isinstance(value, bool) else str(value)
            elif secret := self.secret(value):
                found[name] = secret
        return found

    def path(self, written: str) -> Path:
        return self.findings.file.parent / os.path.expanduser(written)

    def workspace(self, agent_id: str) -> Path:
        own, shared = self.agents[agent_id].workspace, self.config.agents.defaults.workspace
        if own:
            return self.path(own)
        base = self.path(shared) if shared else self.state_dir / "workspace"
        # Other workspaces lie beside the default agent's. Inside it, that agent's file tools could reach them.
        return base if agent_id == self.routing.default_agent else base.parent / f"{base.name}-{agent_id}"

    @property
    def bind_host(self) -> str:
        gateway = self.config.gateway
        return {"lan": "0.0.0.0", "custom": gateway.custom_bind_host or ""}.get(gateway.bind, "127.0.0.1")


def find_state_dir(environ: Mapping[str, str] = os.environ) -> Path:
    return Path(environ.get("TRIOCLAW_STATE_DIR") or "~/.trioclaw").expanduser().absolute()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_settings(
    state_dir: Path | None = None, environ: Mapping[str, str] = os.environ, file: Path | None = None
) -> Settings:
    """Raises `ConfigError` with every mistake that it finds."""
    settings = read_settings(state_dir, environ, file)
    settings.findings.raise_errors()
    return settings


def read_settings(
    state_dir: Path | None = None, environ: Mapping[str, str] = os.environ, file: Path | None = None
) -> Settings:
    """The settings without their mistakes, which are in `findings`. Raises `ConfigError` if the file is unreadable."""
    state_dir = state_dir or find_state_dir(environ)
    file = file or state_dir / "openclaw.json"
    settings = _read(state_dir, environ, file, None)
    if local := environment.local_dotenv(state_dir):
        # A model that can write the file could choose the gateway's token, or its bot.
        places = (local.parent, Path(os.path.realpath(local)))
        workspaces = [os.path.realpath(settings.workspace(agent)) for agent in settings.agents]
        if any(place.is_relative_to(folder) for place in places for folder in workspaces):
            cure = f"Put what is meant for the gateway in {state_dir / environment.DOTENV}."
            settings.findings.warn(str(local), f"It is not read, since it is in an agent's workspace. {cure}")
        else:
            settings = _read(state_dir, environ, file, local)
    _check_gateway(settings)
    _check_mappings(settings)
    for path in settings.findings.ignored:
        if openclaw_keys.is_limit(path):
            settings.findings.warn(
                path, "This looks like a limit on access, and trioclaw does not enforce it."
            )
    return settings


def _read(state_dir: Path, environ: Mapping[str, str], file: Path, local_dotenv: Path | None) -> Settings:
    findings = Findings(file)
    data, environ = read_config(state_dir, local_dotenv, environ, findings)
    older.name_leftovers(environ, findings)
    config = check_config(older.upgraded(data, findings), findings)
    agents = _roster(config.agents, findings)
    routing, policy = _routing(config, agents, findings), _policy(config, findings)
    secrets = Secrets(data, environ, findings)
    return Settings(
        state_dir, config, environ, findings, agents, routing, policy, prices(config, findings), secrets, data
    )


def _roster(section: schema.Agents, findings: Findings) -> dict[str, schema.Agent]:
    written = [(f"agents.entries.{name}", name, agent) for name, agent in section.entries.items()]
    written += [
        (f"agents.list.{index}.id", agent.id or "", agent) for index, agent in enumerate(section.roster)
    ]
    agents: dict[str, schema.Agent] = {}
    for path, name, agent in written:
        if not (agent_id := actors.slug(name)):
            findings.error(path, "An agent needs an id with a letter from a to z or a digit. Give it one.")
        elif agents.setdefault(agent_id, agent) is not agent:
            findings.error(path, f'Another agent has the id "{agent_id}" too. Rename one.')
    return agents or {"main": schema.Agent()}


def known_agent(name: str, path: str, agents: Mapping[str, schema.Agent], findings: Findings) -> str:
    if actors.slug(name) not in agents:
        hint = did_you_mean(name, agents) or " Add it under agents.entries."
        findings.error(path, f'There is no agent "{name}".{hint}')
    return actors.slug(name)


def _default_agent(
    section: schema.Agents, agents: Mapping[str, schema.Agent], findings: Findings
) -> str | None:
    marked = [name for name, agent in agents.items() if agent.default]
    if len(marked) > 1:
        findings.error("agents", f"{' and '.join(marked)} are each marked default. Keep one mark.")
    if (system := section.defaults.system_agent.agent_id) and (section.ownership == "explicit" or not marked):
        return known_agent(system, "agents.defaults.systemAgent.agentId", agents, findings)
    if marked:
        return marked[0]
    if len(section.roster) > 1 and section.ownership != "explicit":
        findings.warn(
            "agents.list",
            "No agent is the default, so a message that fits no binding is refused. "
            f'Older releases of OpenClaw took the first. For that, add default: true to "{next(iter(agents))}".',
        )
    return next(iter(agents)) if len(agents) == 1 else None


def _routing(config: schema.Config, agents: Mapping[str, schema.Agent], findings: Findings) -> actors.Routing:
    bindings = []
    for index, written in enumerate(config.bindings):
        if written.type == "acp":
            findings.warn(f"bindings.{index}", "ACP is not supported: these messages go to the agent itself.")
        match, peer = written.match, written.match.peer
        bindings.append(
            actors.Binding(
                known_agent(written.agent_id, f"bindings.{index}.agentId", agents, findings),
                match.channel,
                match.account_id,
                actors.Peer(peer.kind, peer.id) if peer else None,
                match.guild_id,
                match.team_id,
                match.roles,
                written.session.dm_scope,
                written.session.group_scope,
            )
        )
    session = config.session
    return actors.Routing(
        default_agent=_default_agent(config.agents, agents, findings),
        bindings=bindings,
        dm_scope=session.dm_scope,
        group_scope=session.group_scope,
        scope=session.scope,
        identity_links=session.identity_links,
    )


def check_timezone(name: str | None, path: str, findings: Findings) -> None:
    if name is not None and name not in (zones := zoneinfo.available_timezones()):
        hint = did_you_mean(name, zones) or ' Use an IANA name, such as "Europe/Berlin".'
        findings.error(path, f"Unknown time zone.{hint}")


def _policy(config: schema.Config, findings: Findings) -> actors.SessionPolicy:
    session, queue = config.session, config.messages.queue

    def reset(rule: sessions.Reset, path: str) -> actors.ResetRule:
        check_timezone(rule.timezone, f"session.{path}.timezone", findings)
        return actors.ResetRule(**msgspec.structs.asdict(rule))

    for channel in session.reset_by_channel:
        if channel != channel.strip().lower():
            findings.warn(
                f"session.resetByChannel.{channel}", "This never applies. Write the channel in lower case."
            )
    by_type = msgspec.structs.asdict(session.reset_by_type)
    return actors.SessionPolicy(
        queue=actors.QueuePolicy(
            mode=queue.mode,
            by_channel={name.lower(): mode for name, mode in queue.by_channel.items()},
            quiet_ms=queue.debounce_ms,
            quiet_ms_by_channel=queue.debounce_ms_by_channel,
            cap=queue.cap,
            drop=queue.drop,
        ),
        reset=reset(session.reset, "reset") if session.reset else None,
        reset_by_type={name: reset(rule, f"resetByType.{name}") for name, rule in by_type.items() if rule},
        reset_by_channel={
            name: reset(rule, f"resetByChannel.{name}") for name, rule in session.reset_by_channel.items()
        },
        reset_triggers=[trigger.strip() for trigger in session.reset_triggers],
        bind_threads=session.thread_bindings.enabled and session.thread_bindings.spawn_sessions,
        thread_idle_s=session.thread_bindings.idle_hours * 3600 or None,
        thread_max_age_s=session.thread_bindings.max_age_hours * 3600 or None,
        retention=_retention(session.maintenance),
        usage_footer=usage_footer(config, findings),
        chat_commands=config.commands.text,
        notify_on_create=session.notify_on_create,
        send_by_default=session.send_policy.default == "allow",
        send_rules=[
            actors.SendRule(
                allow=rule.action == "allow",
                channel=rule.match.channel,
                key_prefix=rule.match.key_prefix.strip(),
                chat_type="direct" if rule.match.chat_type == "dm" else rule.match.chat_type or "",
                raw_key_prefix=rule.match.raw_key_prefix.strip(),
            )
            for rule in session.send_policy.rules
        ],
    )


def _retention(written: sessions.Maintenance) -> actors.Retention:
    def seconds(value: str | float) -> float | None:
        return duration_ms(value, "d") / 1000 or None

    return actors.Retention(
        enforce=written.mode == "enforce",
        prune_after_s=seconds(written.prune_after),
        archive_dashboard_after_s=seconds(written.archive_dashboard_after),
        max_entries=written.max_entries,
        preserve_recent_s=seconds(written.preserve_recent),
        keep_archive_files_s=seconds(written.reset_archive_retention),
        max_disk_bytes=size_bytes(written.max_disk_bytes) or None,
        high_water_bytes=size_bytes(written.high_water_bytes) or None,
    )


def _check_mappings(settings: Settings) -> None:
    hooks, warn = settings.config.hooks, settings.findings.warn
    for index, mapping in enumerate(hooks.mappings if hooks.enabled else []):
        path, key = f"hooks.mappings.{index}", mapping.session_key
        if fault := why_unusable(mapping):
            warn(f"{path}.{fault[0]}", f"{fault[1]} Until then its calls are refused.")
        if mapping.agent_id and actors.slug(mapping.agent_id) not in settings.agents:
            warn(f"{path}.agentId", f"Its calls are refused. Name one of: {', '.join(settings.agents)}.")
        if mapping.session_mode == "isolated" or mapping.action == "wake":
            if key:
                warn(
                    f"{path}.sessionKey",
                    'It has an effect only on an agent action with sessionMode: "persistent".',
                )
        elif not (key or hooks.default_session_key):
            warn(f"{path}.sessionMode", "Each call gets a session of its own. Add a sessionKey.")
        elif key and "{{" in key and not hooks.allow_request_session_key:
            warn(f"{path}.sessionKey", "Its calls are refused. Set hooks.allowRequestSessionKey.")
    if set(hooks.presets) - set(PRESETS):
        warn("hooks.presets", f"One is unknown, and ignored. There is: {', '.join(PRESETS)}.")


def _check_gateway(settings: Settings) -> None:
    gateway, findings = settings.config.gateway, settings.findings
    if gateway.auth.mode in ("none", "trusted-proxy"):
        findings.warn("gateway.auth.mode", "trioclaw always requires a token, and does so here too.")
    if settings.config.hooks.enabled and not settings.config.hooks.token:
        findings.error("hooks.token", "Missing. Webhooks need a token of their own.")
    elif settings.config.hooks.enabled:
        settings.secret(settings.config.hooks.token)  # Now, so that no request waits for a program.
    if gateway.bind == "tailnet":
        findings.warn("gateway.bind", 'Listening on loopback only. Use "custom" with customBindHost.')
    if not settings.bind_host:
        findings.error("gateway.customBindHost", 'Missing. bind: "custom" needs the address to listen on.')
    if gateway.tls.enabled:
        report = findings.warn if is_loopback(settings.bind_host) else findings.error
        report(
            "gateway.tls", "trioclaw does not speak TLS itself. Bind to loopback, behind a proxy that does."
        )
    for service in SERVICES:
        ids: dict[str, str] = {}
        for account in getattr(getattr(settings.config.channels, service), "accounts", ()):
            if (other := ids.setdefault(actors.slug(account), account)) != account:
                findings.error(
                    f"channels.{service}.accounts.{account}",
                    f'Its id comes out the same as that of "{other}". Rename one, with a-z and 0-9.',
                )
    if cluster := settings.config.cluster:
        if not settings.secret(cluster.postgres):
            findings.error("cluster.postgres", settings.why_missing(cluster.postgres))
        if cluster.advertise is None and not is_loopback(settings.bind_host):
            findings.error(
                "cluster.advertise", "Missing. Give the URL at which the other nodes reach this one."
            )
    for index, proxy in enumerate(gateway.trusted_proxies):
        try:
            ipaddress.ip_network(proxy, strict=False)
        except ValueError:
            findings.error(
                f"gateway.trustedProxies.{index}", "Expected an IP address or a network such as 10.0.0.0/8."
            )
