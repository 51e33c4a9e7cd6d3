"""The Scheduler: starts an agent's jobs.

One transaction moves a job to its next slot, records the slots that have passed, and puts the run's message in the
outbox. So a slot has one run, wherever the process dies.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import apsw
import trio
from msgspec.structs import replace

from actors.agent.timers import Postpone
from actors.core import admission, cron
from actors.core.routing.router import Routing
from actors.model.change import Committed
from actors.model.dates import WallClock
from actors.model.errors import NotFound, Refused, TrioclawError
from actors.model.inputs import Inbound
from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow, Send
from actors.model.runtime_commands import TimerFired
from actors.model.text import one_line, safe_text
from actors.model.timers import AGENT_KEY, Timer
from actors.model.validation import check_names
from actors.runtime.mailbox import Mailbox
from actors.store import jobs
from actors.store.store import Store

JOBS_MAX = 10_000
JOBS_AT_ONCE = 50
RETRY_S = 5
RESERVED_IDS = ("direct", "dm", "group", "channel", "thread", "topic", "run")
"""A job's id is part of its sessions' keys, where these words have a meaning."""
NO_SUCH_JOB = "There is no such job. List them to see their ids."

_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class Scheduler:
    """The Scheduler is woken by the agent's `jobs` timer. `tell_timers` posts to the agent's Timers."""

    def __init__(
        self,
        agent: str,
        routing: Routing,
        store: Store,
        clock: WallClock,
        tell_timers: Callable[[Postpone], None],
    ) -> None:
        self.mailbox = Mailbox[TimerFired]("The scheduler")
        self._agent, self._routing, self._store, self._clock = agent, routing, store, clock
        self._tell_timers = tell_timers

    async def run(self) -> None:
        while (fired := await self.mailbox.receive()) is not None:
            # A write that succeeds replaces the timer. After any other outcome, the timer fires again.
            self._tell_timers(Postpone(fired.timer, trio.current_time() + RETRY_S))
            with suppress(TrioclawError):
                await self._write(partial(self._start_due, self._clock()))

    async def add(self, job: Job) -> Job:
        for field in ("cron", "timezone", "route", "notify"):
            check_names(getattr(job, field), f"Job.{field}")
        if job.id and (not _ID.fullmatch(job.id) or job.id in RESERVED_IDS):
            raise Refused(
                "Job.id is wrong: use 1 to 64 of a-z, 0-9, _ and -, beginning with a letter or a digit, "
                f"and none of: {', '.join(RESERVED_IDS)}."
            )
        name = safe_text(one_line(job.name, 120))
        job = replace(job, id=job.id or secrets.token_hex(6), created_at=self._clock(), name=name)
        _, input = admission.prepare(self._inbound(job, "check"), self._routing)
        job = replace(job, message=input.text)
        saved: list[Job] = []

        def save(db: apsw.Connection) -> list[OutboxRow]:
            old = next(iter(jobs.listed(db, job.id)), None)
            if old is None and jobs.count(db) >= JOBS_MAX:
                raise Refused(f"An agent may have {JOBS_MAX} jobs. Remove some.")
            if old is not None and _schedule_of(old) == _schedule_of(job):
                # Or a host that restarts more often than the interval would never run the job.
                saved.append(replace(job, created_at=old.created_at, next_at=old.next_at))
            else:
                saved.append(replace(job, next_at=cron.first_slot(job)))
            if saved[-1] != old:
                jobs.save(db, saved[-1])
            return []

        await self._write(save)
        return saved[-1]

    async def run_now(self, job_id: str) -> JobRun:
        now, runs = self._clock(), list[JobRun]()

        def start(db: apsw.Connection) -> list[OutboxRow]:
            if not (found := jobs.listed(db, job_id)):
                raise NotFound(NO_SUCH_JOB)
            run, row = self._run_of(found[0], now, f"manual-{secrets.token_hex(4)}")
            runs.append(run)
            jobs.record(db, job_id, runs, [row])
            return [row]

        await self._write(start)
        return runs[0]

    async def remove(self, job_id: str) -> None:
        def delete(db: apsw.Connection) -> list[OutboxRow]:
            if not jobs.remove(db, job_id):
                raise NotFound(NO_SUCH_JOB)
            return []

        await self._write(delete)

    async def _write(self, work: Callable[[apsw.Connection], list[OutboxRow]]) -> None:
        """`work` changes the jobs, and returns the outbox rows that it added."""

        def with_timer(db: apsw.Connection) -> Committed:
            sends = work(db)
            if (timer := jobs.reset_timer(db)) is None:
                return Committed(outbox=sends, timers_cleared=[Timer(AGENT_KEY, "jobs", 0)])
            return Committed(outbox=sends, timers_set=[timer])

        await self._store.write_and_announce(with_timer)

    def _start_due(self, now: int, db: apsw.Connection) -> list[OutboxRow]:
        started = []
        for job in jobs.due(db, now, JOBS_AT_ONCE):
            due = cron.due(job, now)
            runs, sends = [JobRun(job.id, slot, f"cron:{job.id}:{slot}", "missed") for slot in due.missed], []
            if due.run is not None:
                run, row = self._run_of(job, due.run, str(due.run))
                sends = [] if jobs.has_open_run(db, job.id) else [row]
                runs.append(run if sends else replace(run, status="skipped", key=""))
            jobs.save(db, replace(job, next_at=due.next_at))
            jobs.record(db, job.id, runs, sends)
            started += sends
        return started

    def _run_of(self, job: Job, slot: int, name: str) -> tuple[JobRun, OutboxRow]:
        if job.notify.startswith("agent:") and not job.notify.lower().startswith(f"agent:{self._agent}:"):
            # An older release stored such jobs. The run matters more than its notice.
            job = replace(job, notify="")
        inbound = self._inbound(job, name)
        assert inbound.session is not None
        run = JobRun(job.id, slot, inbound.id, "running", inbound.session)
        return run, OutboxRow(inbound.id, f"{self._agent} {inbound.session}", Send(inbound))

    def _inbound(self, job: Job, name: str) -> Inbound:
        key = f"agent:{self._agent}:cron:{job.id}:run:{name}"
        return Inbound.to(
            key, job.message, id=f"cron:{job.id}:{name}", kind="system", route=job.route, notify=job.notify
        )


def _schedule_of(job: Job) -> tuple[object, ...]:
    return job.cron, job.timezone, job.every_ms, job.at
