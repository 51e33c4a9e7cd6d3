"""The `generations` table: every session id that a key has had."""

import apsw

from actors.messages import Generation
from actors.store import rows

UPSERT = """
INSERT OR REPLACE INTO generations
SELECT value->>'session_id', value->>'key', value->>'ended_at', value FROM json_each(:rows)
"""


def of_key(db: apsw.Connection, key: str, limit: int = -1) -> list[Generation]:
    """The newest first."""
    select = "SELECT body FROM generations WHERE key = ? ORDER BY ended_at DESC NULLS FIRST LIMIT ?"
    return rows.read(db, Generation, select, key, limit)


def one(db: apsw.Connection, key: str, session_id: str) -> Generation | None:
    select = "SELECT body FROM generations WHERE session_id = ? AND key = ?"
    return rows.first(rows.read(db, Generation, select, session_id, key))
