"""One store: its Writer and Readers, and the few facts that are kept in memory beside them.

With no path it lives in memory, and its reads go through the Writer's connection.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
import trio

from actors.core.maintenance.revision import Revision
from actors.model.backlog import Backlog
from actors.model.change import Change, Committed
from actors.model.cluster import Replica
from actors.model.dates import DAY_MS, WallClock
from actors.model.errors import StoreDamaged, TrioclawError, Unavailable
from actors.model.inputs import Input
from actors.model.listing import SessionFilter
from actors.model.records import StoredWait
from actors.model.session import Notice, SessionRow
from actors.model.spending import Spending
from actors.model.timers import Timer
from actors.model.transcript import Entry
from actors.runtime.batcher import Batcher
from actors.runtime.threads import Executor
from actors.store import (
    backlog,
    entries,
    inputs,
    notices,
    overheard,
    schema,
    search,
    sessions,
    timers,
    usage,
    waits,
)
from actors.store.checkpoints import Checkpointer
from actors.store.connections import ConnectionLimit
from actors.store.readers import Readers
from actors.store.repair import Repair
from actors.store.rows import Unreadable
from actors.store.writer import Writer

T = TypeVar("T")
Q = TypeVar("Q")

CLOSE_IDLE_AFTER_S = 60
INDEX_AFTER_ENTRIES = 256

log = logging.getLogger("trioclaw")


class Store:
    """A new one is made each time that an Agent starts."""

    def __init__(
        self,
        path: Path | None,
        writing: Executor,
        reading: Executor,
        limit: ConnectionLimit,
        clock: WallClock,
        replica: Replica | None = None,
    ) -> None:
        self.path, self.replica = path, replica
        self.exists = False
        """Whether there is a database yet."""
        self.last_write = 0
        """The Writer's sequence at the last batch of changes."""
        self.reading = reading
        self.writer = Writer(path, writing, limit, replica, self._note)
        self.readers = None if path is None else Readers(path, reading, limit)
        self.checkpoints = Checkpointer(path, self.writer, self.readers) if path and self.readers else None
        self.damage = ""
        """Set once a read or a write has met corruption."""
        self.parked = 0
        """How many sessions are parked."""
        self._revisions: list[Revision] = []
        self._repair = Repair(path, clock, partial(self._read, "repair"), self._write)
        self._loads = Batcher(partial(self._read_many, "load sessions", _load), 256)
        self._contexts = Batcher(partial(self._read_many, "load contexts", entries.contexts), 32)
        self._used = trio.Event()
        self._noticed: set[str] = set()
        self._overhearing: set[str] = set()
        self._spent = (0, Spending())
        self._unindexed = 0
        self._indexed_to = -1
        self._last_writer = ("", 0)
        """The key of the last session written, and the Writer's sequence at the last write to any other session."""
        self._index_wanted = trio.Event()
        self._held: dict[str, trio.Event] = {}
        self._writes = 0
        self._backlog = (-1, Backlog())
        """The backlog as it was last read, and `_writes` when that read began."""
        self.listed: dict[SessionFilter, tuple[int, int]] = {}
        """For a few filters, the time of the newest session that fits and how many fit. Each write clears this."""

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                for task in (self.writer.run, self._loads.run, self._contexts.run, self._index_in_background):
                    nursery.start_soon(task)
                if self.checkpoints is not None:
                    nursery.start_soon(self.checkpoints.run)
                    await self._close_when_idle()
        finally:
            if self.readers is not None:
                await self.readers.close()

    async def survey(self, day: int) -> list[str]:
        """Migrate if need be, and return the keys of the sessions with unfinished work."""
        assert self.path is not None
        version = await self.reading.run(partial(schema.stored_version, self.path))
        self.exists = version > 0
        if not self.exists:
            if await self.reading.run(self.path.exists):
                log.warning(
                    "%s is empty. If it had sessions, stop the gateway and restore a backup.", self.path
                )
            return []
        await self.reading.run(partial(schema.sync_wal, self.path))
        if version < len(schema.MIGRATIONS):
            await self.write(lambda _: None)

        def read(db: apsw.Connection) -> tuple[list[str], int, list[str], list[str], Spending]:
            busy, parked = inputs.keys_to_resume(db), inputs.count_parked(db)
            return busy, parked, notices.keys(db), overheard.keys(db), usage.on_day(db, day)

        busy, self.parked, noticed, overhearing, spent = await self.read("survey", read)
        self._overhearing = set(overhearing)
        self._noticed, self._spent = set(noticed), (day, spent)
        return busy

    async def commit(self, change: Change) -> inputs.Known | None:
        return await self._repairing(partial(self.writer.commit, change))

    async def write(self, work: Callable[[apsw.Connection], T]) -> T:
        return await self._repairing(partial(self._write, work))

    async def write_and_announce(self, work: Callable[[apsw.Connection], Committed]) -> Committed:
        """The Writer announces what `work` returns once it is committed, even if the caller has been cancelled."""
        return await self._repairing(partial(self._write, work, self.writer.announce))

    @contextmanager
    def revision(self) -> Iterator[Revision]:
        """Open it before reading a plan. It notes every commit for as long as the block lasts."""
        revision = Revision()
        self._revisions.append(revision)
        try:
            yield revision
        finally:
            self._revisions.remove(revision)

    async def write_at(
        self, revision: Revision, keys: list[str], work: Callable[[apsw.Connection], T]
    ) -> T | None:
        """Have the Writer apply a plan for these sessions. Returns None, and writes nothing, if the plan is stale."""

        def unless_stale(db: apsw.Connection) -> T | None:
            # A revision moves only between the Writer's transactions, so this answer holds throughout this one.
            return work(db) if revision.moved_at(keys) is None else None

        return await self.write(unless_stale)

    async def read(self, operation: str, work: Callable[[apsw.Connection], T]) -> T:
        return await self._repairing(partial(self._read, operation, work))

    async def _repairing(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except StoreDamaged as error:
            if not self.damage and self.exists:
                log.error("%s", error)
            self.damage = str(error)
            raise
        except Unreadable:
            return await self._repair.then_retry(attempt)

    async def _write(
        self, work: Callable[[apsw.Connection], T], then: Callable[[T], None] = lambda _: None
    ) -> T:
        def follow(result: T) -> None:
            self._wrote()
            then(result)

        return await self.writer.execute(work, then=follow)

    async def _read(self, operation: str, work: Callable[[apsw.Connection], T]) -> T:
        self._used.set()
        if self.readers is None:
            return await self.writer.execute(work)
        return await self.readers.read(operation, work)

    async def load(self, key: str) -> "Loaded":
        while (held := self._held.get(key)) is not None:
            await held.wait()
        return await self._loads.ask(key)

    @contextmanager
    def holding(self, keys: list[str]) -> Iterator[None]:
        """Keep these sessions, which have no actor, from loading while their rows are changed."""
        released = trio.Event()
        self._held.update(dict.fromkeys(keys, released))
        try:
            yield
        finally:
            for key in keys:
                del self._held[key]
            released.set()

    async def context(self, row: SessionRow) -> list[Entry]:
        return await self._contexts.ask((row.session_id, row.context_from, row.last_seq))

    async def notices(self, key: str) -> list[Notice]:
        """The system events that wait for the session. This costs no read for a session that has none."""
        if key not in self._noticed:
            return []
        self._noticed.discard(key)
        found = None
        try:
            found = await self.read("notices", partial(notices.waiting, key=key))
        finally:
            if found != []:
                self._noticed.add(key)
        return found

    async def overheard(self, key: str) -> list[Input]:
        """What the session's chats have said that wants no answer. Without any, this costs one read at most."""
        if key not in self._overhearing:
            return []
        # Only the session adds to it, and that is waiting for this.
        found = await self.read("overheard", partial(overheard.of_session, key=key))
        if not found:
            self._overhearing.discard(key)
        return found

    async def backlog(self) -> Backlog:
        """A store that has not been written since it was last asked is not opened: a host may have a thousand."""
        if self.exists and self._backlog[0] != (writes := self._writes):
            self._backlog = (writes, await self.read("backlog", backlog.read))
        return self._backlog[1]

    def spent_on(self, day: int) -> Spending:
        return self._spent[1] if self._spent[0] == day else Spending()

    async def index(self) -> None:
        """Bring the search index up to date, a slice at a time."""
        self._unindexed, sequence = 0, self.last_write
        more = await self.read("index lag", search.is_behind)
        while more:
            more = await self.with_sound_index(partial(self.write, search.index_slice))
        self._indexed_to = max(self._indexed_to, sequence)

    async def search(self, work: Callable[[apsw.Connection], T], *, but: str | None = None) -> T:
        """Run `work` on an index that is up to date, except perhaps for the entries of the session `but`.

        That exception spares a lone conversation a third transaction, for indexing, each time that it uses recall.
        """

        async def attempt() -> T:
            key, last_by_others = self._last_writer
            if but != key or self._indexed_to < last_by_others:
                with suppress(Unavailable):  # On a full disk, what is indexed can still be searched.
                    await self.index()
            return await self.read("search", work)

        return await self.with_sound_index(attempt)

    async def purge(self) -> None:
        """Remove the entries of deleted generations, a slice at a time."""
        while await self.with_sound_index(partial(self.write, search.purge_slice)):
            pass

    async def with_sound_index(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except search.IndexDamaged:
            await self.write(search.start_over)
            self._indexed_to = -1
            return await attempt()

    async def close_files(self) -> None:
        """Close the files until they are next needed."""
        assert self.readers is not None
        await self.readers.close_files()
        await self.writer.close_files()

    def _wrote(self) -> None:
        self.exists, self.listed = True, {}
        self._writes += 1
        self._used.set()
        if self.checkpoints is not None:
            self.checkpoints.wrote()

    def _note(self, batch: list[Change]) -> None:
        self._wrote()
        for revision in self._revisions:
            revision.note(batch, trio.current_time())
        for change in batch:
            if change.key != self._last_writer[0]:
                self._last_writer = (change.key, self.last_write)
            self.last_write = self.writer.sequence
            self._noticed.update(notice.key for notice in change.notices)
            if change.overheard is not None:
                self._overhearing.add(change.key)
            self._unindexed += len(change.entries)
            if change.parked != change.was_parked:
                self.parked += 1 if change.parked else -1
            for charge in change.charges:
                day = change.at // DAY_MS
                self._spent = (day, self.spent_on(day) + charge.spending)
        if self._unindexed >= INDEX_AFTER_ENTRIES:
            self._index_wanted.set()

    async def _read_many(
        self, operation: str, work: Callable[[apsw.Connection, list[Q]], list[T]], questions: list[Q]
    ) -> list[T]:
        return await self.read(operation, lambda db: work(db, questions))

    async def _index_in_background(self) -> None:
        """Index entries outside the transactions that add them, so that a damaged index can never fail a commit."""
        while self.path is not None:
            await self._index_wanted.wait()
            self._index_wanted = trio.Event()
            try:
                await self.index()
            except TrioclawError:
                await trio.sleep(CLOSE_IDLE_AFTER_S)

    async def _close_when_idle(self) -> None:
        while True:
            await self._used.wait()
            self._used = trio.Event()
            await trio.sleep(CLOSE_IDLE_AFTER_S)
            if not self._used.is_set():
                await self.close_files()


Loaded = tuple[SessionRow | None, list[Input], list[Timer], list[StoredWait]]


def _load(db: apsw.Connection, keys: list[str]) -> list[Loaded]:
    found = sessions.by_keys(db, keys)
    busy = [key for key, row in found.items() if row.open_inputs or row.live_waits]
    if not busy:
        return [(found.get(key), [], [], []) for key in keys]
    open_inputs, set_timers = inputs.open_by_keys(db, busy), timers.by_keys(db, busy)
    live_waits = waits.live_by_keys(db, busy)
    return [
        (found.get(key), open_inputs.get(key, []), set_timers.get(key, []), live_waits.get(key, []))
        for key in keys
    ]
