"""The tree of tasks as it stands, read from memory in one step."""

import heapq

from actors.agent.agent import Agent
from actors.agent.model_health import ModelFailure
from actors.agent.services import HostServices
from actors.core.routing.keys import is_incognito
from actors.core.session.recovery import BACKOFF_S
from actors.model.session import OpenTurn
from actors.model.value import Value

SESSIONS_LISTED = 50


class SessionState(Value, frozen=True):
    key: str
    running: bool
    waiting: int
    turn: OpenTurn | None
    exhausted: str


class AgentState(Value, frozen=True):
    """`busiest` are the live sessions with the most input. It never names an incognito one."""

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
    """Turns that an outage has put aside."""


class HostState(Value, frozen=True):
    """`attempts` is the size of a turn's recovery budget."""

    slots: int
    slots_held: int
    slots_wanted: int
    agents: list[AgentState]
    attempts: int = len(BACKOFF_S)
    model_failures: list[ModelFailure] = []
    """Since the host opened."""


def host_state(shared: HostServices, agents: list[Agent]) -> HostState:
    slots, states = shared.slots, [*map(_agent_state, agents)]
    return HostState(slots.size, slots.held, slots.waiting, states, model_failures=shared.models.failures())


def _agent_state(agent: Agent) -> AgentState:
    busy = [
        SessionState(
            key,
            session.attempt is not None,
            len(session.inputs) - len(row.turn.run_ids if row.turn else ()),
            row.turn,
            row.exhausted,
        )
        for key, session in agent.sessions.items()
        if (row := session.row) is not None and (session.inputs or row.exhausted)
    ]
    named = [state for state in busy if not is_incognito(state.key)]
    return AgentState(
        agent.id,
        agent.ready,
        len(agent.sessions),
        sum(state.waiting for state in busy),
        *agent.storage(),
        heapq.nlargest(SESSIONS_LISTED, named, key=lambda state: (bool(state.exhausted), state.waiting)),
        sum(state.running for state in busy),
        agent.has_incognito,
        sum(state.turn is not None and state.turn.waiting for state in busy),
    )
