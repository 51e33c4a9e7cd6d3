"""OpenClaw's SQLite format.

Even a read-only connection writes to a WAL database's `-shm` file. So the database is copied as plain files, and
the copy is read.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import apsw

from gateway.migrate.found import Found, Notes, Transcript, Unreadable, unlinked

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NEWEST_SCHEMA = 23
COPY_TRIES = 10
WAL_HEADER_BYTES = 32


@contextmanager
def read_current(path: Path, scratch: Path, notes: Notes) -> Iterator[tuple[list[Found] | None, Any]]:
    """Gives the sessions, and the agent's own auth profiles as plain data."""
    copy = scratch / path.name
    try:
        snapshot(path, copy)
        with closing(apsw.Connection(str(copy))) as db:
            try:
                found, logins = _sessions(db, path, notes), _logins(db)
            except apsw.Error as error:
                raise Unreadable(f"It is damaged, or is not a store of OpenClaw's ({error}).") from None
            yield found, logins
    finally:
        for file in scratch.iterdir():
            file.unlink()


def snapshot(path: Path, copy: Path) -> None:
    """Copy a database that may be in use.

    The WAL is copied second: unless it restarted, it holds whatever a checkpoint wrote during the first copy.
    """
    wal, wal_copy = (one.with_name(one.name + "-wal") for one in (path, copy))

    def wal_version() -> object:
        with suppress(FileNotFoundError), wal.open("rb") as file:
            if header := file.read(WAL_HEADER_BYTES):
                return header
        return path.stat().st_mtime_ns, path.stat().st_size

    for _ in range(COPY_TRIES):
        before = wal_version()
        wal_copy.unlink(missing_ok=True)
        shutil.copyfile(path, copy)
        with suppress(FileNotFoundError):
            shutil.copyfile(wal, wal_copy)
        if wal_version() == before:
            return
    raise Unreadable(
        "It is written to faster than it can be copied. Try again when OpenClaw is quiet, or stop it."
    )


def _sessions(db: apsw.Connection, path: Path, notes: Notes) -> list[Found] | None:
    """None for a database from the releases that kept logins in it, and sessions still in files."""
    version = db.execute("SELECT max(schema_version) FROM schema_meta").get or 0
    if version > NEWEST_SCHEMA:
        raise Unreadable(
            f"Its schema ({version}) is newer than this trioclaw knows ({NEWEST_SCHEMA}). Upgrade trioclaw."
        )
    if not has_column(db, "session_nodes", "session_key") and has_column(
        db, "auth_profile_store", "store_json"
    ):
        if has_column(db, "transcript_events", "session_id"):
            raise Unreadable("Its schema is too old. Upgrade it with OpenClaw's doctor, and import again.")
        return None
    columns = (
        "event_json, event_zstd" if has_column(db, "transcript_events", "event_zstd") else "event_json, NULL"
    )
    select = f"SELECT {columns} FROM transcript_events WHERE session_id = ? ORDER BY seq"
    windows: dict[str, list[tuple[Transcript, int]]] = {}
    for key, session_id, at, last_seq in db.execute(
        """SELECT session_key, session_id, updated_at,
            (SELECT max(seq) FROM transcript_events WHERE session_id = session_windows.session_id)
        FROM session_windows ORDER BY created_at, rowid"""
    ):
        transcript = Transcript(
            session_id, f"{key} ({session_id})", str(last_seq), partial(_lines, db, select, session_id)
        )
        windows.setdefault(key, []).append((transcript, at))
    by_id = {transcript.session_id: transcript for found in windows.values() for transcript, _ in found}
    found = []
    # Drop two large fields that the import does not use. Ten thousand rows of them would not fit in memory.
    without = "json_remove(entry_json, '$.skillsSnapshot', '$.systemPromptReport')"
    slim = f"iif(json_valid(entry_json), {without}, entry_json)"
    for key, live_id, row in db.execute(
        f"SELECT session_key, current_session_id, {slim} FROM session_nodes ORDER BY 1"
    ):
        earlier = [transcript for transcript, _ in windows.pop(key, []) if transcript.session_id != live_id]
        live = by_id.get(live_id) or Transcript(live_id, key, "", partial(iter, ()))
        if live_id not in by_id:
            notes.problem(key, "Its transcript is missing. It is imported empty.")
        found.append(Found(key, str(row).encode(errors="replace"), [*earlier, live]))
    _note_archives(db, path, notes)
    return found + [unlinked(*window) for left in windows.values() for window in left]


def _logins(db: apsw.Connection) -> Any:
    if has_column(db, "auth_profile_store", "store_json"):
        for (text,) in db.execute("SELECT store_json FROM auth_profile_store WHERE json_valid(store_json)"):
            return json.loads(text)
    return None


def _note_archives(db: apsw.Connection, path: Path, notes: Notes) -> None:
    if has_column(db, "session_transcript_cold_archives", "session_id"):
        for (key,) in db.execute(
            "SELECT session_key FROM session_transcript_cold_archives JOIN session_windows USING (session_id)"
        ):
            notes.problem(
                key, "A transcript of it is in cold storage. Open it in OpenClaw, then import again."
            )
    if has_column(db, "session_transcript_archives", "session_id") and (
        count := db.execute("SELECT count(*) FROM session_transcript_archives").get
    ):
        notes.notice(path, f"{count} archives of removed transcripts are left where they are.")


def has_column(db: apsw.Connection, table: str, column: str) -> bool:
    return bool(db.execute("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", [table, column]).get)


def _lines(db: apsw.Connection, select: str, session_id: str) -> Iterator[bytes]:
    try:
        for text, packed in db.execute(select, [session_id]):
            try:
                yield zstd.decompress(packed or b"") if text is None else text.encode()
            except zstd.ZstdError:
                yield b"damaged"
    except (apsw.Error, UnicodeError) as error:
        raise Unreadable(
            f"Its transcript cannot be read ({type(error).__name__}). It is not imported."
        ) from None
