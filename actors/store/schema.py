"""The schema, its migrations, and opening a database.

Every table has a primary key. Columns beside a JSON `body` repeat what an index needs. `counts` and the
search index can be derived from the other tables.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import apsw

from actors.model.errors import StateError, StoreAway, StoreDamaged

APPLICATION_ID = 0x54434C57  # "TCLW"
BUSY_TIMEOUT_MS = 2000
WAL_KEPT_BYTES = 8 << 20
MEMORY_MAX_BYTES = 512 << 20
SMALLEST_BYTES = 512
"""A database gets its first page before its WAL, so a smaller file beside a WAL has been emptied."""

SEARCH_INDEX = """
CREATE VIRTUAL TABLE search USING fts5(
    text, scope, content='', contentless_delete=1, tokenize='unicode61 remove_diacritics 2'
);
"""

_VERSION_1 = """
CREATE TABLE sessions (
    key TEXT PRIMARY KEY NOT NULL,
    updated_at INTEGER NOT NULL,
    archived INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    label TEXT,
    parent_key TEXT,
    root_key TEXT,
    kind TEXT NOT NULL,
    hold TEXT NOT NULL,
    active_at INTEGER NOT NULL,
    archive_reason TEXT,
    bound INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX sessions_recent ON sessions (archived, updated_at);
CREATE UNIQUE INDEX sessions_label ON sessions (label) WHERE label IS NOT NULL;
CREATE INDEX sessions_pinned ON sessions (archived, updated_at) WHERE pinned;
CREATE INDEX sessions_parent ON sessions (parent_key, archived, updated_at) WHERE parent_key IS NOT NULL;
CREATE INDEX sessions_root ON sessions (root_key) WHERE root_key IS NOT NULL;
CREATE INDEX sessions_bound ON sessions (updated_at) WHERE bound;
CREATE INDEX sessions_by_age ON sessions (kind, updated_at) WHERE NOT archived AND hold = '';
CREATE INDEX sessions_by_activity ON sessions (kind, active_at) WHERE NOT archived AND hold = '';
CREATE INDEX sessions_capped ON sessions (active_at) WHERE archive_reason = 'active-session-cap';

CREATE TABLE counts (name TEXT PRIMARY KEY NOT NULL, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO counts VALUES ('archived=0', 0), ('archived=1', 0), ('indexed', 0);
CREATE TRIGGER session_added AFTER INSERT ON sessions BEGIN
    UPDATE counts SET value = value + 1 WHERE name = 'archived=' || new.archived;
END;
CREATE TRIGGER session_removed AFTER DELETE ON sessions BEGIN
    UPDATE counts SET value = value - 1 WHERE name = 'archived=' || old.archived;
END;
CREATE TRIGGER session_moved AFTER UPDATE OF archived ON sessions WHEN old.archived != new.archived BEGIN
    UPDATE counts SET value = value - 1 WHERE name = 'archived=' || old.archived;
    UPDATE counts SET value = value + 1 WHERE name = 'archived=' || new.archived;
END;

-- A generation with no key is deleted, and its entries are being removed a slice at a time.
CREATE TABLE generations (
    session_id TEXT PRIMARY KEY NOT NULL,
    key TEXT,
    ended_at INTEGER,
    body TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX generations_key ON generations (key);
CREATE INDEX generations_ended ON generations (ended_at) WHERE ended_at IS NOT NULL;

-- AUTOINCREMENT: the search index remembers the last id that it has seen.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (session_id, seq)
);

-- `body` is the Input while ended_at is NULL, and the Outcome afterwards.
CREATE TABLE inputs (
    run_id TEXT PRIMARY KEY NOT NULL,
    key TEXT NOT NULL,
    digest TEXT NOT NULL,
    ended_at INTEGER,
    body TEXT NOT NULL
);
CREATE INDEX inputs_open ON inputs (key) WHERE ended_at IS NULL;
CREATE INDEX inputs_ended ON inputs (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE notices (
    key TEXT NOT NULL,
    topic TEXT NOT NULL,
    text TEXT NOT NULL,
    at INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (key, topic)
) WITHOUT ROWID;

CREATE TABLE outbox (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    lane TEXT,
    body TEXT NOT NULL
);
CREATE INDEX outbox_lane ON outbox (lane, position);

CREATE TABLE jobs (id TEXT PRIMARY KEY NOT NULL, next_at INTEGER, body TEXT NOT NULL);
CREATE INDEX jobs_due ON jobs (next_at);
CREATE TABLE job_runs (
    run_id TEXT PRIMARY KEY NOT NULL,
    job_id TEXT NOT NULL,
    slot INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX job_runs_job ON job_runs (job_id, slot);

CREATE TABLE facts (name TEXT PRIMARY KEY NOT NULL, body TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE usage (day INTEGER PRIMARY KEY, tokens INTEGER NOT NULL);
"""

# A turn's wait for its model, and its deadline, are new fields in the body of its session.
_VERSION_2 = """
CREATE TABLE deletions (
    session_id TEXT PRIMARY KEY NOT NULL,
    key TEXT NOT NULL,
    at INTEGER NOT NULL,
    reason TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX deletions_at ON deletions (at);

CREATE TABLE set_aside (
    source TEXT NOT NULL,
    id TEXT NOT NULL,
    key TEXT,
    at INTEGER NOT NULL,
    fault TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (source, id)
) WITHOUT ROWID;

-- STRICT, so that no row of it can be unreadable. The agent's own timers have an empty key.
CREATE TABLE timers (
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    length_ms INTEGER,
    PRIMARY KEY (key, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX timers_due ON timers (length_ms, due_at);
INSERT INTO timers
SELECT '', 'jobs', CAST(next_at AS INTEGER), NULL FROM jobs WHERE next_at IS NOT NULL ORDER BY next_at LIMIT 1;

-- `parked` marks the open inputs of a parked session, so that a start need not look at them.
ALTER TABLE inputs ADD COLUMN parked INTEGER NOT NULL DEFAULT 0;
DROP INDEX inputs_open;
CREATE INDEX inputs_open ON inputs (parked, key) WHERE ended_at IS NULL;

CREATE TABLE waits (
    run_id TEXT NOT NULL,
    id TEXT NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    open_since INTEGER,
    retired_at INTEGER,
    body TEXT NOT NULL,
    PRIMARY KEY (run_id, id)
);
CREATE INDEX waits_key ON waits (key, retired_at);
CREATE INDEX waits_open ON waits (open_since, kind) WHERE open_since IS NOT NULL;
CREATE INDEX waits_open_id ON waits (id) WHERE open_since IS NOT NULL;
CREATE INDEX waits_retired ON waits (retired_at) WHERE retired_at IS NOT NULL;

CREATE TABLE steps (
    call_id TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    state TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (call_id, name)
) STRICT;
CREATE INDEX steps_key ON steps (key);

-- A file's owner is a generation, or else an outbox row, and then its seq is 0.
CREATE TABLE blobs (id TEXT PRIMARY KEY NOT NULL, data BLOB NOT NULL) STRICT;
CREATE TABLE files (
    owner TEXT NOT NULL,
    blob TEXT NOT NULL,
    name TEXT NOT NULL,
    media_type TEXT NOT NULL,
    size INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    at INTEGER NOT NULL,
    chat TEXT NOT NULL,
    person TEXT NOT NULL,
    PRIMARY KEY (owner, blob, name, chat)
) STRICT, WITHOUT ROWID;
CREATE INDEX files_blob ON files (blob);

-- What a chat has said that wants no answer. `key` may name a session that does not exist yet.
CREATE TABLE overheard (
    position INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    chat TEXT NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX overheard_chat ON overheard (key, chat, id);

-- What people see beside a transcript: chat commands, and messages that ended before their turn.
CREATE TABLE side_notes (
    position INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    after_seq INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX side_notes_place ON side_notes (session_id, after_seq);

-- The runs that have yet to be weighed for an alert. It tests text, so that a damaged body cannot fail a write.
CREATE INDEX job_runs_watched ON job_runs (slot) WHERE instr(body, '"watched":true');

-- An exhausted session may have neither an actor nor an open input, so nothing else would find it.
CREATE INDEX sessions_exhausted ON sessions (archived, updated_at) WHERE instr(body, '"exhausted":"');

-- Digests of the keys under which jobs were added, changed or started. They outlive the jobs.
CREATE TABLE job_receipts (position INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE) STRICT;

-- The columns after `model` are the fields of Spending. Format 1 knew only a day's tokens, which become one call.
ALTER TABLE usage RENAME TO usage_1;
CREATE TABLE usage (
    key TEXT NOT NULL,
    day INTEGER NOT NULL,
    model TEXT NOT NULL,
    calls INTEGER NOT NULL,
    tokens INTEGER NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    cache_written INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    unpriced INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    known_cost REAL NOT NULL,
    input_cost REAL NOT NULL,
    output_cost REAL NOT NULL,
    cached_cost REAL NOT NULL,
    cache_written_cost REAL NOT NULL,
    PRIMARY KEY (key, day, model)
) WITHOUT ROWID;
INSERT INTO usage SELECT '', day, '', 1, tokens, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0 FROM usage_1;
DROP TABLE usage_1;
"""

MIGRATIONS: Sequence[str] = (_VERSION_1 + SEARCH_INDEX, _VERSION_2)
"""Script n takes a database from version n to n + 1. A released one never changes."""


def store_path(state_dir: Path, agent: str) -> Path:
    return state_dir / "agents" / agent / "agent" / "openclaw-agent.sqlite"


def stored_version(path: Path) -> int:
    """The schema's version, 0 if there is none yet. Raises `StateError` for a file that is not ours to write.

    It looks through a read-only connection, since even closing another kind may checkpoint the file.
    """
    _refuse_emptied(path)
    if not path.exists():
        return 0
    try:
        db = apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)
        try:
            db.set_busy_timeout(BUSY_TIMEOUT_MS)
            # One statement, since the Writer may be making the store just now.
            owner, version, empty = db.execute(
                "SELECT application_id, user_version, NOT EXISTS (SELECT * FROM sqlite_schema) "
                "FROM pragma_application_id, pragma_user_version"
            ).get
        finally:
            db.close()
    except apsw.Error as error:
        raise unusable(path, error) from None
    if owner != APPLICATION_ID and not empty:
        raise StateError(
            f"{path} was not written by trioclaw, and is left untouched. If it is OpenClaw's, import it "
            f"with: TRIOCLAW_STATE_DIR=<a new folder> trioclaw import {path.parents[3]}"
        )
    if version > len(MIGRATIONS):
        raise StateError(
            f"{path} is from a newer trioclaw (format {version}; this one knows {len(MIGRATIONS)}), and is left "
            "untouched. Upgrade with: pip install --upgrade <the source that you installed trioclaw from>"
        )
    return int(version)


def unusable(path: Path, error: apsw.Error) -> StoreAway:
    if isinstance(error, apsw.CorruptError | apsw.NotADBError):
        return StoreDamaged(f"Cannot read {path}: {error}. Restore it from a backup.")
    return StoreAway(f"Cannot read {path}: {error}. Check its permissions and the disk, then try again.")


def _refuse_emptied(path: Path) -> None:
    """SQLite would take the file for a new one, and delete the WAL, which holds the latest messages."""
    if file_bytes(Path(f"{path}-wal")) and file_bytes(path) < SMALLEST_BYTES:
        raise StoreDamaged(
            f"{path} is empty or missing, though its WAL holds data. Both are left untouched. Restore it from a "
            f"backup, or move {path.parent} away to start afresh."
        )


def file_bytes(path: Path) -> int:
    """The file's size, or 0 if there is no such file."""
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def open_for_writing(path: Path | None) -> apsw.Connection:
    """Open the database at `path`, or a new one in memory, and bring it to the newest version."""
    version = 0
    if path is not None:
        version = stored_version(path)
        if not path.exists():
            create(path)
    db = apsw.Connection(":memory:" if path is None else str(path))
    try:
        db.set_busy_timeout(BUSY_TIMEOUT_MS)
        if version == 0:
            db.pragma("auto_vacuum", "INCREMENTAL")  # Silently ignored once the journal mode is WAL.
        db.pragma("journal_mode", "WAL")
        db.pragma("synchronous", "FULL")
        db.pragma("fullfsync", True)  # On macOS a plain fsync stops at the drive's cache.
        db.pragma("temp_store", "MEMORY")
        if path is None:
            db.pragma("max_page_count", MEMORY_MAX_BYTES // db.pragma("page_size"))
        db.pragma("journal_size_limit", WAL_KEPT_BYTES)
        if version < len(MIGRATIONS):
            with db:  # All at once, so that a reader never finds a new store in an older format.
                for script in MIGRATIONS[version:]:
                    db.execute(script).fetchall()
                db.pragma("application_id", APPLICATION_ID)
                db.pragma("user_version", len(MIGRATIONS))
    except BaseException:
        db.close()
        raise
    return db


def open_for_reading(path: Path, flags: int = apsw.SQLITE_OPEN_READWRITE) -> apsw.Connection:
    """By default the connection may tidy the WAL away if it is the last to close. It changes no row."""
    db = apsw.Connection(str(path), flags)
    db.set_busy_timeout(BUSY_TIMEOUT_MS)
    db.pragma("query_only", True)
    db.pragma("temp_store", "MEMORY")
    return db


def sync_wal(path: Path) -> None:
    """A commit that was killed before its sync is visible and not durable.

    Its message's repeat would be acknowledged, and then lost to a power cut. A write would sync it too, but not on a
    full disk. SQLite holds no lock on the WAL, so it may be opened as a plain file.
    """
    with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal:
        os.fsync(wal.fileno())


def close(db: apsw.Connection) -> None:
    """Closing tries a last checkpoint. If that fails, as on a full disk, the WAL stays and nothing is lost."""
    with suppress(apsw.Error):
        db.close(True)


def create(path: Path) -> None:
    for folder in reversed(path.parents[:3]):
        folder.mkdir(0o700, exist_ok=True)
    path.touch(0o600)
    for folder in path.parents[:4]:  # SQLite syncs the folder that holds its WAL, but not those above it.
        sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable. Blocking."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
