"""The Agent: one store, the actors that share it, and their supervisor.

Recovery has one path. A Session that raises is loaded again from its rows; an Agent whose store breaks, or
whose own actors raise, opens the store again and wakes the sessions with unfinished work. Both are what a
new process does.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
import trio

from actors import events
from actors.agent.courier import Courier
from actors.agent.heartbeat import beat_forever
from actors.agent.incognito import Incognito
from actors.agent.maintenance.actor import Maintenance
from actors.agent.scheduler import Scheduler
from actors.agent.services import AgentServices, HostServices
from actors.agent.session import INPUT_ROOM, Session
from actors.agent.session_requests import Admit, Request
from actors.agent.turn.prompt import Workspace
from actors.agent.turn.recall import Recall
from actors.core.bound_threads import BoundThreads
from actors.core.routing.keys import is_incognito, name_of
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.change import Change
from actors.model.cluster import Cluster, Replica
from actors.model.dates import DAY_MS
from actors.model.errors import StateError, StoreDamaged, TrioclawError, Unavailable
from actors.model.listing import SessionFilter
from actors.model.session import SessionRow
from actors.runtime.slots import SlotPool
from actors.runtime.supervision import Restarts, leaves, report_failure
from actors.store import inputs, jobs, outbox, sessions
from actors.store.replication import StoreCopy
from actors.store.schema import store_path
from actors.store.store import Store
from actors.tools.functions import as_tool

T = TypeVar("T")

SESSION_RESTARTS = (3, 60)
AGENT_RESTARTS = (2, 5)
LOOK_AT_DAMAGED_S = 30
LIVE_SESSIONS_MAX = 100_000

log = logging.getLogger("trioclaw")


class Agent:
    def __init__(self, rules: Rules, shared: HostServices, state_dir: Path) -> None:
        self.id, self.rules = rules.spec.id, rules
        self.path = store_path(state_dir if shared.cluster is None else state_dir / StoreCopy.FOLDER, self.id)
        self.elsewhere: Cluster | None = shared.cluster
        """Where to ask, unless it runs here."""
        self.replica: Replica | None = None
        self.sessions: dict[str, Session] = {}
        self.threads = BoundThreads(rules.policy)
        self.shared = shared
        self._tools = {made.schema.name: made for made in map(as_tool, rules.spec.tools)}
        if len(self._tools) < len(rules.spec.tools):
            raise ValueError(
                f"Two tools of the agent {self.id} have one name. Rename one with tool(name=...)."
            )
        self._life: Incarnation | None = None
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        self._resting: set[str] = set()
        self._arriving: dict[str, list[Admit]] = {}
        self._arrivals = 0
        self._down_for = ""
        """The damage that keeps it from starting."""
        self._refusing = False
        """Whether the last life ended with a write that failed."""

    @property
    def ready(self) -> bool:
        return self._life is not None and not self._life.ending and not self._life.store.writer.refusing

    @property
    def down(self) -> bool:
        """Whether it cannot start until its store is restored."""
        return bool(self._down_for)

    @property
    def damage(self) -> str:
        return self._life.store.damage if self._life else self._down_for

    @property
    def has_incognito(self) -> bool:
        return self._life is not None and self._life.incognito.in_use

    async def run(
        self, bear_damage: bool = False, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        """Raises `StateError` if the store cannot be used at the first start; after that it never gives up.

        With `bear_damage`, a damaged store leaves it `down` instead, until that is restored.
        """
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        self.shared.slots.add_owner(self.id)
        try:
            with self._scope:
                await self._supervise_lives(bear_damage, task_status)
        finally:
            self.shared.slots.remove_owner(self.id)
            if self.shared.cluster is not None:
                # Its next node may end the same runs, and tell of that itself.
                self.shared.hub.forget(self.shared.hub.expected(self.id))
            self._stopped.set()

    async def stop(self) -> None:
        self._scope.cancel()
        await self._stopped.wait()

    async def _supervise_lives(self, bear_damage: bool, task_status: trio.TaskStatus[None]) -> None:
        restarts, first = Restarts(*AGENT_RESTARTS), True
        while True:
            try:
                async with trio.open_nursery() as nursery:
                    life = await self._start(nursery)
                    self._down_for = ""
                    if first:
                        first = False
                        task_status.started()
                    try:
                        await trio.sleep_forever()
                    finally:
                        life.ending = True
            except* Exception as errors:  # noqa: BLE001 - this is the supervisor
                cause = next(leaves(errors))
                if not first and not (self.down and isinstance(cause, StoreDamaged)):
                    report_failure(f"The agent {self.id}", errors)
            finally:
                self._end_life()
            self._down_for = str(cause) if isinstance(cause, StoreDamaged) else ""
            if first and not (self.down and bear_damage):
                raise StateError(str(cause)) if isinstance(cause, TrioclawError) else cause
            if first:
                first = False
                task_status.started()
            await trio.sleep(LOOK_AT_DAMAGED_S if self.down else restarts.delay_s())

    def offer(self, key: str, request: Admit) -> None:
        """Post a message by way of the turnstile. Whatever else is posted to its session takes it along first."""
        slots, lane = self.shared.slots, (self.id, False)
        self._living()
        waiting = self._arrivals + slots.waiting_in(lane) - (slots.size - slots.held)
        most = self.shared.max_waiting  # Those that wait only because slots are kept for others do not count.
        if waiting >= most and waiting - slots.shares_used(but=self.id) >= most:
            raise Unavailable(f"The agent {self.id} has {waiting} messages waiting. Try again shortly.")
        self._arrivals += 1
        if key in self._arriving:
            self._arriving[key].append(request)
        else:
            self._arriving[key] = [request]
            self.shared.admission_queue.enter(lane, partial(self._let_in, key))

    def _let_in(self, key: str) -> None:
        for request in self._arriving.pop(key, ()):
            self._arrivals -= 1
            try:
                self.post(key, request, INPUT_ROOM)
            except Unavailable as error:
                request.reply.fail(error)

    def _resume(self, life: "Incarnation", key: str) -> None:
        if life is self._life and key not in self.sessions and key not in self._resting:
            self._wake(key)

    def post(self, key: str, request: Request, room: float = math.inf) -> None:
        """Look-up and enqueue are one step, so a message cannot reach an actor that is leaving."""
        self._let_in(key)
        session = self.sessions.get(key)
        if session is None:
            if key in self._resting:
                raise Unavailable(
                    f"The session {key} keeps failing, and rests for a minute. See the gateway's log."
                )
            if self.shared.sessions_live >= LIVE_SESSIONS_MAX:
                raise Unavailable(f"{LIVE_SESSIONS_MAX} sessions are active. Try again shortly.")
            session = self._wake(key)
        session.mailbox.post(request, room)

    async def use_life(self, use: Callable[["Incarnation"], Awaitable[T]]) -> T:
        """For callers outside the Agent's nursery, who must not wait for ever on an actor that has stopped."""
        if not (life := self._living()).ending:
            with trio.CancelScope() as scope:
                life.visitors.add(scope)
                try:
                    return await use(life)
                finally:
                    life.visitors.discard(scope)
        await trio.lowlevel.checkpoint_if_cancelled()
        raise self._away()

    async def use_store(self, incognito: bool, use: Callable[[Store], Awaitable[T]]) -> T:
        return await self.use_life(lambda life: use(life.incognito.store if incognito else life.store))

    async def read(self, incognito: bool, operation: str, work: Callable[[apsw.Connection], T]) -> T:
        return await self.use_store(incognito, lambda store: store.read(operation, work))

    def newest_listed(self, wanted: SessionFilter) -> float:
        """The time of its newest session that fits, if that is known without a read."""
        return self._life.store.listed.get(wanted, (math.inf,))[0] if self._life else math.inf

    def stop_sending(self) -> int:
        """Returns how many sends are still under way."""
        if self._life is None:
            return 0
        self._life.courier.closing = True
        return self._life.courier.sends_running

    def storage(self) -> tuple[int, bool]:
        """The WAL's pages at the last commit, and whether a cleanup waits for a checkpoint."""
        return (
            (self._life.store.writer.wal_pages, self._life.maintenance.deferred) if self._life else (0, False)
        )

    async def _start(self, nursery: trio.Nursery) -> "Incarnation":
        shared, spec = self.shared, self.rules.spec
        store = Store(
            self.path,
            shared.writing,
            shared.reading,
            shared.connections,
            shared.clock,
            self._committed,
            self.replica,
        )
        self.threads = BoundThreads(self.rules.policy)
        store.writer.refusing = self._refusing
        nursery.start_soon(store.run)
        busy = await store.survey(shared.clock() // DAY_MS)
        lanes, next_job_at, bound = (
            await store.read("survey", self._survey) if store.exists else ([], None, [])
        )
        await self._announce_lost_ends(store, lambda key: not is_incognito(key))
        if not busy and not lanes:
            await store.rest()
        life = self._life = self._assemble(nursery, store)
        tasks = [
            life.services.workspace.run,
            life.services.recall.run,
            life.courier.run,
            life.maintenance.run,
        ]
        if not shared.draining:
            tasks.append(life.scheduler.run)
            tasks += (
                [partial(beat_forever, spec, shared)] if spec.heartbeat and spec.heartbeat.every_s else []
            )
        for task in tasks:
            nursery.start_soon(task)
        life.scheduler.next_at = next_job_at or math.inf
        for row in bound:
            self.threads.note(row.key, row)
        for lane in lanes:
            life.courier.wake(lane)
        for key in busy:
            shared.admission_queue.enter((self.id, True), partial(self._resume, life, key))
        if busy and not shared.draining:
            log.info("Agent %s resumes %d sessions with unfinished work", self.id, len(busy))
        return life

    def _survey(self, db: apsw.Connection) -> tuple[list[str], int | None, list[SessionRow]]:
        idle_s = self.rules.policy.thread_idle_s
        bound = sessions.bound(db, self.shared.clock() - round(idle_s * 1000) if idle_s else 0)
        return outbox.lanes(db), jobs.next_at(db), bound

    def _assemble(self, nursery: trio.Nursery, store: Store) -> "Incarnation":
        shared, spec = self.shared, self.rules.spec
        incognito, courier = Incognito(self.id, shared, nursery, self.post), Courier(shared, store)
        services = AgentServices(
            shared,
            self.rules,
            self._tools,
            Workspace(spec, shared.reading),
            Recall(store),
            SlotPool(spec.limits.subagent_turns),
            lambda key: incognito.store if is_incognito(key) else store,
            lambda: sum(one.tokens_on(shared.clock() // DAY_MS) for one in (store, incognito)),
        )
        maintenance = Maintenance(store, self.rules, shared, self._dismiss)
        scheduler = Scheduler(self.id, self.rules.routing, store, shared.clock, courier.wake_all)
        return Incarnation(nursery, store, services, courier, maintenance, incognito, scheduler)

    async def _announce_lost_ends(self, store: Store, of_key: Callable[[str], bool]) -> None:
        """Whoever waits outlives an actor, and must hear of the ends that it committed and did not publish."""
        hub = self.shared.hub
        if ends := [end for end in hub.expected(self.id) if of_key(end.address.key)]:
            # By way of the Writer, which may not have come to the commit yet.
            await store.writer.execute(lambda _: None, transaction=False)
            find = partial(inputs.find, run_ids=[end.outcome.run_id for end in ends])
            found = await store.read("find runs", find)
            hub.forget(ends)
            for end in ends:
                known = found.get(end.outcome.run_id)
                if known is not None and known.outcome.ended_at == end.outcome.ended_at:
                    hub.publish(end)

    def _end_life(self) -> None:
        life, self._life = self._life, None
        if life is not None:
            self._refusing = life.store.writer.refusing
            life.incognito.abandon()
            for scope in life.visitors:
                scope.cancel()
        for session in list(self.sessions.values()):
            self._remove(session, self._away())
        self._resting.clear()
        for key in list(self._arriving):
            self._let_in(key)  # With no life, this refuses them.

    def _committed(self, batch: list[Change], took_s: float) -> None:
        life = self._living()
        self.shared.hub.publish(events.Committed(Address(self.id, ""), len(batch), took_s))
        life.maintenance.wrote(batch)
        for change in batch:
            if change.deleted or change.row is not None:
                self.threads.note(change.key, change.row)
            life.courier.wake_all(change.outbox)

    def _dismiss(self, key: str) -> bool:
        if (session := self.sessions.get(key)) is not None and session.dismiss():
            self._remove(session)
        return key not in self.sessions and key not in self._resting

    def _living(self) -> "Incarnation":
        if self._life is None:
            raise self._away()
        return self._life

    def _away(self) -> Unavailable:
        if self.down:
            return Unavailable(f"The store of the agent {self.id} is damaged. See: trioclaw status")
        return Unavailable(
            f"The agent {self.id} is restarting or closed. Try again under the same idempotency key."
        )

    def _wake(self, key: str, restarts: Restarts | None = None) -> Session:
        life = self._living()
        session = self.sessions[key] = Session(Address(self.id, key), life.services)
        self.shared.sessions_live += 1
        if not life.ending:  # Or `_end_life` refuses its mail.
            life.nursery.start_soon(self._supervise, session, restarts)
        return session

    def _remove(self, session: Session, error: Exception | None = None) -> None:
        if self.sessions.get(session.address.key) is session:
            del self.sessions[session.address.key]
            self.shared.sessions_live -= 1
        if error is not None:
            session.refuse_all(error)

    async def _supervise(self, session: Session, restarts: Restarts | None) -> None:
        key = session.address.key
        try:
            await session.run(partial(self._remove, session))
        except Exception as error:  # noqa: BLE001 - this is the supervisor
            report_failure(f"The session {name_of(session.address)}", error)
            self._remove(session, Unavailable(f"The session {key} failed and is restarting. Try again."))
            restarts = restarts or Restarts(*SESSION_RESTARTS)
            self._resting.add(key)
            await self._announce_lost_ends(self._living().services.store_for(key), key.__eq__)
            if delay_s := restarts.delay_s():
                await trio.sleep(delay_s)
            self._resting.discard(key)
            self._wake(key, restarts)


@dataclass
class Incarnation:
    """What lasts from one start of the Agent to its next failure."""

    nursery: trio.Nursery
    store: Store
    services: AgentServices
    courier: Courier
    maintenance: Maintenance
    incognito: Incognito
    scheduler: Scheduler
    visitors: set[trio.CancelScope] = field(default_factory=set)
    ending: bool = False
    """Nothing new may start: the nursery closes with its last task, a pass before the Agent hears of it."""
