"""What an import brings besides sessions: the config and the workspaces, and only where we have none."""

import shutil
from pathlib import Path

import msgspec

from gateway.config.agents import workspace_of
from gateway.config.model_review import unserved_in
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, load_settings
from gateway.config.source import files_of
from gateway.files import write_private
from gateway.migrate.importing import Import
from gateway.migrate.starter import STARTER_FILES, is_unused

CONFIG = "openclaw.json"


def settle(source: Path, state_dir: Path, scratch: Path, done: Import, *, dry_run: bool) -> None:
    for theirs in sorted(source.glob("workspace*")):
        ours = state_dir / theirs.name
        if not theirs.is_dir():
            continue
        if ours.exists() and not is_unused(ours):
            done.notes.notice(theirs, f"It is not copied, since {ours} exists.")
        elif not dry_run:
            try:
                copy = shutil.copytree(theirs, scratch / theirs.name, symlinks=True, ignore=_special_files)
                for name in STARTER_FILES:
                    (ours / name).unlink(missing_ok=True)
                copy.replace(ours)
            except OSError:
                done.notes.problem(theirs, f"Some of its files cannot be read. Copy it to {ours} yourself.")
    if (source / "cron").exists():
        done.notes.notice(source / "cron", "Cron jobs are not imported. Add them with: trioclaw cron add")
    config = state_dir / CONFIG
    if not config.exists():
        config = _bring_config(source, scratch if dry_run else state_dir, done)
    elif (source / CONFIG).exists():
        done.notes.notice(source / CONFIG, f"It is not copied, since {config} exists.")
    for line in unserved_in(state_dir, config):
        done.notes.notice(state_dir / CONFIG, line)
    try:
        _compare(load_settings(state_dir, file=config), source, done)
    except ConfigError as error:
        done.notes.notice(error.file, "It has mistakes or retired keys. Run: trioclaw doctor --fix")


def _special_files(folder: str, names: list[str]) -> list[str]:
    """Pipes, sockets and devices, which hold nothing to copy."""
    paths = [Path(folder, name) for name in names]
    return [path.name for path in paths if not (path.is_symlink() or path.is_file() or path.is_dir())]


def _bring_config(source: Path, target: Path, done: Import) -> Path:
    if not (source / CONFIG).exists():
        write_private(target / CONFIG, _config_for(done))
        return target / CONFIG
    files = [source / CONFIG]
    try:
        files = [file for file, _ in files_of(source / CONFIG)]
    except ConfigError:
        done.notes.problem(source / CONFIG, "It cannot be read, so any file that it includes is not copied.")
    for file in reversed(files):  # The config itself goes last: once it is there, the copy counts as done.
        inside = file.parent.resolve() / file.name
        if inside.is_relative_to(source) and not (ours := target / inside.relative_to(source)).exists():
            ours.parent.mkdir(0o700, parents=True, exist_ok=True)
            write_private(ours, file.read_bytes())
    return target / CONFIG


def _config_for(done: Import) -> bytes:
    """Make a config for an import that has none to copy, such that messages are routed to the imported sessions."""
    names = sorted(done.fates, key=lambda name: name != "main") or ["main"]
    config = {
        "agents": {"entries": {name: {"default": True} if name == names[0] else {} for name in names}},
        "session": {"dmScope": max(done.dm_scopes, key=done.dm_scopes.__getitem__, default="main")},
    }
    return msgspec.json.format(msgspec.json.encode(config), indent=2) + b"\n"


def _compare(settings: Settings, source: Path, done: Import) -> None:
    routing, file = settings.routing, settings.state_dir / CONFIG
    for agent in done.fates:
        if agent not in settings.agents:
            done.notes.notice(file, f"Add agents.entries.{agent}, or that agent's sessions stay unused.")
        elif workspace_of(settings, agent).resolve().is_relative_to(source):
            done.notes.notice(
                file, f"The workspace of {agent} is still OpenClaw's. Remove its `workspace` to use the copy."
            )
    for scope, count in done.dm_scopes.items():
        if scope not in (routing.dm_scope, *(binding.dm_scope for binding in routing.bindings)):
            done.notes.notice(file, f'{count} direct chats go on only if session.dmScope is "{scope}".')
