"""`trioclaw cron`."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click
import msgspec

import actors
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, table
from gateway.config.settings import load_settings
from gateway.config.units import Duration, duration_ms, duration_text
from gateway.protocol.shapes import Json, present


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


_OPTIONS = [
    click.option("--name", help="A name to use in place of its id."),
    click.option("--description", help="A note for people. The agent is not shown it."),
    click.option("--cron", "expression", metavar="EXPR", help='Five fields, such as "0 9 * * MON-FRI".'),
    click.option("--every", metavar="DURATION", help="An interval, such as 15m."),
    click.option("--at", metavar="WHEN", help='Once: "2030-01-31 09:00", or 20m from now.'),
    click.option("--tz", metavar="ZONE", help="An IANA time zone, if not the gateway's own."),
    click.option(
        "--missed",
        type=click.Choice(["once", "skip"]),
        help="Whether slots that passed while the gateway was down get one run, as by default, or none.",
    ),
    click.option("--channel", help="Deliver the reply through this channel."),
    click.option("--to", help="The chat, such as 42, -100:topic:5, channel:C1 or user:U1."),
    click.option("--account", help="The channel's account, if not the default one."),
    click.option("--no-deliver", is_flag=True, help="Deliver the reply to no chat."),
    click.option("--session", metavar="KEY", help="Tell this session. A new job delivers to its last chat."),
    click.option("--session-target", metavar="TARGET", help="Where it runs: isolated, main or session:KEY."),
    click.option("--model", help="One of the agent's models, or \"\" for the session's own."),
    click.option("--thinking", metavar="LEVEL", help="How hard the model thinks, or default."),
    click.option(
        "--timeout-seconds", type=click.IntRange(0), help="How long a run may take. 0 is as any turn."
    ),
    click.option("--failure-alert/--no-failure-alert", default=None, help="Say so when it keeps failing."),
    click.option("--failure-alert-after", type=click.IntRange(1), help="Failures in a row, if not 2."),
    click.option("--failure-alert-channel", help="The alert's channel, if not that of the reply."),
    click.option("--failure-alert-to", help="The alert's chat, if not that of the reply."),
    json_option,
]


def _job_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def _schedule(flags: Json, old: Json) -> Json | None:
    """A cron expression and its zone can each be changed alone."""
    expression, every, at, tz = (flags[name] for name in ("expression", "every", "at", "tz"))
    every_ms = None if every is None else _duration_ms(every)
    if every is not None and not every_ms:
        raise actors.Refused("Give --every with its unit, such as 90s, 15m or 1d12h.")
    if (every, at) == (None, None):
        if (expression, tz) == (None, None):
            return None
        expression, tz = expression or old.get("expr"), old.get("tz") if tz is None else tz
    return {
        "expr": expression,
        "tz": tz or None,
        "everyMs": every_ms,
        "at": None if at is None else _moment(at, tz),
    }


def _fields(flags: Json, old_schedule: Json) -> Json:
    """The fields of a job that the flags give."""

    def given(**names: str) -> Json:
        return present({field: flags[flag] for field, flag in names.items()})

    delivery = given(channel="channel", to="to", accountId="account")
    alert = given(after="failure_alert_after", channel="failure_alert_channel", to="failure_alert_to")
    if delivery and flags["no_deliver"]:
        raise actors.Refused("Give either a chat or --no-deliver.")
    if alert and flags["failure_alert"] is False:
        raise actors.Refused("Give --no-failure-alert without the alert's other flags.")
    payload = given(message="message", model="model", thinking="thinking", timeoutSeconds="timeout_seconds")
    parts = {
        "schedule": _schedule(flags, old_schedule),
        "payload": payload or None,
        "delivery": {"mode": "none"} if flags["no_deliver"] else delivery or None,
        "failureAlert": alert or flags["failure_alert"],
    }
    return present(parts) | given(
        name="name",
        description="description",
        missed="missed",
        sessionKey="session",
        sessionTarget="session_target",
    )


def _report(done: str, job: Json, as_json: bool) -> None:
    if as_json:
        print_json(job)
    elif job["state"].get("paused"):
        say(f"{done} {job['id']}. To resume it, run: trioclaw cron enable {job['id']}")
    elif job["state"]["nextRunAtMs"] is None:
        say(f"{done} {job['id']}. It has no run left.")
    else:
        which = "first" if done == "Added" else "next"
        say(f"{done} {job['id']}. Its {which} run is at {_when(job['state']['nextRunAtMs'])}.")


@command.command()
@click.option("-m", "--message", required=True, help="What the agent is sent.")
@_job_options
@click.option("--disabled", is_flag=True, help="Add it paused.")
@reach.agent_option
def add(agent: str | None, disabled: bool, as_json: bool, **flags: Any) -> None:
    """Add a job. Give one of --cron, --every and --at."""
    fields = _fields(flags, {})
    job = reach.call(load_settings(), "cron.add", agentId=agent, enabled=not disabled, strict=True, **fields)
    _report("Added", job, as_json)


@command.command()
@click.argument("job")
@click.option("-m", "--message", help="What the agent is sent.")
@_job_options
def edit(job: str, as_json: bool, **flags: Any) -> None:
    """Change what the flags give of JOB. Its runs stay on record."""
    settings = load_settings()
    old = reach.call(settings, "cron.get", id=job)
    if not (patch := _fields(flags, old["schedule"])):
        raise actors.Refused("Give what is to change. See: trioclaw cron edit --help")
    which = {"id": old["id"], "agentId": old["agentId"], "expectedConfigRevision": old["configRevision"]}
    _report("Changed", reach.call(settings, "cron.update", patch=patch, **which), as_json)


@command.command()
@click.argument("job")
@json_option
def disable(job: str, as_json: bool) -> None:
    """Pause JOB. A run that has begun goes on."""
    _report("Paused", reach.call(load_settings(), "cron.update", id=job, patch={"enabled": False}), as_json)


@command.command()
@click.argument("job")
@json_option
def enable(job: str, as_json: bool) -> None:
    """Resume JOB. The slots of its pause are not made up."""
    _report("Resumed", reach.call(load_settings(), "cron.update", id=job, patch={"enabled": True}), as_json)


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
    failures = job["state"].get("consecutiveErrors", 0)
    return [
        job["id"],
        job["name"],
        job["agentId"],
        job.get("author", ""),
        f"{schedule} {when.get('tz', '')}",
        next_run,
        f"{failures} failed" if failures else job["state"].get("lastRunStatus", ""),
        where,
        job["payload"]["message"][:200],
    ]


@command.command("list")
@json_option
def list_jobs(as_json: bool) -> None:
    """List the jobs."""
    found = reach.call(load_settings(), "cron.list", includeDisabled=True)
    if as_json:
        print_json(found)
    elif found["jobs"]:
        table(
            ("Id", "Name", "Agent", "Set by", "Schedule", "Next", "Last", "Delivers to", "Message"),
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
