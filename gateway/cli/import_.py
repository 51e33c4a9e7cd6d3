"""`trioclaw import`."""

import sys
from pathlib import Path

import click

import actors
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import find_state_dir
from gateway.migrate.found import Note
from gateway.migrate.importing import Import, scratch_folder
from gateway.migrate.installation import find_source
from gateway.migrate.joined import refuse_second_history
from gateway.migrate.settling import settle

FATES = ("added", "replaced", "beside", "unchanged", "failed")
CHECKLIST = (
    ("works", "Works", ("works",)),
    ("needsYou", "Needs a step from you", ("problem", "step")),
    ("noCounterpart", "Has no counterpart here", ("no counterpart",)),
)
"""Each part's key in JSON, its heading, and the kinds of note in it."""


@click.command("import")
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@click.option("--dry-run", is_flag=True, help="Read everything and report, but write nothing.")
@click.option(
    "--enable-tools/--no-enable-tools",
    default=None,
    help="Whether to turn on the tools that OpenClaw used, such as exec. Otherwise a terminal is asked.",
)
@json_option
def command(folder: Path, dry_run: bool, enable_tools: bool | None, as_json: bool) -> None:
    """Bring in an OpenClaw installation, such as ~/.openclaw, without writing to it. It can be repeated at any time.

    OpenClaw may be running; our own gateway must be stopped. It ends with a list of what works, what needs a step
    from you, and what has no counterpart here.
    """

    def wants_tools(names: list[str]) -> bool:
        if enable_tools is not None or as_json or not (sys.stdin.isatty() and sys.stderr.isatty()):
            return bool(enable_tools)
        risk = " With exec, an agent can run commands on this machine." if "exec" in names else ""
        return click.confirm(f"OpenClaw used {', '.join(names)}.{risk} Turn them on here?", err=True)

    state_dir, source = find_state_dir(), find_source(folder)
    if state_dir.resolve().is_relative_to(source):
        raise actors.Refused(
            f"The state folder is within {source}. Point TRIOCLAW_STATE_DIR at a folder outside it."
        )
    refuse_second_history(source, state_dir)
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
        any_read = any(fates.total() > fates["failed"] for fates in done.fates.values())
        failed = not any_read and any(note.kind == "problem" for note in done.notes)
        settle(source, state_dir, scratch, done, dry_run=dry_run, wants_tools=wants_tools)
    notes = list(dict.fromkeys(done.notes))
    problems = [note for note in done.notes if note.kind == "problem"]
    failed = failed or (bool(problems) and not any(note.kind == "works" for note in notes))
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
                "notes": [
                    note if note.kind == "problem" else Note("notice", note.where, note.message)
                    for note in done.notes
                    if note.kind != "works"
                ],
            }
            | {key: [note for note in notes if note.kind in kinds] for key, _, kinds in CHECKLIST}
        )
    else:
        _print_report(done, notes)
        outcome = "Nothing was written" if dry_run else f"Imported into {state_dir}"
        steps = sum(note.kind == "step" for note in notes)
        say(f"\n{outcome}. Problems: {len(problems)}. Other steps for you: {steps}.")
        if not dry_run and not failed:
            say("Stop OpenClaw, import once more for what it has done since, and run: trioclaw gateway")
    sys.exit(failed)


def _print_report(done: Import, notes: list[Note]) -> None:
    table(
        ("Agent", *map(str.title, FATES)),
        [(agent, *(fates[fate] for fate in FATES)) for agent, fates in done.fates.items()],
    )
    for note in notes:
        if note.kind == "notice":
            say(f"Notice: {note.where}: {note.message}")
    for _, heading, kinds in CHECKLIST:
        if listed := [note for kind in kinds for note in notes if note.kind == kind]:
            say(f"\n{heading}")
            for note in listed:
                say(f"  - {'Problem: ' if note.kind == 'problem' else ''}{note.where}: {note.message}")
