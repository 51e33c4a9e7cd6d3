"""The `usage` table: what was spent, by session, UTC day and model.

Each call is added twice: under its session's key, and under an empty key for the agent. A session's rows are deleted
with it, and the agent's, which say nothing of anyone, stay.
"""

import datetime

import apsw
import msgspec

from actors.model.change import Change
from actors.model.dates import DAY_MS
from actors.model.spending import COST_DIGITS, EPOCH, SessionUsage, Spending, UsageReport, UsageRow
from actors.store import rows

AGENT = ""
FORGET_SLICE_ROWS = 2000

_COLUMNS = Spending.__struct_fields__

ADD = f"""
INSERT INTO usage (key, day, model, {", ".join(_COLUMNS)})
SELECT {", ".join(f"value->>{index}" for index in range(3 + len(_COLUMNS)))} FROM json_each(:rows) WHERE true
ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _COLUMNS)}
"""


def _sum(name: str) -> str:
    """`total` takes any value and cannot overflow, so no damaged row can fail a read."""
    return (
        f"round(total({name}), {COST_DIGITS})" if name.endswith("cost") else f"CAST(total({name}) AS INTEGER)"
    )


_SUMS = f"""json_object({", ".join(f"'{name}', {_sum(name)}" for name in _COLUMNS)})"""


def packed(change: Change) -> list[bytes]:
    keys = (AGENT,) if change.row is None else (AGENT, change.key)
    return [
        rows.encode((key, change.at // DAY_MS, charge.model, *msgspec.structs.astuple(charge.spending)))
        for charge in change.charges
        for key in keys
    ]


def on_day(db: apsw.Connection, day: int) -> Spending:
    return rows.read(db, Spending, f"SELECT {_SUMS} AS body FROM usage WHERE key = '' AND day = ?", day)[0]


def report(db: apsw.Connection, agent: str, key: str, first: int, last: int, sessions: int) -> UsageReport:
    """The days from `first` to `last` of the session `key`, or of the agent and its costliest `sessions`."""
    select = f"""
    SELECT json_array(day, model, {_SUMS}) AS body FROM usage WHERE key = ? AND day BETWEEN ? AND ? GROUP BY day, model
    """
    found = [
        UsageRow(agent, EPOCH + datetime.timedelta(day), model, spent)
        for day, model, spent in rows.read(db, tuple[int, str, Spending], select, key, first, last)
    ]
    if not sessions:
        return UsageReport(found)
    wanted = f"key {'=' if key else '>'} ?1 AND day BETWEEN ?2 AND ?3"
    count = db.execute(f"SELECT count(DISTINCT key) FROM usage WHERE {wanted}", [key, first, last]).get
    select = f"""
    SELECT json_object(
        'agent', ?5, 'key', key, 'session_id', body->>'session_id', 'label', label, 'updated_at', updated_at,
        'title', coalesce(body->>'title', ''), 'models', json((
            SELECT json_group_object(model, json(sums)) FROM (
                SELECT model, {_SUMS} AS sums FROM usage
                WHERE usage.key = top.key AND day BETWEEN ?2 AND ?3 GROUP BY model
            )
        ))
    ) AS body
    FROM (
        SELECT key FROM usage WHERE {wanted} GROUP BY key
        ORDER BY total(known_cost) DESC, total(tokens) DESC, key LIMIT ?4
    ) AS top JOIN sessions USING (key)
    """
    return UsageReport(found, rows.read(db, SessionUsage, select, key, first, last, sessions, agent), count)


def counted(db: apsw.Connection) -> tuple[Spending, Spending]:
    """For an audit: all that the agent has spent, and all that its sessions have."""
    agent, sessions = (
        rows.read(db, Spending, f"SELECT {_SUMS} AS body FROM usage WHERE key {test} ''")[0] for test in "=>"
    )
    return agent, sessions


def has_before(db: apsw.Connection, before: int) -> bool:
    """A session has no day that the agent lacks, so this needs no index by day, which each turn would pay for."""
    return bool(db.execute("SELECT 1 FROM usage WHERE key = '' AND day < ? LIMIT 1", [before // DAY_MS]).get)


def forget_slice(db: apsw.Connection, before: int) -> None:
    """The agent's rows go last."""
    old = "SELECT key, day, model FROM usage WHERE day < ? ORDER BY key DESC LIMIT ?"
    db.execute(f"DELETE FROM usage WHERE (key, day, model) IN ({old})", [before // DAY_MS, FORGET_SLICE_ROWS])
