"""The check with which an import ends. It reads the result as a start would, and calls no model or service."""

import json
import re
from contextlib import suppress
from pathlib import Path

from gateway.access.tokens import configured_token
from gateway.channels.catalog import make_adapters
from gateway.config import tools
from gateway.config.agents import agent_specs, mcp_servers, workspace_of
from gateway.config.channels import SERVICES
from gateway.config.editing import path_text
from gateway.config.model_review import named_models, unserved
from gateway.config.models import Catalog
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings
from gateway.config.source import member
from gateway.demo import DemoBackend
from gateway.migrate.config_copy import CONFIG, strings_in
from gateway.migrate.importing import Import
from gateway.migrate.installation import Records
from gateway.migrate.move import Move
from gateway.skills.status import skills_status

_BOOKKEEPING = ("meta", "wizard", "update", "auth", "$schema", "gateway.mode")
"""Ignored keys that nobody would miss. The logins of `auth` are listed one by one."""
_BUILT_IN_PLUGINS = (*SERVICES, "brave", "searxng")
_CODE = {"extensions": "Plugins", "hooks": "Hooks in JavaScript", "plugin-skills": "Skills of plugins"}


def tools_used(called: set[str]) -> set[str]:
    """The optional tools among those that were called, under our names."""
    return {*tools.expanded(list(called)), *(["exec"] if "process" in called else [])} & set(tools.OPTIONAL)


def tools_to_offer(settings: Settings, used: set[str]) -> list[str]:
    """The optional tools that are off here, though OpenClaw has used them or its config or a skill counts on them."""
    off = set[str]()
    for agent in settings.agents:
        expected = [name for _, part in tools.sections(settings, agent) for name in tools.expected_by(part)]
        needs = [one["requirements"] for one in skills_status(settings, agent)["skills"] if one["eligible"]]
        if any(one.get("bins") or one.get("anyBins") for one in needs):
            expected.append("exec")
        wanted = {*used, *expected} - tools.enabled(settings, agent)
        off |= {name for name in wanted if tools.permits(settings, agent, name)}
    return [name for name in tools.OPTIONAL if name in off]


def review(move: Move, settings: Settings, records: Records, done: Import) -> None:
    _review_config(move, settings)
    _review_agents(move, settings, done)
    _review_skills(move, settings)
    _review_paths(move, settings)
    _name_the_rest(move, settings, records)
    if settings.config.cluster is not None:
        move.notes.step(
            "Cluster",
            "What was imported joins at this node's next start, unless the cluster has its own already.",
        )


def note_tools_off(move: Move, settings: Settings, off: list[str]) -> None:
    enable = json.dumps([*settings.config.tools.enable, *off])
    move.notes.step(
        f"Tools {', '.join(off)}",
        f"OpenClaw had them, and here they are off. Import with --enable-tools, or set tools.enable to {enable}.",
    )


def _review_config(move: Move, settings: Settings) -> None:
    notes, findings, file = move.notes, settings.findings, move.state_dir / CONFIG
    if not findings.errors:
        configured_token(settings)
        for adapter in make_adapters(settings):
            notes.works(f"Channel {adapter.name} ({adapter.account})", "It has what it needs to connect.")
        for check in (mcp_servers, agent_specs):
            with suppress(ConfigError):  # Its mistakes are in the findings.
                check(settings)
    for error in findings.errors:
        notes.step(file, f"{error} Until then, the gateway does not start.")
    absent = {f"channels.{name}" for name in _other_channels(settings)}
    for warning in findings.warnings:
        if warning.path not in absent:
            notes.step(file, str(warning))
    told = {one.message for one in (*findings.errors, *findings.warnings)}
    for line in unserved(settings):
        if line not in told:
            notes.step(file, line)
    if not findings.errors:
        notes.works("Config", str(file))
    catalog = Catalog(settings)
    for name, roles in named_models(settings, catalog).items():
        if catalog.problem(name) or not any(role == "fallback" or _is_primary(role) for role in roles):
            continue
        if name == DemoBackend.name:
            notes.step("Model", "There is none. Run trioclaw onboard, or set a provider's key.")
        elif (endpoint := catalog.endpoint(name)) and endpoint.lacks_key:
            notes.step(f"Provider {name.partition('/')[0]}", endpoint.lacks_key)
        elif any(map(_is_primary, roles)):
            notes.works("Model", f"{name}. To try it, run: trioclaw doctor")


def _is_primary(role: str) -> bool:
    return role == "default" or role.startswith("agent:")


def _review_agents(move: Move, settings: Settings, done: Import) -> None:
    notes, routing, file = move.notes, settings.routing, move.state_dir / CONFIG
    for agent, fates in done.fates.items():
        if agent not in settings.agents:
            notes.step(file, f"Add agents.entries.{agent}, or that agent's sessions stay unused.")
        elif count := fates.total() - fates["failed"]:
            notes.works(f"Sessions of {agent}", str(count))
    for agent in settings.agents:
        workspace = workspace_of(settings, agent)
        if workspace.resolve().is_relative_to(move.source):
            notes.step(
                file, f"The workspace of {agent} is still OpenClaw's. Remove its `workspace` to use the copy."
            )
        elif workspace.is_dir():
            notes.works(f"Workspace of {agent}", str(workspace))
        elif not any(map(workspace.is_relative_to, (move.state_dir, move.scratch))):
            notes.step(
                f"Workspace of {agent}", f"There is no {workspace}. Copy it there, or it starts empty."
            )
    for scope, count in done.dm_scopes.items():
        if scope not in (routing.dm_scope, *(binding.dm_scope for binding in routing.bindings)):
            notes.step(file, f'{count} direct chats go on only if session.dmScope is "{scope}".')


def _review_skills(move: Move, settings: Settings) -> None:
    if move.dry_run:
        if names := sorted({file.parent.name for file in move.source.glob("skills/*/SKILL.md")}):
            move.notes.works("Skills", f"{', '.join(names)}. What they need is checked once they are copied.")
        return
    ready = set[str]()
    for agent in settings.agents:
        for skill in skills_status(settings, agent)["skills"]:
            if skill["disabled"] or skill["blockedByAgentFilter"]:
                continue
            lacks = skill["reasons"] + [note for note in skill["notes"] if not note.startswith("It hides")]
            if lacks:
                move.notes.step(f"Skill {skill['name']}", " ".join(lacks))
            else:
                ready.add(skill["name"])
    if ready:
        move.notes.works("Skills", ", ".join(sorted(ready)))


def _review_paths(move: Move, settings: Settings) -> None:
    """Whoever deletes OpenClaw's folder after the move should know what still leans on it."""
    spellings = [str(move.source)]
    if move.source.is_relative_to(Path.home()):
        spellings.append(f"~/{move.source.relative_to(Path.home())}")
    inside = re.compile(f"({'|'.join(map(re.escape, spellings))})(/|$)")
    ignored = tuple(f"{path}." for path in settings.findings.ignored)
    keys = [
        path_text(path)
        for path, text in strings_in(settings.written)
        if inside.search(text) and path[-1] != "workspace" and not f"{'.'.join(path)}.".startswith(ignored)
    ]
    if keys:
        move.notes.step(
            ", ".join(keys), f"It still leads into {move.source}. Move that before you delete the folder."
        )


def _other_channels(settings: Settings) -> dict[str, bool]:
    """Those that trioclaw does not have, and whether each is on."""
    return {
        name: section.get("enabled") is not False
        for name, section in member(settings.written, "channels").items()
        if f"channels.{name}" in settings.findings.ignored
        and name not in SERVICES
        and isinstance(section, dict)
    }


def _name_the_rest(move: Move, settings: Settings, records: Records) -> None:
    notes, ignored = move.notes, list(settings.findings.ignored)
    for name, is_on in _other_channels(settings).items():
        ignored.remove(f"channels.{name}")
        if is_on:
            notes.no_counterpart(
                f"Channel {name}", "A program of yours can carry it through channels.bridge."
            )
    entries = member(move.config, "plugins", "entries")
    plugins = [
        name for name in entries if member(entries, name).get("enabled") and name not in _BUILT_IN_PLUGINS
    ]
    if plugins:
        notes.no_counterpart("Plugins that the config turns on", ", ".join(plugins))
    for folder, kind in _CODE.items():
        if names := sorted(path.name for path in move.source.glob(f"{folder}/[!.]*") if path.is_dir()):
            notes.no_counterpart(f"{kind} in {move.source / folder}", ", ".join(names))
    if records.devices:
        notes.no_counterpart(
            "Paired devices and nodes", "A client signs in with a token: trioclaw token create"
        )
    if keys := [key for key in ignored if not any(f"{key}.".startswith(f"{one}.") for one in _BOOKKEEPING)]:
        notes.no_counterpart("Config keys that have no effect", ", ".join(keys))
