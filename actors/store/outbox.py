"""The `outbox` table: effects that are committed and not yet carried out, and dead letters, which have no lane."""

import apsw
from msgspec.structs import replace

from actors.model.outbox import Deliver, OutboxRow
from actors.store import blobs, rows

DEAD_KEPT = 10_000

INSERT = """
INSERT OR IGNORE INTO outbox (id, lane, body) SELECT value->>'id', value->>'lane', value FROM json_each(:rows)
"""
_UPDATE = """
UPDATE outbox SET body = new.value, lane = iif(new.value->>'dead', NULL, new.value->>'lane')
FROM json_each(:rows) AS new WHERE outbox.id = new.value->>'id'
"""
# A job's run whose reply has left the outbox would otherwise count as delivered.
_FAIL_JOB_RUNS = """
UPDATE job_runs SET body = json_set(body, '$.delivery', 'failed', '$.delivery_error', dropped.value->>1)
FROM json_each(:rows) AS dropped WHERE iif(json_valid(body), body->>'delivery_id', NULL) = dropped.value->>0
"""


def lanes(db: apsw.Connection) -> list[str]:
    return rows.read(
        db, str, "SELECT json_quote(lane) AS body FROM outbox WHERE lane IS NOT NULL GROUP BY lane"
    )


def oldest(db: apsw.Connection, lanes: list[str]) -> list[OutboxRow | None]:
    first = "SELECT body FROM outbox WHERE lane = wanted.value ORDER BY position LIMIT 1"
    select = f"SELECT coalesce(({first}), 'null') AS body FROM json_each(?) AS wanted"
    return rows.read(db, OutboxRow | None, select, rows.text(lanes))  # type: ignore[arg-type]


def has_lane(db: apsw.Connection, lane: str) -> bool:
    return bool(db.execute("SELECT 1 FROM outbox WHERE lane = ? LIMIT 1", [lane]).get)


def find(db: apsw.Connection, row_id: str) -> OutboxRow | None:
    return rows.first(rows.read(db, OutboxRow, "SELECT body FROM outbox WHERE id = ?", row_id))


def save(
    db: apsw.Connection, changes: list[tuple[str, OutboxRow | None]], *, with_files: bool = True
) -> None:
    """Without `with_files`, the caller knows that no row that goes has any, and a statement is saved."""
    done = [rows.encode(row_id) for row_id, row in changes if row is None]
    rows.write(db, "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(:rows))", done)
    blobs.release(db, [row_id for row_id, row in changes if row is None] if with_files else [])
    rows.write(db, _UPDATE, [rows.encode(row) for _, row in changes if row is not None])
    if any(row is not None and row.dead for _, row in changes):
        _drop_oldest_dead(db)


def dismiss(db: apsw.Connection, row_id: str | None) -> int:
    """Delete one dead letter, or all. Returns how many."""
    return _drop(db, "lane IS NULL AND id GLOB 'reply-*' AND coalesce(id = ?, true)", row_id)


def _drop_oldest_dead(db: apsw.Connection) -> None:
    surplus = "SELECT position FROM outbox WHERE lane IS NULL ORDER BY position DESC LIMIT -1 OFFSET ?"
    _drop(db, f"position IN ({surplus})", DEAD_KEPT)


def _drop(db: apsw.Connection, condition: str, value: str | int | None) -> int:
    error = "iif(json_valid(body), body->>'$.effect.error', '')"
    delete = f"DELETE FROM outbox WHERE {condition} RETURNING id, coalesce({error}, '')"
    dropped = db.execute(delete, [value]).fetchall()
    rows.write(db, _FAIL_JOB_RUNS, [rows.encode(row) for row in dropped])
    blobs.release(db, [str(row_id) for row_id, _ in dropped])
    return len(dropped)


def replies(db: apsw.Connection, limit: int, offset: int = 0) -> list[OutboxRow]:
    """The replies that are still in the outbox, the dead letters first."""
    select = """
    SELECT body FROM outbox WHERE id GLOB 'reply-*' ORDER BY lane IS NOT NULL, position LIMIT ? OFFSET ?
    """
    return rows.read(db, OutboxRow, select, limit, offset)


def shown_previews(db: apsw.Connection) -> list[OutboxRow]:
    # The plus keeps SQLite from going through the dead letters, by the index of lanes.
    return rows.read(db, OutboxRow, "SELECT body FROM outbox WHERE id GLOB 'preview-*' AND +lane IS NULL")


def is_ended(db: apsw.Connection, preview: OutboxRow) -> bool:
    """Whether the row that ends a preview waits in its lane already."""
    select = "SELECT 1 FROM outbox WHERE lane = ?1 AND id != ?2 AND instr(body, ?2) LIMIT 1"
    return bool(db.execute(select, [preview.lane, preview.id]).get)


def revive(db: apsw.Connection, row_id: str | None, now: int) -> list[OutboxRow]:
    """Put one dead letter, or all, back in its place in its lane."""
    dead = rows.read(
        db, OutboxRow, "SELECT body FROM outbox WHERE lane IS NULL AND coalesce(id = ?, true)", row_id
    )
    revived = [
        replace(row, dead=False, effect=replace(row.effect, doubts=0, since=now))
        for row in dead
        if isinstance(row.effect, Deliver)
    ]
    save(db, [(row.id, row) for row in revived])
    return revived
