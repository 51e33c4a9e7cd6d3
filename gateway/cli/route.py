"""`trioclaw route`."""

from typing import BinaryIO, Literal

import click
import msgspec

import actors
from gateway.cli.output import encode_json, json_option, say
from gateway.config.settings import load_settings

_SHARING = {
    "main": "it shares the agent's main session",
    "per-group": "each group has a session of its own",
    "per-peer": "each sender has one session, across channels",
    "per-channel-peer": "each sender on each channel has a session of their own",
    "per-account-channel-peer": "each sender on each account of each channel has a session of their own",
}


@click.command("route")
@click.argument("source", type=click.File("rb"), required=False)
@json_option
@click.option("--channel", help="Such as telegram.")
@click.option("--account", help="The channel's account, if it has several.")
@click.option("--peer", help="The sender's id, or the group's.")
@click.option(
    "--kind", type=click.Choice(["direct", "group", "channel"]), default="direct", show_default=True
)
@click.option("--parent", help="The id of the channel that a thread belongs to.")
@click.option("--thread")
@click.option("--guild")
@click.option("--team")
@click.option("--role", "roles", multiple=True, help="One of the sender's role ids. May be repeated.")
def command(
    source: BinaryIO | None,
    as_json: bool,
    channel: str | None,
    account: str | None,
    peer: str | None,
    kind: Literal["direct", "group", "channel"],
    parent: str | None,
    thread: str | None,
    guild: str | None,
    team: str | None,
    roles: tuple[str, ...],
) -> None:
    """Show which session a message would go to, and why. Needs no model, token or gateway.

    Describe one message with the options. Or give a SOURCE file, or - for standard input, with one JSON object a
    line; each gets one line of JSON in answer.
    """
    if (source is None) == (channel is None):
        raise click.UsageError("Give either --channel, or - to read JSON lines from standard input.")
    routing = load_settings().routing
    for line in source or ():
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            click.echo(encode_json(_answer(routing, line)))
    if channel is not None:
        origin = actors.Origin(
            channel,
            None if peer is None else actors.Peer(kind, peer),
            account,
            None if parent is None else actors.Peer(kind, parent),
            guild,
            team,
            roles,
            thread,
        )
        routed = routing.route(origin)
        if channel == "discord" and thread and not as_json:
            click.echo(
                "A Discord thread arrives as a channel: give its id as --peer, and its channel's as --parent.",
                err=True,
            )
        say(msgspec.json.encode(_as_json(routed)).decode() if as_json else _in_words(routed, kind))


def _answer(routing: actors.Routing, line: bytes) -> dict[str, str]:
    try:
        return _as_json(routing.route(msgspec.json.decode(line, type=actors.Origin)))
    except actors.NoAgent:
        return {"error": "no-agent"}
    except (actors.Refused, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return {"error": str(error)}


def _as_json(routed: actors.Routed) -> dict[str, str]:
    return {"agentId": routed.agent, "sessionKey": routed.key, "matchedBy": routed.matched_by}


def _in_words(routed: actors.Routed, kind: str) -> str:
    tier = routed.matched_by.removeprefix("binding.")
    why = "no binding fits" if routed.binding is None else f"bindings.{routed.binding} fits best, by {tier}"
    setting = "dmScope" if kind == "direct" else "groupScope"
    lines = [
        f"Agent:   {routed.agent}, because {why}.",
        f"Session: {routed.key}, because {setting} is {routed.scope}: {_SHARING[routed.scope]}.",
    ]
    if routed.linked_as:
        lines.append(f"Sender:  {routed.linked_as}, by session.identityLinks.")
    if ":thread:" in routed.key or ":topic:" in routed.key:
        lines.append("A thread or topic always has a session of its own.")
    return "\n".join(lines)
