"""When a job is due, and what becomes of the slots that have passed."""

from collections.abc import Iterator
from datetime import datetime
from itertools import count, islice, pairwise, takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from actors.model.errors import Refused
from actors.model.jobs import Job
from actors.model.settings import setting
from actors.model.value import Value

LATE_AFTER_MS = 60_000
MISSED_RECORDED = 100
EVERY_MIN_MS = 1000
LAST_MS = 32_503_680_000_000  # The year 3000.
CHAIN_MAX = 5
"""How many jobs in a row may each be added by a run of the last."""
GAPS_CHECKED = 70

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Due(Value, frozen=True):
    run: int | None
    missed: list[int]
    next_at: int | None


def slots_after(job: Job, moment: int) -> Iterator[int]:
    """A time that a clock change skips is due at the end of the gap. One that it repeats is due once."""
    if job.every_ms is not None:
        anchor = (job.next_at or job.created_at) if job.starts_at is None else job.starts_at
        following = moment + job.every_ms - (moment - anchor) % job.every_ms
        return count(max(following, job.starts_at or following), job.every_ms)
    if job.cron is None:
        return iter([job.at] if job.at is not None and job.at > moment else [])
    start = datetime.fromtimestamp(moment // 1000, ZoneInfo(job.timezone) if job.timezone else None)
    times = CronSim(_NICKNAMES.get(job.cron.strip().lower(), job.cron.replace("?", "*")), start)
    return (slot for time in times if (slot := round(time.timestamp() * 1000)) > moment)


def first_slot(job: Job, since: int) -> int:
    """Raises `Refused` for a schedule that is wrong, or never comes. A single time need only be after `since`."""
    if sum(part is not None for part in (job.cron, job.every_ms, job.at)) != 1:
        raise Refused("A job has one schedule: a cron expression, an interval or a time.")
    if job.every_ms is not None and job.every_ms < EVERY_MIN_MS:
        raise Refused("The interval is under a second. Choose a longer one.")
    try:
        slot = next(slots_after(job, job.created_at if job.at is None else since), None)
    except CronSimError as error:
        raise Refused(
            f'The cron expression is wrong ({error}). Write five fields, such as "0 9 * * MON-FRI".'
        ) from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused('The time zone is unknown. Use an IANA name, such as "Europe/Berlin".') from None
    if slot is None or slot > LAST_MS:
        raise Refused("That time has passed, or never comes. Choose one in the future.")
    return slot


def check_pace(job: Job, since: int, interval_s: float) -> None:
    """Refuse a person's job that would run too often, also by way of the jobs that its runs add."""
    assert job.author is not None
    least = f"{interval_s:g} s"
    if job.author.depth > CHAIN_MAX:
        raise Refused(
            f"Jobs have added each other {CHAIN_MAX} times without a person. Ask the user to go on."
        )
    if job.author.depth and (job.at is None or job.at < since + 1000 * interval_s):
        raise Refused(f"A job's run may add only a job that runs once, at least {least} later.")
    slots = islice(slots_after(job, job.created_at), GAPS_CHECKED)
    if any(0 < later - earlier < 1000 * interval_s for earlier, later in pairwise(slots)):
        raise Refused(
            f"A job may run once in {least} at most ({setting('Limits.job_interval_s')}). Choose a longer interval."
        )


def due(job: Job, now: int) -> Due:
    """Plan a job whose `next_at` has come. After a long downtime, only the first slots and the last are recorded."""
    assert job.next_at is not None
    first = job.next_at if job.at is None else job.at  # A single slot may have been put off a little.

    def up_to_now(after: int) -> list[int]:
        return list(islice(takewhile(lambda slot: slot <= now, slots_after(job, after)), MISSED_RECORDED))

    *missed, last = [
        first,
        *up_to_now(first),
        *up_to_now(max(first, now - LATE_AFTER_MS))[-1:],
    ]
    missed = [slot for slot in missed if slot < last]
    following = next(slots_after(job, now), None)
    if now - last > LATE_AFTER_MS and job.missed == "skip":
        return Due(None, [*missed, last], following)
    return Due(last, missed, following)
