"""`trioclaw stress`."""

import secrets
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TextIO

import click
import trio

from gateway.cli.output import json_option, print_json, say
from gateway.stress import report
from gateway.stress.postgres import Postgres
from gateway.stress.run import CLUSTER_FAULTS, FAULTS, Stress

POSSIBLE = [fault for fault in FAULTS if fault != "disk" or sys.platform == "linux"]


def _faults(values: tuple[str, ...], cluster: bool) -> list[str]:
    possible = [*POSSIBLE, *CLUSTER_FAULTS] if cluster else list(POSSIBLE)
    names = [name.strip().lower().removeprefix("sig") for value in values for name in value.split(",")]
    if not set(names) <= {*possible, "all"}:
        raise click.BadParameter(f"Choose from {', '.join(possible)}, or all.", param_hint="--faults")
    return possible if not names or "all" in names else list(dict.fromkeys(names))


@click.command("stress")
@click.option(
    "--kills",
    type=click.IntRange(0, 10**6),
    default=10,
    show_default=True,
    help="SIGKILLs, or without them, faults.",
)
@click.option(
    "--reloads",
    type=click.IntRange(0, 10**6),
    default=0,
    help="Then edit the config so many times under load, and check for leaked tasks and files.",
)
@click.option("--sessions", type=click.IntRange(1, 10_000), default=20, show_default=True)
@click.option("--seed", type=int, help="Fixes the messages and the faults, though not their timing.")
@click.option(
    "--faults",
    multiple=True,
    metavar="LIST",
    help=f"Some of {','.join(POSSIBLE)}; in a cluster also {','.join(CLUSTER_FAULTS)}. All by default.",
)
@click.option(
    "--cluster", type=click.IntRange(1, 16), metavar="N", help="Run N nodes on a scratch PostgreSQL."
)
@click.option(
    "--report",
    "page",
    type=click.File("w", encoding="utf-8", lazy=False),
    help="Write an HTML page with a timeline.",
)
@json_option
def command(
    kills: int,
    reloads: int,
    sessions: int,
    seed: int | None,
    faults: tuple[str, ...],
    cluster: int | None,
    page: TextIO | None,
    as_json: bool,
) -> None:
    """Hurt a gateway under load, then audit it from outside. Exits 1 on a violation.

    It runs in a scratch folder, with its own model on loopback, and never touches your state.
    """
    chosen = _faults(faults, cluster is not None)
    if seed is None:
        seed = secrets.randbelow(10**6)
    postgres = click.get_current_context().with_resource(closing(Postgres())) if cluster else None
    folder = Path(tempfile.mkdtemp(prefix="trioclaw-stress-"))
    stress = Stress(folder, sessions, seed, cluster or 1, postgres)

    total = kills + reloads

    def show_progress(done: int) -> None:
        line = f"{done} of {total}; {stress.auditor.count:,} acknowledged"
        if sys.stderr.isatty():
            click.echo(f"\r{line}", err=True, nl=done == total)
        elif done % max(1, total // 10) == 0:
            click.echo(line, err=True)

    try:
        result = trio.run(stress.run, kills, chosen, show_progress, reloads)
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    if page is not None:
        page.write(report.page(result))
    if as_json:
        print_json(result)
    else:
        violations = [(violation.kind, violation.detail) for violation in result.violations[:50]]
        for name, value in (*report.summary(result), *violations):
            say(f"{name:13} {value}")
    if not result.ok:
        click.echo(f"The state and the logs are kept in {folder}", err=True)
        sys.exit(1)
    shutil.rmtree(folder)
