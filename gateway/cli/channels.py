"""`trioclaw channels`."""

import click

import actors
from gateway.channels.catalog import make_adapters
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings


@click.group("channels")
def command() -> None:
    """Show each channel's health."""


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether each account is connected, when it last heard a message, and what last went wrong."""
    settings = load_settings()
    configured = make_adapters(settings)
    found, waiting = (
        reach.call(settings, "channels.status"),
        reach.call(settings, "deliveries.list")["deliveries"],
    )
    if as_json:
        print_json(found)
        return
    rows, now = [], actors.system_clock()
    for one in (one for accounts in found["channelAccounts"].values() for one in accounts):
        states = [
            d["state"]
            for d in waiting
            if (d["channel"], d["accountId"]) == (one["channel"], one["accountId"])
        ]
        heard = actors.ago(one["lastInboundAt"], now) if "lastInboundAt" in one else "not yet"
        state = "connected" if one["connected"] else "connecting"
        rows.append(
            (
                one["channel"],
                one["accountId"],
                state,
                heard,
                states.count("pending"),
                states.count("dead"),
                one.get("lastError") or "",
            )
        )
    if rows:
        table(("Channel", "Account", "State", "Last message", "Pending", "Dead", "Problem"), rows, cut=False)
    elif configured:
        say(f"Configured, but no gateway is running them: {', '.join(one.config.path for one in configured)}")
    else:
        say("No channel is configured.")
    for warning in settings.findings.warnings:
        if warning.path.startswith("channels."):
            say(f"Warning: {warning}")
