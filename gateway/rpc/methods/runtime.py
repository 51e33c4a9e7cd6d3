"""The runtime's own state. It is for admins: its counts include incognito sessions."""

from contextlib import suppress
from typing import Annotated

import msgspec
import trio

import actors
from gateway.access.scopes import ADMIN
from gateway.protocol.shapes import Json
from gateway.rpc.methods.cleanup import storage
from gateway.rpc.registry import Call, Params, Whole, method

STORES_LISTED = 100
EXHAUSTED_LISTED = 100
STORES_ANSWER_WITHIN_S = 2


@method("runtime.status", ADMIN)
async def runtime(call: Call, params: Params) -> Json:
    exhausted = await _exhausted(call.host)
    state = call.host.inspect()
    agents: list[Json] = [
        {
            "id": agent.id,
            "ready": agent.ready,
            "storeAnswered": agent.id in exhausted,
            "liveSessions": agent.live_sessions,
            "walPages": agent.wal_pages,
            "waitingInputs": agent.waiting_inputs,
            "waitingForModel": agent.waiting_for_model,
            "cleanupDeferred": agent.cleanup_deferred,
            "states": agent.states,
            "sessions": [
                {
                    "key": session.key,
                    "state": session.state,
                    "reason": session.reason,
                    "stateText": session.words,
                    "running": session.running,
                    "waiting": session.waiting,
                    "exhausted": session.exhausted,
                    "turn": session.turn
                    and {
                        "startedAt": session.turn.started_at,
                        "waitingForModel": session.turn.waiting,
                        "crashes": session.turn.crashes,
                        "attempts": state.attempts,
                        "attemptsLeft": state.attempts - session.turn.failed_starts,
                    },
                }
                for session in agent.busiest
            ],
        }
        for agent in state.agents
    ]
    for agent in agents:
        if page := exhausted.get(agent["id"]):
            _add_exhausted(agent, page)
    return {
        "slots": state.slots,
        "slotsHeld": state.slots_held,
        "slotsWanted": state.slots_wanted,
        "agents": sorted(agents, key=_urgency, reverse=True),
        "agentsElsewhere": len(call.host.agents) - len(agents),
        "connections": len(call.gateway.broadcast.subscribers),
        "samples": list(call.gateway.metrics.recent),
    }


async def _exhausted(host: actors.Host) -> dict[str, actors.SessionPage]:
    """An exhausted session soon has no actor, so only its store knows of it. A store that is stuck is left out."""
    pages = {}
    wanted, damaged = actors.SessionFilter(exhausted=True), host.damaged
    with trio.move_on_after(STORES_ANSWER_WITHIN_S):
        for agent in host.agents_here:
            if agent not in damaged:
                with suppress(actors.TrioclawError):
                    pages[agent] = await host.sessions(wanted, agents=[agent], limit=EXHAUSTED_LISTED)
    return pages


def _add_exhausted(agent: Json, page: actors.SessionPage) -> None:
    listed = {session["key"] for session in agent["sessions"]}
    missing = [row for _, row in page.rows if row.key not in listed]
    agent["sessions"][:0] = [
        {
            "key": row.key,
            "state": "exhausted",
            "reason": "",
            "stateText": "exhausted",
            "running": False,
            "waiting": row.open_inputs,
            "exhausted": row.exhausted,
            "turn": None,
        }
        for row in missing
    ]
    agent["waitingInputs"] += sum(row.open_inputs for row in missing)
    agent["states"]["exhausted"] = max(agent["states"]["exhausted"], page.total)


def _urgency(agent: Json) -> tuple[bool, ...]:
    states = agent["states"]
    return not agent["ready"], states["exhausted"] > 0, states["running"] > 0, bool(agent["sessions"])


class StorePage(Params, frozen=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=STORES_LISTED)] = STORES_LISTED
    offset: Whole = 0


@method("storage.status", ADMIN)
async def stores(call: Call, params: StorePage) -> Json:
    host = call.host
    readable = set(call.agents(None))
    here = [agent for agent in host.inspect().agents if agent.id in readable]
    listed = here[params.offset : params.offset + params.limit]
    deferred = {agent.id: agent.cleanup_deferred for agent in listed}

    def view(agent: str) -> actors.StoreView:
        return actors.StoreView(host.store_path(agent).parents[3], agent)

    def measure() -> list[Json]:
        return [
            {"agentId": agent} | storage(view(agent), host.policy.retention, shut)
            for agent, shut in deferred.items()
        ]

    return {"stores": await trio.to_thread.run_sync(measure), "totalCount": len(here)}
