"""The `generations` table: every session id that a key has had."""

import apsw

from actors.model.transcript import Generation
from actors.store import rows

UPSERT = """
INSERT OR REPLACE INTO generations
SELECT value->>'session_id', value->>'key', value->>'ended_at', value FROM json_each(:rows)
"""


def of_key(db: apsw.Connection, key: str, limit: int = -1) -> list[Generation]:
    """The generations of a session key, the newest first."""
    select = "SELECT body FROM generations WHERE key = ? ORDER BY ended_at DESC NULLS FIRST LIMIT ?"
    return rows.read(db, Generation, select, key, limit)


def by_id(db: apsw.Connection, key: str, session_id: str) -> Generation | None:
    select = "SELECT body FROM generations WHERE session_id = ? AND key = ?"
    return rows.first(rows.read(db, Generation, select, session_id, key))


def archive_heads(db: apsw.Connection, keys: list[str]) -> list[tuple[str, str]]:
    """For each generation of these sessions: its id, and the first line of its archive file."""
    select = """
    SELECT json_array(session_id, '' || json_object(
        'type', 'session', 'version', 1, 'id', session_id, 'row', json(sessions.body)
    )) AS body FROM generations JOIN sessions USING (key) WHERE key IN (SELECT value FROM json_each(?))
    """
    return rows.read(db, tuple[str, str], select, rows.text(keys))


def reaches(db: apsw.Connection, key: str, session_id: str, seq: int) -> bool:
    """Whether the session has this generation, and the generation has the entry `seq` (unless `seq` is 0)."""
    select = """
    SELECT 1 FROM generations JOIN sessions USING (key) WHERE key = ?1 AND session_id = ?2
        AND (?3 = 0 OR EXISTS (SELECT 1 FROM entries WHERE session_id = ?2 AND seq = ?3))
    """
    return bool(db.execute(select, [key, session_id, seq]).get)


def exists(db: apsw.Connection, session_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM generations WHERE session_id = ?", [session_id]).get)


def is_deleted(db: apsw.Connection, session_id: str) -> bool:
    select = """
    SELECT EXISTS (SELECT 1 FROM generations WHERE session_id = ?1 AND key IS NULL)
        OR EXISTS (SELECT 1 FROM deletions WHERE session_id = ?1)
            AND NOT EXISTS (SELECT 1 FROM generations WHERE session_id = ?1)
    """
    return bool(db.execute(select, [session_id]).get)
