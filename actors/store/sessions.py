"""The `sessions` table."""

from typing import Any

import apsw

from actors.core.maintenance.retention import aged
from actors.model.listing import SessionFilter
from actors.model.session import SessionRow
from actors.store import rows

UPSERT = """
INSERT INTO sessions SELECT value->>0, value->>1, value->>2, value->>3, value->>4, value->>5, value->>6,
    value->>7, value->>8, value->>9, value->>10, value->>11, value->12
FROM json_each(:rows) WHERE true
ON CONFLICT (key) DO UPDATE SET updated_at = excluded.updated_at, archived = excluded.archived,
    pinned = excluded.pinned, label = excluded.label, parent_key = excluded.parent_key, hold = excluded.hold,
    kind = excluded.kind, active_at = excluded.active_at, archive_reason = excluded.archive_reason,
    bound = excluded.bound, body = excluded.body
"""
DELETE = """
DELETE FROM sessions WHERE key IN (SELECT value FROM json_each(:rows));
UPDATE generations SET key = NULL, ended_at = NULL, body = '{}' WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM notices WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM overheard WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM timers WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM waits WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM steps WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM usage WHERE key IN (SELECT value FROM json_each(:rows));
DELETE FROM set_aside WHERE key IN (SELECT value FROM json_each(:rows))
"""
_IS_EXHAUSTED = """instr(body, '"exhausted":"')"""  # It must read exactly as in the index sessions_exhausted.
_NAMES = "concat_ws(' ', key, label, body->>'title', body->>'person_name', body->>'$.route.name')"
GLOB_MAX_CHARS = 2000
"""A longer text could make a pattern that is over SQLite's limit."""


def packed(row: SessionRow) -> bytes:
    root = row.lineage[0].key if row.lineage else None
    flags = (row.archived_at is not None, row.pinned_at is not None)
    age = aged(row)
    retention = (age.kind, age.hold, age.active_at, row.archive_reason)
    return rows.encode(
        (
            row.key,
            row.updated_at,
            *flags,
            row.label,
            row.parent_key,
            root,
            *retention,
            row.bound is not None,
            rows.readable(row),
        )
    )


def by_keys(db: apsw.Connection, keys: list[str]) -> dict[str, SessionRow]:
    select = "SELECT body FROM sessions WHERE key IN (SELECT value FROM json_each(?))"
    return {row.key: row for row in rows.read(db, SessionRow, select, rows.text(keys))}


def bound(db: apsw.Connection, since: int) -> list[SessionRow]:
    """The subagents that have a thread attached."""
    return rows.read(db, SessionRow, "SELECT body FROM sessions WHERE bound AND updated_at >= ?", since)


def page(db: apsw.Connection, wanted: SessionFilter, limit: int, offset: int) -> tuple[list[SessionRow], int]:
    """Rows, the last written first, and how many there are in all."""
    states = {False: "0", True: "1", None: "0, 1"}[wanted.archived]
    narrowing, values = _narrowing(wanted)
    where = " AND ".join([f"archived IN ({states})", *narrowing])
    select = f"SELECT body FROM sessions WHERE {where} ORDER BY updated_at DESC, rowid DESC LIMIT ? OFFSET ?"
    found = rows.read(db, SessionRow, select, *values, limit, offset)
    if narrowing:
        return found, db.execute(f"SELECT count(*) FROM sessions WHERE {where}", values).get
    return found, sum(count(db, state) for state in (False, True) if wanted.archived in (state, None))


def count(db: apsw.Connection, archived: bool = False) -> int:
    return int(db.execute("SELECT value FROM counts WHERE name = ?", [f"archived={archived:d}"]).get)


def _narrowing(wanted: SessionFilter) -> tuple[list[str], list[Any]]:
    tests: dict[str, list[Any]] = {}
    if wanted.pinned:
        tests["pinned"] = []
    if wanted.updated_since is not None:
        tests["updated_at >= ?"] = [wanted.updated_since]
    if wanted.parent_key is not None:
        tests["parent_key = ?"] = [wanted.parent_key]
    if wanted.parent_agent is not None:
        own_agent = "substr(key, 7, instr(substr(key, 7), ':') - 1)"
        tests[f"coalesce(body->>'$.lineage[#-1].agent', {own_agent}) = ?"] = [wanted.parent_agent]
    if wanted.label is not None:
        tests["label = ?"] = [wanted.label]
    if wanted.background is not None:
        tests["(kind IN ('probe', 'synthetic')) = ?"] = [wanted.background]
    if wanted.spawned:
        tests["root_key IS NOT NULL"] = []
    if wanted.exhausted:
        tests[_IS_EXHAUSTED] = []
    if wanted.search and (wanted.search.isascii() or len(wanted.search) > GLOB_MAX_CHARS):
        tests[f"instr(lower({_NAMES}), lower(?))"] = [wanted.search]
    elif wanted.search:
        tests[f"{_NAMES} GLOB ?"] = [_in_any_case(wanted.search)]
    if wanted.key_suffix:
        tests["instr(replace(key, '-', ''), ':' || ?)"] = [wanted.key_suffix]
    if line := wanted.descendants_of:
        tests["root_key = ? AND body->'lineage'->(? + 0) = json(?)"] = [
            line[0].key,
            len(line) - 1,
            rows.text(line[-1]),
        ]
    return list(tests), [value for values in tests.values() for value in values]


def _in_any_case(text: str) -> str:
    """A GLOB pattern that finds `text` anywhere. SQLite's own `lower` knows only ASCII."""
    parts = []
    for character in text:
        cases = sorted({one for one in (character, character.lower(), character.upper()) if len(one) == 1})
        parts.append(f"[{''.join(cases)}]" if len(cases) > 1 or character in "*?[" else character)
    return f"*{''.join(parts)}*"
