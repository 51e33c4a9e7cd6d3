"""`trioclaw channels`."""

from itertools import chain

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
    found = reach.call(settings, "channels.status")
    waiting = reach.call(settings, "deliveries.list")["deliveries"]
    if as_json:
        print_json(found)
        return
    rows, now = [], actors.system_clock()
    for account in chain.from_iterable(found["channelAccounts"].values()):
        channel, account_id = account["channel"], account["accountId"]
        states = [d["state"] for d in waiting if (d["channel"], d["accountId"]) == (channel, account_id)]
        heard = actors.ago(account["lastInboundAt"], now) if "lastInboundAt" in account else "not yet"
        state = "connected" if account["connected"] else "connecting"
        pending, dead = states.count("pending"), states.count("dead")
        rows.append((channel, account_id, state, heard, pending, dead, account.get("lastError") or ""))
    if rows:
        table(("Channel", "Account", "State", "Last message", "Pending", "Dead", "Problem"), rows, cut=False)
    elif configured:
        say(f"Configured, but no gateway is running them: {', '.join(one.config.path for one in configured)}")
    else:
        say("No channel is configured.")
    for warning in settings.findings.warnings:
        if warning.path.startswith("channels."):
            say(f"Warning: {warning}")
