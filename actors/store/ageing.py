"""What maintenance reads and writes. It plans from indexed columns alone, and never decodes a row to do so."""

from collections.abc import Sequence
from typing import get_args

import apsw
import msgspec

from actors.core.maintenance.retention import CAP_REASON, Aged, Cutoffs, Kind, is_disposable
from actors.model.cleanup import Cleanup
from actors.model.retention import Step
from actors.store import blobs, deletions, rows, sessions, side_notes

_AGED = "json_array(key, kind, hold, updated_at, active_at) AS body"
_FREE = "FROM sessions WHERE NOT archived AND hold = '' AND kind = ?"
_SIZE = f"""
SELECT sum(octet_length(entries.body)) + ({blobs.SIZE}) + ({side_notes.SIZE})
FROM entries WHERE entries.session_id = generations.session_id
"""
# A session that was archived for any reason but the cap is never evicted, and neither are its generations.
_EVICTABLE = f"""
hold IN ('', 'conversation') AND (NOT archived OR archive_reason = '{CAP_REASON}')
AND (kind IN ('probe', 'synthetic') OR active_at < ?1)
"""
_ARCHIVE = """
UPDATE sessions SET archived = true, archive_reason = step.value->>1,
    body = json_set(body, '$.archived_at', step.value->>2, '$.archive_reason', step.value->>1)
FROM json_each(:rows) AS step WHERE sessions.key = step.value->>0
"""
_EVICT = """
UPDATE generations SET key = NULL, ended_at = NULL, body = '{}' WHERE session_id IN (SELECT value FROM json_each(:rows))
"""


def oldest(db: apsw.Connection, limit: Cutoffs, excess: int, most: int) -> list[Aged]:
    """For each kind of session, find up to `most` that are past a limit, and the `excess` oldest (at least one)."""
    found: dict[str, Aged] = {}
    for kind in get_args(Kind):
        unpreserved = 1 << 62 if is_disposable(kind) else limit.unpreserved
        written_before = max(limit.prune, limit.probe if kind == "probe" else 0)
        active_before = limit.dashboard if kind == "dashboard" else 0
        for test, *values in (
            (
                "AND updated_at < ? AND active_at < ? ORDER BY updated_at LIMIT ?",
                written_before,
                unpreserved,
                most,
            ),
            ("AND active_at < ? ORDER BY active_at LIMIT ?", min(active_before, unpreserved), most),
            ("ORDER BY active_at LIMIT ?", max(1, min(excess, most))),
        ):
            found |= {
                row.key: row for row in rows.read(db, Aged, f"SELECT {_AGED} {_FREE} {test}", kind, *values)
            }
    return list(found.values())


def protections(db: apsw.Connection, limit: Cutoffs) -> dict[str, int]:
    select = """
    SELECT json_array(why, count(*)) AS body FROM (
        SELECT iif(hold != '', hold, iif(kind IN ('dashboard', 'ordinary') AND active_at >= ?, 'recent', NULL)) AS why
        FROM sessions WHERE archived = 0
    ) WHERE why IS NOT NULL GROUP BY why
    """
    return dict(rows.read(db, tuple[str, int], select, limit.unpreserved))


def peer_keyed(db: apsw.Connection, after: str, most: int) -> list[Aged]:
    """Sessions whose keys may be a direct chat's, in the order of their keys."""
    where = "key > ? AND (key GLOB '*:direct:*' OR key GLOB '*:dm:*')"
    return rows.read(
        db, Aged, f"SELECT {_AGED} FROM sessions WHERE {where} ORDER BY key LIMIT ?", after, most
    )


def old_generations(db: apsw.Connection, limit: Cutoffs, most: int) -> list[Step]:
    select = f"""
    SELECT json_array(key, session_id, coalesce(({_SIZE}), 0)) AS body FROM generations CROSS JOIN sessions USING (key)
    WHERE ended_at IS NOT NULL AND {_EVICTABLE} ORDER BY ended_at LIMIT ?2
    """
    found = rows.read(db, tuple[str, str, int], select, limit.unpreserved, most)
    return [Step("evict", "old-generation", *columns) for columns in found]


def cap_archived(db: apsw.Connection, limit: Cutoffs, most: int, also: Sequence[str] = ()) -> list[Step]:
    """`also` are the keys that a dry run has only pretended to archive."""
    chosen, values = f"archive_reason = '{CAP_REASON}'", []
    if also:
        chosen, values = f"({chosen} OR key IN (SELECT value FROM json_each(?3)))", [rows.text(also)]
    select = f"""
    SELECT json_array(key, octet_length(body) + coalesce((
        SELECT sum(({_SIZE})) FROM generations WHERE generations.key = sessions.key AND ended_at IS NULL
    ), 0)) AS body
    FROM sessions WHERE {chosen} AND {_EVICTABLE} ORDER BY active_at LIMIT ?2
    """
    found = rows.read(db, tuple[str, int], select, limit.unpreserved, most, *values)
    return [Step("evict", "cap-archived", key, "", size) for key, size in found]


def transcript_bytes(db: apsw.Connection, keys: list[str]) -> int:
    select = f"SELECT sum(({_SIZE})) FROM generations WHERE key IN (SELECT value FROM json_each(?))"
    return db.execute(select, [rows.text(keys)]).get or 0


def apply(db: apsw.Connection, steps: Sequence[Step], now: int) -> int:
    """Returns how many unarchived sessions are left. A removed session's entries go later, a slice at a time."""
    encode, removals = rows.encode, [step for step in steps if step.action != "archive"]
    rows.write(
        db, _ARCHIVE, [encode((step.name, step.reason, now)) for step in steps if step.action == "archive"]
    )
    whole = [step for step in removals if not step.session_id]
    rows.write(db, deletions.OF_SESSIONS, [encode((step.name, now, step.reason)) for step in whole])
    rows.write(db, sessions.DELETE, [encode(step.name) for step in whole])
    earlier = [step for step in removals if step.session_id]
    rows.write(
        db, deletions.OF_GENERATIONS, [encode((step.session_id, now, step.reason)) for step in earlier]
    )
    rows.write(db, _EVICT, [encode(step.session_id) for step in earlier])
    return sessions.count(db)


def last_pass(db: apsw.Connection) -> Cleanup | None:
    return rows.first(rows.read(db, Cleanup, "SELECT body FROM facts WHERE name = 'cleanup'"))


def record_pass(db: apsw.Connection, report: Cleanup) -> None:
    db.execute(
        "INSERT OR REPLACE INTO facts VALUES ('cleanup', ?)",
        [rows.text(msgspec.structs.replace(report, steps=[]))],
    )
