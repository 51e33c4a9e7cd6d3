"""The `set_aside` table: rows that could not be read, as they were.

In its own table each is replaced by a mended copy, or failing that by a stand-in, so that its neighbours go on. Only
a job, an outbox row or a record of the past can have no stand-in, and is then missing.
"""

from collections.abc import Callable, Iterator
from typing import Any

import apsw

from actors.model.cleanup import Cleanup
from actors.model.inputs import Input, Outcome
from actors.model.jobs import Job, JobRun
from actors.model.outbox import OutboxRow
from actors.model.records import StoredWait
from actors.model.session import SessionRow
from actors.model.side_notes import SideNote
from actors.model.transcript import Entry, Generation
from actors.model.value import Value
from actors.store import inputs, mending, rows

SLICE_ROWS = 500
DAMAGED = "This could not be read from the store, and was set aside."


class BadRow(Value, frozen=True):
    """A row of `table` that cannot be read, or could not until it was set aside."""

    table: str
    id: str
    fault: str


class Source(Value, frozen=True):
    """The rows of one table that have one type. `id` and `key` are SQL: the primary key, and the row's session."""

    table: str
    shape: type[Any]
    id: str
    key: str = "NULL"
    where: str = "true"
    stand_in: Callable[[apsw.Connection, Any], object] | None = None


def _session(db: apsw.Connection, key: str) -> SessionRow:
    select = """
    SELECT coalesce(session_id, 'damaged ' || key), updated_at, archived, pinned, label, archive_reason,
        (SELECT coalesce(max(seq), 0) FROM entries WHERE entries.session_id = live.session_id),
        (SELECT count(*) FROM inputs WHERE inputs.key = sessions.key AND ended_at IS NULL)
    FROM sessions LEFT JOIN (SELECT key, session_id FROM generations WHERE ended_at IS NULL) AS live USING (key)
    WHERE key = ? LIMIT 1
    """
    session_id, at, archived, pinned, label, reason, last_seq, open_inputs = db.execute(select, [key]).get
    return SessionRow(
        key,
        session_id,
        int(at),
        int(at),
        last_seq=last_seq,
        open_inputs=open_inputs,
        label=label,
        pinned_at=int(at) if pinned else None,
        archived_at=int(at) if archived else None,
        archive_reason=reason,
    )


def _open_input(db: apsw.Connection, run_id: str) -> Input:
    key, digest = db.execute("SELECT key, digest FROM inputs WHERE run_id = ?", [run_id]).get
    return Input(run_id, key, digest, "", unreadable=True)


def _outcome(db: apsw.Connection, run_id: str) -> Outcome:
    key, ended_at = db.execute("SELECT key, ended_at FROM inputs WHERE run_id = ?", [run_id]).get
    return Outcome(run_id, key, "failed", error=DAMAGED, ended_at=int(ended_at))


def _generation(db: apsw.Connection, session_id: str) -> Generation:
    select = """
    SELECT key, ended_at, (SELECT coalesce(max(seq), 0) FROM entries WHERE session_id = ?1)
    FROM generations WHERE session_id = ?1
    """
    key, ended_at, last_seq = db.execute(select, [session_id]).get
    return Generation(session_id, key, 0, ended_at and int(ended_at), last_seq)


def _entry(db: apsw.Connection, number: int) -> Entry:
    return Entry(
        "notice", DAMAGED, db.execute("SELECT seq FROM entries WHERE id = ?", [number]).get, error=True
    )


_KEY_OF_OWNER = "(SELECT key FROM generations WHERE generations.session_id = {}.session_id)"

SOURCES = (
    Source("jobs", Job, "id"),
    Source("outbox", OutboxRow, "position"),
    Source("facts", Cleanup, "name", where="name = 'cleanup'"),
    Source("inputs", Input, "run_id", "key", "ended_at IS NULL", _open_input),
    Source("job_runs", JobRun, "run_id"),
    Source("waits", StoredWait, "rowid", "key"),
    Source("sessions", SessionRow, "key", "key", stand_in=_session),
    Source("inputs", Outcome, "run_id", "key", "ended_at IS NOT NULL", _outcome),
    Source("generations", Generation, "session_id", "key", "key IS NOT NULL", _generation),
    Source("side_notes", SideNote, "position", _KEY_OF_OWNER.format("side_notes")),
    Source("entries", Entry, "id", _KEY_OF_OWNER.format("entries"), stand_in=_entry),
)
"""Where a bad row may be, with the tables that are quickest to search first."""

Id = str | int


def find(db: apsw.Connection, source: Source, after: Id = -1) -> tuple[dict[Id, str], Id | None]:
    """The faults in one slice, by id, and the id to go on after. In SQLite, every number sorts before any text."""
    chosen = f"FROM {source.table} WHERE {source.where} AND {source.id} > ? ORDER BY {source.id} LIMIT {SLICE_ROWS}"
    count, last = db.execute(
        f"SELECT count(*), max(id) FROM (SELECT {source.id} AS id {chosen})", [after]
    ).get
    faults: dict[Id, str] = {}
    if not rows.are_readable(db, source.shape, f"SELECT body {chosen}", count, after):
        found: list[Any] = db.execute(f"SELECT {source.id}, CAST(body AS BLOB) {chosen}", [after]).fetchall()
        for row_id, body in found:
            if fault := mending.fault(body, source.shape):
                faults[row_id] = fault
    return faults, last if count == SLICE_ROWS else None


def find_all(db: apsw.Connection) -> Iterator[tuple[Source, dict[Id, str]]]:
    for source in SOURCES:
        if not db.table_exists("main", source.table):  # A view may look at a store of an older format.
            continue
        after: Id | None = -1
        while after is not None:
            faults, after = find(db, source, after)
            yield source, faults


def put_aside(db: apsw.Connection, source: Source, ids: list[Id], now: int) -> list[BadRow]:
    """Set aside the rows among `ids` that are still unreadable, and return them."""
    done, chosen = [], f"{source.id} = ? AND {source.where}"
    for row_id in ids:
        found = db.execute(
            f"SELECT {source.key}, CAST(body AS BLOB) FROM {source.table} WHERE {chosen}", [row_id]
        ).get
        if found is None or (fault := mending.fault(found[1], source.shape)) is None:
            continue
        key, body = found
        db.execute(
            "INSERT OR REPLACE INTO set_aside VALUES (?, ?, ?, ?, ?, ?)",
            [source.table, str(row_id), key, now, fault, body],
        )
        value = mending.mended(body, source.shape)
        if value is None and source.stand_in is not None:
            value = source.stand_in(db, row_id)
        if value is None:
            db.execute(f"DELETE FROM {source.table} WHERE {chosen}", [row_id])
        else:
            db.execute(f"UPDATE {source.table} SET body = ? WHERE {chosen}", [rows.text(value), row_id])
        if source.table in ("sessions", "waits"):  # Its turn may now have nothing to wait for.
            rows.write(db, inputs.MARK_PARKED, [rows.encode((key, False))])
        if isinstance(value, Job):
            db.execute("UPDATE jobs SET next_at = ? WHERE id = ?", [value.next_at, row_id])
        done.append(BadRow(source.table, str(row_id), fault))
    return done


def listed(db: apsw.Connection) -> list[BadRow]:
    select = (
        "SELECT json_object('table', source, 'id', id, 'fault', fault) AS body FROM set_aside ORDER BY at"
    )
    return rows.read(db, BadRow, select)


def has_before(db: apsw.Connection, before: int) -> bool:
    return bool(db.execute("SELECT 1 FROM set_aside WHERE at < ? LIMIT 1", [before]).get)


def forget(db: apsw.Connection, before: int) -> None:
    db.execute("DELETE FROM set_aside WHERE at < ?", [before])
