"""`trioclaw deliveries`."""

import click

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings


@click.group("deliveries")
def command() -> None:
    """Replies that have not reached their chats."""


@command.command("list")
@json_option
def list_deliveries(as_json: bool) -> None:
    """List the dead letters, and the replies that are still being tried."""
    found, now = reach.call(load_settings(), "deliveries.list"), actors.system_clock()
    rows = [
        (
            d["id"],
            d["state"],
            f"{d['channel']} {d['to']}",
            f"{d['sentParts']} of {d['parts']}",
            actors.ago(d["since"], now),
            d["error"],
        )
        for d in found["deliveries"]
    ]
    if as_json:
        print_json(found)
    elif rows:
        table(("Id", "State", "To", "Parts sent", "Since", "Problem"), rows, cut=False)
        if (more := found.get("totalCount", 0) - len(rows)) > 0:
            say(f"And {more:,} more.")
    else:
        say("Every reply has been delivered.")


@command.command()
@click.argument("delivery_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every dead letter.")
@json_option
def retry(delivery_id: str | None, everything: bool, as_json: bool) -> None:
    """Try a dead letter again, from its first part that has not arrived."""
    if (delivery_id is None) != everything:
        raise click.UsageError("Give an ID, or --all.")
    done = reach.call(load_settings(), "deliveries.retry", id=delivery_id)
    if as_json:
        print_json(done)
    else:
        say(f"Back in the outbox: {done['retried']}.")


@command.command()
@click.argument("delivery_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every dead letter.")
@json_option
def dismiss(delivery_id: str | None, everything: bool, as_json: bool) -> None:
    """Delete a dead letter without sending it. Its session's transcript stays as it is."""
    if (delivery_id is None) != everything:
        raise click.UsageError("Give an ID, or --all.")
    done = reach.call(load_settings(), "deliveries.dismiss", id=delivery_id)
    if as_json:
        print_json(done)
    else:
        say(f"Dismissed: {done['dismissed']}.")
