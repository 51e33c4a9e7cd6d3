"""An agent's live sessions: it finds or starts the actor for each command, and supervises each actor on its own."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from actors.agent.hub import Hub
from actors.agent.services import SessionServices
from actors.agent.session import SessionActor
from actors.agent.timers import FireAgain, Postpone
from actors.agent.turn.attempt import Letter
from actors.core.routing.keys import name_of
from actors.core.session.machine import Retrying
from actors.events import Ended
from actors.model.addresses import Address
from actors.model.commands import Admit, Command
from actors.model.errors import Unavailable
from actors.model.runtime_commands import TimerFired
from actors.model.session import SessionRow
from actors.model.timers import Timer
from actors.runtime.admission_queue import AdmissionQueue
from actors.runtime.gauge import Gauge
from actors.runtime.mailbox import Reply
from actors.runtime.supervision import RestartPolicy, Restarts, report_failure
from actors.store import inputs
from actors.store.store import Store

INPUT_ROOM = 256
"""A mailbox that holds this many commands refuses messages."""
CONTROL_ROOM = INPUT_ROOM + 64
"""A mailbox refuses stops and other control commands only at this length, so that a flood cannot shut them out."""
LIVE_SESSIONS_MAX = 100_000
WAKE_AGAIN_S = 1


class SessionTable:
    """`live` counts the actors of the whole host. No actor starts its work before `all_started` is set."""

    def __init__(
        self,
        services: SessionServices,
        start_soon: Callable[[Callable[[], Awaitable[None]]], None],
        policy: RestartPolicy,
        *,
        tell_timers: Callable[[Postpone | FireAgain], None],
        admission_queue: AdmissionQueue,
        max_waiting: int,
        live: Gauge,
        all_started: trio.Event,
    ) -> None:
        self.actors: dict[str, SessionActor] = {}
        self.dormant: dict[str, SessionRow] = {}
        """The sessions that are Retrying and have no actor. They are kept only to be shown and counted."""
        self.closed = False
        self._agent, self._services, self._start_soon = services.rules.spec.id, services, start_soon
        self._policy, self._tell_timers, self._admission_queue = policy, tell_timers, admission_queue
        self.max_waiting, self._live, self._all_started = max_waiting, live, all_started
        self._restarting: set[str] = set()
        self._resumed: set[str] = set()
        """The sessions that had unfinished work at the start, until their actors leave."""
        self._arriving: dict[str, list[Letter]] = {}
        """The messages that wait in the admission queue, by session."""
        self._arrivals = 0

    @property
    def is_idle(self) -> bool:
        busy = (actor.mailbox or actor.session.state.needs_actor for actor in self.actors.values())
        return not self._arrivals and not any(busy)

    def offer(self, key: str, command: Admit, reply: Reply[Any]) -> None:
        """Post a message by way of the admission queue. Raises `Unavailable` if too many wait already."""
        slots, lane = self._services.slots, (self._agent, False)
        waiting = self._arrivals + slots.waiting_in(lane) - (slots.size - slots.held)
        # Those that wait only because slots are kept for other agents do not count.
        if waiting >= self.max_waiting and waiting - slots.shares_used(but=self._agent) >= self.max_waiting:
            raise Unavailable(f"The agent {self._agent} has {waiting} messages waiting. Try again shortly.")
        queue = self._admission_queue
        queue.note_message(self._agent, self._arrivals + slots.waiting_in(lane) + slots.held_by(self._agent))
        self._arrivals += 1
        if key in self._arriving:
            self._arriving[key].append((command, reply))
        else:
            self._arriving[key] = [(command, reply)]
            queue.enter(lane, partial(self._let_in, key), quiet=queue.is_quiet(self._agent))

    def post(self, key: str, command: Command[Any], reply: Reply[Any] | None, room: float = math.inf) -> None:
        """Post a command now, behind the session's messages that are still in the admission queue.

        Finding the actor and posting are one step, so a command cannot reach an actor that is leaving.
        """
        self._let_in(key)
        self._actor_for(key).mailbox.post((command, reply), room)

    def resume(self, key: str) -> None:
        """Load a session that has unfinished work, when the admission queue lets it."""
        self._resumed.add(key)
        self._admission_queue.enter((self._agent, True), partial(self._resume, key))

    def as_it_stands(self, row: SessionRow) -> SessionRow:
        """A stored row, for showing. A turn that a crash cut short is stored as live until its next change."""
        if row.turn is None or not row.turn.live:
            return row
        actor = self.actors.get(row.key)
        loaded = actor.session.row if actor else None
        if loaded is None and row.key in self._resumed:
            return replace(row, turn=replace(row.turn, live=False))
        if loaded and loaded.turn and loaded.turn.id == row.turn.id and not loaded.turn.live:
            return replace(row, turn=loaded.turn)
        return row

    def fire(self, timer: Timer) -> None:
        """Post a timer that is due, when the admission queue lets it: a thousand may be due at once."""
        self._admission_queue.enter((self._agent, True), partial(self._fire, timer))

    def dismiss(self, key: str) -> bool:
        """Make an idle actor leave. Returns whether the session is now without one."""
        if (actor := self.actors.get(key)) is not None and actor.dismiss():
            self._remove(actor)
        return key not in self.actors and key not in self._restarting

    def refuse_all(self) -> None:
        """The actors' tasks have ended. Answer everyone who still waits on one."""
        self.closed = True
        self._services.probing.leave_all()
        for actor in list(self.actors.values()):
            self._remove(actor)
            actor.refuse_all(restarting(self._agent))
        for key in list(self._arriving):
            self._let_in(key)

    def _let_in(self, key: str) -> None:
        for command, reply in self._arriving.pop(key, ()):
            self._arrivals -= 1
            try:
                self._actor_for(key).mailbox.post((command, reply), INPUT_ROOM)
            except Unavailable as error:
                assert reply is not None
                reply.fail(error)

    def _resume(self, key: str) -> None:
        if not self.closed and key not in self.actors and key not in self._restarting:
            self._start(key)

    def _fire(self, timer: Timer) -> None:
        try:
            self._actor_for(timer.key).mailbox.post((TimerFired(timer), None))
        except Unavailable:
            self._tell_timers(Postpone(timer, trio.current_time() + WAKE_AGAIN_S))

    def _actor_for(self, key: str) -> SessionActor:
        if self.closed:
            raise restarting(self._agent)
        if (actor := self.actors.get(key)) is not None:
            return actor
        if key in self._restarting:
            raise Unavailable(
                f"The session {key} keeps failing, and rests for a minute. See the gateway's log."
            )
        if self._live.value >= LIVE_SESSIONS_MAX:
            raise Unavailable(f"{LIVE_SESSIONS_MAX} sessions are active. Try again shortly.")
        return self._start(key)

    def _start(self, key: str, restarts: Restarts | None = None) -> SessionActor:
        actor = self.actors[key] = SessionActor(Address(self._agent, key), self._services)
        self.dormant.pop(key, None)
        self._live.increment()
        self._start_soon(partial(self._supervise, actor, restarts))
        return actor

    def _remove(self, actor: SessionActor) -> None:
        if self.actors.get(actor.address.key) is actor:
            del self.actors[actor.address.key]
            self._resumed.discard(actor.address.key)
            self._live.decrement()

    def _let_leave(self, actor: SessionActor) -> None:
        self._remove(actor)
        if isinstance(actor.session.state, Retrying) and actor.session.row is not None:
            self.dormant[actor.address.key] = actor.session.row

    async def _supervise(self, actor: SessionActor, restarts: Restarts | None) -> None:
        key = actor.address.key
        try:
            if not self._all_started.is_set():
                await self._all_started.wait()
            await actor.run(partial(self._let_leave, actor))
        except Exception as error:  # noqa: BLE001 - this is the supervisor
            report_failure(f"The session {name_of(actor.address)}", error)
            self._remove(actor)
            actor.refuse_all(Unavailable(f"The session {key} failed and is restarting. Try again."))
            self._services.probing.leave(key)
            self._restarting.add(key)
            hub, store = self._services.hub, self._services.store_for(key)
            # This goes through the Writer's mailbox, so a commit that the actor had posted is done before any read.
            await store.writer.execute(lambda _: None, transaction=False)
            await publish_lost_ends(
                hub, store, [end for end in hub.expected(self._agent) if end.address.key == key]
            )
            restarts = restarts or Restarts(self._policy)
            if delay_s := restarts.delay_s():
                await trio.sleep(delay_s)
            self._restarting.discard(key)
            if not self.closed:
                self._start(key, restarts)
                self._tell_timers(FireAgain(key))


async def publish_lost_ends(hub: Hub, store: Store, ends: list[Ended]) -> None:
    """Publish those of `ends` that an actor committed before it died. Whoever waits for them has outlived it."""
    if not ends:
        return
    found = await store.read("find runs", partial(inputs.find, run_ids=[end.outcome.run_id for end in ends]))
    hub.forget(ends)
    for end in ends:
        known = found.get(end.outcome.run_id)
        if known is not None and known.outcome.ended_at == end.outcome.ended_at:
            hub.publish(end)


def restarting(agent: str) -> Unavailable:
    return Unavailable(
        f"The agent {agent} is restarting or closed. Try again under the same idempotency key."
    )
