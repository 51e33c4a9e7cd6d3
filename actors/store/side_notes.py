"""The `side_notes` table. A generation keeps its newest notes, and they go when it does."""

import apsw

from actors.model.side_notes import SideNote
from actors.store import rows

KEPT = 1000
WHOLE_BYTES = 4 << 20
"""A page's newest notes are whole up to this size, and the others are abridged."""
ABRIDGED_CHARS = 500

ADD = f"""
INSERT INTO side_notes (session_id, after_seq, body)
SELECT value->>'session_id', value->>'after', value FROM json_each(:rows);
DELETE FROM side_notes WHERE position IN (
    SELECT position FROM (
        SELECT position, row_number() OVER (PARTITION BY session_id ORDER BY position DESC) AS place
        FROM side_notes WHERE session_id IN (SELECT value->>'session_id' FROM json_each(:rows))
    ) WHERE place > {KEPT}
)
"""
COPY = """
INSERT INTO side_notes (session_id, after_seq, body)
SELECT copy.value->>1, after_seq, json_set(body, '$.session_id', copy.value->>1)
FROM json_each(:rows) AS copy JOIN side_notes ON session_id = copy.value->>0
WHERE after_seq <= copy.value->>2 AND json_valid(body) ORDER BY copy.key, position
"""
"""Its rows are those of `entries.COPY`."""
SIZE = "SELECT coalesce(sum(octet_length(body)), 0) FROM side_notes WHERE session_id = generations.session_id"


def beside(db: apsw.Connection, session_id: str, first: int, last: int, total: int) -> list[SideNote]:
    """The notes that follow the entries `first` to `last`. A transcript's first and last page get all beyond them."""
    select = f"""
    SELECT iif(newer_bytes <= {WHOLE_BYTES} OR octet_length(body) <= {ABRIDGED_CHARS}, body, json_set(
        json_replace(json_remove(body, '$.images'),
            '$.text', substr(body->>'text', 1, {ABRIDGED_CHARS}),
            '$.result', substr(body->>'result', 1, {ABRIDGED_CHARS})),
        '$.abridged', json('true')
    )) AS body FROM (
        SELECT position, sum(octet_length(body)) OVER (ORDER BY position DESC) AS newer_bytes
        FROM side_notes WHERE session_id = ? AND after_seq BETWEEN ? AND ?
    ) JOIN side_notes USING (position) ORDER BY after_seq, position
    """
    return rows.read(
        db, SideNote, select, session_id, first if first > 1 else 0, last if last < total else total + 1
    )
