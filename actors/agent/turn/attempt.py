"""One attempt at a turn: the Turn task's side of its Session."""

from typing import Any, TypeVar

import trio

from actors.agent.hub import Hub
from actors.agent.probing import ProbeQueue
from actors.agent.turn.deltas import Deltas
from actors.agent.turn.services import TurnServices
from actors.core.session import queue, turns
from actors.core.session.machine import Session
from actors.model.commands import Command
from actors.model.errors import Unavailable
from actors.model.transcript import Entry
from actors.model.turn_commands import BackendStarted, FromTurn, Record, Steer
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.slots import SlotLease

T = TypeVar("T")

STORE_RETRY_S = 1

Letter = tuple[Command[Any], Reply[Any] | None]
"""What a Session's mailbox holds. The runtime's own commands have no reply."""


class Attempt:
    """The Turn reads these fields, which the Session keeps current, and writes only by asking the Session."""

    def __init__(
        self,
        session: Session,
        number: int,
        recovering: bool,
        services: TurnServices,
        mailbox: Mailbox[Letter],
        lease: SlotLease,
        probes: ProbeQueue,
        hub: Hub,
    ) -> None:
        row = session.row
        assert row is not None and row.turn is not None
        self.address, self.number, self.recovering = session.address, number, recovering
        self.services, self.lease, self.probes = services, lease, probes
        self.row, self.turn_id, self.run_ids = row, row.turn.id, row.turn.run_ids
        self.lead = next(input for input in session.inputs if input.run_id == self.turn_id)
        """The input that began the turn. Those that joined it have the same route and authority."""
        self.context: list[Entry] = []
        self.said_early: list[Entry] = []
        """What the model said before its tool calls. It is kept apart from the context, which compaction shortens."""
        self.backend_started = False
        self.steering = False
        """Whether input waits to join this turn."""
        self.scope = trio.CancelScope()
        self.deltas = Deltas(hub, self.address, self.run_ids, replace=recovering or self.in_outage)
        self._mailbox = mailbox
        self.update(session)

    @property
    def in_outage(self) -> bool:
        """Whether this attempt is one of the tries that a turn makes while its model is unavailable."""
        return self.row.turn is not None and self.row.turn.waiting

    def take_context(self, context: list[Entry]) -> None:
        self.context = context
        self.said_early = [
            entry for entry in context if entry.run_id == self.turn_id and turns.is_said_early(entry)
        ]

    def update(self, session: Session) -> None:
        """Called by the Session after each commit that leaves this attempt running."""
        assert session.row is not None and session.row.turn is not None
        self.row = session.row
        self.run_ids = self.deltas.run_ids = session.row.turn.run_ids
        waiting = [input for input in session.inputs if input.run_id not in self.run_ids]
        self.steering = bool(waiting and queue.steering(self.lead, self.turn_id, waiting))

    def cancel(self) -> None:
        self.deltas.close()
        self.scope.cancel()

    async def ask(self, command: Command[T]) -> T:
        """Have the Session commit a command. A full disk is waited out, since the turn cannot go on without it."""
        while True:
            reply = Reply[T]()
            self._mailbox.post((FromTurn(self.number, command), reply))
            try:
                return await reply.wait()
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)

    async def record(self, entry: Entry) -> Entry:
        stored = await self.ask(Record(entry))
        if turns.is_said_early(stored):
            self.said_early.append(stored)
        return stored

    async def steer(self) -> None:
        if self.steering:
            await self.ask(Steer())

    def note_backend_start(self) -> None:
        """Refresh the recovery budget. A first attempt has used none, so a plain turn writes nothing here."""
        if not self.backend_started:
            self.backend_started = True
            if self.recovering:
                self._mailbox.post((FromTurn(self.number, BackendStarted()), Reply()))
