"""When a job's failures are worth an alert. A streak of failures is one incident, which a run that answers ends."""

import hashlib
import re

from msgspec.structs import asdict, replace

from actors.model.jobs import FailureAlert, Incident, Job, JobRun
from actors.model.text import one_line

_DEFAULTS = FailureAlert(after=2, cooldown_ms=3_600_000, include_skipped=False)
_VARYING = re.compile(r"\b(?![1-5]\d\d\b)[\w-]*\d[\w-]*")
"""Times and request ids, which differ between two failures of one cause. An HTTP status is none of them."""


def alert_of(job: Job, of_agent: FailureAlert | None) -> FailureAlert | None:
    """The job's alert with every number filled in, or None if it has none."""
    if job.alert is None and of_agent is None:
        return None
    alert = replace(_DEFAULTS, route=job.route)
    for layer in (of_agent, job.alert):
        if layer is not None:
            given = {name: value for name, value in asdict(layer).items() if value is not None}
            alert = replace(alert, **given)
    return alert if alert.enabled else None


def weigh(job: Job, alert: FailureAlert, run: JobRun, now: int) -> tuple[Incident | None, str]:
    """The job's incident after a run that has ended, and what is to be said of it, if anything."""
    label = f'The job "{job.name}" ({job.id})' if job.name else f"The job {job.id}"
    incident = job.incident or Incident()
    if run.status == "answered":
        return None, f"{label} works again." if incident.cause else ""
    if run.status == "cancelled" or (run.status == "skipped" and not alert.include_skipped):
        return job.incident, ""
    incident = replace(incident, failures=incident.failures + 1)
    error = one_line(run.error, 500) or "Its previous run had not ended."
    cause = hashlib.blake2b(_VARYING.sub("", error).encode(), digest_size=6).hexdigest()
    is_too_soon = bool(incident.cause) and now - incident.alerted_at < (alert.cooldown_ms or 0)
    if incident.failures < (alert.after or 1) or cause == incident.cause or is_too_soon:
        return incident, ""
    times = f" {incident.failures} times in a row" if incident.failures > 1 else ""
    return replace(incident, alerted_at=now, cause=cause), f"{label} has failed{times}: {error}"
