"""Connections that open on demand. A host keeps only so many, however many agents it has."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import apsw

from actors.store import schema

OPEN_MAX = 64


class Handle:
    """One connection, or none just now. Its methods block, and run on the stores' threads."""

    def __init__(self, connect: Callable[[], apsw.Connection], among: "Connections | None") -> None:
        self.db: apsw.Connection | None = None
        self._connect, self._among, self._lock = connect, among, threading.Lock()

    @contextmanager
    def use(self) -> Iterator[apsw.Connection]:
        try:
            with self._lock:
                if self.db is None:
                    self.db = self._connect()
                yield self.db
        finally:
            if self._among is not None and (oldest := self._among.used(self)) is not None:
                oldest.close(wait=False)  # If it is in use, it is about to be counted again.

    def close(self, *, wait: bool = True) -> None:
        if self._lock.acquire(wait):
            try:
                db, self.db = self.db, None
                if db is not None:
                    schema.close(db)
            finally:
                self._lock.release()


class Connections:
    def __init__(self) -> None:
        self._by_last_use: OrderedDict[Handle, None] = OrderedDict()
        self._lock = threading.Lock()

    def used(self, handle: Handle) -> Handle | None:
        """Returns the one that has to make room, if any."""
        with self._lock:
            self._by_last_use[handle] = None
            self._by_last_use.move_to_end(handle)
            return self._by_last_use.popitem(last=False)[0] if len(self._by_last_use) > OPEN_MAX else None
