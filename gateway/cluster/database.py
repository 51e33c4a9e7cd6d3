"""The connection to PostgreSQL, and the cluster's tables. Everything here blocks, except `run`."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import trio

import actors
from gateway.config.settings import Settings

try:
    import psycopg
except ImportError:
    raise actors.StateError(
        "A cluster needs the cluster extra. Run: pip install 'trioclaw[cluster]'"
    ) from None

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

FORMAT = b"1"
CONNECT_WITHIN_S = 2

_SCHEMA = """
CREATE TABLE facts (name text PRIMARY KEY, value bytea NOT NULL);

-- One row for each life of a process. Deleting it, which anyone may once it has expired, frees its leases.
CREATE TABLE nodes (
    id text PRIMARY KEY,
    address text NOT NULL,
    roster text NOT NULL,
    expires timestamptz NOT NULL,
    channels text NOT NULL DEFAULT '[]'
);

-- An agent, or a channel's connection. `attempt` orders one owner's appends, of which a lost one may arrive late.
CREATE TABLE leases (
    name text PRIMARY KEY,
    owner text REFERENCES nodes ON DELETE SET NULL,
    epoch bigint NOT NULL DEFAULT 0,
    attempt bigint NOT NULL DEFAULT 0,
    seq bigint NOT NULL DEFAULT 0,
    log_bytes bigint NOT NULL DEFAULT 0
);
CREATE TABLE log (agent text, seq bigint, stamp bigint NOT NULL, changes bytea NOT NULL, PRIMARY KEY (agent, seq));
CREATE TABLE snapshots (
    agent text PRIMARY KEY,
    seq bigint NOT NULL,
    stamp bigint NOT NULL,
    bytes bigint NOT NULL,
    taken timestamptz NOT NULL DEFAULT now()
);

-- The parts of an agent's archive files and, under 'snapshot <id>', of its snapshot.
CREATE TABLE files (agent text, name text, part integer, data bytea NOT NULL, PRIMARY KEY (agent, name, part));
CREATE TABLE origins (agent text PRIMARY KEY, digest text NOT NULL);
"""

# A node that freezes inside a transaction must not keep its locks, and a commit must mean that it is on disk.
_SETTINGS = """
SELECT set_config('search_path', 'trioclaw', false), set_config('idle_in_transaction_session_timeout', %s, false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


class Database:
    def __init__(self, settings: Settings) -> None:
        config = settings.config.cluster
        assert config is not None
        self.lease_s = config.lease_seconds
        self._dsn = settings.secret(config.postgres) or ""
        try:
            psycopg.conninfo.conninfo_to_dict(self._dsn)
        except psycopg.Error:  # Its message may quote the password.
            settings.findings.error(
                "cluster.postgres", "Write it as postgresql://user:password@host/database."
            )
            settings.findings.raise_errors()
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._lock = threading.Lock()
        # A separate limiter, because blocking tools may use up Trio's default threads.
        self._threads = trio.CapacityLimiter(4)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Borrow a connection on which each statement commits by itself. Raises `Unavailable`."""
        db = None
        try:
            with self._lock:
                db = self._idle.pop() if self._idle else None
            db = db or self._connect()
            with self._lock:
                self._busy.add(db)
            yield db
        except psycopg.Error as error:
            self.close()  # If PostgreSQL has restarted, the idle connections are dead too.
            why = actors.one_line(error.diag.message_primary or str(error).partition("\n")[0], 300)
            raise actors.Unavailable(
                f"PostgreSQL cannot be used: {why.rstrip('.')}. Check it and cluster.postgres, then try again."
            ) from None
        finally:
            if db is not None:
                with self._lock:
                    self._busy.discard(db)
                    if db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                        self._idle.append(db)
                    else:
                        db.close()

    async def run(self, work: Callable[..., T], *args: object) -> T:
        """Run `work(connection, *args)` on a thread. Cancellation waits until it ends or `interrupt` fails it."""

        def connected() -> T:
            with self.connection() as db:
                return work(db, *args)

        return await trio.to_thread.run_sync(connected, limiter=self._threads)

    def interrupt(self) -> None:
        """Fail every call under way. A server that hangs would hold its thread for ever."""
        with self._lock:
            for db in self._busy:
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=socket.dup(db.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def prepare(self) -> None:
        """Create the tables if they are not there."""
        with self.connection() as db, db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(hashtext('trioclaw'))")
            if db.execute("SELECT to_regclass('facts')").fetchone() == (None,):
                _create_tables(db)
            if settle_fact(db, "format", FORMAT) != FORMAT:
                raise actors.StateError("A newer trioclaw has written to this PostgreSQL. Upgrade this one.")

    def _connect(self) -> Connection:
        half_lease_ms = round(self.lease_s * 500)
        # A connection that a firewall has dropped must fail, and not hold its Writer for a quarter of an hour.
        tcp_options: dict[str, Any] = {
            "tcp_user_timeout": half_lease_ms,
            "keepalives_idle": 2,
            "keepalives_interval": 1,
            "keepalives_count": 5,
        }
        db = psycopg.connect(self._dsn, autocommit=True, connect_timeout=CONNECT_WITHIN_S, **tcp_options)
        db.execute(_SETTINGS, [str(half_lease_ms)])
        return db


def _create_tables(db: Connection) -> None:
    try:
        # CREATE SCHEMA IF NOT EXISTS needs the right to create one, even if it exists.
        if db.execute("SELECT to_regnamespace('trioclaw')").fetchone() == (None,):
            db.execute("CREATE SCHEMA trioclaw")
        db.execute(_SCHEMA)
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName):
        role = '"{}"'.format(db.info.user.replace('"', '""'))
        raise actors.StateError(
            f"The PostgreSQL role {role} may not create the cluster's tables. Have an administrator run: "
            f"CREATE SCHEMA IF NOT EXISTS trioclaw; ALTER SCHEMA trioclaw OWNER TO {role}"
        ) from None


def fact(db: Connection, name: str) -> bytes:
    row = db.execute("SELECT value FROM facts WHERE name = %s", [name]).fetchone()
    return bytes(row[0]) if row else b""


def settle_fact(db: Connection, name: str, value: bytes) -> bytes:
    """Store `value` unless the fact already has one, and return the value that it has now."""
    db.execute("INSERT INTO facts VALUES (%s, %s) ON CONFLICT DO NOTHING", [name, value])
    return fact(db, name)


def change_fact(db: Connection, name: str, change: Callable[[bytes], bytes]) -> bytes:
    with db.transaction():
        lock = "INSERT INTO facts VALUES (%s, '') ON CONFLICT (name) DO UPDATE SET value = facts.value"
        db.execute(lock, [name])
        value = change(fact(db, name))
        db.execute("UPDATE facts SET value = %s WHERE name = %s", [value, name])
    return value
