"""`trioclaw audit`."""

from collections import deque
from datetime import datetime

import click

from gateway.access.audit import Trail
from gateway.cli.output import json_option, print_json, say, table
from gateway.cli.reach import agent_option
from gateway.config.settings import load_settings


@click.command("audit")
@click.option("--session", metavar="KEY", help="Only this session's records.")
@agent_option
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, show_default=True)
@json_option
def command(session: str | None, agent: str | None, limit: int, as_json: bool) -> None:
    """Show the latest records of the audit log. They hold no conversation text and no session key."""
    settings = load_settings()
    trail = Trail(settings.state_dir)
    wanted = {"agent": agent} if agent else {}
    if session is not None:
        address = settings.routing.resolve(session, agent)
        wanted = {"session": trail.reference(address.agent, address.key)}
    records = deque((record for record in trail.records() if wanted.items() <= record.items()), limit)
    if as_json:
        print_json({"records": list(records)})
    elif records:
        table(("When", "Event", "Details"), [_line(**record) for record in records], cut=False)
    else:
        say("No records.")


def _line(ts: int, event: str, **facts: object) -> tuple[str, str, str]:
    when = datetime.fromtimestamp(ts / 1000).strftime("%Y-%m-%d %H:%M:%S")
    return when, event, " ".join(f"{name}={value}" for name, value in facts.items())
