"""Brings OpenClaw's variables, and the API keys of its auth profiles, into our `.env`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gateway.config import providers
from gateway.config.env_editing import set_variables
from gateway.config.environment import DOTENV, read_dotenv
from gateway.config.problems import Findings
from gateway.config.source import member
from gateway.migrate.found import Unreadable
from gateway.migrate.installation import Json, items, read_json
from gateway.migrate.ledger import digest
from gateway.migrate.move import Move

_OLD_GATEWAY_SECRET = re.compile(r"(?:CLAWDBOT|MOLTBOT)_(GATEWAY_(?:TOKEN|PASSWORD))")
_SUBSCRIPTION_TOKEN = "sk-ant-oat"


class _Profile(NamedTuple):
    id: str
    provider: str
    fields: Json


def bring_variables(move: Move, shared_logins: Any, own_logins: Mapping[str, Any]) -> dict[str, str]:
    """Returns the variables that are new here, which a dry run's check could not find in the file."""
    theirs, file = _from_files(move), move.state_dir / DOTENV
    _add_keys(move, theirs, list(_profiles(move, shared_logins, own_logins)))
    ours, taken, present = read_dotenv(file, Findings(file)), dict[str, str](), list[str]()
    for name, value in theirs.items():
        verdict = move.ledger.judge(
            "variable", name, digest(value), digest(ours[name]) if name in ours else None
        )
        if verdict == "conflict":
            move.notes.step(file, f"It has another {name} than OpenClaw, and keeps it. Check which is right.")
        elif verdict == "take":
            taken[name] = value
            move.ledger.note("variable", name, digest(value))
        if verdict in ("take", "same"):
            present.append(name)
    if taken and not move.dry_run:
        set_variables(move.state_dir, taken)
    move.ledger.save()
    if present:
        move.notes.works(f"Variables in {DOTENV}", ", ".join(present))
    return taken


def _from_files(move: Move) -> dict[str, str]:
    """Besides `.env` there are the files that OpenClaw's service installers wrote."""
    files = [move.source / "gateway.systemd.env", move.source / DOTENV]
    if move.source.name == ".openclaw":
        files.insert(0, move.source.parent / ".config/openclaw/gateway.env")
    found: dict[str, str] = {}
    for file in files:
        found |= read_dotenv(file, findings := Findings(file))
        for warning in findings.warnings:
            move.notes.problem(warning.path, warning.message)
    for name, value in list(found.items()):
        if old := _OLD_GATEWAY_SECRET.fullmatch(name):
            found.setdefault(f"OPENCLAW_{old[1]}", value)
    return found


def _profiles(move: Move, shared: Any, own: Mapping[str, Any]) -> Iterator[_Profile]:
    """Those of the main agent come first. Files count only where no database has taken their place."""
    others = {path.parent.name for path in move.source.glob("agents/*/agent")} - {"main"}
    for agent in ("main", *sorted(others)):
        stores = [own.get(agent), shared if agent == "main" else None]
        if not any(member(store, "profiles") for store in stores):
            folders = [
                move.source / "agents" / agent / "agent",
                *([move.source / "agent"] if agent == "main" else []),
            ]
            stores = [
                _read(move, folder / name)
                for folder in folders
                for name in ("auth-profiles.json", "auth.json")
            ]
        for store in stores:
            # The oldest files map each provider straight to its login.
            for name, fields in (member(store, "profiles") or member(store)).items():
                if isinstance(fields, dict) and fields.keys() & {"type", "mode", "key", "apiKey"}:
                    provider = str(fields.get("provider") or name.partition(":")[0]).strip().lower()
                    yield _Profile(name, provider, fields)


def _read(move: Move, file: Path) -> Any:
    try:
        return read_json(file)
    except Unreadable as error:
        move.notes.problem(file, str(error))
        return None


def _add_keys(move: Move, variables: dict[str, str], profiles: list[_Profile]) -> None:
    def rank(profile: _Profile) -> int:
        order = items(member(move.config, "auth", "order").get(profile.provider))
        return order.index(profile.id) if profile.id in order else len(order)

    for profile in sorted(profiles, key=rank):
        where, fields = f"Auth profile {profile.id}", profile.fields
        name = providers.key_variables(profile.provider)[0]
        key = _key_of(fields, variables)
        if (
            fields.get("type", fields.get("mode")) == "oauth"
            or profile.provider in providers.UNSERVED_PROVIDERS
            or key.startswith(_SUBSCRIPTION_TOKEN)
        ):
            cure = providers.UNSERVED_PROVIDERS.get(
                profile.provider, f"Use an API key, as {name} in {DOTENV}."
            )
            move.notes.no_counterpart(where, f"It is a sign-in, and no API key. {cure}")
        elif not (re.fullmatch(r"[ -~]+", key) and re.fullmatch(r"[A-Z_][A-Z0-9_]*", name)):
            if _variable_in(fields) != name:
                move.notes.step(
                    where,
                    f"Its key is kept elsewhere. Give it as models.providers.{profile.provider}.apiKey.",
                )
        elif variables.setdefault(name, key) != key:
            move.notes.no_counterpart(where, f"A provider has one key here, and {name} holds another.")


def _key_of(fields: Json, variables: Mapping[str, str]) -> str:
    if name := _variable_in(fields):
        return variables.get(name) or os.environ.get(name, "")
    key = fields.get("key") or fields.get("apiKey") or fields.get("token")
    return key.strip() if isinstance(key, str) else ""


def _variable_in(fields: Json) -> str | None:
    """The variable that holds the profile's key, if it names one."""
    ref = member(fields, "keyRef") or member(fields, "tokenRef")
    if ref.get("source") == "env":
        return str(ref.get("id"))
    with suppress(TypeError):
        if named := re.fullmatch(
            r"\$\{?([A-Z_][A-Z0-9_]*)\}?", fields.get("key") or fields.get("token") or ""
        ):
            return named[1]
    return None
