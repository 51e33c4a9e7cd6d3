"""The Host: the root of the tree of tasks, and the entry point for everything outside it."""

import datetime
import inspect
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from pathlib import Path
from typing import Any

import trio

from actors.agent.agent import Agent
from actors.agent.dispatch import clean_up
from actors.agent.heartbeat import heartbeat_input
from actors.agent.model_health import ModelFailure
from actors.agent.services import HostServices
from actors.core.routing.router import Routing
from actors.events import Event
from actors.host import catalog, erasure, inspection, placement, usage
from actors.host.directory import AgentDirectory
from actors.host.pausing import PAUSE_WITHIN_S, SENDS_END_WITHIN_S, let_sends_end, pause
from actors.host.roster import Roster
from actors.host.run import Run
from actors.host.schedule import Schedule
from actors.host.session_handle import SessionHandle
from actors.model import shapes
from actors.model.addresses import Address, Route
from actors.model.agent_commands import (
    CleanUp,
    CountWaits,
    DismissDelivery,
    FindAttached,
    GetBacklog,
    ListDeliveries,
    ListWaits,
    RetryDelivery,
)
from actors.model.backlog import Backlog
from actors.model.channel import Channel
from actors.model.cleanup import Cleanup
from actors.model.cluster import Replica
from actors.model.dates import DAY_MS
from actors.model.erasure import Erasure
from actors.model.hooks import Hooks
from actors.model.inputs import Inbound
from actors.model.listing import Hit, SessionFilter
from actors.model.outbox import Delivery
from actors.model.specs import AgentSpec, SessionPolicy
from actors.model.spending import UsageReport
from actors.model.text import safe_text
from actors.model.value import new_id
from actors.model.waits import Wait, WaitKind

LISTENERS_END_WITHIN_S = 1
INCOGNITO_IDS_KEPT = 1000


class Host:
    """Made by `open_host`."""

    _shared: HostServices
    _roster: Roster

    def __init__(self, state_dir: Path, routing: Routing) -> None:
        self.state_dir = state_dir
        self._incognito_names = uuid.uuid4()
        self._incognito_made = deque[Address](maxlen=INCOGNITO_IDS_KEPT)
        self._directory = AgentDirectory(routing)
        self._agents = self._directory.agents

    @property
    def agents(self) -> Mapping[str, AgentSpec]:
        """The agents' specs, by id."""
        return self._roster.listed

    @property
    def routing(self) -> Routing:
        return self._directory.routing

    @property
    def policy(self) -> SessionPolicy:
        return self._roster.setup.policy

    @property
    def agents_here(self) -> list[str]:
        """The ids of the agents that run in this process: all of them, unless the host is in a cluster."""
        return [name for name, agent in self._agents.items() if agent.elsewhere is None]

    @property
    def draining(self) -> bool:
        """Whether the host has stopped taking input for good."""
        return self._shared.draining

    @property
    def ready(self) -> bool:
        """Whether every agent that is here takes input, apart from those that a damaged store keeps down."""
        here = [agent for agent in self._select_agents(self.agents_here) if agent.listed]
        serving = [agent for agent in here if not agent.down]
        return not self.draining and all(agent.ready for agent in serving) and bool(serving or not here)

    @property
    def damaged(self) -> Mapping[str, str]:
        """The agents whose stores were found damaged, each with the error. Lists of all agents leave them out."""
        return {name: agent.damage for name, agent in self._agents.items() if agent.damage}

    @property
    def last_model_calls(self) -> Mapping[str, ModelFailure | None]:
        """By model, how its last call here failed, or None if it was answered. Incognito calls do not count."""
        return self._shared.models.last_calls()

    def now(self) -> int:
        """The host's date, in Unix milliseconds."""
        return self._shared.clock()

    def spec(self, agent: str) -> AgentSpec:
        """Raises `NotFound` for an agent that the host does not have."""
        return self._agent(agent).rules.spec

    def store_path(self, agent: str) -> Path:
        """The agent's SQLite file. Never open it as a plain file in this process: that drops its locks."""
        return self._agent(agent).path

    async def add_agent(self, spec: AgentSpec) -> None:
        """Start an agent, and resume whatever its store has unfinished. Raises `StateError` as `open_host` does."""
        await self._roster.add(spec)

    async def remove_agent(self, agent: str) -> None:
        """Pause its turns and close its store, which stays. Its runs go on, and end, when it is added again.

        Until then, the results of its subagents wait for it, and new messages to it are refused. Cancelling the
        call does not stop the removal.
        """
        await self._roster.remove(self._agent(agent))

    async def reconfigure(
        self,
        agents: Sequence[AgentSpec] | None = None,
        *,
        routing: Routing | None = None,
        policy: SessionPolicy | None = None,
        channels: Sequence[Channel] | None = None,
        hooks: Sequence[Hooks] | None = None,
        max_turns: int | None = None,
        max_waiting: int | None = None,
    ) -> None:
        """Replace these arguments of `open_host`, all at once. Running turns finish on what they began with.

        An agent that `agents` leaves out takes no more messages, and is removed once it has answered those that it has.
        After `ValueError`, or `StateError` for a new agent's store, nothing has changed. It is never half done.
        """
        given = {
            "routing": routing,
            "policy": policy,
            "channels": None if channels is None else tuple(channels),
            "hooks": None if hooks is None else tuple(hooks),
            "max_turns": max_turns,
            "max_waiting": max_waiting,
        }
        await self._roster.change(agents, {name: value for name, value in given.items() if value is not None})

    async def wait_for_old_turns(self) -> None:
        """Return once no turn runs on what `reconfigure` has replaced so far. What that holds may then be closed."""
        await self._roster.retired.wait()

    async def run_agent(self, agent: str, replica: Replica, until: trio.Event) -> None:
        """In a cluster: run the agent here, on a `StoreCopy` that is up to date, and pause it once `until` is set.

        Cancelling it is like a crash. Past a deadline around it, nothing is acknowledged, sent or started.
        """
        running = self._agent(agent)
        running.replica, running.elsewhere = replica, None
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(running.run)
                await until.wait()
                running.elsewhere = self._shared.cluster
                await pause([running], PAUSE_WITHIN_S)
                nursery.cancel_scope.cancel()
        finally:
            running.replica, running.elsewhere = None, self._shared.cluster

    async def serve(self, agent: str, request: Any) -> Any:
        """In a cluster: answer another host's `Cluster.call`."""
        return await placement.serve(self._agent(agent), request)

    def relay(self, event: Event) -> None:
        """In a cluster: pass another host's event to the `Run`s that wait here. Listeners do not get it."""
        self._shared.hub.tell_watches(event)

    async def send(self, inbound: Inbound, *, output: object = None) -> Run:
        """Admit a message. Once this returns, it is on disk and will reach exactly one end.

        Raises `Refused` for a bad message, `Conflict` if its id names another, and `Unavailable` if it cannot be
        stored now. After `Unavailable` or cancellation it may have been admitted: send it again, with its id.
        """
        self._shared.refuse_if_draining()
        schema = None if output is None else shapes.schema_of(output)
        return await self._directory.send(inbound, schema, from_outside=True)

    def run(self, agent: str, run_id: str, *, incognito: bool = False) -> Run:
        """A handle on a run that was admitted earlier, also by an earlier process. Incognito runs are kept apart."""
        return Run(self._agent(agent), run_id, incognito, self._agents)

    def session(self, key: str, agent: str | None = None) -> SessionHandle:
        """A handle on a session. `key` may be short: `demo` is the default agent's `agent:<id>:demo`."""
        address = self.routing.resolve(key, agent)
        return SessionHandle(self._agent(address.agent), address.key)

    async def create_incognito(
        self,
        agent: str | None = None,
        *,
        label: str | None = None,
        model: str | None = None,
        id: str | None = None,
    ) -> SessionHandle:
        """Start a session that lives in memory only, for 24 hours at most. A crash loses it, by design.

        While it lives, the same `id` gives the same session. Afterwards it raises `NotFound`, if it is a recent one.
        """
        name = new_id() if id is None else uuid.uuid5(self._incognito_names, safe_text(id))
        session = self.session(f"dashboard:incognito-{name}", agent)
        await session._create(label, model, None, None if session.address in self._incognito_made else DAY_MS)
        self._incognito_made.append(session.address)
        return session

    async def attached_session(self, agent: str, route: Route) -> str | None:
        """The key of the agent's subagent that this thread is attached to, if any."""
        return await placement.ask(self._agent(agent), FindAttached(route))

    async def wake(self, agent: str, text: str, *, id: str) -> Run:
        """Give the main session a heartbeat now, about `text`. Otherwise like `send`."""
        row = await self.session("main", agent).row()
        return await self.send(heartbeat_input(self.spec(agent), text, id, row.route if row else None))

    async def waits(
        self,
        *,
        agents: Sequence[str] | None = None,
        kind: WaitKind | None = None,
        id: str | None = None,
        incognito: bool = False,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, Wait]]:
        """A page of the open waits, the oldest first, each with its agent's id. Incognito ones are listed apart."""
        catalog.check_wait_listing(kind, limit, offset)
        return await self._directory.waits(
            ListWaits(kind, id and safe_text(id), limit, offset, incognito), agents
        )

    async def wait_counts(self, agent: str, *, incognito: bool = False) -> dict[WaitKind, int]:
        """How many waits of each kind the agent has open. Incognito ones are counted apart."""
        return await placement.ask(self._agent(agent), CountWaits(incognito))

    def schedule(self, agent: str) -> Schedule:
        """The agent's cron jobs."""
        return Schedule(self._agent(agent))

    async def deliveries(self, agent: str, limit: int = 200, *, offset: int = 0) -> list[Delivery]:
        """Replies that have not arrived: the dead letters, then those still being tried."""
        return await placement.ask(self._agent(agent), ListDeliveries(limit, offset))

    async def backlog(self, agent: str) -> Backlog:
        """How much of the agent's work is unfinished, and since when. It is cheap enough to poll."""
        return await placement.ask(self._agent(agent), GetBacklog())

    async def retry_delivery(self, agent: str, delivery_id: str | None = None) -> int:
        """Try one dead letter again, or all. Returns how many. Cancelling the call does not undo it."""
        return await placement.ask(self._agent(agent), RetryDelivery(delivery_id and safe_text(delivery_id)))

    async def dismiss_delivery(self, agent: str, delivery_id: str | None = None) -> int:
        """Delete one dead letter, or all. Returns how many. Cancelling the call does not undo it."""
        command = DismissDelivery(delivery_id and safe_text(delivery_id))
        return await placement.ask(self._agent(agent), command)

    def inspect(self) -> inspection.HostState:
        """Slots, queues and live sessions as they stand now. Reads no store."""
        return inspection.host_state(self._shared, self._select_agents(self.agents_here))

    async def sessions(
        self,
        wanted: SessionFilter | None = None,
        *,
        agents: Sequence[str] | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> catalog.SessionPage:
        """A page of the sessions of these agents, or of all."""
        return await catalog.list_sessions(
            self._select_agents(agents), wanted or SessionFilter(), limit, offset
        )

    async def search(
        self,
        query: str,
        *,
        agents: Sequence[str] | None = None,
        keys: Sequence[str] | None = None,
        limit: int = 20,
        before: Mapping[str, int] | None = None,
    ) -> list[tuple[str, Hit]]:
        """User and assistant messages that hold every word of `query`, with their agents' ids, the best first.

        `before` pages through all of them, the newest first: pass `{}`, and then each agent's last `Hit.position`.
        """
        return await catalog.search_sessions(self._select_agents(agents), query, keys, limit, before)

    async def usage(
        self,
        *,
        agents: Sequence[str] | None = None,
        since: datetime.date | None = None,
        until: datetime.date | None = None,
        sessions: int = 0,
        incognito: bool = False,
    ) -> UsageReport:
        """What these agents, or all, have spent in these UTC days, both included, with their costliest `sessions`.

        With `incognito`, the rows also hold the incognito calls since each agent started.
        """
        return await usage.report(
            self._select_agents(agents), "", since, until, sessions, incognito=incognito
        )

    async def cleanup(
        self,
        agent: str,
        *,
        dry_run: bool = False,
        enforce: bool = False,
        fix_dm_scope: bool = False,
        progress: Callable[[Cleanup], None] | None = None,
        only: Iterable[tuple[str, str, str]] | None = None,
    ) -> Cleanup:
        """Apply the retention policy to an agent's store now; with `enforce`, even one that only warns.

        `fix_dm_scope` also deletes the per-person sessions that routing no longer uses. `progress` hears of each
        slice if the agent is here, and must not block. To do just what an earlier dry run showed, pass
        `only=[step.target for step in preview.steps]`. Cancelling the call does not stop the pass.
        """
        owner, enforce = self._agent(agent), enforce or self.policy.retention.enforce
        command = CleanUp(dry_run, enforce, fix_dm_scope, None if only is None else list(only))
        if owner.elsewhere is None:
            return await clean_up(owner, command, progress)
        return await placement.ask(owner, command)

    async def erase(
        self, channel: str | None = None, peer: str | None = None, *, keys: Sequence[str] = ()
    ) -> Erasure:
        """Erase a person from every agent, for good: the one with the id `peer` on `channel`, or the sessions `keys`.

        Sessions that they share with others are left, and are listed in the result. It rewrites every store, whose
        writes wait meanwhile. After a kill, an error or cancellation it is unfinished: call it again.
        """
        return await erasure.erase(self._directory, self._shared.reading, self.state_dir, channel, peer, keys)

    def listen(
        self, listener: Callable[[Event], object], *, reasoning: bool = False
    ) -> AbstractContextManager[None]:
        """Call `listener` with every event while the block lasts. It must not block.

        An async one is awaited in a task of its own, one event after another, and holds up no turn.
        `Reasoning` events are given only with `reasoning`.
        """
        if inspect.iscoroutinefunction(listener):
            context = copy_context()
            return self._shared.hub.listen_in_task(
                listener, lambda task: context.run(self._nursery.start_soon, task), reasoning=reasoning
            )
        return self._shared.hub.listen(listener, reasoning=reasoning)

    async def drain(self, within_s: float) -> None:
        """Refuse new input, give running turns that long to end, and pause the rest. Cannot be undone."""
        self._shared.draining = True
        with trio.move_on_after(within_s):
            await self._shared.turns_running.wait_until_at_most(0)
            await let_sends_end(self._agents.values(), SENDS_END_WITHIN_S)  # The last replies go out too.
        self._shared.closing = True
        await pause(list(self._agents.values()))
        with trio.move_on_after(LISTENERS_END_WITHIN_S):
            await self._shared.hub.unheard.wait_until_at_most(0)

    async def _start(self, nursery: trio.Nursery, specs: Sequence[AgentSpec]) -> None:
        self._nursery = nursery
        for task in (self._shared.hub.run, self._shared.admission_queue.run, self._shared.start_throttle.run):
            nursery.start_soon(task)
        await self._roster.start(nursery, specs)

    def _agent(self, name: str) -> Agent:
        return self._directory.get(name)

    def _select_agents(self, names: Sequence[str] | None) -> list[Agent]:
        return self._directory.select(names)
