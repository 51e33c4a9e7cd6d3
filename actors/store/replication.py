"""A store as the cache of a log that is kept elsewhere.

Each transaction's changes to the base tables are appended to the log before it commits, and it notes that entry's
place. `counts` follows by its triggers, and each copy keeps its own search index.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import apsw

from actors.model.cluster import Replica
from actors.model.errors import StateError
from actors.store import archive_files, rows, schema, search
from actors.store.view import StoreView

T = TypeVar("T")
Position = tuple[int, int]
"""An entry's number in the log, and its stamp."""

TABLES = (
    "sessions",
    "generations",
    "entries",
    "side_notes",
    "inputs",
    "notices",
    "overheard",
    "outbox",
    "jobs",
    "job_runs",
    "job_receipts",
    "facts",
    "usage",
    "deletions",
    "set_aside",
    "timers",
    "waits",
    "steps",
    "blobs",
    "files",
)


def logged(db: apsw.Connection, work: Callable[[apsw.Connection], T], replica: Replica) -> T:
    """Run `work` inside a transaction that is open. If this raises, that must be rolled back."""
    with closing(apsw.Session(db, "main")) as session:
        for table in TABLES:
            session.attach(table)
        result = work(db)
        changes = session.patchset()  # A patchset omits old values, so deleted text stays out of the log.
    if changes:
        # A file that has lost its place offers an entry that no log takes.
        position = _position(db)
        seq = position[0] + 1 if position else -1
        _move_to(db, (seq, replica.append(seq, changes)))
    return result


def _position(db: apsw.Connection) -> Position | None:
    return rows.first(rows.read(db, tuple[int, int], "SELECT body FROM facts WHERE name = 'position'"))


def _move_to(db: apsw.Connection, position: Position) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES ('position', ?)", [rows.text(position)])


class StoreCopy(StoreView):
    """A copy of an agent's store, to be brought up to date from its log. Blocking. No host may have it open.

    A host in a cluster keeps its own under `FOLDER` in its state folder.
    """

    FOLDER = "cache"

    def position(self) -> Position | None:
        """The last log entry that the copy holds. None if the copy is missing, unreadable or belongs to no log."""
        with suppress(StateError):
            return self._read(_position)
        return None

    def start_over(self, snapshot: Iterable[bytes], position: Position) -> None:
        """Replace the copy with these parts of a file that `copy_to` wrote."""
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        draft = self.path.with_name("restoring")
        schema.create(draft)
        with draft.open("wb") as file:
            file.writelines(snapshot)
        with closing(apsw.Connection(str(draft))) as db:
            _move_to(db, position)
        draft.rename(self.path)

    def apply(self, log: Iterable[tuple[Position, bytes]]) -> None:
        """Apply log entries. The copy must be in the log's format. Raises `StateError` if an entry does not fit."""
        schema.stored_version(self.path)
        position = None
        try:
            with closing(apsw.Connection(str(self.path))) as db:
                with db:
                    for place, changes in log:
                        apsw.Changeset.apply(changes, db)
                        position = place
                    if position is not None:
                        _move_to(db, position)
                if position is not None:
                    search.forget_deleted(db)
        except apsw.Error as error:
            raise StateError(f"Cannot apply the log to {self.path}: {error}. Check the disk.") from None

    def migrate(self) -> bool:
        """Create or migrate the copy. Returns whether its format changed, which only a new snapshot can carry."""
        older = schema.stored_version(self.path) < len(schema.MIGRATIONS)
        if older:
            if self.position() is not None:  # It stops being a copy of the log, also if this is cut short.
                with closing(apsw.Connection(str(self.path))) as db:
                    db.execute("DELETE FROM facts WHERE name = 'position'")
            schema.close(schema.open_for_writing(self.path))
        return older

    def archives(self) -> list[Path]:
        """The copy's archive files, without those that are still being written."""
        found = (self.archive_path(file.name) for file in archive_files.listed(self.path))
        return [path for path in found if path.suffix != archive_files.UNFINISHED]

    def archive_path(self, name: str) -> Path:
        return archive_files.folder_of(self.path) / Path(name).name

    def remove(self) -> None:
        shutil.rmtree(self.path.parents[1], ignore_errors=True)
