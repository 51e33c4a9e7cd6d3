"""`trioclaw import`."""

import sys
from pathlib import Path

import click

import actors
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import find_state_dir
from gateway.migrate.importing import Import, scratch_folder
from gateway.migrate.settling import CONFIG, settle

FATES = ("added", "replaced", "beside", "unchanged", "failed")


@click.command("import")
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@click.option("--dry-run", is_flag=True, help="Read everything and report, but write nothing.")
@json_option
def command(folder: Path, dry_run: bool, as_json: bool) -> None:
    """Bring in an OpenClaw installation, such as ~/.openclaw, without writing to it. It can be repeated at any time.

    OpenClaw may be running; our own gateway must be stopped. Whatever cannot be read is listed.
    """
    state_dir = find_state_dir()
    source = folder / ".openclaw" if (folder / ".openclaw").is_dir() else folder
    if not any((source / name).exists() for name in ("agents", "sessions", CONFIG)):
        raise actors.Refused(f"{source} holds no OpenClaw state. Name its .openclaw folder.")
    if state_dir.resolve().is_relative_to(source):
        raise actors.Refused(
            f"The state folder is within {source}. Point TRIOCLAW_STATE_DIR at a folder outside it."
        )
    with (
        actors.open_loader(state_dir, dry_run=dry_run) as loader,
        scratch_folder(state_dir, dry_run=dry_run) as scratch,
    ):
        done = Import(
            loader,
            lambda agent, found: click.progressbar(
                found, label=agent, file=sys.stderr, hidden=not sys.stderr.isatty()
            ),
        )
        done.everything(source, scratch)
        loader.commit()
        settle(source, state_dir, scratch, done, dry_run=dry_run)
    problems = [note for note in done.notes if note.kind == "problem"]
    any_read = any(fates[fate] for fates in done.fates.values() for fate in fates if fate != "failed")
    failed = bool(problems) and not any_read
    if as_json:
        agents = [
            {"agentId": agent} | {fate: fates[fate] for fate in FATES} for agent, fates in done.fates.items()
        ]
        print_json(
            {
                "ok": not failed,
                "dryRun": dry_run,
                "agents": agents,
                "problems": len(problems),
                "notes": done.notes,
            }
        )
    else:
        table(
            ("Agent", *map(str.title, FATES)),
            [(agent, *(fates[fate] for fate in FATES)) for agent, fates in done.fates.items()],
        )
        for note in sorted(done.notes, key=lambda note: note.kind):
            say(f"{note.kind.title()}: {note.where}: {note.message}")
        outcome = "Nothing was written" if dry_run else f"Imported into {state_dir}"
        say(f"{outcome}. Problems: {len(problems)}.")
    sys.exit(failed)
