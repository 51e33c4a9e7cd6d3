"""The `deletions` table: when and why each generation went, so that an audit can tell a deletion from a loss."""

import apsw

from actors.store import rows

FORGET_SLICE_ROWS = 500

OF_SESSIONS = """
INSERT OR REPLACE INTO deletions
SELECT session_id, iif(gone.value->>2 = 'erased', '', generations.key), gone.value->>1, gone.value->>2
FROM json_each(:rows) AS gone JOIN generations ON generations.key = gone.value->>0
"""
"""Each row is a key, a time and a reason. It must run before the sessions are deleted."""

OF_GENERATIONS = """
INSERT OR REPLACE INTO deletions SELECT session_id, generations.key, gone.value->>1, gone.value->>2
FROM json_each(:rows) AS gone JOIN generations ON session_id = gone.value->>0 WHERE generations.key IS NOT NULL
"""


def session_ids(db: apsw.Connection) -> set[str]:
    return set(rows.read(db, str, "SELECT json_quote(session_id) AS body FROM deletions"))


def has_before(db: apsw.Connection, before: int) -> bool:
    return bool(db.execute("SELECT 1 FROM deletions WHERE at < ? LIMIT 1", [before]).get)


def forget_slice(db: apsw.Connection, before: int) -> None:
    old = "SELECT session_id FROM deletions WHERE at < ? LIMIT ?"
    db.execute(f"DELETE FROM deletions WHERE session_id IN ({old})", [before, FORGET_SLICE_ROWS])
