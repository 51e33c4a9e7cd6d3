"""The `outbox` table: effects that are committed and not yet carried out."""

import apsw

from actors.messages import OutboxRow
from actors.store import rows

INSERT = """
INSERT OR IGNORE INTO outbox (id, lane, body) SELECT value->>'id', value->>'lane', value FROM json_each(:rows)
"""


def lanes(db: apsw.Connection) -> list[str]:
    return rows.read(db, str, "SELECT json_quote(lane) AS body FROM outbox GROUP BY lane")


def oldest(db: apsw.Connection, lane: str) -> OutboxRow | None:
    select = "SELECT body FROM outbox WHERE lane = ? ORDER BY position LIMIT 1"
    return rows.first(rows.read(db, OutboxRow, select, lane))


def remove(db: apsw.Connection, row_id: str) -> None:
    db.execute("DELETE FROM outbox WHERE id = ?", [row_id])
