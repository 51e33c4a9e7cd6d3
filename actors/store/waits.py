"""The `waits` table. A row is live while its session holds it, and is then kept so that a repeat can be recognised."""

import apsw

from actors.model.agent_commands import ListWaits
from actors.model.records import StoredWait
from actors.model.waits import Wait, WaitKind
from actors.store import rows

FORGET_SLICE_ROWS = 500

UPSERT = """
INSERT INTO waits SELECT value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, value->6
FROM json_each(:rows) WHERE true
ON CONFLICT (run_id, id) DO UPDATE SET key = excluded.key, kind = excluded.kind, open_since = excluded.open_since,
    retired_at = excluded.retired_at, body = excluded.body
"""
SHARED_WITH = "SELECT value FROM json_each(iif(json_valid(waits.body), waits.body, '{}'), '$.shared_with')"
"""The other runs of a wait's turn. A damaged row has none, so that it cannot fail a query about its neighbours."""


def packed(stored: StoredWait) -> bytes:
    wait = stored.wait
    open_since = None if stored.end else wait.at
    return rows.encode(
        (*stored.key, wait.key, wait.kind, open_since, stored.retired_at, rows.readable(stored))
    )


def live_by_keys(db: apsw.Connection, keys: list[str]) -> dict[str, list[StoredWait]]:
    select = "SELECT body FROM waits WHERE key IN (SELECT value FROM json_each(?)) AND retired_at IS NULL"
    found: dict[str, list[StoredWait]] = {}
    for stored in rows.read(db, StoredWait, select, rows.text(keys)):
        found.setdefault(stored.wait.key, []).append(stored)
    return {key: sorted(waits, key=lambda stored: stored.wait.at) for key, waits in found.items()}


def retired(db: apsw.Connection, key: str, run_id: str, wait_id: str) -> StoredWait | None:
    select = f"""
    SELECT body FROM waits WHERE key = ?1 AND id = ?3 AND retired_at IS NOT NULL
    AND (run_id = ?2 OR ?2 IN ({SHARED_WITH}))
    """
    return rows.first(rows.read(db, StoredWait, select, key, run_id, wait_id))


def listed(db: apsw.Connection, key: str, wanted: ListWaits) -> list[Wait]:
    tests = {name: value for name, value in (("key", key), ("kind", wanted.kind), ("id", wanted.id)) if value}
    # With a key or an id, the plus signs keep SQLite from walking every open wait in order.
    plus = "+" if key or wanted.id else ""
    where = "".join(f" AND {plus if name == 'kind' else ''}{name} = ?" for name in tests)
    select = f"SELECT body FROM waits WHERE open_since IS NOT NULL{where} ORDER BY {plus}open_since LIMIT ? OFFSET ?"
    found = rows.read(db, StoredWait, select, *tests.values(), wanted.limit, wanted.offset)
    return [stored.wait for stored in found]


def counts(db: apsw.Connection) -> dict[WaitKind, int]:
    select = "SELECT json_array(kind, count(*)) AS body FROM waits WHERE open_since IS NOT NULL GROUP BY kind"
    return dict(rows.read(db, tuple[WaitKind, int], select))


def has_before(db: apsw.Connection, before: int) -> bool:
    return bool(db.execute("SELECT 1 FROM waits WHERE retired_at < ? LIMIT 1", [before]).get)


def forget_slice(db: apsw.Connection, before: int) -> None:
    old = "SELECT rowid FROM waits WHERE retired_at < ? LIMIT ?"
    db.execute(f"DELETE FROM waits WHERE rowid IN ({old})", [before, FORGET_SLICE_ROWS])
