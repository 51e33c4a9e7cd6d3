"""The Session actor: it alone owns one session's queue, open turn and recovery budget.

Its state is a copy of its rows. Every change is drafted by a pure decision, committed, and only then adopted
and announced. After each message, `_advance` looks at that state and does what it calls for:

    no open turn, nothing waiting     leave after a while
    no open turn, input waiting       take a slot, begin a turn
    open turn, attempt running        nothing: the Turn task reports by message
    open turn, attempt has ended      commit its result, again and again if the disk is full
    open turn, no attempt             back off or wait for the model, take a slot, resume; or give up
    exhausted                         hold all input

The loop awaits only the store, never the Turn, so it always hears a stop. A new attempt starts only after
the last one's task has exited.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, assert_never

import trio
from msgspec.structs import replace

from actors import events
from actors.agent.attempt import STORE_RETRY_S, Attempt
from actors.agent.pacing import Pacing
from actors.agent.services import AgentServices
from actors.agent.session_requests import Admit, AttemptEnded, Delete, Edit, Failure, Pause, Request, Wake
from actors.agent.turn.loop import run_turn
from actors.core.rules import is_private
from actors.core.session import chat_commands, failures, lifecycle, queue, recovery, turns
from actors.core.session.draft import Draft
from actors.model.addresses import Address
from actors.model.errors import Conflict, NotFound, Refused, TrioclawError, Unavailable
from actors.model.inputs import Input, Outcome
from actors.model.session import SessionRow
from actors.model.transcript import Entry
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.mailbox import Mailbox
from actors.runtime.slots import SlotLease
from actors.store import archives, generations, inputs

LEAVE_AFTER_S = 20
INPUT_ROOM = 256
CONTROL_ROOM = INPUT_ROOM + 64

log = logging.getLogger("trioclaw")


class Session:
    def __init__(self, address: Address, services: AgentServices) -> None:
        self.address = address
        self.row: SessionRow | None = None
        self.inputs: list[Input] = []
        self.attempt: Attempt | None = None
        self.mailbox = Mailbox[Request](f"The session {address.key}")
        self._services, self._shared = services, services.shared
        self._store = services.store_for(address.key)
        self._context: list[Entry] | None = None
        self._seat: SlotLease | None = None
        self._ended: AttemptEnded | None = None
        self._last_input_at = -math.inf
        self._seat_wanted_at = 0.0
        self._pacing = Pacing(self._wake)
        self._idle = self._dismissed = self._paused = False
        self._handling: Request | None = None

    async def run(self, leave: Callable[[], None]) -> None:
        """Serve until idle. `leave` is called in the same step that finds the mailbox empty."""
        try:
            if not self._shared.all_started.is_set():
                await self._shared.all_started.wait()
            await self._load()
            async with trio.open_nursery() as self._nursery:
                while True:
                    wake_at = await self._advance()
                    self._idle = wake_at is None
                    deadline = trio.current_time() + LEAVE_AFTER_S if wake_at is None else wake_at
                    self._handling = await self.mailbox.receive(deadline)
                    if self._dismissed or (self._handling is None and self._idle and not self.mailbox):
                        leave()
                        return
                    self._idle = False
                    if self._handling is not None:
                        await self._handle(self._handling)
        finally:
            self._drop_attempt()
            self._pacing.leave()

    def dismiss(self) -> bool:
        """Leave now if there is nothing to do. The caller must take it out of the directory in the same step."""
        if self._idle and not self.mailbox:
            self._dismissed = True
            self.mailbox.post(Wake())
        return self._dismissed

    def refuse_all(self, error: Exception) -> None:
        """Answer everyone who waits on an actor that has stopped."""
        request = self._handling or self.mailbox.take()
        while request is not None:
            if not isinstance(request, AttemptEnded | Wake):
                request.reply.fail(error)
            request = self.mailbox.take()

    async def _load(self) -> None:
        self.row, self.inputs = await self._store.load(self.address.key)
        if self.row is not None and (turn := self.row.turn) is not None:
            # Stored with the next attempt. Until then, a restart finds the same crash and counts it once.
            turn = recovery.after_crash(turn) if turn.live else turn
            self.row = replace(self.row, turn=turn)
            self._plan_retry()

    def _wake(self) -> None:
        self.mailbox.post(Wake())

    def _plan_retry(self) -> None:
        if self.row is not None and (turn := self.row.turn) is not None:
            timeout_s = next((input.timeout_s for input in self.inputs if input.run_id == turn.id), None)
            wait_s = self._services.rules.spec.limits.outage_wait_s
            self._pacing.plan(turn, timeout_s, wait_s, self._shared.clock())

    async def _handle(self, request: Request) -> None:
        if isinstance(request, AttemptEnded):
            self._ended = request
        if isinstance(request, AttemptEnded | Wake):
            return
        try:
            match request:
                case Admit():
                    request.reply.set(await self._admit(request.input))
                case Edit():
                    await self._edit(request)
                case Delete():
                    request.reply.set(await self._delete())
                case Pause():
                    await self._pause()
                    request.reply.set(None)
                case _:
                    assert_never(request)
        except TrioclawError as error:
            request.reply.fail(error)

    async def _admit(self, input: Input) -> tuple[Outcome, bool]:
        try:
            draft = await self._draft_admission(input)
        except Refused:
            # What is refused today may have been acknowledged yesterday, and then it keeps its answer.
            found = await self._store.read("find run", partial(inputs.find, run_ids=[input.run_id]))
            if (known := found.get(input.run_id)) is None:
                raise
        else:
            draft.claim = input.run_id
            if (known := await self._commit(draft)) is None:
                return self._admitted(draft, input), False
        if known.digest != input.digest:
            raise Conflict(
                "This idempotency key was already used for another message or session. Use a new key."
            )
        await stop_if_overdue()
        return known.outcome, True

    async def _draft_admission(self, input: Input) -> Draft:
        if any(other.run_id == input.run_id for other in self.inputs):
            raise Conflict("The input is already here.")
        command = (
            chat_commands.parse(input.text, self._services.rules.policy) if input.kind == "user" else None
        )
        if command is None:
            draft = self._draft()
            queue.admit(draft, input)
        else:
            facts = await self._facts_for(command)
            try:
                chat_commands.run(draft := self._draft(), input, command, facts)
            except NotFound:
                raise
            except Refused as refusal:
                (draft := self._draft()).end(input, "answered", text=str(refusal))
        if not self.inputs and self.attempt is None:
            await self._begin_if_free(draft, unless_quiet=True)
        return draft

    def _admitted(self, draft: Draft, input: Input) -> Outcome:
        for _, outcome in draft.ended:
            if outcome.run_id == input.run_id:
                return outcome
        if input.run_id in draft.run_ids:
            return Outcome(input.run_id, input.key, "running")
        return Outcome(input.run_id, input.key, "queued")

    async def _facts_for(self, command: chat_commands.ChatCommand) -> chat_commands.Facts:
        if command.name in ("sessions", "resume"):
            earlier = partial(generations.of_key, key=self.address.key, limit=1000)
            return chat_commands.Facts(generations=await self._store.read("generations", earlier))
        if command.name == "context":
            private = is_private(self.row or SessionRow(self.address.key, "", 0, 0))
            tools = self._services.tools.values()
            return chat_commands.Facts(prompt=await self._services.workspace.sizes(private, tools))
        return chat_commands.Facts(agent_tokens=self._services.tokens_today())

    async def _edit(self, request: Edit[Any]) -> None:
        if request.attempt not in (None, self.attempt if self.attempt and not self.attempt.over else None):
            return  # A stop or reset came first. The task that asked is being cancelled.
        draft = self._draft()
        result = request.decide(draft)
        await self._commit(draft)
        request.reply.set(result)

    async def _delete(self) -> list[Path] | None:
        if self.row is None:
            return None
        turns.stop(draft := self._draft(), "The session was deleted.")
        await self._commit(draft)
        files = await archives.write_archives(self._store, [self.row.key], self._shared.clock())
        lifecycle.remove(draft := self._draft())
        await self._commit(draft)
        return files

    async def _pause(self) -> None:
        self._paused = True
        if self.attempt is not None and not self.attempt.over and self._ended is None:
            turns.pause(draft := self._draft(), refund=self.attempt.recovering)
            await self._commit(draft)

    async def _advance(self) -> float | None:
        """Do what the state calls for. Returns when to look again: never by itself is inf; idle is None."""
        try:
            if self.attempt is not None and self._ended is not None:
                await self._settle(self.attempt, self._ended.result)
            if self.attempt is not None:
                return math.inf
            if self.row is None or self.row.turn is None:
                self._pacing.leave()
            if self.row is None or self.row.exhausted or not self.inputs:
                self._release_seat()
                return None
            if self.row.turn is None or not self.row.turn.live:
                if self._shared.draining or self._paused:
                    self._release_seat()
                    self._pacing.leave()
                    return math.inf
                if await self._end_if_hopeless(self.row):
                    return trio.current_time()
                if (start_at := self._start_at(self.row)) is not None:
                    self._release_seat()
                    return start_at
                if not await self._commit_start(self.row):
                    return math.inf
            await self._spawn()
        except Unavailable:
            return trio.current_time() + STORE_RETRY_S
        return math.inf

    async def _end_if_hopeless(self, row: SessionRow) -> bool:
        """End what can no longer be answered. Returns whether anything changed."""
        draft = self._draft()
        if any(input.unreadable for input in self.inputs):
            failures.fail_unreadable(draft)
        elif row.turn is None or self._is_queued_for_retry():
            return False
        elif reason := recovery.exhausted_reason(row.turn):
            turns.exhaust(draft, reason)
        elif trio.current_time() >= self._pacing.deadline:
            failures.time_out(draft)
        elif self._pacing.is_wait_over(self._services.probes_for(row)):
            failures.give_up(draft)
        else:
            return False
        await self._commit(draft)
        self._pacing.leave()
        self._plan_retry()
        return True

    def _is_queued_for_retry(self) -> bool:
        return self._seat is not None and self._seat.lane == (self.address.agent, True)

    def _start_at(self, row: SessionRow) -> float | None:
        """None is now."""
        if row.turn is not None:
            return (
                None
                if self._is_queued_for_retry()
                else self._pacing.claim_try(self._services.probes_for(row))
            )
        quiet_until = (
            self._last_input_at + queue.quiet_ms(self._services.rules.policy.queue, row, self.inputs) / 1000
        )
        return quiet_until if quiet_until > trio.current_time() else None

    async def _commit_start(self, row: SessionRow) -> bool:
        draft = self._draft()
        if row.turn is None:
            await self._begin_if_free(draft)
        elif self._claim_seat(row):
            turns.resume(draft, trio.current_time() - self._seat_wanted_at)
        await self._commit(draft)
        return draft.row.turn is not None and draft.row.turn.live

    async def _begin_if_free(self, draft: Draft, *, unless_quiet: bool = False) -> None:
        row = draft.maybe_row
        if row is None or row.exhausted or not draft.inputs or self._shared.draining:
            return
        if unless_quiet and queue.quiet_ms(self._services.rules.policy.queue, row, draft.inputs):
            return
        if not self._claim_seat(row):
            return
        batch = queue.next_batch(draft.inputs)
        lifecycle.roll_over_if_stale(draft, batch[0])
        turns.begin(draft, batch, await self._store.notices(row.key))

    def _claim_seat(self, row: SessionRow) -> bool:
        gates = [self._shared.suspects] if row.turn is not None and recovery.is_quarantined(row.turn) else []
        gates += [self._services.subagent_slots] if row.lineage else []
        lane = (self.address.agent, row.turn is not None)
        if self._seat is None or self._seat.lane != lane:
            self._release_seat()
            self._seat = SlotLease([*gates, self._shared.slots], self.address.agent, lane)
            self._seat_wanted_at = trio.current_time()
        return self._seat.claim(self._wake)

    def _release_seat(self) -> None:
        if self._seat is not None:
            self._seat.release()
            self._seat = None

    async def _spawn(self) -> None:
        row, lease = self.row, self._seat
        assert row is not None and row.turn is not None and lease is not None
        if self._context is None:
            self._context = await self._store.context(row)
        recovering = row.turn.failed_starts > 0
        self.attempt = Attempt(
            self.address, self._services, self.mailbox, lease, row, self.inputs, self._context, recovering
        )
        self._shared.turns_running += 1
        self._nursery.start_soon(self._run_attempt, self.attempt)

    async def _run_attempt(self, attempt: Attempt) -> None:
        result = None
        with attempt.scope:
            await self._shared.start_throttle.wait((self.address.agent, attempt.recovering))
            result = await run_turn(attempt)
        self.mailbox.post(AttemptEnded(result))

    async def _settle(self, attempt: Attempt, result: Entry | Failure | None) -> None:
        draft = self._draft()
        if attempt.over or result is None:
            pass  # A stop, reset or pause came first, and has settled this turn.
        elif isinstance(result, Entry):
            turns.answer(draft, result)
        else:
            if attempt.backend_started:
                draft.set_turn(failed_starts=0)
            failures.settle(draft, result)
            self._pacing.failed()
        await self._commit(draft)
        self._drop_attempt()
        self._plan_retry()

    def _drop_attempt(self) -> None:
        if self.attempt is not None:
            self.attempt.cancel()
            self.attempt = self._ended = None
            self._shared.turns_running -= 1
        self._release_seat()

    def _draft(self) -> Draft:
        draft = Draft(self.address, self._services.rules, self.row, self.inputs, self._shared.clock())
        if self.attempt is not None and not self.attempt.over:
            draft.streamed, draft.said_early = self.attempt.deltas.text, self.attempt.said_early
        return draft

    async def _commit(self, draft: Draft) -> inputs.Known | None:
        """Commit, then adopt, then tell. Returns the earlier input if the draft's claim was taken."""
        if not draft.changed:
            return None
        change, hub = draft.seal(), self._shared.hub
        ends = [event for event in draft.events if isinstance(event, events.Ended)]
        hub.expect(ends)
        try:
            known = await self._store.commit(change)
        except TrioclawError:
            hub.forget(ends)
            raise
        if known is not None:
            hub.forget(ends)
            return known
        await stop_if_overdue()
        self._follow_transcript(draft)
        self.row, self.inputs = draft.maybe_row, draft.inputs
        if draft.accepted:
            self._last_input_at = trio.current_time()
        if self.attempt is not None:
            self.attempt.update(self.row, self.inputs)
        for warning in draft.warnings:
            log.warning("%s", warning)
        for event in draft.events:
            hub.publish(event)
        return None

    def _follow_transcript(self, draft: Draft) -> None:
        """Keep the cached context equal to what a load would give."""
        before, row = self.row, draft.maybe_row
        if row is None or before is None or row.session_id != before.session_id:
            added = sum(row is not None and owner == row.session_id for owner, _ in draft.entries)
            self._context = [] if row is None or row.last_seq == added else None
        if row is not None and self._context is not None:
            self._context += [entry for owner, entry in draft.entries if owner == row.session_id]
            if before is not None and row.context_from != before.context_from:
                self._context[:] = [entry for entry in self._context if entry.seq >= row.context_from]
