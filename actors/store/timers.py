"""The `timers` table."""

import apsw

from actors.model.timers import Timer
from actors.store import rows

SET = "INSERT OR REPLACE INTO timers SELECT value->>0, value->>1, value->>2, value->>3 FROM json_each(:rows)"
CLEAR = "DELETE FROM timers WHERE (key, name) IN (SELECT value->>0, value->>1 FROM json_each(:rows))"

_SELECT = "SELECT json_object('key', key, 'name', name, 'due_at', due_at, 'length_ms', length_ms) AS body FROM timers"


def packed(timer: Timer) -> bytes:
    return rows.encode((timer.key, timer.name, timer.due_at, timer.length_ms))


def listed(db: apsw.Connection, dated_limit: int) -> list[Timer]:
    """All that measure a duration, and the soonest of those that go by the date."""
    durations = rows.read(db, Timer, f"{_SELECT} WHERE length_ms >= 0")
    return durations + rows.read(
        db, Timer, f"{_SELECT} WHERE length_ms IS NULL ORDER BY due_at LIMIT ?", dated_limit
    )


def by_keys(db: apsw.Connection, keys: list[str]) -> dict[str, list[Timer]]:
    found: dict[str, list[Timer]] = {}
    for timer in rows.read(
        db, Timer, f"{_SELECT} WHERE key IN (SELECT value FROM json_each(?))", rows.text(keys)
    ):
        found.setdefault(timer.key, []).append(timer)
    return found
