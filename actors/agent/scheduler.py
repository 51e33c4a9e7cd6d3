"""The Scheduler: starts an agent's jobs.

One transaction moves a job to its next slot, records the slots that have passed, and puts the run's message in the
outbox. So a slot has one run, wherever the process dies.
"""

import math
import secrets
from collections.abc import Callable
from functools import partial

import apsw
import trio
from msgspec.structs import replace

from actors.core import admission, cron
from actors.core.routing.router import Routing
from actors.model.dates import WallClock
from actors.model.errors import NotFound, Refused, TrioclawError
from actors.model.inputs import Inbound
from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow, Send
from actors.model.text import one_line, safe_text
from actors.model.validation import check_names
from actors.store import jobs
from actors.store.store import Store

JOBS_MAX = 10_000
JOBS_AT_ONCE = 50
LOOK_AT_DATE_EVERY_S = 30
RETRY_S = 5


class Scheduler:
    """`wake` tells the Courier of new rows."""

    def __init__(
        self,
        agent: str,
        routing: Routing,
        store: Store,
        clock: WallClock,
        wake: Callable[[list[OutboxRow]], None],
    ) -> None:
        self._routing = routing
        self._agent, self._store, self._clock, self._wake = agent, store, clock, wake
        self.next_at: float = math.inf
        self._changed = trio.Event()

    async def run(self) -> None:
        while True:
            wait_s = (self.next_at - self._clock()) / 1000
            if wait_s > 0:
                with trio.move_on_after(wait_s if wait_s == math.inf else min(wait_s, LOOK_AT_DATE_EVERY_S)):
                    await self._changed.wait()
                self._changed = trio.Event()
                continue
            try:
                await self._write(partial(self._start_due, self._clock()))
            except TrioclawError:
                await trio.sleep(RETRY_S)

    async def add(self, job: Job) -> Job:
        for field in ("cron", "timezone", "route", "notify"):
            check_names(getattr(job, field), f"Job.{field}")
        job = replace(
            job, id=secrets.token_hex(6), created_at=self._clock(), name=safe_text(one_line(job.name, 120))
        )
        _, input = admission.prepare(self._inbound(job, "check"), self._routing)
        job = replace(job, message=input.text)
        job = replace(job, next_at=cron.first_slot(job))

        def save(db: apsw.Connection) -> list[OutboxRow]:
            if jobs.count(db) >= JOBS_MAX:
                raise Refused(f"An agent may have {JOBS_MAX} jobs. Remove some.")
            jobs.save(db, job)
            return []

        await self._write(save)
        return job

    async def run_now(self, job_id: str) -> JobRun:
        now, runs = self._clock(), list[JobRun]()

        def start(db: apsw.Connection) -> list[OutboxRow]:
            if not (found := jobs.listed(db, job_id)):
                raise NotFound("There is no such job. List them to see their ids.")
            run, row = self._run_of(found[0], now, f"manual-{secrets.token_hex(4)}")
            runs.append(run)
            jobs.record(db, job_id, runs, [row])
            return [row]

        await self._write(start)
        return runs[0]

    async def _write(self, work: Callable[[apsw.Connection], list[OutboxRow]]) -> None:
        """What is committed is acted on, even if the caller has gone: the Writer calls back, and not the caller."""

        def follow(result: tuple[list[OutboxRow], int | None]) -> None:
            self.next_at = result[1] or math.inf
            self._changed.set()
            self._wake(result[0])

        await self._store.write(lambda db: (work(db), jobs.next_at(db)), then=follow)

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
