"""Connections that open on demand. A host keeps only so many, however many agents it has."""

import resource
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import apsw

from actors.store import schema

OPEN_MAX = 768
"""A busy agent uses two or three, of about 400 KB each. Opening one costs more than a whole turn."""
FILES_EACH = 16
"""A connection takes up to three files, and most of the limit must be left for sockets."""


class LazyConnection:
    """One connection, or none just now. Its methods block, and run on the stores' threads."""

    def __init__(self, connect: Callable[[], apsw.Connection], limit: "ConnectionLimit | None") -> None:
        self.db: apsw.Connection | None = None
        self._connect, self._limit, self._lock = connect, limit, threading.Lock()

    @contextmanager
    def use(self) -> Iterator[apsw.Connection]:
        try:
            with self._lock:
                if self.db is None:
                    self.db = self._connect()
                yield self.db
        finally:
            if self._limit is not None and (oldest := self._limit.used(self)) is not None:
                oldest.close(wait=False)  # If it is in use, it is about to be counted again.

    def close(self, *, wait: bool = True) -> None:
        if self._lock.acquire(wait):
            try:
                db, self.db = self.db, None
                if db is not None:
                    schema.close(db)
            finally:
                self._lock.release()


class ConnectionLimit:
    def __init__(self) -> None:
        self._by_last_use: OrderedDict[LazyConnection, None] = OrderedDict()
        self._lock = threading.Lock()
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = (
            OPEN_MAX if files == resource.RLIM_INFINITY else min(OPEN_MAX, max(8, files // FILES_EACH))
        )

    def used(self, connection: LazyConnection) -> LazyConnection | None:
        """Note a use. If too many connections are open, return the least recently used, for the caller to close."""
        with self._lock:
            self._by_last_use[connection] = None
            self._by_last_use.move_to_end(connection)
            return self._by_last_use.popitem(last=False)[0] if len(self._by_last_use) > self._most else None
