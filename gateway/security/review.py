"""The security audit: settings and files that let someone see or do more than the operator may think."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import actors
from gateway import locator
from gateway.access import tokens
from gateway.channels.pairing import book
from gateway.config.agents import agent_specs
from gateway.config.channels import Account, accounts
from gateway.config.settings import Settings, is_loopback
from gateway.security import tools
from gateway.security.finding import Finding
from gateway.security.strangers import has_open_groups
from gateway.stores import view_of

SEVERITIES = ("critical", "warn", "info")


def review(settings: Settings) -> list[Finding]:
    specs = agent_specs(settings)
    found = [
        *_sharing(settings),
        *_channels(settings),
        *_auth(settings),
        *tools.review(settings, specs),
        *_modes(settings.state_dir),
    ]
    found += [
        Finding("config.warning", "info", warning.path, warning.message, "See: trioclaw config validate")
        for warning in settings.findings.warnings
    ]
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def _sharing(settings: Settings) -> Iterator[Finding]:
    routing = settings.routing
    cure = 'Set session.dmScope to "per-channel-peer", and link one person\'s ids in session.identityLinks.'
    for agent in settings.agents:
        key = routing.resolve("main", agent).key
        if (row := view_of(settings, agent).row(key)) and len(row.senders) > 1:
            detail = f"{' and '.join(row.senders)} have both written to {key}, so each can learn what the other said."
            yield Finding("session.dm_shared", "critical", "Several people share one session", detail, cure)
    if "per-peer" in (routing.dm_scope, *(binding.dm_scope for binding in routing.bindings)):
        detail = "Under per-peer, two people who have the same id on different channels share a session."
        yield Finding("session.dm_scope_per_peer", "warn", "Equal ids share a session", detail, cure)


def _channels(settings: Settings) -> Iterator[Finding]:
    for account in accounts(settings.config.channels):
        path = account.path
        if "*" in account.dm_senders:
            cure = f'List the senders in {path}.allowFrom, and set dmPolicy to "allowlist".'
            yield Finding(
                f"{path}.dm.open", "critical", "A channel is open", f"Anyone may write through {path}.", cure
            )
        if account.keys.group_policy == "open":
            cure = f'Set {path}.groupPolicy to "allowlist".'
            yield Finding(
                f"{path}.groups.open", "warn", "Groups are open", f"Any group may use {path}.", cure
            )
        elif "*" in account.guilds and has_open_groups(account):
            cure = f'In {path}.guilds, list guilds by id, or give "*" its users.'
            detail = f"Any member of any guild that invites the bot may use {path}."
            yield Finding(f"{path}.groups.open", "warn", "Groups are open", detail, cure)
        if _shares_a_main_session(settings.routing, account, _paired_on(settings, account)):
            detail = f"{path} admits several senders whose direct messages go to a main session."
            cure = 'Set session.dmScope, and that of any binding that has its own, to "per-channel-peer".'
            yield Finding(
                f"{path}.dm.scope_main_multiuser", "warn", "Senders would share a session", detail, cure
            )


def _paired_on(settings: Settings, account: Account) -> list[str]:
    """Those who are paired, and the next to be, since a warning after the approval would come too late."""
    if not account.pairs:
        return []
    known = ["someone who is paired"]  # If the book cannot be read here, it may hold anyone.
    if settings.config.cluster is None:
        with suppress(actors.StateError):
            people = (one.person for one in book.read(settings.state_dir).paired)
            known = [person.sender for person in people if person.is_on(*account.channel_and_account)]
    return [*known, "the next to be paired"]


def _shares_a_main_session(routing: actors.Routing, account: Account, paired: list[str]) -> bool:
    """Whether the direct messages of several people would go to one agent's main session.

    Each sender is routed, since a binding may have a scope of its own. Linked ids count as one person.
    """
    channel, account_id = account.channel_and_account
    senders = [*account.dm_senders, *paired]
    if "*" in senders:
        senders.append("anyone else")
    people = defaultdict[str, set[str]](set)
    for team in {None, *(binding.team for binding in routing.bindings)}:
        for sender in senders:
            with suppress(actors.Refused):
                routed = routing.route(
                    actors.Origin(channel, actors.Peer("direct", sender), account_id, team_id=team)
                )
                if routed.scope == "main":
                    people[routed.agent].add(routed.linked_as or sender)
    return any(len(names) > 1 for names in people.values())


def _auth(settings: Settings) -> Iterator[Finding]:
    token, exposed = tokens.configured_token(settings), not is_loopback(settings.bind_host)
    if token and tokens.is_weak(token):
        detail = "It can be guessed."
        if exposed:
            detail += " The gateway will not listen beyond loopback with it."
        cure = "Remove gateway.auth.token to have a strong one generated."
        yield Finding(
            "gateway.token_weak", "critical" if exposed else "warn", "The shared token is weak", detail, cure
        )
    for problem in settings.findings.errors:
        yield Finding(
            "gateway.token_missing", "critical", "The shared token is missing", str(problem), "Set it."
        )
    hooks = settings.config.hooks
    if (
        hooks.enabled
        and (secret := settings.secret(hooks.token))
        and (tokens.is_weak(secret) or secret == token)
    ):
        cure = f"Set hooks.token to {tokens.STRONG_MIN_CHARS} or more random characters of its own."
        yield Finding(
            "hooks.token_weak",
            "warn",
            "The webhook token is weak",
            "It is short, or is the shared one.",
            cure,
        )
    if exposed:
        detail = f"It listens on {settings.bind_host}, where tokens and messages travel unencrypted."
        cure = 'Set gateway.bind to "loopback", behind a proxy that speaks TLS.'
        yield Finding("gateway.bind_exposed", "warn", "The gateway listens beyond loopback", detail, cure)
    if "*" in settings.config.gateway.control_ui.allowed_origins:
        cure = "List the sites in gateway.controlUi.allowedOrigins."
        yield Finding(
            "gateway.origins_any",
            "warn",
            "Any site may connect",
            "A page can try tokens from a browser.",
            cure,
        )


def _modes(state_dir: Path) -> Iterator[Finding]:
    for kind, path, mode in loose_files(state_dir):
        severity: Literal["critical", "warn"] = "critical" if mode & 0o022 else "warn"
        cure = f"chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}"
        yield Finding(
            f"fs.{kind}.perms", severity, "Other users have access", f"{path} has mode {mode:o}.", cure
        )


def loose_files(state_dir: Path) -> Iterator[tuple[str, Path, int]]:
    """Yield the kind, path and mode of each state file or folder that other users have access to."""
    files = [state_dir / name for name in (tokens.GENERATED_FILE, tokens.NAMED_FILE, locator.FILE, book.FILE)]
    files += [actors.StoreView(state_dir, agent).path for agent in actors.StoreView.agents_in(state_dir)]
    named = [("state_dir", state_dir), ("config", state_dir / "openclaw.json"), ("env", state_dir / ".env")]
    for kind, path in (*named, *(("state_file", file) for file in files)):
        with suppress(OSError):
            if (mode := path.stat().st_mode & 0o777) & 0o077:
                yield kind, path, mode
