"""An Agent's children, from one opening of its store until that store breaks or the agent stops.

Each child restarts alone, and reads what it needs from the store when it does. Only the store has no policy of its
own: after an I/O error nobody knows what was written, so the whole Agent opens it again.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeVar

import apsw
import trio
from msgspec.structs import replace

from actors import events
from actors.agent.courier import Courier
from actors.agent.heartbeat import beat_forever
from actors.agent.incognito import Incognito
from actors.agent.maintenance.actor import Maintenance
from actors.agent.probing import ProbeQueue, Probing
from actors.agent.scheduler import Scheduler
from actors.agent.sending import Splitter
from actors.agent.services import HostServices, SessionServices
from actors.agent.session_table import SessionTable, publish_lost_ends
from actors.agent.spending import Ledger
from actors.agent.timers import DATED_PAGE, Timers
from actors.agent.turn.prompt import Workspace
from actors.agent.turn.recall import Recall
from actors.agent.turn.services import TurnServices, tools_by_name
from actors.core.bound_threads import BoundThreads
from actors.core.routing.keys import is_incognito
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.change import Committed
from actors.model.dates import DAY_MS
from actors.model.errors import NotFound
from actors.model.runtime_commands import TimerFired
from actors.model.session import SessionRow
from actors.model.specs import AgentSpec
from actors.model.timers import AGENT_KEY, Timer
from actors.model.tool import Tool
from actors.model.value import Value
from actors.runtime.mailbox import Mailbox
from actors.runtime.slots import SlotPool
from actors.runtime.supervision import ChildSpec, RestartPolicy, supervise
from actors.store import outbox, sessions, timers
from actors.store.store import Store

T = TypeVar("T")

SESSION_RESTARTS = RestartPolicy(count=3, period_s=60)
HELPER_RESTARTS = RestartPolicy(count=3, period_s=10)

log = logging.getLogger("trioclaw")


class Incarnation:
    def __init__(
        self,
        rules: Rules,
        tools: Mapping[str, Tool],
        shared: HostServices,
        store: Store,
        nursery: trio.Nursery,
    ) -> None:
        spec, clock = rules.spec, shared.clock
        self.store, self.nursery = store, nursery
        self.paused = shared.closing
        """Whether its turns are paused and its sends stopped, for a shutdown or a move to another node."""
        self.callers: set[trio.CancelScope] = set()
        """The calls from outside its nursery that are under way. They are cancelled when it ends."""
        self.threads = BoundThreads(rules.policy)
        self._id, self._rules, self._shared = spec.id, rules, shared
        self._commits = Mailbox[Committed]("The agent")
        self._recall = Recall(store)
        self.ledger = Ledger(spec.id, clock, self._open_stores, self.store_for)
        self._own_turn = self._turn_services(spec, tools)
        self._handed_turns: dict[str, TurnServices] = {}
        self.timers = Timers(clock, self._read_timers, self._fire)
        self.courier = self._courier_for(store)
        self.scheduler = Scheduler(rules, store, clock, self.timers.mailbox.post)
        self._heartbeat = trio.CancelScope()
        self._for_sessions = self._session_services()
        self.sessions = SessionTable(
            self._for_sessions,
            self._start_soon,
            SESSION_RESTARTS,
            tell_timers=self.timers.mailbox.post,
            admission_queue=shared.admission_queue,
            max_waiting=shared.max_waiting,
            live=shared.sessions_live,
            all_started=shared.all_started,
        )
        self.maintenance = Maintenance(
            store, rules, clock, shared.hub, self._is_draining, self.sessions.dismiss
        )
        self.incognito = Incognito(
            spec.id,
            clock,
            shared.hub,
            shared.incognito_threads,
            self._open_memory_store,
            self.sessions,
            self._spawn,
        )
        store.writer.subscribe(self._commits, "changes")
        store.writer.subscribe(self.timers.mailbox, "timers")

    async def start(self) -> None:
        """Open the store, start the children and resume all unfinished work. Raises if the store cannot be used."""
        store, shared = self.store, self._shared
        self._spawn("The store", store.run, policy=None)
        busy = await store.survey(shared.clock() // DAY_MS)
        found = await store.read("survey", self._survey) if store.exists else _Survey()
        ends = [end for end in shared.hub.expected(self._id) if not is_incognito(end.address.key)]
        await publish_lost_ends(shared.hub, store, ends)
        if not busy and not found.lanes:
            await store.close_files()

        self._spawn("Announcing commits", self._announce_commits)
        self._spawn("Reading the workspace", self._own_turn.workspace.run)
        self._spawn("Recall", self._recall.run)
        self._spawn("The courier", _first_with(found.lanes, self.courier.run))
        self._spawn("Maintenance's listener", self.maintenance.listen)
        self._spawn("Maintenance", self.maintenance.run)
        if not shared.draining:
            self._spawn("The timers", _first_with(found.timers, self.timers.run))
            self._spawn("The scheduler", self.scheduler.run)
            self._start_heartbeat()

        for row in found.bound:
            self.threads.note(row.key, row)
        self.sessions.dormant = found.dormant
        for key in busy:
            if key not in found.dormant:
                self.sessions.resume(key)
        if busy and not shared.draining:
            log.info("Agent %s resumes %d sessions with unfinished work", self._id, len(busy))

    @property
    def is_idle(self) -> bool:
        """Whether all the work that it has left waits for a time, a person, a model or a channel."""
        return self.sessions.is_idle and not self.courier.busy_lanes.value

    def follow(self, rules: Rules, tools: Mapping[str, Tool], *, beats: bool) -> None:
        """Hand new rules to every child. None restarts, and an attempt keeps the services that it began with."""
        for turn in (self._own_turn, *self._handed_turns.values()):
            turn.workspace.close()
        self._rules, self._handed_turns = rules, {}
        self._own_turn = self._turn_services(rules.spec, tools)
        self._spawn("Reading the workspace", self._own_turn.workspace.run)
        self._for_sessions.rules, self._for_sessions.turn = rules, self._own_turn
        self._for_sessions.subagent_slots.resize(rules.spec.limits.subagent_turns)
        self.sessions.max_waiting = self._shared.max_waiting
        self.threads.policy = rules.policy
        self.scheduler.follow(rules)
        self.maintenance.follow(rules)
        self._heartbeat.cancel()
        if beats and not self._shared.draining:
            self._start_heartbeat()

    def end(self) -> None:
        """Call it once the nursery has closed. Everyone outside who still waits on a child is answered."""
        self.incognito.abandon()
        for scope in self.callers:
            scope.cancel()
        self.sessions.refuse_all()

    def store_for(self, key: str) -> Store:
        return self.incognito.store if is_incognito(key) else self.store

    def _start_heartbeat(self) -> None:
        shared, spec, files = self._shared, self._rules.spec, self._own_turn.workspace.files
        if not (spec.heartbeat and spec.heartbeat.every_s):
            return
        beat = partial(beat_forever, spec, files, shared.directory, shared.clock, shared.reading)
        scope = self._heartbeat = trio.CancelScope()

        async def until_replaced() -> None:
            with scope:
                await supervise(ChildSpec(f"The heartbeat of the agent {self._id}", beat, HELPER_RESTARTS))

        self._start_soon(until_replaced)

    def _spawn(
        self, name: str, run: Callable[[], Awaitable[None]], policy: RestartPolicy | None = HELPER_RESTARTS
    ) -> None:
        self._start_soon(partial(supervise, ChildSpec(f"{name} of the agent {self._id}", run, policy)))

    def _start_soon(self, run: Callable[[], Awaitable[None]]) -> None:
        """Trio would give the task a copy of the context of whichever caller happened to cause it."""
        self._shared.context.run(self.nursery.start_soon, run)

    def _survey(self, db: apsw.Connection) -> "_Survey":
        idle_s = self._rules.policy.thread_idle_s
        bound_since = self._shared.clock() - round(idle_s * 1000) if idle_s else 0
        stored = timers.listed(db, DATED_PAGE)
        retrying = [timer.key for timer in stored if timer.name == "retry"]
        dormant = sessions.by_keys(db, retrying) if retrying else {}
        return _Survey(outbox.lanes(db), stored, sessions.bound(db, bound_since), dormant)

    def _turn_services(self, spec: AgentSpec, tools: Mapping[str, Tool]) -> TurnServices:
        shared = self._shared
        return TurnServices(
            rules=replace(self._rules, spec=spec),
            clock=shared.clock,
            tools=tools,
            deps=shared.deps if spec.deps is None else spec.deps,
            hooks=(*shared.hooks, *spec.hooks),
            inline=shared.inline,
            hub=shared.hub,
            store_for=self.store_for,
            workspace=Workspace(spec, shared.reading, shared.tool_host.state_dir),
            recall=self._recall,
            models=shared.models,
            wait_graph=shared.wait_graph,
            directory=shared.directory,
            tool_host=shared.tool_host,
            turns_running=shared.turns_running,
            ledger=self.ledger,
            price_library=shared.price_library,
            channels=shared.channels,
        )

    def _turn_of(self, agent: str | None) -> TurnServices:
        if agent is None:
            return self._own_turn
        if not self._shared.directory.has(agent):
            raise NotFound(f"This conversation was handed to the agent {agent}, which is gone. Send /new.")
        spec, known = self._shared.directory.spec(agent), self._handed_turns.get(agent)
        if known is None or known.rules.spec is not spec:
            if known is not None:
                known.workspace.close()
            known = self._handed_turns[agent] = self._turn_services(
                spec, tools_by_name(agent, spec.fixed_tools)
            )
            self._spawn(f"Reading the workspace of {agent} for a session", known.workspace.run)
        return known

    def _probes_for(self, row: SessionRow) -> ProbeQueue:
        directory, spec = self._shared.directory, self._rules.spec
        if row.handed_to is not None and directory.has(row.handed_to):
            spec = directory.spec(row.handed_to)
        return self._shared.probes[tuple(map(id, spec.backends_for(row)))]

    def _session_services(self) -> SessionServices:
        shared, spec = self._shared, self._rules.spec
        return SessionServices(
            rules=self._rules,
            clock=shared.clock,
            hub=shared.hub,
            store_for=self.store_for,
            slots=shared.slots,
            subagent_slots=SlotPool(spec.limits.subagent_turns),
            quarantine=shared.quarantine,
            start_throttle=shared.start_throttle,
            probes_for=self._probes_for,
            probing=Probing(self.timers.mailbox.post),
            is_draining=self._is_draining,
            offer_preview=self.courier.offer_preview,
            turn=self._own_turn,
            turn_of=self._turn_of,
        )

    def _courier_for(self, store: Store) -> Courier:
        shared = self._shared
        return Courier(
            store,
            shared.channels,
            shared.directory,
            shared.clock,
            shared.all_started,
            lambda: self.paused,
            Splitter(inline=shared.inline),
        )

    def _open_memory_store(self) -> Store:
        shared = self._shared
        store = Store(None, shared.writing, shared.reading, shared.connections, shared.clock)
        store.writer.subscribe(self.timers.mailbox, "timers")
        self._spawn("The incognito store", store.run, policy=None)
        self._spawn("The incognito courier", self._courier_for(store).run)
        return store

    def _is_draining(self) -> bool:
        return self.paused or self._shared.draining

    def _open_stores(self) -> list[Store]:
        return [self.store, self.incognito.store] if self.incognito.opened else [self.store]

    async def _read_timers(self) -> list[Timer]:
        read = partial(timers.listed, dated_limit=DATED_PAGE)
        found = await self.store.read("timers", read)
        if self.incognito.opened:
            found += await self.incognito.store.read("timers", read)
        return found

    def _fire(self, timer: Timer) -> None:
        if timer.key == AGENT_KEY:
            self.scheduler.mailbox.post(TimerFired(timer))
        else:
            self.sessions.fire(timer)

    async def _announce_commits(self) -> None:
        while (commit := await self._commits.receive()) is not None:
            for change in commit.changes:
                if change.deleted or change.row is not None:
                    self.threads.note(change.key, change.row)
            self._shared.hub.publish(
                events.Committed(Address(self._id, ""), len(commit.changes), commit.seconds)
            )


class _Survey(Value, frozen=True):
    """What the children start from. It is read in one transaction, so that an idle store can be closed again."""

    lanes: list[str] = []
    timers: list[Timer] = []
    bound: list[SessionRow] = []
    dormant: dict[str, SessionRow] = {}


def _first_with(surveyed: T, run: Callable[[T | None], Awaitable[None]]) -> Callable[[], Awaitable[None]]:
    """A child that is given `surveyed` at its first start, and None when it is restarted."""
    unused = [surveyed]
    return lambda: run(unused.pop() if unused else None)
