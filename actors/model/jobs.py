"""Cron jobs, and the record of their runs."""

from typing import Any, Literal

from actors.model.addresses import Route
from actors.model.backend import Thinking
from actors.model.inputs import Author, Authority
from actors.model.value import Value


class FailureAlert(Value, frozen=True, kw_only=True):
    """One message to `route` when a job has failed `after` times in a row, and one when it works again.

    A failure of another cause gets a further alert, once `cooldown_ms` have passed. What is None is taken from
    `AgentSpec.job_alert`, or else is 2 failures, the job's own route, an hour, and not to count skipped slots.
    """

    after: int | None = None
    route: Route | None = None
    cooldown_ms: int | None = None
    include_skipped: bool | None = None
    enabled: bool = True


class Incident(Value, frozen=True):
    """A job's present streak of failures. `cause` is a digest of the error that was last alerted about."""

    failures: int = 0
    alerted_at: int = 0
    cause: str = ""


class Job(Value, frozen=True, kw_only=True):
    """A message that is sent on a schedule, to `session` or else a fresh one. Set one of `cron`, `every_ms` and `at`.

    The reply goes to `route`, and the agent's session with the full key `notify` is told of it.
    Slots that passed while the host was down get one run in all, or with `missed="skip"` none.
    The host fills in `created_at`, `updated_at`, `next_at` and `incident`, and `id` if it is empty.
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
    starts_at: int | None = None
    """The first slot of `every_ms`, if that is not to count from now."""
    enabled: bool = True
    delete_after_run: bool = False
    """Remove the job once its last run has ended, unless that failed."""
    session: str = ""
    show_in: str = ""
    """The key of a session that gets each reply as a message of the agent's, wherever the job ran."""
    event: bool = False
    """The message is news for its reader, and not a task."""
    authority: Authority | None = None
    """What its runs may do; an owner's, if None. With an `author`, the job is that person's, and `Limits` apply."""
    context: dict[str, Any] | None = None
    description: str = ""
    display_name: str = ""
    model: str | None = None
    """This, `thinking` and `timeout_s` are given to each run, as in an `Inbound`."""
    thinking: Thinking | None = None
    timeout_s: float | None = None
    alert: FailureAlert | None = None
    updated_at: int = 0
    """When it was last changed, or 0 if never."""
    incident: Incident | None = None

    @property
    def author(self) -> Author | None:
        return self.authority.author if self.authority else None


class JobRun(Value, frozen=True):
    """One slot of a job. `status` is `missed`, `skipped` (the last run was open, or see `error`), or its run's.

    `delivery` is what has become of the reply to the job's `route`, and is empty if there is none or it is not known.
    One that is `pending` or `failed` is in `Host.deliveries` under `delivery_id`, unless the send policy denied it.
    """

    job_id: str
    slot: int
    run_id: str
    status: str
    key: str = ""
    ended_at: int = 0
    error: str = ""
    delivery: Literal["", "pending", "delivered", "failed", "silent"] = ""
    delivery_id: str = ""
    delivery_error: str = ""
    watched: bool = False
    """Its end has yet to be weighed for the job's alert."""
