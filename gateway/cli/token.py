"""`trioclaw token`."""

import click

import actors
from gateway.access.scopes import widest
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings


@click.group("token")
def command() -> None:
    """Give each person or program a token of its own, with only the scopes that it needs."""


@command.command()
@click.argument("name")
@click.option(
    "--scope",
    type=click.Choice(["read", "write", "approvals", "admin"]),
    default="write",
    show_default=True,
    help="The most that it may do. Write includes read, and admin includes all.",
)
@click.option("--approvals", is_flag=True, help="Add the approvals scope to read or write.")
@json_option
def create(name: str, scope: str, approvals: bool, as_json: bool) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    made = reach.call(
        load_settings(), "tokens.create", name=name, scope=f"operator.{scope}", approvals=approvals
    )
    if as_json:
        print_json(made)
    else:
        say(made["token"])


@command.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the named tokens."""
    found, now = reach.call(load_settings(), "tokens.list"), actors.system_clock()
    if as_json:
        print_json(found)
    elif rows := [
        (token["name"], ", ".join(widest(token["scopes"])), actors.ago(token["createdAt"], now))
        for token in found["tokens"]
    ]:
        table(("Name", "Ceiling", "Created"), rows)
    else:
        say("No named tokens. Make one with: trioclaw token create NAME")


@command.command()
@click.argument("name")
@json_option
def revoke(name: str, as_json: bool) -> None:
    """Make a token useless, and close its connections."""
    done = reach.call(load_settings(), "tokens.revoke", name=name)
    if as_json:
        print_json(done)
    else:
        say(f"Revoked {name}. Connections closed: {done['closed']}.")
