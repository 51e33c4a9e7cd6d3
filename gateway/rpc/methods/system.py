"""What the gateway is, and how it is doing."""

import os
import sys
from collections import Counter

import actors
from gateway import VERSION
from gateway.access.scopes import ADMIN, READ
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method

AGENTS_DETAILED = 16
"""A health check must not open a thousand stores."""


async def _stores(call: Call) -> list[Json]:
    """The default agent's first."""
    host, stores = call.host, []
    for agent in list(dict.fromkeys([call.gateway.default_agent, *host.agents]))[:AGENTS_DETAILED]:
        store: Json = {"agentId": agent, "path": str(host.store_path(agent))}
        try:
            page = await host.sessions(agents=[agent], limit=5)
        except actors.Unavailable as error:  # That is just when a health check is wanted.
            stores.append(store | {"count": 0, "recent": [], "error": str(error)})
            continue
        recent = [
            {"key": r.key, "updatedAt": r.updated_at, "age": host.now() - r.updated_at} for _, r in page.rows
        ]
        stores.append(store | {"count": page.total, "recent": recent})
    return stores


def _heartbeat(call: Call, agent: str) -> Json:
    beat = call.host.spec(agent).heartbeat
    every_s = beat.every_s if beat else None
    every = f"{every_s / 60:g}m" if every_s else "disabled"
    return {
        "agentId": agent,
        "enabled": bool(every_s),
        "every": every,
        "everyMs": every_s and round(every_s * 1000),
    }


@method("health", READ)
async def health(call: Call, params: Params) -> Json:
    began, default = call.host.now(), call.gateway.default_agent
    stores = await _stores(call)
    accounts = call.gateway.channels.health()
    channels = {one["channel"]: one for one in reversed(accounts)}
    return {
        "ok": call.gateway.ready and not any("error" in store for store in stores),
        "ts": began,
        "durationMs": max(0, call.host.now() - began),
        "channels": channels,
        "channelOrder": sorted(channels),
        "channelLabels": {name: name.title() for name in channels},
        "heartbeatSeconds": (_heartbeat(call, default)["everyMs"] or 0) // 1000,
        "defaultAgentId": default,
        "agents": [
            {
                "agentId": one["agentId"],
                "isDefault": one["agentId"] == default,
                "heartbeat": _heartbeat(call, one["agentId"]),
                "sessions": one,
            }
            for one in stores
        ],
        "sessions": stores[0],
    }


def model_failures(host: actors.Host) -> list[Json]:
    """The latest first."""
    return [
        {
            "provider": one.provider,
            "model": one.model,
            "status": one.status or None,
            "code": one.code,
            "count": one.count,
            "ts": one.at,
            "current": one.current,
        }
        for one in sorted(host.inspect().model_failures, key=lambda one: -one.at)
    ]


def _session_states(host: actors.Host) -> dict[str, int]:
    total = Counter[str]()
    for agent in host.inspect().agents:
        total.update(agent.states)
    return dict(total)


@method("status", READ)
async def status(call: Call, params: Params) -> Json:
    host, default = call.host, call.gateway.default_agent
    stores = await _stores(call)
    ownership = "sole" if len(host.agents) == 1 else "explicit"
    roster = {"defaultId": default, "ownership": ownership, "rows": [{"id": agent} for agent in host.agents]}
    return {
        "runtimeVersion": VERSION,
        "pid": os.getpid(),
        # The counts include incognito sessions.
        "sessionStates": _session_states(host) if call.caller.may(ADMIN) else {},
        "heartbeat": {
            "defaultAgentId": default,
            "agents": [_heartbeat(call, one["agentId"]) for one in stores],
        },
        "modelFailures": model_failures(host),
        "damagedAgents": dict(host.damaged),
        "channelSummary": [],
        "queuedSystemEvents": [],
        "sessions": {
            "paths": [one["path"] for one in stores],
            "count": sum(one["count"] for one in stores),
            "defaults": shapes.model(host.spec(default).backend),
            "recent": stores[0]["recent"],
            "byAgent": stores,
        },
        "cliProjection": {
            "agents": roster | {"selectionRequired": host.routing.default_agent is None},
            "updateChannel": None,
            "memoryPlugin": {"enabled": False, "slot": None},
        },
    }


@method("system-presence", READ)
async def presence(call: Call, params: Params) -> list[Json]:
    own = {
        "mode": "gateway",
        "reason": "self",
        "version": VERSION,
        "platform": sys.platform,
        "ts": call.host.now(),
    }
    others = list(call.gateway.broadcast.subscribers)[:200] if call.caller.may(ADMIN) else []
    return [own, *(one.presence | {"reason": "connect", "scopes": one.caller.scopes} for one in others)]


@method("agents.list", READ)
async def agents(call: Call, params: Params) -> Json:
    written = call.gateway.settings.agents
    rows = [
        shapes.present({"id": name, "name": written[name].name, "model": {"primary": spec.backend.name}})
        for name, spec in call.host.agents.items()
    ]
    return {
        "defaultId": call.gateway.default_agent,
        "mainKey": "main",
        "scope": call.host.routing.scope,
        "agents": rows,
    }


class ForAgent(Params, frozen=True):
    agent_id: str | None = None


@method("models.list", READ)
async def models(call: Call, params: ForAgent) -> Json:
    spec = call.host.spec(params.agent_id or call.gateway.default_agent)
    rows = []
    for name, backend in {backend.name: backend for backend in spec.backends()}.items():
        provider, _, model = name.partition("/")
        row = {"id": model, "name": model, "provider": provider, "contextWindow": backend.context_window}
        rows.append(row | {"available": True, "input": ["text", "image"][: 1 + backend.takes_images]})
    return {"models": rows}


@method("commands.list", READ)
async def commands(call: Call, params: Params) -> Json:
    rows = [
        {
            "name": name,
            "textAliases": [f"/{name}"],
            "description": usage.partition(": ")[2],
            "source": "native",
            "scope": "text",
            "acceptsArgs": not usage.startswith(":"),
        }
        for name, usage in actors.COMMANDS.items()
    ]
    return {"commands": rows if call.host.policy.chat_commands else []}


@method("question.list", READ)
async def questions(call: Call, params: Params) -> Json:
    """No tool here asks a question. OpenClaw's terminal client shows a warning if it cannot learn that."""
    return {"questions": []}
