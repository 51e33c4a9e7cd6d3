"""A few read connections. Each read is one short transaction, tracked by name while it lasts."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
import trio

from actors.model.errors import Unavailable
from actors.runtime.threads import Executor
from actors.store import schema
from actors.store.connections import ConnectionLimit, LazyConnection

T = TypeVar("T")

CONNECTIONS = 3


class _Reader:
    def __init__(self, number: int, connection: LazyConnection) -> None:
        self.number, self.connection = number, connection
        self.operation = ""
        """The name of the read under way, or of the last read while the connection is idle."""
        self.reading = False
        self.thread = 0


class Readers:
    def __init__(self, path: Path, executor: Executor, limit: ConnectionLimit) -> None:
        self._path, self._executor = path, executor
        self._all = [
            _Reader(number, LazyConnection(partial(schema.open_for_reading, path), limit))
            for number in range(CONNECTIONS)
        ]
        self._idle = list(self._all)
        self._free = trio.Semaphore(CONNECTIONS)
        self._pausing = trio.Semaphore(1)
        self._closed = self._exists = False
        self._last_read_over = trio.Event()

    async def read(self, operation: str, work: Callable[[apsw.Connection], T]) -> T:
        async with self._free:
            if self._closed:
                raise Unavailable(f"{self._path} is closing. Try again once its agent has restarted.")
            reader = self._idle.pop()
            reader.operation, reader.reading = operation, True
            try:
                return await self._executor.run(partial(self._in_transaction, reader, work))
            except apsw.Error as error:
                raise schema.unusable(self._path, error) from None
            finally:
                reader.reading = False
                self._idle.append(reader)
                if self._closed and len(self._idle) == CONNECTIONS:
                    self._last_read_over.set()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Wait for the reads under way, and let no new one start while the block lasts."""
        async with self._pausing, AsyncExitStack() as stack:
            for _ in self._all:
                await stack.enter_async_context(self._free)
            yield

    def tracked(self) -> list[dict[str, object]]:
        """Describe our open connections. What blocks a checkpoint may instead be another process's, which is unseen."""
        return [
            {
                "connection": reader.number,
                "thread": reader.thread,
                "operation": reader.operation,
                "inTransaction": reader.reading,
            }
            for reader in self._all
            if reader.connection.db is not None
        ]

    async def close(self) -> None:
        """Wait for the reads under way, even when cancelled, and refuse any later one.

        It must not wait for a pause to end: whoever paused may be waiting for a Writer that has just failed.
        """
        self._closed = True
        with trio.CancelScope(shield=True):
            if len(self._idle) < CONNECTIONS:
                await self._last_read_over.wait()
            await self.close_files()

    async def close_files(self) -> None:
        """Close the idle connections. A later read opens one again."""
        for reader in [reader for reader in self._idle if reader.thread]:
            await self._executor.run(reader.connection.close)

    def _in_transaction(self, reader: _Reader, work: Callable[[apsw.Connection], T]) -> T:
        reader.thread = threading.get_native_id()
        self._exists = self._exists or schema.stored_version(self._path) > 0
        # Reading must not create a store.
        with reader.connection.use() if self._exists else closing(schema.open_for_writing(None)) as db, db:
            result = work(db)
        return result
