"""`trioclaw usage`."""

import datetime
from typing import Any

import click

from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings

_DATE = click.DateTime(["%Y-%m-%d"])
_COUNTS = {
    "Calls": "calls",
    "Input": "input",
    "Cache read": "cacheRead",
    "Cache write": "cacheWrite",
    "Output": "output",
    "Reasoning": "reasoning",
    "Tokens": "totalTokens",
}
_GROUPS = ("day", "model", "agent", "session")


@click.command("usage")
@click.option("--agent", metavar="ID", help="One agent, and not all.")
@click.option("--session", "key", metavar="KEY", help="One session.")
@click.option("--days", type=click.IntRange(1, 36_600), help="The last so many UTC days.  [default: 30]")
@click.option("--since", type=_DATE, metavar="YYYY-MM-DD", help="The first day.")
@click.option("--until", type=_DATE, metavar="YYYY-MM-DD", help="The last day, if not today.")
@click.option("--by", type=click.Choice(_GROUPS), multiple=True, help="Print only this table.")
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=10, show_default=True, help="Sessions to list."
)
@json_option
def command(
    agent: str | None,
    key: str | None,
    days: int | None,
    since: datetime.datetime | None,
    until: datetime.datetime | None,
    by: tuple[str, ...],
    limit: int,
    as_json: bool,
) -> None:
    """Show tokens and cost, by day, model, agent and session."""
    if days and since:
        raise click.UsageError("Give either --days or --since.")
    last = (until or datetime.datetime.now(datetime.UTC)).date()
    first = since.date() if since else datetime.date.fromordinal(max(1, last.toordinal() - (days or 30) + 1))
    settings = load_settings()
    reach.chosen_agents(settings, agent, False)
    scope = {"agentId": agent, "key": key} if agent or key else {"agentScope": "all"}
    found = reach.call(
        settings, "sessions.usage", startDate=str(first), endDate=str(last), limit=limit, **scope
    )
    if as_json:
        print_json(found)
        return
    total = found["totals"]
    if not total["calls"]:
        say(f"No model was called from {first} to {last}.")
        return
    say(f"From {first} to {last}, UTC: {total['totalTokens']:,} tokens, cost {total['costText']}")
    for group in by or _GROUPS:
        rows = [
            (name, *(f"{one[n]:,}" for n in _COUNTS.values()), one["costText"])
            for name, one in _rows(found, group)
        ]
        if by or group in ("day", "model") or (rows and not key):
            say()
            table((group.title(), *_COUNTS, "Cost"), rows, cut=False)
    for note in _notes(total):
        say(f"\n{note}")


def _rows(found: Any, group: str) -> list[tuple[str, Any]]:
    sums = found["aggregates"]
    if group == "day":
        return [(one["date"], one) for one in sums["costDaily"]]
    if group == "agent":
        return [(one["agentId"], one["totals"]) for one in sums["byAgent"]]
    if group == "session":
        return [(one["key"], one["usage"]) for one in found["sessions"]]
    return [
        ("/".join(filter(None, [one.get("provider"), one.get("model")])) or "(not recorded)", one["totals"])
        for one in sums["byModel"]
    ]


def _notes(total: Any) -> list[str]:
    notes = []
    if unpriced := [name for name in total.get("missingCostByModel", ()) if name]:
        notes.append(f"No price was known for {', '.join(unpriced)}. Set models.providers.*.models[].cost.")
    if total["estimatedCalls"]:
        notes.append(f"Calls whose tokens were not reported, and are estimated: {total['estimatedCalls']:,}.")
    return notes
