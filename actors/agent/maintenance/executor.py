"""The one way in which a cleanup changes a store: a slice at a time, through the gate, at the planned revision."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import apsw
import trio

from actors.core.maintenance.gate import CheckpointGate
from actors.core.maintenance.revision import Revision
from actors.model.change import Checkpointed
from actors.model.dates import WallClock
from actors.model.retention import Step
from actors.store import ageing, archives, search, space
from actors.store.store import Store

T = TypeVar("T")

QUIET_S = (1, 2)
"""The quiet periods to wait for before a stale plan is made again. A further stale plan pauses the retries."""
QUIET_WAITS_MAX = 10
REST_MAX_S = 0.25
DEFERRAL = "session history disk budget deferred until a completed WAL checkpoint is observed"

log = logging.getLogger("trioclaw")


class Deferred(Exception):
    """The pass stops here, for the reason that is this error's text."""


class PlanExecutor:
    """`dismiss` makes a session's idle actor leave, and says whether the session is now without one."""

    def __init__(self, store: Store, clock: WallClock, dismiss: Callable[[str], bool]) -> None:
        assert store.path is not None and store.checkpoints is not None and store.readers is not None
        self.store, self.path, self.clock, self.gate = store, store.path, clock, CheckpointGate()
        self.checkpoint: Checkpointed | None = None
        self.written: set[str] = set()
        """The names of the archive files that the current pass has written."""
        self._checkpoints, self._readers, self._dismiss = store.checkpoints, store.readers, dismiss

    def begin(self) -> None:
        """A pass that has something to do starts with a checkpoint of its own."""
        self.gate.shut(self.store.writer.sequence)
        self.written = set()

    async def pass_gate(self, *, truncate: bool = False) -> None:
        """Run a checkpoint if the gate is shut or `truncate` is set. Raises `Deferred` if the gate stays shut."""
        if self.gate.open and not truncate:
            return
        was_deferred = self.gate.deferred
        done = self.checkpoint = await self._checkpoints.checkpoint(truncate=truncate)
        self.gate.observe(done.sequence, complete=done.complete)
        if not self.gate.open:
            if not was_deferred:
                facts = {
                    "store": str(self.path),
                    "checkpoint": done.result,
                    "walBytesBefore": done.wal_before,
                    "walBytesAfter": done.wal_after,
                    "ownReaders": self._readers.tracked(),
                }
                log.warning(DEFERRAL, extra={"facts": facts})
            raise Deferred("checkpoint-incomplete")

    async def delete(self, work: Callable[[apsw.Connection], T]) -> T:
        """Run one slice of deleting or vacuuming, and shut the gate so that the next needs a new checkpoint."""
        await self.pass_gate()
        result = await self.store.with_sound_index(partial(self.store.write, work))
        self.gate.shut(self.store.writer.sequence)
        return result

    async def reclaim(self, *, vacuum: bool) -> None:
        """Remove what deleted sessions left behind, and give the free pages back."""
        if await self.store.read("unpurged", search.has_unpurged):
            await self._delete_all(search.purge_slice)
            if vacuum:
                await self._delete_all(search.merge_slice)
        if vacuum and (await self.store.read("free pages", space.free_bytes))[0]:
            await self._delete_all(space.vacuum_slice)

    async def remove_files(self, steps: list[Step]) -> None:
        await self.pass_gate()
        await archives.remove_archives(self.store, [step.name for step in steps])

    async def carry_out(self, plan: Callable[[], Awaitable[list[Step]]]) -> tuple[list[Step], list[Step]]:
        """Make a plan and apply it. Returns its steps, and those that were not skipped. Raises `Deferred`."""
        for quiet_s in (*QUIET_S, None):
            with self.store.revision() as revision:
                if not (steps := await plan()):
                    return [], []
                if (applied := await self._apply(steps, revision)) is not None:
                    return steps, applied
                if quiet_s is not None:
                    await _quiet(revision, [step.name for step in steps], quiet_s)
        log.warning("Maintenance of %s is paused: writes made three plans in a row stale.", self.path)
        raise Deferred("stale-plan")

    async def _apply(self, steps: list[Step], revision: Revision) -> list[Step] | None:
        """Return the steps that were applied, or None if the plan is stale."""
        await self.pass_gate()
        store, now, planned = self.store, self.clock(), [step.name for step in steps]
        steps = [step for step in steps if self._dismiss(step.name)]
        doomed = [step.name for step in steps if step.action == "delete"]
        files = await archives.write_archives(store, doomed, now) if doomed else []
        steps = [step for step in steps if self._dismiss(step.name)]  # A session may have woken meanwhile.

        with store.holding(list({step.name for step in steps})):
            if await store.write_at(revision, planned, partial(ageing.apply, steps=steps, now=now)) is None:
                await archives.remove_archives(store, [file.name for file in files])
                return None
        self.written.update(file.name for file in files)
        if any(step.action != "archive" for step in steps):
            self.gate.shut(store.writer.sequence)
        return steps

    async def _delete_all(self, work: Callable[[apsw.Connection], bool]) -> None:
        """Run slices until one says that it was the last.

        These slices are all the Writer's work. So if sessions are writing, this rests for as long as each one took.
        """
        while True:
            began, before = trio.current_time(), self.store.last_write
            if not await self.delete(work):
                return
            if self.store.last_write != before:
                await trio.sleep(min(trio.current_time() - began, REST_MAX_S))


async def _quiet(revision: Revision, keys: list[str], quiet_s: float) -> None:
    for _ in range(QUIET_WAITS_MAX):
        moved_at = revision.moved_at(keys) or 0
        await trio.sleep_until(moved_at + quiet_s)
        if (revision.moved_at(keys) or 0) == moved_at:
            return
