"""What an import brings besides sessions, in the order in which each part needs the others."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

import actors
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, read_settings
from gateway.migrate import jobs, permissions, review
from gateway.migrate.config_copy import ConfigCopy, edit_inside
from gateway.migrate.copying import bring_skills
from gateway.migrate.importing import Import
from gateway.migrate.installation import read_records, their_config
from gateway.migrate.ledger import Ledger
from gateway.migrate.move import Move
from gateway.migrate.variables import bring_variables


def settle(
    source: Path,
    state_dir: Path,
    scratch: Path,
    done: Import,
    *,
    dry_run: bool,
    wants_tools: Callable[[list[str]], bool] = lambda _: False,
) -> None:
    """The caller holds the folder's lock. `wants_tools` is asked whether to turn on those that OpenClaw used."""
    notes, ledger = done.notes, Ledger(state_dir, source, dry_run=dry_run)
    move = Move(source, state_dir, scratch, their_config(source), ledger, notes, dry_run)
    records = read_records(source, move.config, scratch, notes)
    variables: dict[str, str] = {}
    with _one_part(move, "Variables"):
        variables = bring_variables(move, records.logins, done.logins)
    environ = variables | {name: value for name, value in os.environ.items() if value}

    config = ConfigCopy(move, environ, _config_for(done))
    config.bring_workspaces(jobs.checklists(records))
    config.bring_named_files()
    config.keep_pairing({(one.channel, one.account) for one in permissions.paired_people(records)})
    bring_skills(move)
    file = config.install()
    ledger.save()
    try:
        settings = read_settings(state_dir, environ, file)
    except ConfigError as error:
        settings = None
        for problem in error.problems:
            notes.step(error.file, f"{problem} Mend it here and in {source}, and import again.")

    with _one_part(move, "Paired senders"):
        permissions.bring_paired(move, records, settings)
    with _one_part(move, "Exec allowlists"):
        if permissions.bring_allowlists(move, records):
            done.tools_called.add("exec")
    if settings is not None:
        with _one_part(move, "Cron jobs"):
            jobs.bring_jobs(move, records, settings, done)
        settings = _offer_tools(move, settings, environ, done.tools_called, wants_tools)
        review.review(move, settings, records, done)
    ledger.save()


@contextmanager
def _one_part(move: Move, name: str) -> Iterator[None]:
    """A damaged or read-only file of ours keeps out only what belongs in it. A full disk ends the import."""
    try:
        yield
    except (actors.StateError, actors.Refused) as error:
        move.ledger.revert()
        move.notes.problem(name, f"{error} Then import again.")


def _offer_tools(
    move: Move,
    settings: Settings,
    environ: Mapping[str, str],
    called: set[str],
    wants_tools: Callable[[list[str]], bool],
) -> Settings:
    """Returns the settings as they are afterwards."""
    for name in review.tools_used(called):  # The next import does not read unchanged transcripts.
        move.ledger.note("tool", name, "called")
    move.ledger.save()
    if not (off := review.tools_to_offer(settings, set(move.ledger.brought("tool")))):
        return settings
    if move.dry_run or not wants_tools(off):
        review.note_tools_off(move, settings, off)
        return settings
    for name in off:
        try:
            names = [*settings.config.tools.enable, name]
            settings = edit_inside(move.state_dir, {("tools", "enable"): names}, environ).settings
        except actors.Refused as refusal:
            move.notes.step(f"Tool {name}", f"It stays off. {' '.join(str(refusal).split())}")
    if turned_on := [name for name in off if name in settings.config.tools.enable]:
        move.notes.works("Tools", ", ".join(turned_on))
    return settings


def _config_for(done: Import) -> bytes:
    """Make a config for an import that has none to copy, such that messages are routed to the imported sessions."""
    names = sorted(done.fates, key=lambda name: name != "main") or ["main"]
    config = {
        "agents": {"entries": {name: {"default": True} if name == names[0] else {} for name in names}},
        "session": {"dmScope": max(done.dm_scopes, key=done.dm_scopes.__getitem__, default="main")},
    }
    return msgspec.json.format(msgspec.json.encode(config), indent=2) + b"\n"
