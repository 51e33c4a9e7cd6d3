"""The health report as `status` prints it."""

from collections.abc import Iterable

import actors
from gateway.cli.output import say
from gateway.health.report import Problem, Report

PROBLEMS_SHOWN = 20


def print_summary(report: Report) -> None:
    say(f"Health:  {report.state}" if report.nodes else "Health:  as far as the files show")
    for label, states in (
        ("Chats:  ", [(f"{one.channel}/{one.account_id}", one.state) for one in report.channels]),
        ("Models: ", [(f"{one.provider}/{one.model}", one.state) for one in report.models]),
        ("MCP:    ", [(one.name, one.state) for one in report.mcp_servers]),
    ):
        if states:
            say(f"{label} {_listed(states)}")
    say(f"Backlog: {backlog_line(report)}")


def print_problems(problems: list[Problem]) -> None:
    if problems:
        say()
    for problem in problems[:PROBLEMS_SHOWN]:
        say(f"{'PROBLEM' if problem.level == 'error' else 'WARNING'} {problem.kind}: {described(problem)}")
    if len(problems) > PROBLEMS_SHOWN:
        say(f"For the other {len(problems) - PROBLEMS_SHOWN}, run: trioclaw status --json")


def described(problem: Problem) -> str:
    where = f" on {problem.node}" if problem.node and problem.node != problem.subject else ""
    return f"{problem.subject}{where}: {problem.message}"


def backlog_line(report: Report) -> str:
    agents = report.agents
    oldest = min((one.oldest_input_at for one in agents if one.oldest_input_at is not None), default=None)
    since = "" if oldest is None else f" (the oldest from {actors.ago(oldest, report.ts)})"
    counts = [
        ("unanswered", sum(one.open_inputs for one in agents), since),
        ("pending replies", sum(one.pending_replies for one in agents), ""),
        ("dead letters", sum(one.dead_letters for one in agents), ""),
        ("rows set aside", sum(one.set_aside_rows for one in agents), ""),
    ]
    return ", ".join(f"{name} {count}{more}" for name, count, more in counts if count) or "none"


def _listed(states: Iterable[tuple[str, str]]) -> str:
    """The nodes of a cluster may each have the same row."""
    return ", ".join(f"{name} {state}" for name, state in dict.fromkeys(states))
