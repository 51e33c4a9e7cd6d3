"""From a model's words for a time to a job's schedule."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.structs import replace

import actors
from actors import ToolError
from gateway.tools.job_calls import EXAMPLE, JobCall

LAST_MS = 32_503_680_000_000  # The year 3000.
WRITTEN_MAX_CHARS = 80

_UNITS_MS = {
    **dict.fromkeys(["ms"], 1),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1000),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60_000),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3_600_000),
    **dict.fromkeys(["d", "day", "days"], 86_400_000),
    **dict.fromkeys(["w", "week", "weeks"], 604_800_000),
}
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]+)?"
_SPAN = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-9]{2}))?(?::([0-9]{2}))? ?([ap]m)?")


class UserClock:
    """`zone` is the user's, or None for the host's. `asked_at` is when their message came."""

    def __init__(self, now: int, asked_at: int, zone: str | None) -> None:
        self._now, self._asked_at, self._zone = now, min(asked_at, now), zone

    def shown(self, moment: int) -> str:
        """Such as `Friday 2030-01-31T17:00:00+01:00 (Europe/Berlin)`."""
        local = _local(moment, _zone_named(self._zone))
        return f"{local:%A} {local.isoformat()} ({self._zone or local.tzname()})"

    def iso(self, moment: int) -> str:
        return _local(moment, _zone_named(self._zone)).isoformat()

    def scheduled(self, job: actors.Job, call: JobCall) -> actors.Job:
        """`job` with the schedule that the call gives, if it gives one. What a kind does not use may hold anything."""
        given = {"at": call.at, "every": call.every_ms, "cron": call.expr}
        kinds = [kind for kind, value in given.items() if value]
        if call.schedule_kind in kinds:
            kinds = [call.schedule_kind]
        elif not kinds and job.cron and call.tz and call.schedule_kind in ("", "cron"):
            return replace(job, timezone=self._checked_zone(call.tz))
        elif not kinds and job.id:
            return job
        if len(kinds) != 1 or call.schedule_kind not in ("", *kinds):
            raise ToolError(
                'Give one schedule: {"kind":"at","at":...}, {"kind":"every","everyMs":...} or '
                f'{{"kind":"cron","expr":...}}. For example: {EXAMPLE}'
            )
        bare = replace(job, cron=None, timezone=None, every_ms=None, at=None, starts_at=None)
        if kinds == ["cron"]:
            return replace(bare, cron=call.expr.strip(), timezone=self._checked_zone(call.tz or job.timezone))
        zone = _zone_named(self._checked_zone(call.tz))
        if kinds == ["every"]:
            every_ms = _interval_ms(call.every_ms)
            kept = job.starts_at if every_ms == job.every_ms else None
            return replace(
                bare,
                every_ms=every_ms,
                starts_at=self._moment(call.anchor_ms, zone) if call.anchor_ms else kept,
            )
        at = self._moment(call.at, zone)
        # A time that has passed since they asked is no mistake: the model was slow, or the gateway was down.
        if at <= self._asked_at and at != job.at:
            raise ToolError(
                f"{self.shown(at)} has passed. It is now {self.shown(self._now)}. Give a later time."
            )
        return replace(bare, at=at)

    def _checked_zone(self, written: str | None) -> str | None:
        name = (written or "").strip()
        if name.lower() in ("", "local", "user"):
            return self._zone
        name = "UTC" if name.lower() in ("utc", "z") else name
        _zone_named(name)
        return name

    def _moment(self, written: str | float, zone: ZoneInfo | None) -> int:
        with suppress(ValueError, OverflowError, OSError):
            if 0 < (moment := self._parsed(str(written).strip()[:WRITTEN_MAX_CHARS], zone)) < LAST_MS:
                return moment
        raise ToolError(
            'That is no time that can be read. Write it as "2030-01-31T17:00", or as "20m" from now. '
            f"It is now {self.shown(self._now)}."
        )

    def _parsed(self, text: str, zone: ZoneInfo | None) -> int:
        if re.fullmatch(r"[0-9]{10,14}(\.[0-9]+)?", text):
            number = float(text)
            return round(number if number > 1e11 else number * 1000)
        words = text.lower()
        if (
            span := _span_ms(words.removeprefix("in ").removeprefix("+").removesuffix("from now"))
        ) is not None:
            return self._now + span
        if (clock := _CLOCK.fullmatch(words)) and (clock[2] or clock[4]):
            return self._next(clock, zone)
        if re.fullmatch(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}", text):
            raise ToolError("Give the time of day too, as in 2030-01-31T09:00.")
        return _ms(datetime.fromisoformat(text.upper().replace(" UTC", "Z")), zone)

    def _next(self, clock: re.Match[str], zone: ZoneInfo | None) -> int:
        """The first time since they asked that the clock shows this."""
        hour = int(clock[1])
        if clock[4] and hour <= 12:
            hour = hour % 12 + (12 if clock[4] == "pm" else 0)
        wanted, today = (
            time(hour, int(clock[2] or 0), int(clock[3] or 0)),
            _local(self._asked_at, zone).date(),
        )
        moments = (_ms(datetime.combine(today + timedelta(days=days), wanted), zone) for days in range(3))
        return next(moment for moment in moments if moment > self._asked_at)


def _interval_ms(written: str | float) -> int:
    text = str(written).strip().lower()[:WRITTEN_MAX_CHARS]
    found = round(float(text)) if re.fullmatch(_NUMBER, text) else _span_ms(text)
    if not found or found > LAST_MS:
        raise ToolError("everyMs is a number of milliseconds, such as 3600000 for an hour.")
    return found


def _span_ms(text: str) -> int | None:
    """A duration such as `1h30m` or `20 minutes`."""
    parts = _SPAN.findall(text)
    if not parts or _SPAN.sub("", text).strip() or any(unit not in _UNITS_MS for _, unit in parts):
        return None
    return round(sum(float(number) * _UNITS_MS[unit] for number, unit in parts))


def _ms(moment: datetime, zone: ZoneInfo | None) -> int:
    return round((moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp() * 1000)


def _local(moment: int, zone: ZoneInfo | None) -> datetime:
    return datetime.fromtimestamp(moment // 1000, UTC).astimezone(zone)


def _zone_named(name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(
            'tz is unknown. Use an IANA name, such as "Europe/Berlin", or leave it out.'
        ) from None
