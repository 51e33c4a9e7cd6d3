"""An agent's history in PostgreSQL: a snapshot of its store, the log since then, and its archive files. Blocking.

Every write is fenced: it takes effect only if, in its own transaction, the lease still has the writer's epoch.
"""

import hashlib
import itertools
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import apsw

import actors
from gateway.cluster.database import Connection, Database
from gateway.files import write_private

PART_BYTES = 1 << 20
LOG_ABOVE_BYTES = 16 << 20
"""A snapshot is due once the log is larger than both this and the last snapshot, or a day old."""

_SCRATCH = "snapshot-"
_APPEND = """
WITH fence AS (
    UPDATE leases SET seq = %(seq)s, attempt = %(attempt)s, log_bytes = log_bytes + %(size)s
    WHERE name = %(agent)s AND epoch = %(epoch)s AND owner IS NOT NULL AND attempt < %(attempt)s
        AND seq BETWEEN %(seq)s - 1 AND %(seq)s
    RETURNING name
)
INSERT INTO log SELECT name, %(seq)s, %(stamp)s, %(changes)b FROM fence
ON CONFLICT (agent, seq) DO UPDATE SET stamp = excluded.stamp, changes = excluded.changes
"""


class History(actors.ErasableReplica):
    """An agent's history, as written by the node that holds its lease in `epoch`. `copy` is that node's cache."""

    def __init__(self, database: Database, agent: str, epoch: int, copy: actors.StoreCopy) -> None:
        self._database, self._agent, self._epoch, self._copy = database, agent, epoch, copy
        self._attempt = 0
        self._snapshotting = threading.Lock()
        """Without it, an older snapshot could replace a newer one whose log is already trimmed."""
        self.deposed = False

    def append(self, seq: int, changes: bytes) -> int:
        self._attempt += 1
        stamp = secrets.randbits(62)
        entry = {"seq": seq, "stamp": stamp, "changes": changes, "size": len(changes)}
        fence = {"agent": self._agent, "epoch": self._epoch, "attempt": self._attempt}
        with self._database.connection() as db:
            if db.execute(_APPEND, entry | fence, prepare=True).rowcount != 1:
                raise self._depose()
        return stamp

    def keep_files(self, paths: list[Path]) -> None:
        with self._fenced() as db:
            for path in paths:
                _upload(db, self._agent, path.name, path)

    def drop_files(self, names: list[str]) -> None:
        with self._fenced() as db:
            db.execute("DELETE FROM files WHERE agent = %s AND name = ANY(%s)", [self._agent, names])

    def fetch_files(self) -> None:
        fetch_files(self._database, self._agent, self._copy)

    def restore(self) -> None:
        """Bring the cache to the end of the log, and migrate it to the current format."""
        for left in self._copy.path.parent.glob(f"{_SCRATCH}*"):
            shutil.rmtree(left)
        restore(self._database, self._agent, self._copy)
        position = self._copy.position()
        written = position is not None and position[0] > 0
        if self._copy.migrate():  # This is also true for a new agent, whose store it creates.
            with _copied(self._copy) as snapshot, self._fenced() as db:
                _start_from(db, self._agent, snapshot.path, written=written)
            restore(self._database, self._agent, self._copy)

    def snapshot_is_due(self, db: Connection) -> bool:
        select = """
        SELECT log_bytes > greatest(%s, bytes) OR (log_bytes > 0 AND taken < now() - interval '1 day')
        FROM leases JOIN snapshots ON name = agent WHERE name = %s
        """
        return db.execute(select, [LOG_ABOVE_BYTES, self._agent]).fetchone() == (True,)

    def snapshot(self) -> None:
        """Replace the snapshot with a copy of the cache, and trim the log. Appends can go on meanwhile."""
        with self._snapshotting, _copied(self._copy) as snapshot, self._fenced() as db:
            if position := snapshot.position():
                _replace_snapshot(db, self._agent, snapshot.path, *position)

    @contextmanager
    def _fenced(self) -> Iterator[Connection]:
        """A transaction that commits only if the lease still has our epoch.

        The check comes last, so that its row lock holds up no append while a file is sent.
        """
        with self._database.connection() as db, db.transaction():
            yield db
            fence = "SELECT FROM leases WHERE name = %s AND epoch = %s AND owner IS NOT NULL FOR UPDATE"
            if db.execute(fence, [self._agent, self._epoch]).rowcount != 1:
                raise self._depose()

    def _depose(self) -> actors.Unavailable:
        self.deposed = True
        return actors.Unavailable(f"The agent {self._agent} is moving to another node. Try again shortly.")


def restore(database: Database, agent: str, copy: actors.StoreCopy) -> None:
    """Bring `copy` to the end of the log. Its missing archive files are left to `fetch_files`."""
    position = copy.position()
    with _explaining_disk_errors(copy), database.connection() as db, db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        # A long timeout is safe here, because this transaction locks no row.
        db.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        base = db.execute("SELECT seq, stamp FROM snapshots WHERE agent = %s", [agent]).fetchone()
        if base is None:
            copy.remove()
            return
        known = "SELECT FROM log WHERE agent = %s AND seq = %s AND stamp = %s"
        if position is None or not (position == base or db.execute(known, [agent, *position]).rowcount):
            position = base
            copy.start_over(_download(db, agent, _snapshot_name(base[1])), position)
        with db.cursor("log", binary=True) as log:
            select = "SELECT seq, stamp, changes FROM log WHERE agent = %s AND seq > %s ORDER BY seq"
            log.execute(select, [agent, position[0]])
            copy.apply(((seq, stamp), changes) for seq, stamp, changes in log)
        for path in set(copy.archives()) - set(map(copy.archive_path, _file_names(db, agent))):
            path.unlink()


def fetch_files(database: Database, agent: str, copy: actors.StoreCopy, most: int | None = None) -> bool:
    """Get up to `most` of the archive files that `copy` lacks. Returns whether it lacks more."""
    with _explaining_disk_errors(copy), database.connection() as db:
        missing = [name for name in _file_names(db, agent) if not copy.archive_path(name).exists()]
        for name in missing[:most]:
            # One transaction reads all the parts, so a file that is dropped meanwhile cannot arrive in half.
            with db.transaction():
                db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                data = b"".join(_download(db, agent, name))
            if data:
                copy.archive_path(name).parent.mkdir(0o700, exist_ok=True)
                write_private(copy.archive_path(name), data)
                stored = "SELECT FROM files WHERE agent = %s AND name = %s AND part = 0"
                if not db.execute(stored, [agent, name]).rowcount:  # It was erased while it was on its way.
                    copy.archive_path(name).unlink(missing_ok=True)
    return len(missing) > len(missing[:most])


def agents_with_history(database: Database) -> set[str]:
    """Those for which `join` would refuse a store."""
    with database.connection() as db:
        return {name for (name,) in db.execute("SELECT name FROM leases WHERE seq > 0")}


def join(database: Database, agent: str, store: actors.StoreCopy) -> None:
    """Make a plain store the agent's history. Harmless to repeat. Raises `StateError` if the agent has another."""
    with _copied(store) as snapshot:
        with snapshot.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        _join(database, agent, store, snapshot.path, digest)


def _join(database: Database, agent: str, store: actors.StoreCopy, snapshot: Path, digest: str) -> None:
    with database.connection() as db, db.transaction():
        if db.execute("SELECT FROM origins WHERE agent = %s AND digest = %s", [agent, digest]).rowcount:
            return
        db.execute("INSERT INTO leases (name) VALUES (%s) ON CONFLICT DO NOTHING", [agent])
        depose = "UPDATE leases SET owner = NULL, epoch = epoch + 1 WHERE name = %s AND seq = 0"
        if db.execute(depose, [agent]).rowcount != 1:
            raise actors.StateError(
                f"The cluster has a history of the agent {agent}, and {store.path} is another. Move "
                f"{store.path.parents[1]} away, or give it and its agent a new id."
            )
        db.execute("INSERT INTO origins VALUES (%s, %s)", [agent, digest])
        for path in store.archives():
            _upload(db, agent, path.name, path)
        _start_from(db, agent, snapshot, written=True)


def export(database: Database, agent: str, state_dir: Path, *, files: bool = True) -> actors.StoreCopy:
    """Write the agent's current state as a plain store in `state_dir`."""
    copy = actors.StoreCopy(state_dir, agent)
    try:
        restore(database, agent, copy)
        if files:
            fetch_files(database, agent, copy)
    except BaseException:
        copy.remove()  # A partial export could be mistaken for a complete one.
        raise
    return copy


def take_out(database: Database, agent: str, state_dir: Path) -> None:
    """Export the agent, and remove it from the cluster if no node has run it meanwhile."""
    idle = (
        "FROM leases WHERE name = %s AND NOT EXISTS (SELECT FROM nodes WHERE id = owner AND expires > now())"
    )
    with database.connection() as db:
        if before := db.execute(f"SELECT epoch, seq {idle}", [agent]).fetchone():
            copy = export(database, agent, state_dir)
            os.sync()
            with db.transaction():
                # The row stays, so that no earlier owner's epoch can come round again.
                if db.execute(f"SELECT epoch, seq {idle} FOR UPDATE", [agent]).fetchone() == before:
                    clear = "UPDATE leases SET owner = NULL, epoch = epoch + 1, seq = 0, log_bytes = 0 WHERE name = %s"
                    db.execute(clear, [agent])
                    for table in ("log", "snapshots", "files", "origins"):
                        db.execute(f"DELETE FROM {table} WHERE agent = %s", [agent])
                    return
            copy.remove()
    raise actors.Refused(f"A node runs the agent {agent}. Remove it from every node's config, or stop them.")


def _start_from(db: Connection, agent: str, snapshot: Path, *, written: bool) -> None:
    """Store a snapshot that does not follow from the log. An agent stays at entry 0 until it has been written to."""
    ((seq,),) = db.execute(
        "UPDATE leases SET seq = seq + %s WHERE name = %s RETURNING seq", [int(written), agent]
    )
    _replace_snapshot(db, agent, snapshot, seq, secrets.randbits(62))


def _replace_snapshot(db: Connection, agent: str, path: Path, seq: int, stamp: int) -> None:
    name = _snapshot_name(stamp)
    _upload(db, agent, name, path)
    db.execute("DELETE FROM files WHERE agent = %s AND name LIKE 'snapshot %%' AND name != %s", [agent, name])
    db.execute("DELETE FROM snapshots WHERE agent = %s", [agent])
    db.execute("INSERT INTO snapshots VALUES (%s, %s, %s, %s)", [agent, seq, stamp, path.stat().st_size])
    db.execute("DELETE FROM log WHERE agent = %s AND seq <= %s", [agent, seq])
    left = "SELECT coalesce(sum(length(changes)), 0) FROM log WHERE agent = name"
    db.execute(f"UPDATE leases SET log_bytes = ({left}) WHERE name = %s", [agent])


@contextmanager
def _copied(store: actors.StoreCopy) -> Iterator[actors.StoreCopy]:
    """A temporary copy of `store`. It is made beside the store, since /tmp may be small, or in memory."""
    with (
        _explaining_disk_errors(store),
        tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=store.path.parent) as folder,
    ):
        snapshot = actors.StoreCopy(Path(folder), "copy")
        snapshot.path.parent.mkdir(parents=True)
        store.copy_to(snapshot.path)
        yield snapshot


def _snapshot_name(stamp: int) -> str:
    return f"snapshot {stamp}"


def _file_names(db: Connection, agent: str) -> list[str]:
    select = "SELECT name FROM files WHERE agent = %s AND part = 0 AND name NOT LIKE 'snapshot %%'"
    return [name for (name,) in db.execute(select, [agent])]


def _upload(db: Connection, agent: str, name: str, path: Path) -> None:
    db.execute("DELETE FROM files WHERE agent = %s AND name = %s", [agent, name])
    with path.open("rb") as file:
        for part, data in enumerate(iter(partial(file.read, PART_BYTES), b"")):
            db.execute("INSERT INTO files VALUES (%s, %s, %s, %b)", [agent, name, part, data])


def _download(db: Connection, agent: str, name: str) -> Iterator[bytes]:
    """Yield a file's parts, one query each. A streamed query, if abandoned, would keep the connection locked."""
    select = "SELECT data FROM files WHERE agent = %s AND name = %s AND part = %s"
    for part in itertools.count():
        if (row := db.execute(select, [agent, name, part], binary=True).fetchone()) is None:
            return
        yield row[0]


@contextmanager
def _explaining_disk_errors(copy: actors.StoreCopy) -> Iterator[None]:
    try:
        yield
    except (OSError, apsw.Error) as error:
        raise actors.StateError(
            f"Cannot write beside {copy.path}: {error}. Check the free disk space and the permissions."
        ) from None
