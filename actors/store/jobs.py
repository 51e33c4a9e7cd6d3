"""The `jobs` and `job_runs` tables."""

import math

import apsw

from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow
from actors.model.timers import AGENT_KEY, Timer
from actors.store import outbox, rows, timers

RUNS_KEPT_PER_JOB = 200

RUN_ENDED = """
UPDATE job_runs SET body = json_set(
    body, '$.status', ended.value->>1, '$.ended_at', ended.value->>2, '$.error', ended.value->>3
) FROM json_each(:rows) AS ended WHERE run_id = ended.value->>0
"""
_ADD_RUNS = """
INSERT OR IGNORE INTO job_runs SELECT value->>'run_id', value->>'job_id', value->>'slot', value FROM json_each(:rows)
"""


def listed(db: apsw.Connection, job_id: str | None = None) -> list[Job]:
    return rows.read(
        db, Job, "SELECT body FROM jobs WHERE coalesce(id = ?, true) ORDER BY next_at NULLS LAST", job_id
    )


def count(db: apsw.Connection) -> int:
    return int(db.execute("SELECT count(*) FROM jobs").get)


def due(db: apsw.Connection, now: int, limit: int) -> list[Job]:
    return rows.read(db, Job, "SELECT body FROM jobs WHERE next_at <= ? ORDER BY next_at LIMIT ?", now, limit)


def reset_timer(db: apsw.Connection) -> Timer | None:
    """Set the agent's `jobs` timer to the soonest slot, or clear it if there is none. Call it after any change."""
    # A damaged row may hold a fraction or text. The timer must never fire before `due` would find the job.
    soonest = db.execute("SELECT min(next_at) FROM jobs WHERE next_at < 1e18").get
    timer = Timer(AGENT_KEY, "jobs", math.ceil(soonest or 0))
    rows.write(db, timers.CLEAR if soonest is None else timers.SET, [timers.packed(timer)])
    return None if soonest is None else timer


def save(db: apsw.Connection, job: Job) -> None:
    db.execute(
        "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?)", [job.id, job.next_at, rows.text(rows.readable(job))]
    )


def fail_run(db: apsw.Connection, run_id: str, now: int, error: str) -> None:
    """Mark a job's run as failed because its message was refused. An id that is no job's run changes nothing."""
    rows.write(db, RUN_ENDED, [rows.encode((run_id, "failed", now, error))])


def remove(db: apsw.Connection, job_id: str) -> bool:
    db.execute("DELETE FROM job_runs WHERE job_id = :id; DELETE FROM jobs WHERE id = :id", {"id": job_id})
    return bool(db.changes())


def runs(db: apsw.Connection, job_id: str, limit: int) -> list[JobRun]:
    return rows.read(
        db, JobRun, "SELECT body FROM job_runs WHERE job_id = ? ORDER BY slot DESC LIMIT ?", job_id, limit
    )


def has_open_run(db: apsw.Connection, job_id: str) -> bool:
    select = """
    SELECT 1 FROM job_runs WHERE job_id = ? AND body->>'status' = 'running' AND (
        EXISTS (SELECT 1 FROM inputs WHERE inputs.run_id = job_runs.run_id AND ended_at IS NULL)
        OR EXISTS (SELECT 1 FROM outbox WHERE id = job_runs.run_id)
    ) LIMIT 1
    """
    return bool(db.execute(select, [job_id]).get)


def record(db: apsw.Connection, job_id: str, found: list[JobRun], sends: list[OutboxRow]) -> None:
    rows.write(db, _ADD_RUNS, [rows.encode(run) for run in found])
    rows.write(db, outbox.INSERT, [rows.encode(row) for row in sends])
    surplus = "SELECT run_id FROM job_runs WHERE job_id = ? ORDER BY slot DESC LIMIT -1 OFFSET ?"
    db.execute(
        f"DELETE FROM job_runs WHERE body->>'status' != 'running' AND run_id IN ({surplus})",
        [job_id, RUNS_KEPT_PER_JOB],
    )
