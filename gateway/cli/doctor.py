"""`trioclaw doctor`."""

import sys
from contextlib import suppress
from pathlib import Path

import click
import trio

import actors
from gateway.cli.backup import stamped
from gateway.cli.output import json_option, print_json, say
from gateway.cli.status import probe
from gateway.config.problems import ConfigError
from gateway.config.settings import find_state_dir, load_settings
from gateway.migrate import backup, doctor
from gateway.migrate.found import Note
from gateway.migrate.legacy import fix_command


@click.command("doctor")
@click.option("--fix", is_flag=True, help="Repair what can be, after a backup. The gateway must be stopped.")
@click.option("--no-model", is_flag=True, help="Do not send the model its one short request.")
@click.option("--session-sqlite", type=click.Choice(["inspect"]), help="Report only on the stores.")
@click.option(
    "--session-sqlite-all-agents", is_flag=True, expose_value=False, help="Every agent's: always so."
)
@json_option
def command(fix: bool, no_model: bool, session_sqlite: str | None, as_json: bool) -> None:
    """Check the config, file modes, stores, search index, lock, port and model. Exits 1 if a problem is left."""
    state_dir, notes, saved = find_state_dir(), list[Note](), None
    checks = list(doctor.check_files(state_dir))
    fixed = [check.name for check in checks if check.repair and fix]
    if fixed:
        saved = _repair(state_dir, checks, notes)
        checks = list(doctor.check_files(state_dir))
    if session_sqlite:
        checks = [
            check for check in checks if check.name in ("store", "rows", "search index", "legacy files")
        ]
    else:
        with suppress(ConfigError):  # check_files has already reported a bad config.
            settings = load_settings(state_dir)
            checks += doctor.check_serving(settings, trio.run(probe, settings)["url"], ask_model=not no_model)
    ok = all(check.ok for check in checks)
    if as_json:
        shown = [{"name": c.name, "ok": c.ok, "detail": c.detail, "fixable": bool(c.repair)} for c in checks]
        print_json(
            {"ok": ok, "checks": shown, "fixed": fixed, "backup": saved and str(saved), "notes": notes}
        )
    else:
        if fixed:
            say(f"Backed up to {saved}, then repaired: {', '.join(dict.fromkeys(fixed))}.")
        for note in notes:
            say(f"{note.kind.title()}: {note.where}: {note.message}")
        for check in checks:
            say(f"{'ok     ' if check.ok else 'PROBLEM'} {check.name}: {check.detail}")
        if not fix and any(check.repair for check in checks):
            say(f"To repair what can be: {fix_command(state_dir)}")
    sys.exit(not ok)


def _repair(state_dir: Path, checks: list[doctor.Check], notes: list[Note]) -> Path:
    with actors.open_loader(state_dir) as loader:
        saved = stamped(state_dir, "doctor", ".tar.gz")
        backup.create(state_dir, saved, must_be_sound=False)
        for check in checks:
            try:
                if check.repair:
                    notes += check.repair(loader) or ()
            except OSError as error:
                notes.append(Note("problem", str(error.filename), f"It cannot be changed: {error.strerror}."))
    return saved
