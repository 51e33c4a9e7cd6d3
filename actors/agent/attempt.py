"""One attempt at a turn: the Turn task's side of its Session."""

from collections.abc import Callable
from typing import TypeVar

import trio

from actors.agent.services import AgentServices
from actors.agent.session_requests import Edit, Request
from actors.agent.turn.deltas import Deltas
from actors.core.session import queue, turns
from actors.core.session.draft import Draft
from actors.model.addresses import Address
from actors.model.errors import Unavailable
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.transcript import Entry
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.slots import SlotLease

T = TypeVar("T")

STORE_RETRY_S = 1


class Attempt:
    """The Turn reads its fields, which the Session keeps current, and writes only by asking the Session."""

    def __init__(
        self,
        address: Address,
        services: AgentServices,
        mailbox: Mailbox[Request],
        lease: SlotLease,
        row: SessionRow,
        inputs: list[Input],
        context: list[Entry],
        recovering: bool,
    ) -> None:
        assert row.turn is not None
        self.address, self.services, self.lease = address, services, lease
        self.row, self.context = row, context
        self.turn_id = row.turn.id
        self.lead = next(input for input in inputs if input.run_id == self.turn_id)
        self.run_ids = row.turn.run_ids
        self.recovering = recovering
        self.said_early = [
            entry for entry in context if entry.run_id == self.turn_id and turns.is_said_early(entry)
        ]
        """Kept apart from the context, which a compaction shortens."""
        self.backend_started = False
        self.steering = False
        """Input waits to join this turn."""
        self.over = False
        self.scope = trio.CancelScope()
        self.probes = services.probes_for(row)
        self.deltas = Deltas(services.shared.hub, address, self.run_ids, replace=recovering or self.in_outage)
        self._mailbox = mailbox
        self.update(row, inputs)

    @property
    def in_outage(self) -> bool:
        """Whether this is a try within a wait for the model."""
        return self.row.turn is not None and self.row.turn.waiting

    def update(self, row: SessionRow | None, inputs: list[Input]) -> None:
        """Called by the Session after each commit."""
        if row is None or row.turn is None or row.turn.id != self.turn_id or not row.turn.live:
            self.cancel()
            return
        self.row = row
        self.run_ids = self.deltas.run_ids = row.turn.run_ids
        waiting = [input for input in inputs if input.run_id not in self.run_ids]
        self.steering = bool(waiting and queue.steering(self.lead, self.turn_id, waiting))

    def cancel(self) -> None:
        self.over = True
        self.deltas.close()
        self.scope.cancel()

    async def edit(self, decide: Callable[[Draft], T]) -> T:
        """Have the Session commit a decision. A full disk is waited out: the turn cannot go on without it."""
        while True:
            reply = Reply[T]()
            self._mailbox.post(Edit(decide, reply, self))
            try:
                return await reply.wait()
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)

    async def record(self, entry: Entry) -> Entry:
        stored = await self.edit(lambda draft: turns.record(draft, entry))
        if turns.is_said_early(stored):
            self.said_early.append(stored)
        return stored

    async def steer(self) -> None:
        if self.steering:
            await self.edit(
                lambda draft: turns.join(draft, queue.steering(self.lead, self.turn_id, draft.waiting))
            )

    def note_backend_start(self) -> None:
        """Refresh the recovery budget. A first attempt has used none, so a plain turn writes nothing here."""
        if not self.backend_started:
            self.backend_started = True
            if self.recovering:
                self._mailbox.post(Edit(lambda draft: draft.set_turn(failed_starts=0), Reply(), self))
