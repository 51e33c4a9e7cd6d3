"""An agent's incognito sessions: the same store code on a connection in memory, and a keeper that ends each one.

A thread and its subagents share one expiry. Ending the thread early ends them too, on whichever agents they are.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from actors import events
from actors.agent.hub import Hub
from actors.agent.session_table import SessionTable
from actors.core.routing.keys import is_incognito
from actors.model.addresses import Address
from actors.model.change import Committed
from actors.model.commands import Delete
from actors.model.dates import WallClock
from actors.model.errors import TrioclawError
from actors.model.inputs import Outcome
from actors.model.session import SessionRow
from actors.runtime.mailbox import Mailbox, Reply
from actors.store import inputs
from actors.store.store import Store

CHECK_DATE_EVERY_S = 60
DELETE_AGAIN_S = 1


class Incognito:
    """`threads` has an event for each of the host's incognito threads. `spawn` starts a supervised child."""

    def __init__(
        self,
        agent: str,
        clock: WallClock,
        hub: Hub,
        threads: dict[Address, trio.Event],
        open_store: Callable[[], Store],
        sessions: SessionTable,
        spawn: Callable[[str, Callable[[], Awaitable[None]]], None],
    ) -> None:
        self._agent, self._clock, self._hub, self._threads = agent, clock, hub, threads
        self._open_store, self._sessions, self._spawn = open_store, sessions, spawn
        self._store: Store | None = None
        self._commits = Mailbox[Committed]("The incognito sessions")
        self._keepers: dict[str, trio.CancelScope] = {}
        """For each session, a scope that is cancelled once it is deleted."""
        self._open_runs: dict[str, str] = {}
        """The session's key, by the id of each run that has not ended."""

    @property
    def store(self) -> Store:
        """The in-memory store, which is opened on first use."""
        if self._store is None:
            self._store = self._open_store()
            self._store.writer.subscribe(self._commits, "changes")
            self._spawn("The incognito listener", self._listen)
        return self._store

    @property
    def opened(self) -> bool:
        return self._store is not None

    @property
    def in_use(self) -> bool:
        return bool(self._keepers)

    def abandon(self) -> None:
        """The agent has stopped, so its in-memory sessions are gone. Tell the clients that their runs have ended."""
        while (commit := self._commits.take()) is not None:
            self._note_runs(commit)
        for end in self._hub.expected(self._agent):
            if is_incognito(end.address.key):
                self._open_runs.pop(end.outcome.run_id, None)
                self._hub.publish(end)
        for run_id, key in self._open_runs.items():
            outcome = Outcome(run_id, key, "cancelled", error="The incognito thread has ended.")
            self._hub.publish(events.Ended(Address(self._agent, key), (run_id,), outcome))
        for key in list(self._keepers):
            self._forget(key)

    async def _listen(self) -> None:
        while (commit := await self._commits.receive()) is not None:
            self._note_runs(commit)
            for change in commit.changes:
                if change.deleted:
                    self._forget(change.key)
                    self._spawn("Purging an incognito session", partial(self._purge, change.key))
                elif change.row is not None and change.key not in self._keepers:
                    self._keepers[change.key] = trio.CancelScope()
                    if not change.row.lineage:
                        self._threads[Address(self._agent, change.key)] = trio.Event()
                    self._spawn("Ending an incognito session", partial(self._keep, change.row))

    def _note_runs(self, commit: Committed) -> None:
        for change in commit.changes:
            self._open_runs |= {input.run_id: input.key for input in change.accepted}
            for input, _ in change.ended:
                self._open_runs.pop(input.run_id, None)

    def _forget(self, key: str) -> None:
        self._keepers.pop(key).cancel()
        if (ended := self._threads.pop(Address(self._agent, key), None)) is not None:
            ended.set()

    async def _keep(self, row: SessionRow) -> None:
        """Delete the session once it has expired or its thread has ended."""
        if row.key not in self._keepers:
            return
        with trio.CancelScope() as self._keepers[row.key]:
            thread = row.lineage[0] if row.lineage else Address(self._agent, row.key)
            if (thread_ended := self._threads.get(thread)) is not None:
                await self._wait_for_end(thread_ended, row.expires_at or 0)
            while True:
                reply: Reply[object] = Reply()
                with suppress(TrioclawError):
                    self._sessions.post(row.key, Delete(), reply)
                    await reply.wait()
                    return
                await trio.sleep(DELETE_AGAIN_S)

    async def _purge(self, key: str) -> None:
        with suppress(TrioclawError):
            await self.store.purge()
            await self.store.write(partial(inputs.forget_ended, key=key))

    async def _wait_for_end(self, ended: trio.Event, expires_at: int) -> None:
        """Watch both clocks for the expiry: Trio's stands still while the machine sleeps, and the date can go back."""
        with trio.move_on_after(max(0, expires_at - self._clock()) / 1000):
            while not ended.is_set() and self._clock() < expires_at:
                with trio.move_on_after(CHECK_DATE_EVERY_S):
                    await ended.wait()
