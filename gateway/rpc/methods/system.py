"""What the gateway is, and how it is doing."""

import os
import sys
from collections import Counter
from contextlib import suppress
from functools import partial

import trio

import actors
from gateway import VERSION
from gateway.access.scopes import ADMIN, READ
from gateway.health.gathering import whole_report
from gateway.health.report import Report
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method
from gateway.tasks import background

AGENTS_DETAILED = 16
"""How many agents a health check reports on, so that it never opens a thousand stores."""
AGE_PER_SOCKET_S, AGE_MAX_S = 0.0001, 1
"""A check may be the older the more sockets there are, so that their polling costs no more than that of a few."""


async def _stores(call: Call) -> list[Json]:
    """A summary of each agent's store, starting with the default agent's."""
    host, stores = call.host, []
    for agent in list(dict.fromkeys([call.gateway.default_agent, *host.agents]))[:AGENTS_DETAILED]:
        store: Json = {"agentId": agent, "path": ""}
        try:
            store["path"] = str(host.store_path(agent))
            page = await host.sessions(agents=[agent], limit=5)
        except (actors.Unavailable, actors.NotFound) as error:  # The store is down, or a reload took it.
            stores.append(store | {"count": 0, "recent": [], "error": str(error)})
            continue
        recent = [
            {"key": r.key, "updatedAt": r.updated_at, "age": host.now() - r.updated_at} for _, r in page.rows
        ]
        stores.append(store | {"count": page.total, "recent": recent})
    return stores


async def _stores_and_report(call: Call) -> tuple[list[Json], Report]:
    max_age_s = min(AGE_PER_SOCKET_S * len(call.gateway.broadcast.subscribers), AGE_MAX_S)
    found: tuple[list[Json], Report] = await call.gateway.checkup.get(partial(_check, call), max_age_s)
    return found


async def _check(call: Call) -> tuple[list[Json], Report]:
    """Both at once, since on a busy loop each read of a store takes a while."""
    send, receive = trio.open_memory_channel[Report](1)

    async def report() -> None:
        send.send_nowait(await whole_report(call.gateway))

    async with background() as nursery:
        nursery.start_soon(report)
        found = await _stores(call), await receive.receive()
    return found


def _channels(call: Call, report: Report) -> dict[str, Json]:
    """In OpenClaw's shape: each service's first account, with all of them under `accounts`."""
    known = {(one["channel"], one["accountId"]): one for one in call.gateway.channels.health()}
    channels: dict[str, Json] = {}
    for one in report.channels:
        account: Json = {"channel": one.channel, "accountId": one.account_id, "configured": True}
        account |= known.get((one.channel, one.account_id), {"connected": False})
        account["healthState"] = "healthy" if one.state == "connected" else one.state
        account["lastError"] = account.get("lastError") or one.problem
        channels.setdefault(one.channel, account | {"accounts": {}})["accounts"][one.account_id] = account
    return channels


def _heartbeat(call: Call, agent: str) -> Json:
    beat = None
    with suppress(actors.NotFound):  # A reload may have removed it since its store was read.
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
    stores, report = await _stores_and_report(call)
    channels, dead = _channels(call, report), sum(agent.dead_letters for agent in report.agents)
    return {
        "ok": call.gateway.ready and not any("error" in store for store in stores),
        "ts": began,
        "durationMs": max(0, call.host.now() - began),
        "report": report,
        "deliveryQueues": {"failed": [{"queueName": "outbound", "count": dead}] if dead else []},
        "channels": channels,
        "channelOrder": sorted(channels),
        "channelLabels": {name: name.title() for name in channels},
        "heartbeatSeconds": (_heartbeat(call, default)["everyMs"] or 0) // 1000,
        "defaultAgentId": default,
        "agents": [
            {
                "agentId": store["agentId"],
                "isDefault": store["agentId"] == default,
                "heartbeat": _heartbeat(call, store["agentId"]),
                "sessions": store,
            }
            for store in stores
        ],
        "sessions": stores[0],
    }


def model_failures(host: actors.Host) -> list[Json]:
    """The models' recorded failures, latest first."""
    return [
        {
            "provider": failure.provider,
            "model": failure.model,
            "status": failure.status or None,
            "code": failure.code,
            "count": failure.count,
            "ts": failure.at,
            "current": failure.current,
        }
        for failure in sorted(host.inspect().model_failures, key=lambda failure: -failure.at)
    ]


def _session_states(host: actors.Host) -> dict[str, int]:
    total = Counter[str]()
    for agent in host.inspect().agents:
        total.update(agent.states)
    return dict(total)


@method("status", READ)
async def status(call: Call, params: Params) -> Json:
    host, default = call.host, call.gateway.default_agent
    stores, report = await _stores_and_report(call)
    ownership = "sole" if len(host.agents) == 1 else "explicit"
    roster = {"defaultId": default, "ownership": ownership, "rows": [{"id": agent} for agent in host.agents]}
    return {
        "runtimeVersion": VERSION,
        "pid": os.getpid(),
        # Only admins get these counts, because they include incognito sessions.
        "sessionStates": _session_states(host) if call.caller.may(ADMIN) else {},
        "heartbeat": {
            "defaultAgentId": default,
            "agents": [_heartbeat(call, store["agentId"]) for store in stores],
        },
        "modelFailures": model_failures(host),
        "damagedAgents": dict(host.damaged),
        "reload": call.gateway.last_reload,
        "report": report,
        "channelSummary": [],
        "queuedSystemEvents": [],
        "sessions": {
            "paths": [store["path"] for store in stores],
            "count": sum(store["count"] for store in stores),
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
    configured, damaged = call.gateway.settings.agents, call.host.damaged
    rows = [
        shapes.present(
            {
                "id": name,
                "name": configured[name].name,
                "model": {"primary": spec.backend.name},
                "damaged": name in damaged or None,
            }
        )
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
        inputs = ["text", "image"] if backend.takes_images else ["text"]
        rows.append(row | {"available": True, "input": inputs})
    return {"models": rows}


@method("commands.list", READ)
async def commands(call: Call, params: ForAgent) -> Json:
    rows: list[Json] = [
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
    if look_up := call.host.spec(params.agent_id or call.gateway.default_agent).skills:
        rows += _skill_commands(await trio.to_thread.run_sync(look_up, True))
    return {"commands": rows if call.host.policy.chat_commands else []}


def _skill_commands(offered: actors.SkillSet) -> list[Json]:
    """One whose command is taken is left out. It is called with `/skill`."""
    rows: dict[str, Json] = {}
    for skill in offered.skills:
        if skill.user_invocable and skill.command not in actors.COMMANDS and skill.command not in rows:
            rows[skill.command] = {
                "name": skill.command,
                "textAliases": [f"/{skill.command}"],
                "description": actors.one_line(skill.description, 100),
                "source": "skill",
                "scope": "text",
                "acceptsArgs": True,
            }
    return [rows[name] for name in sorted(rows)]


@method("question.list", READ)
async def questions(call: Call, params: Params) -> Json:
    """Always empty, since no tool here asks questions. Without this method, OpenClaw's terminal client warns."""
    return {"questions": []}
