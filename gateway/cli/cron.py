"""`trioclaw cron`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click
import msgspec

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings
from gateway.config.units import Duration, duration_ms, duration_text
from gateway.protocol.shapes import Json


@click.group("cron")
def command() -> None:
    """Send an agent a message on a schedule, and see the jobs that people have set in their chats."""


def _duration_ms(text: str) -> int | None:
    """Parse a duration, or return None. A bare number is not accepted, since it could mean any unit."""
    try:
        return duration_ms(msgspec.convert(text, Duration), "s") if text.strip()[-1:].isalpha() else None
    except msgspec.ValidationError:
        return None


def _moment(text: str, zone: str | None) -> datetime:
    try:
        if (ahead_ms := _duration_ms(text.removeprefix("+"))) is not None:
            return datetime.now(UTC) + timedelta(milliseconds=ahead_ms)
        moment = datetime.fromisoformat(text.strip())
        if zone and moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(zone))
        return moment.astimezone(UTC)
    except (ValueError, OverflowError, ZoneInfoNotFoundError):
        raise actors.Refused(
            'Give --at as "20m" from now, or as "2030-01-31 09:00" with an IANA name for --tz.'
        ) from None


@command.command()
@click.option("-m", "--message", required=True, help="What the agent is sent.")
@click.option("--name", default="", help="A name to use in place of its id.")
@click.option("--cron", "expression", metavar="EXPR", help='Five fields, such as "0 9 * * MON-FRI".')
@click.option("--every", metavar="DURATION", help="An interval, such as 15m.")
@click.option("--at", metavar="WHEN", help='Once: "2030-01-31 09:00", or 20m from now.')
@click.option("--tz", metavar="ZONE", help="An IANA time zone, if not the gateway's own.")
@click.option(
    "--missed",
    type=click.Choice(["once", "skip"]),
    default="once",
    show_default=True,
    help="Whether slots that passed while the gateway was down get one run, or none.",
)
@click.option("--channel", help="Deliver the reply through this channel.")
@click.option("--to", help="The chat, such as 42, -100:topic:5, channel:C1 or user:U1.")
@click.option("--account", default="default", help="The channel's account.")
@click.option("--session", metavar="KEY", help="Tell this session, and deliver to where it last heard from.")
@reach.agent_option
@json_option
def add(
    message: str,
    name: str,
    expression: str | None,
    every: str | None,
    at: str | None,
    tz: str | None,
    missed: str,
    channel: str | None,
    to: str | None,
    account: str,
    session: str | None,
    agent: str | None,
    as_json: bool,
) -> None:
    """Add a job. Give one of --cron, --every and --at."""
    every_ms = None if every is None else _duration_ms(every)
    if every is not None and not every_ms:
        raise actors.Refused("Give --every with its unit, such as 90s, 15m or 1d12h.")
    job = reach.call(
        load_settings(),
        "cron.add",
        name=name,
        agentId=agent,
        payload={"message": message},
        missed=missed,
        schedule={
            "expr": expression,
            "tz": tz,
            "everyMs": every_ms,
            "at": None if at is None else _moment(at, tz),
        },
        delivery={"channel": channel, "to": to, "accountId": account},
        sessionKey=session,
    )
    if as_json:
        print_json(job)
    else:
        say(f"Added {job['id']}. Its first run is at {_when(job['state']['nextRunAtMs'])}.")


def _when(moment: int | None) -> str:
    if moment is None:
        return "done"
    return datetime.fromtimestamp(moment / 1000).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _line(job: Json) -> list[str]:
    when, to = job["schedule"], job["delivery"]
    schedule = f"every {duration_text(when['everyMs'])}" if "everyMs" in when else when.get("expr", "once")
    elsewhere = "its conversation" if to["mode"] == "announce" else "nowhere"
    where = f"{to['channel']} {to['to']}" if "to" in to else elsewhere
    next_run = "paused" if job["state"].get("paused") else _when(job["state"]["nextRunAtMs"])
    return [
        job["id"],
        job["name"],
        job["agentId"],
        job.get("author", ""),
        f"{schedule} {when.get('tz', '')}",
        next_run,
        where,
        job["payload"]["message"][:200],
    ]


@command.command("list")
@json_option
def list_jobs(as_json: bool) -> None:
    """List the jobs."""
    found = reach.call(load_settings(), "cron.list")
    if as_json:
        print_json(found)
    elif found["jobs"]:
        table(
            ("Id", "Name", "Agent", "Set by", "Schedule", "Next", "Delivers to", "Message"),
            [*map(_line, found["jobs"])],
        )
    else:
        say("No jobs. Add one with: trioclaw cron add")


@command.command()
@click.argument("job")
@json_option
def run(job: str, as_json: bool) -> None:
    """Run JOB now, or at the gateway's next start."""
    done = reach.call(load_settings(), "cron.run", id=job)
    if as_json:
        print_json(done)
    else:
        say(f"Queued. See it with: trioclaw sessions show {done['sessionKey']}")


def _run_line(entry: Json) -> list[str]:
    fate: str = entry.get("deliverySuppressionReason") or entry.get("deliveryStatus", "")
    problems = [entry[key] for key in ("error", "deliveryError") if key in entry]
    return [
        _when(entry["runAtMs"]),
        entry["status"],
        {"unknown": "pending", "not-delivered": "not delivered"}.get(fate, fate),
        entry.get("sessionKey", ""),
        " ".join(problems),
    ]


@command.command()
@click.argument("job")
@click.option("--limit", type=click.IntRange(1, 200), default=20, show_default=True)
@json_option
def runs(job: str, limit: int, as_json: bool) -> None:
    """Show JOB's latest slots, and whether their replies have arrived."""
    found = reach.call(load_settings(), "cron.runs", id=job, limit=limit)
    if as_json:
        print_json(found)
    elif found["entries"]:
        table(("Slot", "Status", "Reply", "Session", "Problem"), [*map(_run_line, found["entries"])])
        if any(entry.get("delivered") is False and "deliveryId" in entry for entry in found["entries"]):
            say("To send a reply again, see: trioclaw deliveries list")
    else:
        say("It has not run yet.")


@command.command()
@click.argument("job")
@json_option
def rm(job: str, as_json: bool) -> None:
    """Remove JOB."""
    done = reach.call(load_settings(), "cron.remove", id=job)
    if as_json:
        print_json(done)
    else:
        say("Removed.")
