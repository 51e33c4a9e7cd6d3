"""Cron jobs, and the record of their runs."""

from typing import Literal

from actors.model.addresses import Route
from actors.model.value import Value


class Job(Value, frozen=True, kw_only=True):
    """A message that is sent on a schedule, each time to a fresh session. Set one of `cron`, `every_ms` and `at`.

    The reply goes to `route`, and the agent's session with the full key `notify` is told of it.
    Slots that passed while the host was down get one run in all, or with
    `missed="skip"` none. The host fills in `created_at` and `next_at`, and `id` if it is empty.
    """

    message: str
    name: str = ""
    cron: str | None = None
    timezone: str | None = None
    every_ms: int | None = None
    at: int | None = None
    route: Route | None = None
    notify: str = ""
    missed: Literal["once", "skip"] = "once"
    id: str = ""
    created_at: int = 0
    next_at: int | None = None


class JobRun(Value, frozen=True):
    """One slot of a job. `status` is `missed`, `skipped` because the last run was still open, or its run's."""

    job_id: str
    slot: int
    run_id: str
    status: str
    key: str = ""
    ended_at: int = 0
    error: str = ""
