"""An agent's incognito sessions: the same store code on a connection in memory, and a keeper that ends each one.

A thread and its subagents share one expiry. Ending the thread early ends them too, on whichever agents they are.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import trio

from actors import events
from actors.agent.courier import Courier
from actors.agent.services import HostServices
from actors.agent.session_requests import Delete, Request
from actors.core.routing.keys import is_incognito
from actors.model.addresses import Address
from actors.model.change import Change
from actors.model.errors import TrioclawError
from actors.model.inputs import Outcome
from actors.model.session import SessionRow
from actors.runtime.mailbox import Reply
from actors.store import inputs
from actors.store.store import Store

LOOK_AT_DATE_EVERY_S = 60


class Incognito:
    def __init__(
        self, agent: str, shared: HostServices, nursery: trio.Nursery, post: Callable[[str, Request], None]
    ) -> None:
        self._agent, self._shared, self._nursery, self._post = agent, shared, nursery, post
        self._deleted: dict[str, trio.CancelScope] = {}
        """For each session, the scope that its keeper waits in."""
        self._open_runs: dict[str, str] = {}

    @cached_property
    def store(self) -> Store:
        shared = self._shared
        store = Store(None, shared.writing, shared.reading, shared.connections, shared.clock, self._committed)
        self._courier = Courier(self._shared, store)
        for task in (store.run, self._courier.run):
            self._nursery.start_soon(task)
        return store

    @property
    def in_use(self) -> bool:
        return bool(self._deleted)

    def tokens_on(self, day: int) -> int:
        return self.store.tokens_on(day) if "store" in vars(self) else 0

    def abandon(self) -> None:
        """The agent has stopped, and its memory goes with it. Clients outlive it, so they are told."""
        for end in self._shared.hub.expected(self._agent):
            if is_incognito(end.address.key):
                self._open_runs.pop(end.outcome.run_id, None)
                self._shared.hub.publish(end)
        for run_id, key in self._open_runs.items():
            outcome = Outcome(run_id, key, "cancelled", error="The incognito thread has ended.")
            self._shared.hub.publish(events.Ended(Address(self._agent, key), (run_id,), outcome))

    def _committed(self, batch: list[Change], took_s: float) -> None:
        for change in batch:
            self._open_runs |= {input.run_id: input.key for input in change.accepted}
            for input, _ in change.ended:
                self._open_runs.pop(input.run_id, None)
            self._courier.wake_all(change.outbox)
            if change.deleted:
                self._deleted[change.key].cancel()
            elif change.row is not None and change.key not in self._deleted:
                self._deleted[change.key] = trio.CancelScope()
                if not change.row.lineage:
                    self._shared.incognito_threads[Address(self._agent, change.key)] = trio.Event()
                self._nursery.start_soon(self._keep, change.row)

    async def _keep(self, row: SessionRow) -> None:
        threads, address = self._shared.incognito_threads, Address(self._agent, row.key)
        try:
            with self._deleted[row.key]:
                if (thread_ended := threads.get(row.lineage[0] if row.lineage else address)) is not None:
                    await self._wait_for_end(thread_ended, row.expires_at or 0)
                while True:
                    with suppress(TrioclawError):
                        self._post(row.key, Delete(Reply()))
                    await trio.sleep(1)
        finally:
            del self._deleted[row.key]
            if not row.lineage:
                threads.pop(address).set()
        with suppress(TrioclawError):
            await self.store.purge()
            await self.store.write(partial(inputs.forget_ended, key=row.key))

    async def _wait_for_end(self, ended: trio.Event, expires_at: int) -> None:
        """By whichever clock comes first: Trio's stands still while the machine sleeps, and the date can go back."""
        clock = self._shared.clock
        with trio.move_on_after(max(0, expires_at - clock()) / 1000):
            while not ended.is_set() and clock() < expires_at:
                with trio.move_on_after(LOOK_AT_DATE_EVERY_S):
                    await ended.wait()
