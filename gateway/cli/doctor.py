"""`trioclaw doctor`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
import trio

import actors
from gateway.cli.backup import stamped
from gateway.cli.health import backlog_line, described
from gateway.cli.output import json_option, print_json, say
from gateway.cli.status import probe
from gateway.config.problems import ConfigError
from gateway.config.settings import Settings, find_state_dir, load_settings
from gateway.health.at_rest import report_at_rest, try_tokens
from gateway.health.report import Problem, Report
from gateway.migrate import backup, doctor
from gateway.migrate.found import Note
from gateway.migrate.legacy import fix_command


@click.command("doctor")
@click.option("--fix", is_flag=True, help="Repair what can be, after a backup. The gateway must be stopped.")
@click.option("--no-model", is_flag=True, help="Send no request to the model or to a chat service.")
@click.option("--session-sqlite", type=click.Choice(["inspect"]), help="Report only on the stores.")
@click.option(
    "--session-sqlite-all-agents", is_flag=True, expose_value=False, help="Every agent's: always so."
)
@json_option
def command(fix: bool, no_model: bool, session_sqlite: str | None, as_json: bool) -> None:
    """Check the config, file modes, stores, lock, port, model and health. Exits 1 if a problem is left."""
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
            running = trio.run(probe, settings)
            checks += doctor.check_serving(settings, running["url"], ask_model=not no_model)
            checks += _check_health(settings, running.get("report"), ask_services=not no_model)
    ok = all(check.ok for check in checks)
    if as_json:
        shown = [
            {
                "name": c.name,
                "ok": c.ok,
                "detail": c.detail,
                "fixable": bool(c.repair),
                "warning": c.is_warning,
            }
            for c in checks
        ]
        print_json(
            {"ok": ok, "checks": shown, "fixed": fixed, "backup": saved and str(saved), "notes": notes}
        )
    else:
        if fixed:
            say(f"Backed up to {saved}, then repaired: {', '.join(dict.fromkeys(fixed))}.")
        for note in notes:
            say(f"{note.kind.title()}: {note.where}: {note.message}")
        for check in checks:
            verdict = "WARNING" if check.is_warning else "ok     " if check.ok else "PROBLEM"
            say(f"{verdict} {check.name}: {check.detail}")
        if not fix and any(check.repair for check in checks):
            say(f"To repair what can be: {fix_command(state_dir)}")
    sys.exit(not ok)


def _check_health(settings: Settings, report: Report | None, *, ask_services: bool) -> Iterator[doctor.Check]:
    """`report` is the running gateway's, if there is one."""
    checked_already = {"set-aside"}
    if report is None:
        # A cluster's stores would have to be downloaded a second time.
        agents = [] if settings.config.cluster else list(settings.agents)
        report = report_at_rest(settings, {one: actors.StoreView(settings.state_dir, one) for one in agents})
        checked_already.add("agent")
        for name, problem in (trio.run(try_tokens, settings) if ask_services else {}).items():
            taken = doctor.Check("channel", True, f"{name}: The service takes its token.")
            yield _check_of(problem, report) if problem else taken
    for account in report.channels:
        if not account.problem:
            yield doctor.Check(
                "channel", True, f"{account.channel}/{account.account_id}: It is {account.state}."
            )
    for name in dict.fromkeys(server.name for server in report.mcp_servers):
        if not any(server.problem for server in report.mcp_servers if server.name == name):
            yield doctor.Check("mcp", True, f"{name}: It is connected.")
    if report.agents:
        yield doctor.Check("backlog", True, f"{backlog_line(report).capitalize()}.")
    for problem in report.problems:
        if problem.kind not in checked_already:
            yield _check_of(problem, report)


def _check_of(problem: Problem, report: Report) -> doctor.Check:
    """Scripts read the exit status, so only what is failing now counts.

    An account that is off is a warning at the start too, and a model's last call may be long past.
    """
    off = [f"{one.channel}/{one.account_id}" for one in report.channels if one.state == "off"]
    is_off = problem.kind == "channel" and problem.subject in off
    is_warning = problem.level == "warning" or problem.kind == "model" or is_off
    return doctor.Check(problem.kind, is_warning, described(problem), is_warning=is_warning)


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
