"""`trioclaw backup`."""

from datetime import datetime
from pathlib import Path

import click

from gateway.cli.output import json_option, print_json, say, size
from gateway.config.settings import find_state_dir
from gateway.migrate import backup


def stamped(state_dir: Path, name: str, suffix: str = "") -> Path:
    return state_dir / backup.FOLDER / f"{name}-{datetime.now().strftime('%Y%m%d-%H%M%S-%f')[:-3]}{suffix}"


@click.group("backup")
def command() -> None:
    """Copy the state folder to one file, or bring it back. A backup holds every conversation and secret."""


@command.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--no-include-workspace", is_flag=True, help="Leave out workspaces outside the state folder.")
@json_option
def create(file: Path | None, no_include_workspace: bool, as_json: bool) -> None:
    """Write a verified backup to FILE, or into the state folder's backups/. The gateway may be running."""
    state_dir = find_state_dir()
    target = stamped(state_dir, "trioclaw", ".tar.gz")
    if file is not None:
        target = file.absolute() / target.name if file.is_dir() else file.absolute()
    manifest = backup.create(state_dir, target, with_outside=not no_include_workspace)
    if as_json:
        print_json(
            {
                "ok": True,
                "path": str(target),
                "files": len(manifest.files),
                "leftOut": manifest.left_out,
                "damaged": manifest.damaged,
                "workspaces": manifest.workspaces,
                "remarks": manifest.remarks,
                "verified": True,
            }
        )
        return
    say(f"Wrote and verified {target}: {len(manifest.files)} files, {size(target.stat().st_size)}.")
    for agent, path in manifest.workspaces.items():
        say(f"It includes {path}, the workspace of {agent}.")
    for name in manifest.left_out:
        say(f"Left out, since it is a link or no plain file that can be read: {name}")
    _report_remarks(manifest)


def _report_remarks(manifest: backup.Manifest) -> None:
    for remark in manifest.remarks:
        say(remark)
    for agent, problem in manifest.damaged.items():
        say(f"The store of the agent {agent} is damaged, and is in the backup as it was. {problem}")


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Move what the state folder holds into its backups/ first.")
@json_option
def restore(file: Path, force: bool, as_json: bool) -> None:
    """Verify FILE, and make it the state folder. The gateway must be stopped."""
    state_dir = find_state_dir()
    aside = stamped(state_dir, "replaced")
    manifest = backup.restore(file.absolute(), state_dir, aside=aside if force else None)
    if as_json:
        replaced = str(aside) if aside.exists() else None
        print_json(
            {"ok": True, "files": len(manifest.files), "replaced": replaced, "remarks": manifest.remarks}
        )
    else:
        moved = f" What it held is in {aside}." if aside.exists() else ""
        say(f"Restored {len(manifest.files)} files to {state_dir}.{moved}")
        _report_remarks(manifest)
