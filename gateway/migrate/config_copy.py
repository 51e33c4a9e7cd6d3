"""OpenClaw's config, fitted to its new place. It is edited as a draft, so a kill leaves all of it or no config."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import actors
from gateway.config.agents import workspace_of
from gateway.config.channels import accounts
from gateway.config.editing import Edited, KeyPath, NotSaved, edit_config, path_text, written_config
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, read_settings
from gateway.config.source import files_of, member
from gateway.files import write_private
from gateway.migrate import moved, retired
from gateway.migrate.copying import bring_file, bring_folder, make_parents
from gateway.migrate.installation import config_in, items, located
from gateway.migrate.ledger import digest
from gateway.migrate.move import Move

CONFIG = "openclaw.json"


def edit_inside(folder: Path, changes: Mapping[KeyPath, Any], environ: Mapping[str, str]) -> Edited:
    """Like `edit_config`, but an included file elsewhere, which may be OpenClaw's, is never changed."""
    for file in edit_config(folder, changes, environ, save=False).files:
        if not file.is_relative_to(folder.resolve()):
            raise NotSaved(f"It stands in {file}, which an import does not change.")
    return edit_config(folder, changes, environ)


def strings_in(data: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from strings_in(item, (*path, str(key)))


class ConfigCopy:
    def __init__(self, move: Move, environ: Mapping[str, str], otherwise: bytes) -> None:
        """`otherwise` is the config for an installation that has none."""
        self._move, self._environ = move, environ
        self._folder = move.scratch / "config"
        self._theirs = config_in(move.source)
        self._is_new = not os.path.lexists(move.state_dir / CONFIG)
        self._files = self._their_files() or {Path(CONFIG): otherwise}
        for name, data in self._files.items():
            make_parents(self._folder / name)
            write_private(self._folder / name, data)
        self._settings: Settings | None = None
        with suppress(ConfigError):  # The final check names the mistake.
            for file, data in retired.migrated(self._folder / CONFIG).items():
                if file.resolve().is_relative_to(self._folder.resolve()):
                    write_private(file, data)
            self._settings = read_settings(self._folder, environ)
            self._move_older_keys()
            self._mark_default_agent(self._settings)

    def bring_workspaces(self, checklists: Mapping[str, str]) -> None:
        """Copy those that lie in OpenClaw's folder. One that lies elsewhere is used where it is."""
        move, settings = self._move, self._settings
        theirs = _workspaces(move.source, settings) if settings else {}
        names = {path: Path(path.name) for path in sorted(move.source.glob("workspace*")) if path.is_dir()}
        for agent, path in theirs.items():
            if move.source in path.parents and path.is_dir():
                name = path.relative_to(move.source)
                names.setdefault(path, name if len(name.parts) == 1 else Path(f"workspace-{agent}"))
        for path, name in names.items():
            own = [text for agent, text in checklists.items() if theirs.get(agent) == path]
            extra = {"HEARTBEAT.md": own[0]} if own else {}
            bring_folder(move, path, name, is_workspace=True, extra=extra)
        if settings is None:
            return
        shared = settings.config.agents.defaults.workspace
        if shared and (path := located(move.source, shared)) in names:
            self._set(("agents", "defaults", "workspace"), names[path].as_posix())
        for agent, path in theirs.items():
            assert self._settings is not None
            wanted = names.get(path, path)
            if path.is_dir() and workspace_of(self._settings, agent) != self._folder / wanted:
                self._set((*_entry_of(settings.written, agent), "workspace"), wanted.as_posix())

    def bring_named_files(self) -> None:
        """Token files, files of secrets and further folders of skills, where they lie in OpenClaw's folder."""
        move = self._move
        for path, written in list(strings_in(self._settings.written if self._settings else None)):
            is_skills = path[:3] == ("skills", "load", "extraDirs")
            is_secret = (path[:1], path[-1:]) == (("channels",), ("tokenFile",)) or (
                (path[:2], path[3:]) == (("secrets", "providers"), ("path",))
            )
            if (
                not (is_skills or is_secret)
                or move.source not in (theirs := located(move.source, written)).parents
            ):
                continue
            name = theirs.relative_to(move.source)
            if is_secret and theirs.is_file():
                bring_file(move, theirs, name, self._folder if move.dry_run else move.state_dir)
            elif is_skills and theirs.is_dir():
                if name.parts[0] != "skills" and name.parts[0] not in move.ledger.brought("folder"):
                    bring_folder(move, theirs, name)
            else:
                continue
            self._set(path, name.as_posix())

    def keep_pairing(self, paired: set[tuple[str, str]]) -> None:
        """Pairing is OpenClaw's default and not ours, so it is spelled out for accounts that have paired someone."""
        for account in accounts(self._settings.config.channels) if self._settings else ():
            policy = account.keys.dm_policy or (account.keys.dm and account.keys.dm.policy)
            if not policy and account.channel_and_account in paired:
                self._set((*account.path.split(".", 3), "dmPolicy"), "pairing")

    def install(self) -> Path:
        """Put it in place unless we have a config. Returns the one that is to be checked."""
        move, ours = self._move, self._move.state_dir / CONFIG
        theirs = digest(list(self._files.values()))
        if not self._is_new:
            is_the_draft = ours.is_file() and ours.read_bytes() == (self._folder / CONFIG).read_bytes()
            if (
                self._theirs
                and not is_the_draft
                and move.ledger.judge("config", "", theirs, "ours") != "ours"
            ):
                move.notes.step(
                    self._theirs, f"It is not copied, since {ours} exists. Copy the keys that you need."
                )
            return ours
        if move.dry_run:
            return self._folder / CONFIG
        move.ledger.note("config", "", theirs)
        move.ledger.save()
        for name in reversed(self._files):  # The config itself goes last: once it is there, the copy is done.
            if not (move.state_dir / name).exists():
                make_parents(move.state_dir / name)
                write_private(move.state_dir / name, (self._folder / name).read_bytes())
        return ours

    def _their_files(self) -> dict[Path, bytes]:
        """The config, and then each file that it includes from its own folder."""
        if self._theirs is None:
            return {}
        found = {Path(CONFIG): self._theirs.read_bytes()}
        try:
            included = files_of(self._theirs)[1:]
        except ConfigError:
            self._move.notes.problem(
                self._theirs, "It cannot be read, so any file that it includes is not copied."
            )
            return found
        for file, _ in included:
            if (inside := file.parent.resolve() / file.name).is_relative_to(self._move.source):
                found.setdefault(inside.relative_to(self._move.source), file.read_bytes())
        return found

    def _move_older_keys(self) -> None:
        """One whose value would be a mistake stays where it is, and the final check names it."""
        for old, new in moved.MOVES:
            if changes := moved.changes_for(written_config(self._folder / CONFIG), old, new):
                with suppress(actors.Refused):
                    self._settings = edit_inside(self._folder, changes, self._environ).settings
                    self._tell(f"{path_text(old)} is {path_text(new)} in the copy.")

    def _mark_default_agent(self, settings: Settings) -> None:
        """Older releases took the one that `routing` names, or else `main` there and the first of a list."""
        agents = settings.config.agents
        if settings.routing.default_agent or agents.ownership == "explicit":
            return
        routing = member(self._move.config, "routing")
        usual = "main" if "agents" in routing else agents.roster[0].id if agents.roster else None
        if (agent := actors.slug(str(routing.get("defaultAgentId") or usual or ""))) in settings.agents:
            self._set((*_entry_of(settings.written, agent), "default"), True)
            if "defaultAgentId" in routing:
                removal = moved.removal(settings.written, ("routing", "defaultAgentId"))
                with suppress(actors.Refused):
                    edit_inside(self._folder, removal, self._environ)
            self._tell(f"{agent} is marked as the default agent in the copy.")

    def _tell(self, message: str) -> None:
        if self._is_new:
            self._move.notes.notice(self._theirs, message)

    def _set(self, path: KeyPath, value: str | bool) -> None:
        try:
            self._settings = edit_inside(self._folder, {path: value}, self._environ).settings
        except (actors.Refused, ConfigError):
            if self._is_new:
                self._move.notes.step(
                    self._move.state_dir / CONFIG,
                    f"Set {path_text(path)} to {json.dumps(value, ensure_ascii=False)}.",
                )


def _workspaces(source: Path, settings: Settings) -> dict[str, Path]:
    """Each agent's workspace as OpenClaw finds it. Where its releases differ, the folder that exists counts."""
    shared = settings.config.agents.defaults.workspace
    first = settings.routing.default_agent or (
        "main" if "main" in settings.agents else next(iter(settings.agents))
    )
    found = {}
    for agent, entry in settings.agents.items():
        suffix = "" if agent == first else f"-{agent}"
        usual = [source / f"workspace{suffix}"]
        if source.name in (".clawdbot", ".moltbot"):
            usual.append(source.parent / f"clawd{suffix}")
        if entry.workspace:
            usual = [located(source, entry.workspace)]
        elif shared:
            base = located(source, shared)
            usual = [base] if agent == first else [base / agent, *usual]
        found[agent] = next(filter(os.path.isdir, usual), usual[0])
    return found


def _entry_of(config: Any, agent: str) -> KeyPath:
    agents = member(config, "agents")
    for name in member(agents, "entries"):
        if actors.slug(name) == agent:
            return "agents", "entries", name
    for index, entry in enumerate(items(agents.get("list"))):
        if actors.slug(str(member(entry).get("id"))) == agent:
            return "agents", "list", str(index)
    return "agents", "defaults"
