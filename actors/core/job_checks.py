"""What a job must be like to be stored, whoever stores it."""

import re

from msgspec.structs import replace

from actors.core import admission, cron, job_runs
from actors.core.routing.router import Routing
from actors.model.errors import Refused
from actors.model.jobs import Job
from actors.model.text import one_line, safe_text
from actors.model.validation import check_names

JOBS_MAX = 10_000
DESCRIPTION_MAX_CHARS = 16_384
RESERVED_IDS = ("direct", "dm", "group", "channel", "thread", "topic", "run")
"""A job's id is part of its sessions' keys, where these words have a meaning."""

_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def tidied(job: Job, agent: str, routing: Routing) -> Job:
    """The job with its texts made safe and its keys in full. Raises `Refused`. Its schedule is not looked at."""
    for field in ("cron", "timezone", "route", "notify", "model", "alert"):
        check_names(getattr(job, field), f"Job.{field}")
    if job.alert is not None and job.alert.after is not None and job.alert.after < 1:
        raise Refused("Job.alert.after is wrong: give 1 or more.")
    if not _ID.fullmatch(job.id) or job.id in RESERVED_IDS:
        raise Refused(
            "Job.id is wrong: use 1 to 64 of a-z, 0-9, _ and -, beginning with a letter or a digit, "
            f"and none of: {', '.join(RESERVED_IDS)}."
        )
    if not job.message.strip():
        raise Refused("message or attachment required")
    job = replace(
        job,
        name=safe_text(one_line(job.name, 120)),
        display_name=safe_text(one_line(job.display_name, 200)),
        description=safe_text(job.description[:DESCRIPTION_MAX_CHARS]),
        model=job.model or None,
        session=job.session and admission.own_key(routing, job.session, agent, "session"),
        show_in=job.show_in and admission.own_key(routing, job.show_in, agent, "show_in"),
        message=safe_text(job.message),
    )
    key = job_runs.fresh_key(agent, job, "check")
    admission.prepare(job_runs.message_of(job, key, "check", cron.LAST_MS), routing)
    return job
