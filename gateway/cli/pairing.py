"""`trioclaw pairing`."""

from datetime import datetime

import click

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings
from gateway.protocol.shapes import Json

channel_option = click.option("--channel", metavar="NAME", help="The channel, if it is not an argument.")
account_option = click.option("--account", metavar="ID", help="Only this account of the channel.")
code_argument = click.argument("words", nargs=-1, required=True, metavar="[CHANNEL] CODE")


@click.group("pairing")
def command() -> None:
    """Decide on the strangers who have written to a channel with dmPolicy: "pairing"."""


def _where(argument: str | None, channel: str | None, account: str | None) -> Json:
    if None not in (argument, channel) and argument != channel:
        raise click.UsageError("Name the channel once: as an argument, or with --channel.")
    if account is not None and not account.strip():
        raise click.UsageError("--account must not be blank.")
    return {"channel": channel if argument is None else argument, "accountId": account}


def _which(words: tuple[str, ...], channel: str | None, account: str | None) -> Json:
    if len(words) > 2:
        raise click.UsageError("Give a code, or a channel and a code.")
    return _where(words[0] if len(words) == 2 else None, channel, account) | {"code": words[-1]}


def _who(one: Json) -> tuple[str, ...]:
    return one["channel"], one["accountId"], one["senderId"]


def _ago(date: str) -> str:
    return actors.ago(int(datetime.fromisoformat(date).timestamp()) * 1000, actors.system_clock())


@command.command("list")
@click.argument("name", required=False, metavar="[CHANNEL]")
@channel_option
@account_option
@json_option
def list_pairing(name: str | None, channel: str | None, account: str | None, as_json: bool) -> None:
    """List the pending requests, and who is paired."""
    found = reach.call(load_settings(), "channels.pairing.list", **_where(name, channel, account))
    if as_json:
        print_json(found)
        return
    # A sender chooses their own name, so it comes last, where it cannot pass for another column.
    requests = [
        (one["code"], *_who(one), _ago(one["createdAt"]), one["metadata"].get("name", ""))
        for one in found["requests"]
    ]
    paired = [
        (*_who(one), _ago(one["pairedAt"]), "yes" if one["owner"] else "", one["metadata"].get("name", ""))
        for one in found["paired"]
    ]
    if requests:
        table(("Code", "Channel", "Account", "Sender", "Asked", "Name"), requests)
    elif found["accounts"]:
        say("No pending pairing requests.")
    else:
        say('No channel pairs. Set channels.<service>.dmPolicy to "pairing".')
    if paired:
        say()
        table(("Channel", "Account", "Sender", "Paired", "First owner", "Name"), paired)


@command.command()
@code_argument
@channel_option
@account_option
@click.option("--notify", is_flag=True, help="Tell them in their chat.")
@click.option("--no-owner", is_flag=True, help="Do not make them an owner, even if there is none yet.")
@json_option
def approve(
    words: tuple[str, ...],
    channel: str | None,
    account: str | None,
    notify: bool,
    no_owner: bool,
    as_json: bool,
) -> None:
    """Let the sender who has this code write directly. If no channel has an owner yet, they become one."""
    settings, which = load_settings(), _which(words, channel, account)
    done = reach.call(
        settings, "channels.pairing.approve", **which, notify=notify, bootstrapCommandOwner=not no_owner
    )
    if as_json:
        print_json(done)
        return
    say(f"Approved {done['senderId']}.")
    if done["commandOwnerBootstrap"] == "configured":
        say("No channel had an owner, so they are now one, and may approve tool calls.")
    elif settings.routing.dm_scope == "main":
        say('Warning: all direct messages share one conversation. Set session.dmScope to "per-channel-peer".')


@command.command()
@code_argument
@channel_option
@account_option
@json_option
def dismiss(words: tuple[str, ...], channel: str | None, account: str | None, as_json: bool) -> None:
    """Drop a request, to make room for another. Its sender may ask again."""
    done = reach.call(load_settings(), "channels.pairing.dismiss", **_which(words, channel, account))
    if as_json:
        print_json(done)
    else:
        say(f"Dismissed the request of {done['senderId']}.")


@command.command()
@click.argument("channel")
@click.argument("sender")
@account_option
@json_option
def revoke(channel: str, sender: str, account: str | None, as_json: bool) -> None:
    """Make a paired sender a stranger again. Their conversations are kept."""
    done = reach.call(
        load_settings(), "channels.pairing.revoke", **_where(channel, None, account), senderId=sender
    )
    if as_json:
        print_json(done)
    else:
        say(f"{sender} is no longer paired.")
