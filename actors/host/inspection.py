"""The tree of tasks as it stands, read from memory in one step."""

import heapq
from collections import Counter

from actors.agent.agent import Agent
from actors.agent.model_health import ModelFailure
from actors.agent.services import HostServices
from actors.core.routing.keys import is_incognito
from actors.core.session import machine
from actors.core.session.effects import slot_for
from actors.core.session.machine import Queued, Retrying, Running, State, Stopping
from actors.core.session.recovery import BACKOFF_S
from actors.model.session import OpenTurn, SessionRow
from actors.model.value import Value

SESSIONS_LISTED = 100
"""For each state, so that a crowd in one state cannot hide those in another."""
LISTED_STATES = ("exhausted", "running", "stopping", "retrying", "parked", "queued")
STATES = tuple(kind.__name__.lower() for kind in State.__subclasses__())


class SessionState(Value, frozen=True):
    """`state` is one of `STATES`. `reason` says why it is queued or retrying, and `words` says both to a person."""

    key: str
    running: bool
    waiting: int
    turn: OpenTurn | None
    exhausted: str
    state: str
    reason: str
    words: str


class AgentState(Value, frozen=True):
    """`busiest` are the exhausted sessions, then the running, then those that wait, up to 100 in each state.

    Within a state, those with the most input come first. It never names an incognito session.
    """

    id: str
    ready: bool
    live_sessions: int
    waiting_inputs: int
    wal_pages: int
    cleanup_deferred: bool
    busiest: list[SessionState]
    running_turns: int
    has_incognito: bool
    waiting_for_model: int
    """How many turns are put aside until their model is available again."""
    states: dict[str, int]
    """How many sessions are in each state. An idle or exhausted one counts only while it has an actor."""


class HostState(Value, frozen=True):
    """`attempts` is the size of a turn's recovery budget."""

    slots: int
    slots_held: int
    slots_wanted: int
    agents: list[AgentState]
    attempts: int = len(BACKOFF_S)
    model_failures: list[ModelFailure] = []
    """The failed model calls since the host opened."""


def host_state(shared: HostServices, agents: list[Agent]) -> HostState:
    slots = shared.slots
    # Whoever waits for one of these slots while some are free is kept out by the other agents' shares.
    has_kept_slots = slots.waiting > 0 and slots.held < slots.size
    states = [_agent_state(agent, has_kept_slots) for agent in agents]
    return HostState(slots.size, slots.held, slots.waiting, states, model_failures=shared.models.failures())


def _agent_state(agent: Agent, has_kept_slots: bool) -> AgentState:
    current = agent.incarnation
    if current is None:
        return AgentState(agent.id, False, 0, 0, 0, False, [], 0, False, 0, dict.fromkeys(STATES, 0))
    actors = current.sessions.actors
    found = {
        key: (row, machine.retrying(row.turn)) for key, row in current.sessions.dormant.items() if row.turn
    }
    live = {key: (row, actor.session.state) for key, actor in actors.items() if (row := actor.session.row)}
    sessions = [_session_state(row, state, has_kept_slots) for row, state in (found | live).values()]
    busy = [session for session in sessions if session.state != "idle"]
    named = [session for session in busy if not is_incognito(session.key)]
    states = dict.fromkeys(STATES, 0) | Counter(session.state for session in sessions)
    states["parked"] = current.store.parked + (
        current.incognito.store.parked if current.incognito.opened else 0
    )
    return AgentState(
        id=agent.id,
        ready=agent.ready,
        live_sessions=len(actors),
        waiting_inputs=sum(session.waiting for session in busy),
        wal_pages=current.store.writer.wal_pages,
        cleanup_deferred=current.maintenance.deferred,
        busiest=_most_urgent(named),
        running_turns=sum(session.running for session in busy),
        has_incognito=current.incognito.in_use,
        waiting_for_model=sum(session.turn is not None and session.turn.waiting for session in busy),
        states=states,
    )


def _most_urgent(sessions: list[SessionState]) -> list[SessionState]:
    listed = []
    for state in LISTED_STATES:
        alike = (session for session in sessions if session.state == state)
        listed += heapq.nlargest(SESSIONS_LISTED, alike, key=lambda session: session.waiting)
    return listed


def _words(row: SessionRow, state: State, has_kept_slots: bool) -> str:
    """Says why a turn waits while the host has slots to spare."""
    if isinstance(state, Queued) and state.reason == "slot":
        if slot_for(row).quarantined:
            return "queued, waiting for a slot for turns that have crashed"
        if slot_for(row).subagent:
            return "queued, waiting for a slot for subagents"
        if has_kept_slots:
            return "queued, waiting for a slot, as the free ones are kept for other agents"
    return machine.describe(state)


def _session_state(row: SessionRow, state: State, has_kept_slots: bool) -> SessionState:
    return SessionState(
        key=row.key,
        running=isinstance(state, Running | Stopping),
        waiting=row.open_inputs - len(row.turn.run_ids if row.turn else ()),
        turn=row.turn,
        exhausted=row.exhausted,
        state=state.name,
        reason=state.reason if isinstance(state, Queued | Retrying) else "",
        words=_words(row, state, has_kept_slots),
    )
