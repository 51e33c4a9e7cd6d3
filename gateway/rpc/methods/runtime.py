"""The runtime's own state. It is for admins: its counts include incognito sessions."""

import trio

import actors
from gateway.access.scopes import ADMIN
from gateway.protocol.shapes import Json
from gateway.rpc.methods.cleanup import storage
from gateway.rpc.registry import Call, Params, method

STORES_LISTED = 100


@method("runtime.status", ADMIN)
async def runtime(call: Call, params: Params) -> Json:
    state = call.host.inspect()
    agents = [
        {
            "id": agent.id,
            "ready": agent.ready,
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
        for agent in sorted(state.agents, key=lambda agent: not agent.busiest)
    ]
    return {
        "slots": state.slots,
        "slotsHeld": state.slots_held,
        "slotsWanted": state.slots_wanted,
        "agents": agents,
        "connections": len(call.gateway.broadcast.subscribers),
        "samples": list(call.gateway.metrics.recent),
    }


@method("storage.status", ADMIN)
async def stores(call: Call, params: Params) -> Json:
    host = call.host
    readable = set(call.agents(None))
    listed = [agent for agent in host.inspect().agents if agent.id in readable][:STORES_LISTED]
    deferred = {agent.id: agent.cleanup_deferred for agent in listed}

    def view(agent: str) -> actors.StoreView:
        return actors.StoreView(host.store_path(agent).parents[3], agent)

    def measure() -> list[Json]:
        return [
            {"agentId": agent} | storage(view(agent), host.policy.retention, shut)
            for agent, shut in deferred.items()
        ]

    return {"stores": await trio.to_thread.run_sync(measure)}
