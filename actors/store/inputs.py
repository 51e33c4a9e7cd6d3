"""The `inputs` table: every acknowledged message until it ends, and then its outcome."""

import apsw
from msgspec.structs import replace

from actors.model.inputs import Input, Outcome
from actors.model.transcript import Entry
from actors.model.value import Value
from actors.store import rows, waits

FORGET_SLICE_ROWS = 500

UPSERT = """
INSERT INTO inputs (run_id, key, digest, ended_at, body)
SELECT value->>0, value->>1, value->>2, value->>3, value->4 FROM json_each(:rows) WHERE true
ON CONFLICT (run_id) DO UPDATE SET ended_at = excluded.ended_at, body = excluded.body
"""
MARK_PARKED = """
UPDATE inputs SET parked = NOT parked WHERE rowid IN (
    SELECT inputs.rowid FROM json_each(:rows) AS mark CROSS JOIN inputs
    ON parked = 1 - (mark.value->>1) AND inputs.key = mark.value->>0 AND ended_at IS NULL
)
"""
"""Each row is a session's key, and whether that is parked."""

# A run is kept for as long as any of its waits, however old it is.
_EXPIRED = f"""
FROM inputs WHERE ended_at < ? AND NOT EXISTS (SELECT 1 FROM waits WHERE waits.run_id = inputs.run_id)
AND NOT EXISTS (SELECT 1 FROM waits WHERE waits.key = inputs.key AND inputs.run_id IN ({waits.SHARED_WITH}))
"""


class Known(Value, frozen=True):
    """An input that the store already has."""

    digest: str
    outcome: Outcome


def packed_open(input: Input) -> bytes:
    return rows.encode((input.run_id, input.key, input.digest, None, rows.readable(input)))


def packed_ended(input: Input, outcome: Outcome) -> bytes:
    # A reply in the transcript is not stored twice, and so goes when its session does.
    kept = replace(outcome, text="", earlier=(), waits=()) if outcome.seq else replace(outcome, waits=())
    return rows.encode((input.run_id, input.key, input.digest, outcome.ended_at, rows.readable(kept)))


def open_by_keys(db: apsw.Connection, keys: list[str]) -> dict[str, list[Input]]:
    select = """
    SELECT body FROM inputs WHERE ended_at IS NULL AND parked IN (0, 1) AND key IN (SELECT value FROM json_each(?))
    """
    found: dict[str, list[Input]] = {}
    for input in sorted(rows.read(db, Input, select, rows.text(keys)), key=lambda input: input.order):
        found.setdefault(input.key, []).append(input)
    return found


def busy_keys(db: apsw.Connection) -> list[str]:
    """The sessions with unfinished work. No idle session's rows are read."""
    return rows.read(
        db, str, "SELECT json_quote(key) AS body FROM inputs WHERE ended_at IS NULL GROUP BY key"
    )


def keys_to_resume(db: apsw.Connection) -> list[str]:
    """The sessions with unfinished work that are not parked."""
    select = "SELECT json_quote(key) AS body FROM inputs WHERE ended_at IS NULL AND parked = 0 GROUP BY key"
    return rows.read(db, str, select)


def count_parked(db: apsw.Connection) -> int:
    return int(db.execute("SELECT count(DISTINCT key) FROM inputs WHERE ended_at IS NULL AND parked = 1").get)


def find(db: apsw.Connection, run_ids: list[str]) -> dict[str, Known]:
    select = """
    SELECT json_array(digest, iif(ended_at IS NOT NULL, json(body), json_object(
        'run_id', run_id, 'key', key, 'status', iif(run_id IN (
            SELECT value FROM sessions, json_each(sessions.body, '$.turn.run_ids') WHERE sessions.key = inputs.key
        ), 'running', 'queued')
    )), json((
        SELECT body FROM entries WHERE session_id = inputs.body->>'session_id' AND seq = inputs.body->>'seq'
    )), json(iif(ended_at IS NULL OR inputs.body->>'earlier_seq' IS NULL, '[]', (
        SELECT json_group_array(entries.body->>'text' ORDER BY seq) FROM entries
        WHERE session_id = inputs.body->>'session_id'
            AND seq >= inputs.body->>'earlier_seq' AND seq < inputs.body->>'seq'
            AND entries.body->>'calls' IS NOT NULL AND entries.body->>'text' IS NOT NULL
    )))) AS body FROM inputs WHERE run_id IN (SELECT value FROM json_each(?))
    """
    found = rows.read(db, tuple[str, Outcome, Entry | None, tuple[str, ...]], select, rows.text(run_ids))
    return {
        outcome.run_id: Known(
            digest, replace(outcome, text=reply.text, earlier=earlier) if reply else outcome
        )
        for digest, outcome, reply, earlier in found
    }


def has_ended_before(db: apsw.Connection, before: int) -> bool:
    return bool(db.execute(f"SELECT 1 {_EXPIRED} LIMIT 1", [before]).get)


def forget_slice(db: apsw.Connection, before: int) -> None:
    old = f"SELECT rowid {_EXPIRED} LIMIT ?"
    db.execute(f"DELETE FROM inputs WHERE rowid IN ({old})", [before, FORGET_SLICE_ROWS])


def forget_ended(db: apsw.Connection, key: str) -> None:
    db.execute("DELETE FROM inputs WHERE key = ? AND ended_at IS NOT NULL", [key])
    db.execute("DELETE FROM deletions WHERE key = ?", [key])
