"""The `steps` table: what the calls that have no result yet have done so far."""

import apsw

from actors.model.records import StepRecord
from actors.store import rows

UPSERT = """
INSERT OR REPLACE INTO steps SELECT value->>0, value->>1, value->>2, value->>3, value->>4 FROM json_each(:rows)
"""
KEEP_ONLY = """
DELETE FROM steps WHERE rowid IN (
    SELECT steps.rowid FROM json_each(:rows) AS kept CROSS JOIN steps ON steps.key = kept.value->>0
    WHERE call_id NOT IN (SELECT value FROM json_each(kept.value->1))
)
"""
"""Each row is a session's key, and the ids of the calls whose steps stay."""


def of_call(db: apsw.Connection, call_id: str) -> list[StepRecord]:
    select = "SELECT json_array(call_id, name, key, state, value) AS body FROM steps WHERE call_id = ?"
    return rows.read(db, StepRecord, select, call_id)
