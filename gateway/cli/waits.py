"""`trioclaw waits`."""

import click
import msgspec

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings

agent_option = click.option("--agent", metavar="ID", help="Look only at this agent.")


@click.group("waits")
def command() -> None:
    """What parked turns wait for: approvals, signals, sleeps and other runs.

    With no gateway running, a decision is stored, and its turn goes on at the next start.
    """


@command.command("list")
@agent_option
@click.option("--kind", type=click.Choice(["approval", "signal", "sleep", "run", "client"]))
@click.option("--incognito", is_flag=True, help="List those of incognito threads instead.")
@click.option("--limit", type=click.IntRange(1, 1000), default=100, show_default=True)
@click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many.")
@json_option
def list_waits(
    agent: str | None, kind: str | None, incognito: bool, limit: int, offset: int, as_json: bool
) -> None:
    """List the open waits, the oldest first."""
    found = reach.call(
        load_settings(),
        "waits.list",
        agentId=agent,
        kind=kind,
        incognito=incognito,
        limit=limit,
        offset=offset,
    )
    now = actors.system_clock()
    rows = [
        (
            wait["id"],
            wait["kind"],
            wait["sessionKey"],
            wait["runId"],
            actors.ago(wait["createdAtMs"], now),
            f"{wait['tool']} {'(see below)' if 'text' in wait else wait.get('arguments', '')}",
        )
        for wait in found["waits"]
    ]
    if as_json:
        print_json(found)
    elif rows:
        # The call is never cut, since its end is approved too.
        table(("Id", "Kind", "Session", "Run", "Since", "Call"), rows, cut=False)
        for wait in found["waits"]:
            if "text" in wait:
                say(f"\n{wait['id']}: {wait['text']}")
        if found["nextOffset"] is not None:
            say(f"There may be more. Add: --offset {found['nextOffset']}")
    else:
        say("Nothing waits.")


@command.command()
@click.argument("wait_id", metavar="ID")
@click.option("--always", is_flag=True, help="For a command: do not ask about the same one again.")
@agent_option
@json_option
def approve(wait_id: str, always: bool, agent: str | None, as_json: bool) -> None:
    """Let a tool call run, with the arguments that the list shows."""
    _resolve("Approved", as_json, id=wait_id, value="always" if always else True, agentId=agent)


@command.command()
@click.argument("wait_id", metavar="ID")
@agent_option
@json_option
def deny(wait_id: str, agent: str | None, as_json: bool) -> None:
    """Refuse a tool call. The model is told so, and the turn goes on."""
    _resolve("Denied", as_json, id=wait_id, value=False, agentId=agent)


# Unknown options pass as arguments, so that the value may be a negative number.
@command.command(context_settings={"ignore_unknown_options": True})
@click.argument("run_id")
@click.argument("wait_id")
@click.argument("text", metavar="JSON")
@agent_option
@json_option
def resolve(run_id: str, wait_id: str, text: str, agent: str | None, as_json: bool) -> None:
    """Give a run's wait its value: any JSON for a signal, and true or false for an approval."""
    try:
        value = msgspec.json.decode(text.encode(errors="replace"))
    except (msgspec.DecodeError, RecursionError):
        raise click.BadParameter(
            """It is not JSON. Quote a string, as in '"yes"'.""", param_hint="JSON"
        ) from None
    _resolve("Resolved", as_json, id=wait_id, value=value, runId=run_id, agentId=agent)


def _resolve(verb: str, as_json: bool, **params: object) -> None:
    done = reach.call(load_settings(), "waits.resolve", **params)
    if as_json:
        print_json(done)
    else:
        say(f"{verb} {done['id']} in {done['sessionKey']}.")
