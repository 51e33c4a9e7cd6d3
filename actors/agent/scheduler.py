"""The Scheduler: starts an agent's jobs.

One transaction moves a job to its next slot, records the slots that have passed, and puts the run's message in the
outbox. So a slot has one run, wherever the process dies.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal

import apsw
import trio
from msgspec.structs import replace

from actors.agent import job_watch
from actors.agent.timers import Postpone
from actors.core import cron, job_alerts, job_runs
from actors.core.job_checks import JOBS_MAX, tidied
from actors.core.routing.router import ids_of_person
from actors.core.rules import Rules
from actors.model.change import Committed
from actors.model.dates import WallClock
from actors.model.errors import Conflict, NotFound, Refused, TrioclawError
from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow, Send
from actors.model.runtime_commands import TimerFired
from actors.model.settings import setting
from actors.model.timers import AGENT_KEY, Timer
from actors.runtime.mailbox import Mailbox
from actors.runtime.supervision import report_failure
from actors.store import jobs, outbox, sessions
from actors.store.store import Store

AUTHORED_MAX = 9000
"""People's jobs leave the rest of the room to the host's own."""
JOBS_AT_ONCE = 50
RETRY_S = 5
REMINDER_WAITS_MS = 30_000
"""How long a reminder that runs once waits for its busy session, before it does without the history."""
LOOK_AGAIN_MS = 1000
NO_SUCH_JOB = "There is no such job. List them to see their ids."
LOCKED_OUT = "The job's author may no longer write to the agent. Allow them again, or remove the job."
DEMOTED = (
    "The job's author has lost the role with which they aimed it at another chat or session. "
    "Give it back, or remove the job."
)


class Scheduler:
    """The Scheduler is woken by the timers `jobs` and `alerts`. `tell_timers` posts to the agent's Timers."""

    def __init__(
        self, rules: Rules, store: Store, clock: WallClock, tell_timers: Callable[[Postpone], None]
    ) -> None:
        self.mailbox = Mailbox[TimerFired]("The scheduler")
        self._rules, self._agent, self._store, self._clock = rules, rules.spec.id, store, clock
        self._tell_timers = tell_timers

    def follow(self, rules: Rules) -> None:
        self._rules = rules

    async def run(self) -> None:
        while (fired := await self.mailbox.receive()) is not None:
            if fired.timer.name == "alerts":
                await self._weigh_ended(fired.timer)
                continue
            # A write that succeeds replaces the timer. After any other outcome, the timer fires again.
            self._tell_timers(Postpone(fired.timer, trio.current_time() + RETRY_S))
            with suppress(TrioclawError):
                await self._write(partial(self._start_due, self._clock()))

    async def _weigh_ended(self, timer: Timer) -> None:
        self._tell_timers(Postpone(timer, trio.current_time() + job_watch.LOOK_EVERY_S))
        with suppress(TrioclawError):
            if await self._store.read("job runs", job_watch.has_work):
                await self._store.write_and_announce(
                    partial(job_watch.weigh_ended, self._rules, self._clock())
                )

    async def listed(self, author: str | None) -> list[Job]:
        def read(db: apsw.Connection) -> list[Job]:
            if author is None:
                return jobs.listed(db)
            return jobs.by_authors(db, ids_of_person(self._rules.routing, author, jobs.authors(db)))

        return await self._store.read("jobs", read)

    async def save(
        self, job: Job, once: str, since: int | None, *, must_exist: bool, expected: Job | None = None
    ) -> Job:
        job = self._checked(job, once)
        since = job.created_at if since is None else min(since, job.created_at)
        saved: list[Job] = []

        def save(db: apsw.Connection) -> list[OutboxRow]:
            old = next(iter(jobs.listed(db, job.id)), None)
            if jobs.has_receipt(db, once):
                saved.append(old or replace(job, next_at=None))
                return []
            if old is None and must_exist:
                raise NotFound(NO_SUCH_JOB)
            if old is None:
                self._check_room(db, job)
            elif expected is not None and _as_written(old) != _as_written(expected):
                raise Conflict("The job has changed since it was read. Read it again.")
            saved.append(self._to_store(job, old, since))
            if saved[-1] != old:
                jobs.save(db, saved[-1])
            jobs.add_receipt(db, once)
            return []

        await self._write(save)
        return saved[-1]

    def _to_store(self, job: Job, old: Job | None, since: int) -> Job:
        spec = self._rules.spec
        # A job whose model has left the config can still be paused.
        if job.model and job.model != (old and old.model) and spec.find_model(job.model) is None:
            raise Refused(f"The job's model is unknown. Name one of: {', '.join(spec.model_names())}")
        if old is None:
            return replace(job, next_at=self._first_slot(job, since))
        # The slot is kept, or a host that restarts more often than the interval would never run the job.
        next_at = old.next_at if _schedule_of(old) == _schedule_of(job) else self._first_slot(job, since)
        updated_at = old.updated_at if _as_written(old) == _as_written(job) else job.created_at
        return replace(
            job, created_at=old.created_at, updated_at=updated_at, next_at=next_at, incident=old.incident
        )

    def _checked(self, job: Job, once: str) -> Job:
        job_id = job.id or (jobs.digest_of(once)[:12] if once else secrets.token_hex(6))
        job = replace(_as_written(job), id=job_id, created_at=self._clock())
        return tidied(job, self._agent, self._rules.routing)

    def _check_room(self, db: apsw.Connection, job: Job) -> None:
        if jobs.count(db) >= JOBS_MAX:
            raise Refused(f"An agent may have {JOBS_MAX} jobs. Remove some.")
        if job.author is None:
            return
        counts, most = jobs.authors(db), self._rules.spec.limits.jobs_per_author
        if sum(counts[one] for one in ids_of_person(self._rules.routing, job.author.id, counts)) >= most:
            raise Refused(
                f"One person may have {most} jobs, paused and finished ones included "
                f"({setting('Limits.jobs_per_author')}). Remove one first."
            )
        if sum(counts.values()) >= AUTHORED_MAX:
            raise Refused(
                f"People may have {AUTHORED_MAX} jobs with one agent. Ask its operator to remove some."
            )

    def _first_slot(self, job: Job, since: int) -> int | None:
        if not job.enabled:
            cron.first_slot(job, -1)  # Its schedule must be sound, but its time may have passed.
            return None
        slot = cron.first_slot(job, since)
        if job.author is not None:
            cron.check_pace(job, since, self._rules.spec.limits.job_interval_s)
        return slot

    async def run_now(self, job_id: str, once: str = "") -> JobRun:
        now, runs = self._clock(), list[JobRun]()
        name = f"manual-{jobs.digest_of(once)[:8] if once else secrets.token_hex(4)}"

        def start(db: apsw.Connection) -> list[OutboxRow]:
            if jobs.has_receipt(db, once):
                gone = JobRun(job_id, now, f"cron:{job_id}:{name}", "running")
                recorded = jobs.runs(db, job_id, jobs.RUNS_KEPT_PER_JOB)
                runs.append(next((run for run in recorded if run.run_id == gone.run_id), gone))
                return []
            if not (found := jobs.listed(db, job_id)):
                raise NotFound(NO_SUCH_JOB)
            if found[0].author is not None and jobs.has_open_run(db, job_id):
                raise Refused("The job's last run has not ended. Wait for it.")
            job = self._as_allowed(found[0])
            # A busy session is no hold-up here, since the turn that asks for the run is what keeps it busy.
            run, row = self._run_of(db, job, now, name, now, apart=self._hold_up(db, job) == "stuck")
            runs.append(run)
            self._record(db, job, [run], [row])
            jobs.add_receipt(db, once)
            return [row]

        await self._write(start)
        return runs[-1]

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
            watching = job_watch.watch(db)
            if (timer := jobs.reset_timer(db)) is None:
                return Committed(
                    outbox=sends, timers_set=watching, timers_cleared=[Timer(AGENT_KEY, "jobs", 0)]
                )
            return Committed(outbox=sends, timers_set=[timer, *watching])

        await self._store.write_and_announce(with_timer)

    def _start_due(self, now: int, db: apsw.Connection) -> list[OutboxRow]:
        started = []
        for job in jobs.due(db, now, JOBS_AT_ONCE):
            hold_up = self._hold_up(db, job)
            if hold_up == "busy" and job.at is not None and now < job.at + REMINDER_WAITS_MS:
                jobs.save(db, replace(job, next_at=now + LOOK_AGAIN_MS))
                continue
            due = cron.due(job, now)
            runs = [JobRun(job.id, slot, f"cron:{job.id}:{slot}", "missed") for slot in due.missed]
            sends: list[OutboxRow] = []
            if due.run is not None:
                run, sends = self._run_or_skip(db, job, due.run, now, apart=hold_up is not None)
                runs.append(run)
            jobs.save(db, replace(job, next_at=due.next_at))
            self._record(db, job, runs, sends)
            started += sends
        return started

    def _record(self, db: apsw.Connection, job: Job, runs: list[JobRun], sends: list[OutboxRow]) -> None:
        if job_alerts.alert_of(job, self._rules.spec.job_alert) is not None:
            runs = [replace(run, watched=run.status != "missed") for run in runs]
        jobs.record(db, job.id, runs, sends)

    def _run_or_skip(
        self, db: apsw.Connection, job: Job, slot: int, now: int, *, apart: bool
    ) -> tuple[JobRun, list[OutboxRow]]:
        skipped = JobRun(job.id, slot, f"cron:{job.id}:{slot}", "skipped")
        try:
            job = self._as_allowed(job)
        except Refused as refusal:
            return replace(skipped, error=str(refusal)), []
        # A job's only slot is not skipped for a run that was started by hand, or before it was moved.
        is_owed = job.author is not None and job.at is not None
        if not is_owed and jobs.has_open_run(db, job.id):
            return skipped, []
        run, row = self._run_of(db, job, slot, str(slot), now, apart=apart)
        return run, [row]

    def _run_of(
        self, db: apsw.Connection, job: Job, slot: int, name: str, now: int, *, apart: bool
    ) -> tuple[JobRun, OutboxRow]:
        """With `apart` it runs in a fresh session, though the job names one."""
        if job.notify.startswith("agent:") and not job.notify.lower().startswith(f"agent:{self._agent}:"):
            # An older release stored such jobs. The run matters more than its notice.
            job = replace(job, notify="")
        key = job.session if job.session and not apart else job_runs.fresh_key(self._agent, job, name)
        if job_runs.is_reminder(job) and job.route is None and not sessions.by_keys(db, [job.show_in]):
            key = job.show_in  # Maintenance has deleted it, and only a run there brings it back.
        inbound = replace(job_runs.message_of(job, key, name, now - slot), agent=self._agent)
        run = JobRun(job.id, slot, inbound.id, "running", key)
        return run, OutboxRow(inbound.id, self._lane_to(key), Send(inbound))

    def _as_allowed(self, job: Job) -> Job:
        """The job with no more authority than its author has today. Raises `Refused` if that is too little."""
        authority_now = self._rules.spec.authority_now
        if authority_now is None or job.authority is None or job.author is None:
            return job
        try:
            present = authority_now(job.authority)
        except Exception as error:  # noqa: BLE001 - the host's bug must not stop everyone's jobs
            report_failure("AgentSpec.authority_now", error)
            present = None
        if present is None:
            raise Refused(LOCKED_OUT)
        allowed = job.authority.within(present)
        if allowed.role != job.authority.role and job_runs.reaches_others(job):
            raise Refused(DEMOTED)
        return replace(job, authority=allowed)

    def _hold_up(self, db: apsw.Connection, job: Job) -> Literal["busy", "stuck"] | None:
        """What keeps a reminder from a turn in its session. It does not queue there, as any turn may park for days."""
        if not (job.session and job_runs.is_reminder(job)):
            return None
        if not self._rules.may_send(job_runs.fresh_key(self._agent, job, "check"), job.route):
            return None  # A fresh session could not reply, so late is the best that can be done.
        row = sessions.by_keys(db, [job.session]).get(job.session)
        if row is not None and (row.exhausted or (row.turn and row.turn.parked)):
            return "stuck"
        if (row is not None and row.open_inputs) or outbox.has_lane(db, self._lane_to(job.session)):
            return "busy"
        return None

    def _lane_to(self, key: str) -> str:
        return f"{self._agent} {key}"


def _as_written(job: Job) -> Job:
    """Without what the host fills in."""
    return replace(job, created_at=0, updated_at=0, next_at=None, incident=None)


def _schedule_of(job: Job) -> tuple[object, ...]:
    return job.cron, job.timezone, job.every_ms, job.at, job.starts_at, job.enabled
