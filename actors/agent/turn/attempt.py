"""One attempt at a turn: the Turn task's side of its Session."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from actors.agent.probing import ProbeQueue
from actors.agent.turn.deltas import Deltas
from actors.agent.turn.services import TurnServices
from actors.core.session import gathering, queue, turns
from actors.core.session.machine import Session
from actors.core.session.waits import detached_calls
from actors.model.commands import Command
from actors.model.errors import Unavailable
from actors.model.hooks import TurnContext
from actors.model.inputs import Input
from actors.model.records import Caller
from actors.model.session import SessionRow
from actors.model.spending import Charge
from actors.model.transcript import Entry
from actors.model.turn_commands import BackendStarted, FromTurn, OpenWait, Record, Steer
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
        turn_of: Callable[[str | None], TurnServices],
        probes_for: Callable[[SessionRow], ProbeQueue],
        mailbox: Mailbox[Letter],
        lease: SlotLease,
    ) -> None:
        row = session.row
        assert row is not None and row.turn is not None
        self.address, self.number, self.recovering = session.address, number, recovering
        self.services, self.lease, self.probes = turn_of(None), lease, probes_for(row)
        self._turn_of, self._probes_for = turn_of, probes_for
        self._own = self.services
        """Those of its own agent, which it keeps even if the host is reconfigured."""
        self._over: trio.Event | None = None
        self.row, self.turn_id, self.run_ids = row, row.turn.id, row.turn.run_ids
        self.lead = next(input for input in session.inputs if input.run_id == self.turn_id)
        """The input that began the turn. Those that joined it have the same route and authority."""
        self.context: list[Entry] = []
        self.said_early: list[Entry] = []
        """What the model said before its tool calls. It is kept apart from the context, which compaction shortens."""
        self.charges: list[Charge] = []
        """The model calls that the Session has yet to commit. It takes them along with its next change."""
        self.own_limits = self.services.rules.spec.limits
        self.backend_started = False
        self.steering = False
        """Whether input waits to join this turn."""
        self._joining: list[Input] = []
        self._whole_at = 0.0
        """When that input has waited long enough for further pieces, on Trio's clock."""
        self.scope = trio.CancelScope()
        self.stopped = False
        """Whether it was cancelled because its turn has ended. After a pause or a crash, another attempt follows."""
        self.deltas = Deltas(
            self.services.hub, self.address, self.run_ids, replace=recovering or self.in_outage
        )
        self.showed_reasoning = recovering or row.turn.waiting or row.turn.rounds > 0
        """Whether clients may still show the reasoning of an earlier call."""
        self._mailbox = mailbox
        self.update(session)

    @property
    def in_outage(self) -> bool:
        """Whether this attempt is one of the tries that a turn makes while its model is unavailable."""
        return self.row.turn is not None and self.row.turn.waiting

    @property
    def detached_caller(self) -> Caller | None:
        """The detached call that this turn is to go on with, until that has its result."""
        return detached_calls(self.waits).get(self.lead.call_id) if self.lead.call_id else None

    @property
    def handed_to(self) -> str | None:
        """The agent that is to act now, if not the session's. A detached call stays with the agent that made it."""
        caller = self.detached_caller
        return self.row.handed_to if caller is None else caller.agent

    def act_as(self, agent: str | None) -> None:
        """Raises `NotFound` if the host no longer has that agent."""
        services = self._own if agent is None else self._turn_of(agent)
        if services is not self.services:
            self.services, self.probes = services, self._probes_for(self.row)

    def turn_context(self) -> TurnContext:
        """Each has its own copy of the message's context, so that a change to one is not stored or passed on."""
        context = copy.deepcopy(self.lead.context) if self.lead.context else {}
        return TurnContext(
            self.address, self.services.rules.spec.id, self.turn_id, context, self.services.deps
        )

    def take_context(self, context: list[Entry]) -> None:
        self.context = context
        self.said_early = [
            entry for entry in context if entry.run_id == self.turn_id and turns.is_said_early(entry)
        ]

    def update(self, session: Session) -> None:
        """Called by the Session after each commit that leaves this attempt running."""
        assert session.row is not None and session.row.turn is not None
        self.row, self.waits, self.inputs = session.row, session.waits, session.inputs
        self.run_ids = self.deltas.run_ids = session.row.turn.run_ids
        waiting = [input for input in session.inputs if input.run_id not in self.run_ids]
        joining = queue.steering(self.lead, session.row.turn, waiting) if waiting else []
        if joining and joining != self._joining:
            wait_ms = gathering.wait_ms(joining, self.services.clock(), 0)
            self._whole_at = trio.current_time() + wait_ms / 1000
        self.steering, self._joining = bool(joining), joining

    def cancel(self) -> None:
        self.deltas.close()
        self.scope.cancel()

    def when_over(self) -> trio.Event:
        """It is made on demand, since only a change of the host waits for it."""
        if self._over is None:
            self._over = trio.Event()
        return self._over

    def end(self) -> None:
        self.cancel()
        if self._over is not None:
            self._over.set()

    async def ask(self, command: Command[T]) -> T:
        """Have the Session commit a command. A full disk is waited out, since the turn cannot go on without it."""
        while True:
            try:
                return await self.ask_once(command)
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)

    async def ask_once(self, command: Command[T]) -> T:
        """Raises `Unavailable` if it cannot be stored now."""
        reply: Reply[T] = Reply()
        self._mailbox.post((FromTurn(self.number, command), reply))
        return await reply.wait()

    async def record(self, entry: Entry, approvals: tuple[OpenWait, ...] = ()) -> Entry:
        stored = await self.ask(Record(entry, approvals))
        if turns.is_said_early(stored):
            self.said_early.append(stored)
        return stored

    async def steer(self) -> None:
        while self.steering and trio.current_time() < self._whole_at:  # noqa: ASYNC110 - a piece moves it on
            await trio.sleep_until(self._whole_at)
        if self.steering:
            await self.ask(Steer())

    def note_backend_start(self) -> None:
        """Refresh the recovery budget. A first attempt has used none, so a plain turn writes nothing here."""
        if not self.backend_started:
            self.backend_started = True
            if self.recovering:
                self._mailbox.post((FromTurn(self.number, BackendStarted()), Reply()))
