"""The `jobs`, `job_runs` and `job_receipts` tables."""

import hashlib
import math
from collections.abc import Sequence

import apsw
from msgspec.structs import replace

from actors.model.inputs import Outcome
from actors.model.jobs import Job, JobRun
from actors.model.outbox import Deliver, OutboxRow
from actors.model.timers import AGENT_KEY, Timer
from actors.store import outbox, rows, timers

RUNS_KEPT_PER_JOB = 200
RECEIPTS_KEPT = 20_000
DENIED = "The send policy denies that chat."

_GIVEN = "(SELECT value FROM json_each(:rows))"
# A damaged job must not fail the commit of a session.
_BODY = "iif(json_valid(jobs.body), jobs.body, '{}')"
_STATUS = "iif(json_valid(body), body->>'status', NULL)"
_WATCHED = """instr(body, '"watched":true')"""
_DELETE = "DELETE FROM job_runs WHERE job_id IN (SELECT id FROM jobs WHERE {0}); DELETE FROM jobs WHERE {0}"

DELETE_FINISHED = f"""
DELETE FROM jobs WHERE id IN (SELECT job_id FROM job_runs WHERE run_id IN {_GIVEN})
    AND next_at IS NULL AND {_BODY}->>'delete_after_run' AND {_BODY}->>'enabled' IS NULL;
DELETE FROM job_runs WHERE job_id IN (
    SELECT job_id FROM job_runs WHERE run_id IN {_GIVEN} AND job_id NOT IN (SELECT id FROM jobs)
)
"""
"""Each row is the id of a run that has ended. A job that has no `enabled` in its body is enabled."""
DELETE_OF_SESSIONS = _DELETE.format(
    " OR ".join(
        f"{_BODY}->>'$.{path}' IN {_GIVEN}" for path in ("session", "show_in", "authority.author.session.key")
    )
)
"""Each row is the key of a deleted session."""

RUN_ENDED = """
UPDATE job_runs SET body = json_set(
    body, '$.status', ended.value->>1, '$.ended_at', ended.value->>2, '$.error', ended.value->>3
) FROM json_each(:rows) AS ended WHERE run_id = ended.value->>0
"""
RUN_REPLIED = """
UPDATE job_runs SET body = json_patch(body, replied.value->1)
FROM json_each(:rows) AS replied WHERE run_id = replied.value->>0
"""
_ADD_RUNS = """
INSERT OR IGNORE INTO job_runs SELECT value->>'run_id', value->>'job_id', value->>'slot', value FROM json_each(:rows)
"""


def listed(db: apsw.Connection, job_id: str | None = None) -> list[Job]:
    return rows.read(
        db, Job, "SELECT body FROM jobs WHERE coalesce(id = ?, true) ORDER BY next_at NULLS LAST", job_id
    )


def authors(db: apsw.Connection) -> dict[str, int]:
    """How many jobs there are by each author's id."""
    select = """
    SELECT json_array(author, count(*)) AS body FROM (SELECT body->>'$.authority.author.id' AS author FROM jobs)
    WHERE author IS NOT NULL GROUP BY author
    """
    return dict(rows.read(db, tuple[str, int], select))


def by_authors(db: apsw.Connection, author_ids: set[str]) -> list[Job]:
    select = """
    SELECT body FROM jobs WHERE body->>'$.authority.author.id' IN (SELECT value FROM json_each(?))
    ORDER BY next_at NULLS LAST
    """
    return rows.read(db, Job, select, rows.text(sorted(author_ids)))


def digest_of(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=10).hexdigest()


def has_receipt(db: apsw.Connection, key: str) -> bool:
    return bool(key and db.execute("SELECT 1 FROM job_receipts WHERE digest = ?", [digest_of(key)]).get)


def add_receipt(db: apsw.Connection, key: str) -> None:
    if key:
        db.execute("INSERT INTO job_receipts (digest) VALUES (?)", [digest_of(key)])
        db.execute("DELETE FROM job_receipts WHERE position <= ?", [db.last_insert_rowid() - RECEIPTS_KEPT])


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


def packed_reply(end: Outcome, queued: Sequence[OutboxRow]) -> bytes:
    """A row for `RUN_REPLIED`, of a run that has a route. `queued` are the outbox rows that its end commits."""
    replies = [
        row.id
        for row in queued
        if isinstance(row.effect, Deliver) and row.effect.route == end.route and row.effect.messages
    ]
    fields = {}
    if end.route is None:
        fields = {"delivery": "failed", "delivery_error": DENIED}
    elif replies:
        fields = {"delivery": "pending", "delivery_id": replies[-1]}
    elif not end.text:
        fields = {"delivery": "silent"}
    return rows.encode((end.run_id, fields))


def runs(db: apsw.Connection, job_id: str, limit: int) -> list[JobRun]:
    select = "SELECT body FROM job_runs WHERE job_id = ? ORDER BY slot DESC LIMIT ?"
    return [_with_fate(db, run) for run in rows.read(db, JobRun, select, job_id, limit)]


def recent_runs(db: apsw.Connection, job_ids: list[str]) -> list[JobRun]:
    last_answered = f"""
    SELECT slot FROM job_runs WHERE job_id = wanted.value AND {_STATUS} = 'answered' ORDER BY slot DESC LIMIT 1
    """
    select = f"""
    SELECT body FROM json_each(?) AS wanted CROSS JOIN job_runs
    ON job_id = wanted.value AND slot >= coalesce(({last_answered}), 0) ORDER BY slot DESC
    """
    return [_with_fate(db, run) for run in rows.read(db, JobRun, select, rows.text(job_ids))]


def has_watched(db: apsw.Connection) -> bool:
    return bool(db.execute(f"SELECT 1 FROM job_runs WHERE {_WATCHED} LIMIT 1").get)


def watched_ends(db: apsw.Connection) -> list[JobRun]:
    select = f"SELECT body FROM job_runs WHERE {_WATCHED} AND {_STATUS} IS NOT 'running' ORDER BY slot"
    return rows.read(db, JobRun, select)


def unwatch(db: apsw.Connection, run_id: str) -> None:
    db.execute("UPDATE job_runs SET body = json_remove(body, '$.watched') WHERE run_id = ?", [run_id])


def _with_fate(db: apsw.Connection, run: JobRun) -> JobRun:
    """The outbox is the one record of a reply on its way, so that sending writes nothing here."""
    if run.delivery != "pending":
        return run
    row = outbox.find(db, run.delivery_id)
    if row is None or not isinstance(row.effect, Deliver):
        return replace(run, delivery="delivered")
    return replace(run, delivery="failed" if row.dead else "pending", delivery_error=row.effect.error)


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
