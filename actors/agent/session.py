"""The Session actor: it alone owns one session's queue, open turn and recovery budget.

It decides nothing. For each command it looks up the facts, calls the machine's `step`, commits the change, and only
then adopts the new state, publishes the events and carries out the effects.

The loop awaits only the store, never the Turn, so it always hears a stop.
"""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, assert_never

import trio
from msgspec.structs import replace

from actors import events
from actors.agent.context import ContextCache
from actors.agent.findings import findings_for, skills_on_offer
from actors.agent.probing import jitter
from actors.agent.services import SessionServices
from actors.agent.turn.attempt import STORE_RETRY_S, Attempt, Letter
from actors.agent.turn.loop import run_turn
from actors.agent.turn.preview import with_preview
from actors.core.session import chat_commands, machine, skills
from actors.core.session.chat_commands import Findings
from actors.core.session.effects import (
    CancelAttempt,
    Probe,
    ReleaseSlot,
    SessionEffect,
    SlotKind,
    StartAttempt,
    StopProbing,
    TakeSlot,
    WakeAfter,
    slot_for,
)
from actors.core.session.machine import Decision, Facts, Idle, Parked, Running, Session
from actors.model.addresses import Address
from actors.model.change import Change
from actors.model.commands import Admit, Command, Delete, Fork, Resolve, Rewind
from actors.model.errors import Conflict, Refused, TrioclawError, Unavailable
from actors.model.inputs import Input
from actors.model.redaction import error_text
from actors.model.runtime_commands import Remove, SlotGranted, Wake
from actors.model.turn_commands import AttemptEnded, AttemptResult, Failure, FromTurn
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.slots import SlotLease
from actors.store import archives, entries, inputs, waits
from actors.store.inputs import Known

LEAVE_AFTER_S = 20

log = logging.getLogger("trioclaw")


class SessionActor:
    def __init__(self, address: Address, services: SessionServices) -> None:
        self.address = address
        self.session = Session(address, services.rules, None, [], {}, {}, Idle())
        self.attempt: Attempt | None = None
        self.mailbox = Mailbox[Letter](f"The session {address.key}")
        self._services, self._store = services, services.store_for(address.key)
        self._context = ContextCache()
        self._lease: SlotLease | None = None
        self._slot_kind, self._slot_wanted_at = SlotKind(), 0.0
        self._last_input_at, self._wake_at = -math.inf, math.inf
        self._pending: list[Command[None]] = []
        """The runtime's commands. Nobody could be told that one failed, so each stays here until it is committed."""
        self._reply: Reply[Any] | None = None
        """Where the answer to the command being handled goes."""
        self._may_leave = self._dismissed = False

    async def run(self, leave: Callable[[], None]) -> None:
        """Serve until there is nothing to do. `leave` is called in the same step that finds the mailbox empty."""
        try:
            self.session = machine.load(
                self.address, self._services.rules, *await self._store.load(self.address.key)
            )
            if not isinstance(self.session.state, Idle):
                self._pending.append(Wake())
            async with trio.open_nursery() as self._nursery:
                while await self._serve_next():
                    pass
                leave()
        finally:
            self._release_slot()

    def dismiss(self) -> bool:
        """Leave now if there is nothing to do. The caller must take it out of the directory in the same step."""
        if self._may_leave and not self.mailbox and not self.session.timers:
            self._dismissed = True
            self.mailbox.post((Wake(), None))
        return self._dismissed

    def refuse_all(self, error: Exception) -> None:
        """Answer everyone who waits on an actor that has stopped."""
        if self._reply is not None:
            self._reply.fail(error)
        while (letter := self.mailbox.take()) is not None:
            if (reply := letter[1]) is not None:
                reply.fail(error)

    async def _serve_next(self) -> bool:
        """Returns False once the actor is to leave."""
        await self._apply_pending()
        self._may_leave = not (self._pending or self.session.state.needs_actor)
        if self._may_leave or self._pending:
            # A parked turn may wait for days, and there may be very many, so its actor does not linger.
            linger_s = 0 if isinstance(self.session.state, Parked) else LEAVE_AFTER_S
            deadline = trio.current_time() + (STORE_RETRY_S if self._pending else linger_s)
        else:
            deadline = self._wake_at
        letter = await self.mailbox.receive(deadline)
        if self._dismissed or (letter is None and self._may_leave):
            return False
        self._may_leave = False

        command, self._reply = letter or (Wake(), None)
        if self._reply is None:
            self._add_pending(command)
            return True
        try:
            self._reply.set(await self._answer(command))
        except TrioclawError as error:
            self._reply.fail(error)
        return True

    def _add_pending(self, command: Command[None]) -> None:
        if command not in self._pending:
            self._pending.append(command)

    async def _apply_pending(self) -> None:
        while self._pending:
            command = self._pending.pop(0)
            try:
                await self._apply(command)
            except Unavailable:
                self._pending.insert(0, command)
                return

    async def _answer(self, command: Command[Any]) -> object:
        if isinstance(command, Admit):
            return await self._admit(command)
        if isinstance(command, Delete):
            return await self._delete(command)
        return await self._apply(command)

    async def _admit(self, command: Admit) -> tuple[object, bool]:
        input = command.input
        try:
            answer = await self._apply(command)
        except Refused:
            # What is refused today may have been acknowledged yesterday, and then it keeps its answer.
            found = await self._store.read("find run", partial(inputs.find, run_ids=[input.run_id]))
            if input.run_id not in found:
                raise
            answer = found[input.run_id]
        finally:
            if isinstance(self.session.state, Idle):
                self._release_slot()  # The slot was taken ahead of the step, which has not used it.
        if not isinstance(answer, Known):
            return answer, False
        if answer.digest != input.digest:
            raise Conflict(
                "This idempotency key was already used for another message or session. Use a new key."
            )
        await stop_if_overdue()
        return answer.outcome, True

    async def _delete(self, command: Delete) -> list[Path] | None:
        await self._apply(command)
        if self.session.row is None:
            return None
        files = await archives.write_archives(self._store, [self.address.key], self._services.clock())
        await self._apply(Remove())
        return files

    async def _apply(self, command: Command[Any]) -> object:
        """Step, commit, adopt, tell, act. Returns the result, or the `Known` input if the command repeats one."""
        if self.session.rules is not self._services.rules:  # The host has been reconfigured.
            self.session = replace(self.session, rules=self._services.rules)
        facts = machine.NO_FACTS if isinstance(command, FromTurn) else await self._facts_for(command)
        if self.attempt is not None and self.attempt.charges:
            facts = replace(facts, charges=tuple(self.attempt.charges))
        decision = machine.step(self.session, command, self._services.clock(), facts)
        if decision.change is not None:
            if (known := await self._commit(decision.change, decision.events)) is not None:
                return known
            await stop_if_overdue()
        self._adopt(decision)
        for warning in decision.warnings:
            log.warning("%s", warning)
        for event in decision.events:
            self._services.hub.publish(event)
        for effect in decision.effects:
            self._carry_out(effect)
        return decision.result

    async def _commit(self, change: Change, to_publish: Sequence[events.Event]) -> Known | None:
        hub = self._services.hub
        ends = [event for event in to_publish if isinstance(event, events.Ended)]
        hub.expect(ends)
        try:
            known = await self._store.commit(change)
        except TrioclawError:
            hub.forget(ends)
            raise
        if known is not None:
            hub.forget(ends)
        return known

    def _adopt(self, decision: Decision) -> None:
        before, self.session = self.session, decision.session
        self._wake_at = math.inf
        if decision.change is None:
            return
        self._context.follow(before.row, self.session.row, decision.change)
        if self.attempt is not None:  # More may have been noted during the commit.
            del self.attempt.charges[: len(decision.change.charges)]
        if decision.change.accepted:
            self._last_input_at = trio.current_time()
        if self.attempt is not None and isinstance(self.session.state, Running):
            self.attempt.update(self.session)

    async def _facts_for(self, command: Command[Any]) -> Facts:
        state, row, draining = self.session.state, self.session.row, self._services.is_draining()
        findings, may_start = machine.NO_FACTS.findings, isinstance(command, SlotGranted)
        if isinstance(command, Admit):
            chat_command = chat_commands.of_input(command.input, self._services.rules.policy)
            if chat_command is not None:
                findings = await findings_for(self._services, self.session, chat_command, command.input)
            elif skills.may_call(command.input, self._services.rules.policy):
                findings = Findings(offer=await skills_on_offer(self._services, row))
            needs_turn = (
                chat_command.may_start_turn if chat_command else command.input.kind not in ("event", "post")
            )
            if isinstance(state, Idle) and needs_turn and not draining:
                # With a slot in hand, the message and the start of its turn are one transaction.
                self._take_slot(slot_for(row, command.input))
                may_start = True
        has_slot = may_start and self.attempt is None and self._lease is not None and self._lease.ready
        begins_turn = has_slot and (row is None or row.turn is None)
        is_streaming = isinstance(state, Running) and not isinstance(command, AttemptEnded)
        retired_wait = None
        if isinstance(command, Resolve):
            find = partial(
                waits.retired, key=self.address.key, run_id=command.run_id, wait_id=command.wait_id
            )
            retired_wait = await self._store.read("retired wait", find)
        cut = None
        if isinstance(command, Rewind | Fork):
            source = command.source if isinstance(command, Fork) else self.address.key
            cut = await self._store.read("cut", partial(entries.cut, key=source, seq=command.seq))
        overheard: Sequence[Input] = ()
        if isinstance(command, Admit) and command.input.kind == "user" and command.input.route is not None:
            overheard = await self._store.overheard(self.address.key)
        now = trio.current_time()
        return Facts(
            overheard=overheard,
            cut=cut,
            retired_wait=retired_wait,
            draining=draining,
            slot=self._slot_kind if has_slot else None,
            slot_wait_s=now - self._slot_wanted_at,
            notices=await self._store.notices(self.address.key) if begins_turn else (),
            # In whole milliseconds, so that rounding cannot leave a sliver of the quiet period for ever.
            since_input_ms=round(1000 * (now - self._last_input_at), 0),
            streamed=self.attempt.deltas.text if self.attempt and is_streaming else "",
            jitter=jitter() if isinstance(command, AttemptEnded) else 1,
            findings=findings,
        )

    def _carry_out(self, effect: SessionEffect) -> None:
        match effect:
            case ReleaseSlot():
                self._release_slot()
            case StartAttempt(number, recovering):
                self._start_attempt(number, recovering)
            case TakeSlot(kind):
                if self._take_slot(kind):
                    self._add_pending(SlotGranted())
            case CancelAttempt():
                assert self.attempt is not None
                turn = self.session.row.turn if self.session.row else None
                self.attempt.stopped = turn is None or turn.id != self.attempt.turn_id
                self.attempt.cancel()
            case WakeAfter(ms):
                self._wake_at = trio.current_time() + ms / 1000
            case Probe(retry, last_try):
                assert self.session.row is not None
                queue = self._services.probes_for(self.session.row)
                if (answer := self._services.probing.ask(queue, retry, last_try=last_try)) is not None:
                    self._add_pending(answer)
            case StopProbing():
                self._services.probing.leave(self.address.key)
            case _:
                assert_never(effect)

    def _take_slot(self, kind: SlotKind) -> bool:
        """Returns whether the slot is ready now. If not, `SlotGranted` is posted once it is."""
        services, agent = self._services, self.address.agent
        if self._lease is None or kind != self._slot_kind:
            self._release_slot()
            pools = [services.quarantine] if kind.quarantined else []
            if kind.subagent:
                pools.append(services.subagent_slots)
            self._lease = SlotLease([*pools, services.slots], agent, lane=(agent, kind.resuming))
            self._slot_kind, self._slot_wanted_at = kind, trio.current_time()
        return self._lease.claim(self._slot_granted)

    def _slot_granted(self) -> None:
        self.mailbox.post((SlotGranted(), None))

    def _release_slot(self) -> None:
        if self.attempt is not None:
            self.attempt.end()
            self.attempt = None
            self._services.turn.turns_running.decrement()
        if self._lease is not None:
            self._lease.release()
            self._lease = None

    def _start_attempt(self, number: int, recovering: bool) -> None:
        services, session = self._services, self.session
        assert session.row is not None and self._lease is not None
        self.attempt = Attempt(
            session, number, recovering, services.turn_of, services.probes_for, self.mailbox, self._lease
        )
        services.turn.turns_running.increment()
        self._nursery.start_soon(self._run_attempt, self.attempt)

    async def _run_attempt(self, attempt: Attempt) -> None:
        result: AttemptResult | None = None
        with attempt.scope:
            result = await self._load_context(attempt)
            if result is None:
                await self._services.start_throttle.wait(self.address.agent, attempt.recovering)
                result = await with_preview(run_turn, attempt, self._services.offer_preview)
        ended = AttemptEnded(attempt.number, result, attempt.backend_started, tuple(attempt.said_early))
        self.mailbox.post((ended, None))

    async def _load_context(self, attempt: Attempt) -> Failure | None:
        while True:
            try:
                attempt.take_context(await self._context.get(self._store, attempt.row))
                return None
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)
            except TrioclawError as error:
                return Failure(error_text(error))
