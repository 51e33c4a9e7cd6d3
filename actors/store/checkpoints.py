"""Checkpoints. Only the Writer runs them, between batches, and none ever waits for a reader."""

import logging
import math
from contextlib import suppress
from functools import partial
from pathlib import Path

import apsw
import trio

from actors.model.change import Checkpointed, CheckpointResult
from actors.model.errors import Unavailable
from actors.store import schema, space
from actors.store.readers import Readers
from actors.store.writer import Writer

EVERY_PAGES = 1000
RETRY_S = 10


log = logging.getLogger("trioclaw")


class Checkpointer:
    def __init__(self, path: Path, writer: Writer, readers: Readers) -> None:
        self._path, self._writer, self._readers = path, writer, readers
        self._pages_done = 0
        self._behind = self._warned = False
        self._wake = trio.Event()

    def wrote(self) -> None:
        pages = self._writer.wal_pages
        if pages < self._pages_done:  # The WAL has started over.
            self._pages_done = 0
        if pages - self._pages_done >= EVERY_PAGES:
            self._pages_done = pages
            self._wake.set()

    async def run(self) -> None:
        while True:
            with trio.move_on_after(RETRY_S if self._behind else math.inf):
                await self._wake.wait()
            self._wake = trio.Event()
            self._writer.announce(await self.checkpoint(truncate=False))

    async def checkpoint(self, *, truncate: bool) -> Checkpointed:
        """If our own readers may be in the way, new reads pause for a second try."""
        done = await self._try(truncate)
        # A WAL starts over only at a moment when no reader uses it, which overlapping reads may never leave.
        if done.result == "blocked" or (
            done.result == "complete" and (truncate or done.wal_after > schema.WAL_KEPT_BYTES)
        ):
            async with self._readers.paused():
                done = await self._try(truncate)
        if not done.complete and not self._behind:
            self._wake.set()
        self._behind = not done.complete
        if self._behind and done.wal_after > schema.WAL_KEPT_BYTES and not self._warned:
            log.warning(
                "The WAL of %s has %d bytes and cannot be checkpointed (%s). Close any other program that has "
                "the database open, and check the free disk space.",
                self._path,
                done.wal_after,
                done.result,
            )
        self._warned = self._behind and (self._warned or done.wal_after > schema.WAL_KEPT_BYTES)
        return done

    async def _try(self, truncate: bool) -> Checkpointed:
        try:
            return await self._writer.execute(partial(self._run, truncate), transaction=False)
        except Unavailable:
            return Checkpointed(self._writer.sequence, "failed")

    def _run(self, truncate: bool, db: apsw.Connection) -> Checkpointed:
        before = space.wal_bytes(self._path)
        result: CheckpointResult = "blocked"
        db.set_busy_timeout(0)
        try:
            with suppress(apsw.BusyError):
                frames, done = db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_PASSIVE)
                if frames == done:
                    result = "complete"
                    if truncate or before > schema.WAL_KEPT_BYTES:
                        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
                        result = "truncated"
        finally:
            db.set_busy_timeout(schema.BUSY_TIMEOUT_MS)
        return Checkpointed(self._writer.sequence, result, before, space.wal_bytes(self._path))
