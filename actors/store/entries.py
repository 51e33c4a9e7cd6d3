"""The `entries` table: transcripts. A row is never changed."""

from itertools import accumulate

import apsw

from actors.model.branches import Cut
from actors.model.transcript import Entry
from actors.store import rows, sessions

CONTEXT_MAX_ENTRIES = 5000
PURGE_SLICE_ROWS = 500

INSERT = (
    "INSERT INTO entries (session_id, seq, body) SELECT value->>0, value->>1, value->2 FROM json_each(:rows)"
)
COPY = """
INSERT INTO entries (session_id, seq, body)
SELECT copy.value->>1, seq, body FROM json_each(:rows) AS copy JOIN entries ON session_id = copy.value->>0
WHERE seq <= copy.value->>2 ORDER BY copy.key, seq
"""


def packed(session_id: str, entry: Entry) -> bytes:
    return rows.encode((session_id, entry.seq, rows.readable(entry)))


def contexts(db: apsw.Connection, wanted: list[tuple[str, int, int]]) -> list[list[Entry]]:
    """For each (session id, boundary, last seq): what a request may hold. Only an import can exceed the entry cap."""
    spans = [(session, max(start, last - CONTEXT_MAX_ENTRIES + 1)) for session, start, last in wanted]
    select = """
    SELECT (SELECT concat('[', group_concat(body, ','), ']') FROM (
        SELECT body FROM entries WHERE session_id = span.value->>0 AND seq >= span.value->>1 ORDER BY seq
    )) AS body FROM json_each(?) AS span
    """
    return rows.read(db, list[Entry], select, rows.text(spans))


def page(db: apsw.Connection, session_id: str, first: int, last: int, max_bytes: int) -> list[Entry]:
    """Entries `first` to `last`. If those exceed `max_bytes`, the newest that fit, but at least one."""
    span = "FROM entries WHERE session_id = ? AND seq BETWEEN ? AND ? ORDER BY seq"
    sizes = rows.read(db, int, f"SELECT octet_length(body) AS body {span} DESC", session_id, first, last)
    fitting = max(1, sum(total <= max_bytes for total in accumulate(sizes)))
    return rows.read(db, Entry, f"SELECT body {span}", session_id, max(first, last - fitting + 1), last)


def notices_after(db: apsw.Connection, session_id: str, entry: Entry, stop: str, limit: int) -> list[Entry]:
    """The first notices of one kind that followed `entry` in its run, without their pictures."""
    select = """
    SELECT json_remove(body, '$.images') AS body FROM entries
    WHERE session_id = ? AND seq > ? AND body->>'run_id' = ? AND body->>'stop' = ? ORDER BY seq LIMIT ?
    """
    return rows.read(db, Entry, select, session_id, entry.seq, entry.run_id, stop, limit)


def cut(db: apsw.Connection, key: str, seq: int | None) -> Cut | None:
    """The cut after `seq`, or after the last entry. None if there is no such session."""
    if (row := sessions.by_keys(db, [key]).get(key)) is None:
        return None
    seq = row.last_seq if seq is None else seq
    marks = """
    SELECT json_remove(body, '$.text') AS body FROM entries WHERE session_id = ?
        AND (body->>'role' = 'summary' OR body->>'hands_to' IS NOT NULL OR body->>'stop' = 'pending') ORDER BY seq
    """
    last = max(0, min(seq, row.last_seq))
    return Cut(
        row,
        seq,
        rows.read(db, Entry, marks, row.session_id),
        tail(db, row.session_id, last),
    )


def tail(db: apsw.Connection, session_id: str, last: int) -> list[Entry]:
    """The entries up to `last`, from the latest reply among them on."""
    select = """
    SELECT json_remove(body, '$.images', '$.signed') AS body FROM entries WHERE session_id = ?1 AND seq <= ?2
        AND seq >= coalesce((
            SELECT seq FROM entries WHERE session_id = ?1 AND seq <= ?2
                AND body->>'role' = 'assistant' AND body->>'parent_call' IS NULL ORDER BY seq DESC LIMIT 1
        ), 0) ORDER BY seq
    """
    return rows.read(db, Entry, select, session_id, last)


def lines_after(db: apsw.Connection, session_id: str, seq: int, max_bytes: int) -> tuple[str, int, bool]:
    """About `max_bytes` of entries as JSON lines, the last one's seq, and whether that is the transcript's end."""
    select = """
    SELECT group_concat(body || char(10), '' ORDER BY seq), max(seq),
        (SELECT max(seq) FROM entries WHERE session_id = ?1)
    FROM entries WHERE session_id = ?1 AND seq > ?2 AND seq <= (SELECT max(seq) FROM (
        SELECT seq, sum(size) OVER (ORDER BY seq) - size AS before FROM (
            SELECT seq, octet_length(body) AS size FROM entries WHERE session_id = ?1 AND seq > ?2
            ORDER BY seq LIMIT 2000
        )
    ) WHERE before < ?3)
    """
    lines, last, end = db.execute(select, [session_id, seq, max_bytes]).get
    return lines or "", last or seq, last in (None, end)
