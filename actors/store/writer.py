"""The Writer: the only task with a write connection.

Whatever waits when a commit ends becomes the next batch, so one sync serves many sessions. Nothing is
answered before COMMIT returns. What a failure means:

- a full disk, a foreign lock or a log that is away: nothing was written, and the whole batch is refused as retryable;
- an I/O error: the outcome is unknown, so `run` raises and the Agent reopens the store and recovers;
- anything else: each write is tried alone, and only the bad one fails.

The Writer announces each commit and checkpoint, by a message, to the actors that have subscribed to it.

After either of the first two failures, it tries a write of its own now and then. A load balancer sends nothing to a
gateway that is not ready, so no other write might come to show that it is.
"""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_args

import apsw
import trio

from actors.model.change import Change, Checkpointed, Committed
from actors.model.cluster import Replica
from actors.model.errors import Refused, StateError, TrioclawError, Unavailable
from actors.model.outbox import OutboxRow
from actors.model.timers import Timer
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.supervision import report_failure
from actors.runtime.threads import Executor
from actors.store import changes, replication, schema
from actors.store.connections import ConnectionLimit, LazyConnection
from actors.store.inputs import Known

T = TypeVar("T")

BATCH_MAX_CHANGES = 512
BATCH_MAX_BYTES = 4 << 20
TEST_WRITE_EVERY_S = 1
TEST_WRITE_BYTES = 32 << 10

Topic = Literal["changes", "outbox", "timers", "checkpoints"]
"""The first three are the `Committed` messages that hold any of those. The last is each periodic `Checkpointed`."""

log = logging.getLogger("trioclaw")


class StoreBroken(TrioclawError):
    """A write may or may not have happened. Only reopening the store can tell."""


class _Commit:
    __slots__ = ("packed", "reply")

    def __init__(self, change: Change) -> None:
        self.packed = changes.Packed(change)
        self.reply: Reply[Known | None] = Reply()


class _Job(Generic[T]):
    def __init__(
        self,
        work: Callable[[apsw.Connection], T] | None,
        transaction: bool = True,
        then: Callable[[T], None] | None = None,
    ) -> None:
        self.work, self.transaction, self.then = work, transaction, then
        self.reply: Reply[T] = Reply()


class Writer:
    """`note` keeps the Store's own caches in step: it gets each batch before any of it is announced or answered."""

    def __init__(
        self,
        path: Path | None,
        executor: Executor,
        limit: ConnectionLimit,
        replica: Replica | None,
        note: Callable[[list[Change]], None],
    ) -> None:
        self.refusing = False
        """The last write failed for want of room, or for another reason that is not its own."""
        self.sequence = 0
        """Counts transactions and checkpoints, and so says which came first whatever the clocks do."""
        self.wal_pages = 0
        self._path, self._executor, self._note = path, executor, note
        self._subscribers: dict[Topic, list[Mailbox[Any]]] = {topic: [] for topic in get_args(Topic)}
        self._replica = replica
        self._mailbox = Mailbox[_Commit | _Job[Any]]("The store")
        self._connection = LazyConnection(self._connect, None if path is None else limit)
        self._test_at = 0.0

    def subscribe(self, mailbox: Mailbox[Any], topic: Topic) -> None:
        """The mailbox's owner must never wait for long between two receives, since nothing else bounds the mailbox."""
        self._subscribers[topic].append(mailbox)

    def announce(self, message: Committed | Checkpointed) -> None:
        if isinstance(message, Checkpointed):
            self._post("checkpoints", message)
            return
        if message.changes:
            self._post("changes", message)
        if message.outbox:
            self._post("outbox", message)
        if message.timers_set or message.timers_cleared:
            self._post("timers", message)

    def _post(self, topic: Topic, message: Committed | Checkpointed) -> None:
        for mailbox in self._subscribers[topic]:
            mailbox.post(message)

    async def commit(self, change: Change) -> Known | None:
        """Once called, the write happens even if the caller is cancelled."""
        commit = _Commit(change)
        self._mailbox.post(commit)  # Bounded by construction: a session has one write under way.
        return await commit.reply.wait()

    async def execute(
        self,
        work: Callable[[apsw.Connection], T],
        *,
        transaction: bool = True,
        then: Callable[[T], None] | None = None,
    ) -> T:
        """Run `work` between batches, by default in a transaction of its own. It must be short.

        `then` gets its result on the loop, even if the caller has been cancelled.
        """
        job = _Job(work, transaction, then)
        self._mailbox.post(job)
        return await job.reply.wait()

    async def close_files(self) -> None:
        """Close the connection until it is next needed."""
        job = _Job[None](None)
        self._mailbox.post(job)
        await job.reply.wait()

    async def run(self) -> None:
        ahead: _Commit | _Job[Any] | None = None
        try:
            while True:
                testing = self.refusing and self._path is not None
                if testing and trio.current_time() >= self._test_at:
                    await self._test_write()
                wake_at = self._test_at if testing else math.inf
                first = ahead or await self._mailbox.receive(wake_at)
                ahead = None
                if isinstance(first, _Job):
                    await self._do(first)
                elif first is not None:
                    batch, ahead = self._gather(first)
                    await self._write(batch)
        finally:
            if self._path is not None:
                await self.close()

    async def close(self) -> None:
        await self._executor.run(self._connection.close)

    async def _test_write(self) -> None:
        """Find out whether writes work again. No data is at stake, so not even an I/O error restarts the Agent."""
        try:
            await self._transact(_write_and_remove, transaction=False)
            self._takes_writes()
        except StoreBroken:
            await self.close()
        except TrioclawError:
            pass
        self._test_at = trio.current_time() + TEST_WRITE_EVERY_S

    def _takes_writes(self) -> None:
        if self.refusing:
            self.refusing = False
            log.warning("%s takes writes again", self._path)

    def _gather(self, first: _Commit) -> tuple[list[_Commit], _Commit | _Job[Any] | None]:
        """A batch, and the first message that must wait for the next."""
        batch, size, claims = [first], first.packed.size, {first.packed.change.claim}
        while len(batch) < BATCH_MAX_CHANGES and size < BATCH_MAX_BYTES and self._mailbox:
            item = self._mailbox.take()
            if not isinstance(item, _Commit):
                return batch, item
            claim = item.packed.change.claim
            if claim is not None and claim in claims:  # It must find the first claim committed.
                return batch, item
            batch.append(item)
            size += item.packed.size
            claims.add(claim)
        return batch, None

    async def _write(self, batch: list[_Commit]) -> None:
        began = time.perf_counter()
        try:
            results = await self._transact(partial(changes.apply, batch=[item.packed for item in batch]))
        except StoreBroken:
            raise
        except TrioclawError as error:
            for item in batch:
                if len(batch) == 1 or isinstance(error, Unavailable):
                    item.reply.fail(error)
                else:
                    await self._write([item])
            return
        written = [item.packed.change for item, repeat in zip(batch, results, strict=True) if repeat is None]
        if written:
            self._takes_writes()
            self._note(written)
            self.announce(_committed(written, time.perf_counter() - began))
        for item, result in zip(batch, results, strict=True):
            item.reply.set(result)

    async def _do(self, job: _Job[Any]) -> None:
        try:
            result = await (self.close() if job.work is None else self._transact(job.work, job.transaction))
        except (Unavailable, Refused, StateError) as error:
            job.reply.fail(error)
        else:
            if job.then is not None:
                job.then(result)
            job.reply.set(result)

    async def _transact(self, work: Callable[[apsw.Connection], T], transaction: bool = True) -> T:
        self.sequence += 1
        try:
            return await self._executor.run(partial(self._on_thread, work, transaction))
        except apsw.IOError as error:
            self.refusing = True
            raise StoreBroken(f"Writing {self._path} failed: {error}. Check the disk.") from None
        except (apsw.CorruptError, apsw.NotADBError) as error:
            raise schema.unusable(self._path or Path(), error) from None
        except (apsw.FullError, apsw.BusyError, apsw.CantOpenError, apsw.ReadOnlyError, OSError) as error:
            cure = (
                "Stop the program that is writing to it"
                if isinstance(error, apsw.BusyError)
                else "Free disk space and check its permissions"
            )
            if not self.refusing:
                self.refusing, self._test_at = True, trio.current_time() + TEST_WRITE_EVERY_S
                log.error("Cannot write %s: %s. %s; input is refused until then.", self._path, error, cure)
            raise Unavailable(f"The store cannot be written: {error}. {cure}, then try again.") from None
        except TrioclawError:
            raise
        except Exception as error:
            if isinstance(error, apsw.ConstraintError) and "sessions.label" in str(error):
                raise Refused("That label is already in use. Choose another.") from None
            report_failure(f"A write to {self._path}", error)
            raise StateError("The store rejected a write. See the gateway's log.") from error

    def _note_wal(self, db: apsw.Connection, name: str, pages: int) -> int:
        self.wal_pages = pages
        return apsw.SQLITE_OK

    def _connect(self) -> apsw.Connection:
        db = schema.open_for_writing(self._path)
        db.set_wal_hook(self._note_wal)  # This also turns SQLite's own checkpoints off.
        if self._replica is not None:
            db.pragma("synchronous", "NORMAL")  # The log is what is durable. This keeps the cache whole.
        return db

    def _on_thread(self, work: Callable[[apsw.Connection], T], transaction: bool) -> T:
        with self._connection.use() as db:
            if not transaction:
                return work(db)
            db.execute("BEGIN IMMEDIATE")
            try:
                result = work(db) if self._replica is None else replication.logged(db, work, self._replica)
                db.execute("COMMIT")
            except BaseException:
                if db.in_transaction:  # A full disk has rolled it back already.
                    db.execute("ROLLBACK")
                raise
            return result


def _committed(batch: list[Change], seconds: float) -> Committed:
    outbox: list[OutboxRow] = []
    timers_set: list[Timer] = []
    timers_cleared: list[Timer] = []
    for change in batch:
        outbox += change.outbox
        timers_set += change.timers_set
        timers_cleared += change.timers_cleared
    return Committed(batch, outbox, timers_set, timers_cleared, seconds)


def _write_and_remove(db: apsw.Connection) -> None:
    """A write that changes nothing. It uses `counts`, because that table is left out of a cluster's log."""
    db.execute("INSERT OR REPLACE INTO counts VALUES ('test', zeroblob(?))", [TEST_WRITE_BYTES])
    db.execute("DELETE FROM counts WHERE name = 'test'")
