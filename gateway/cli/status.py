"""`trioclaw status`."""

import time
from contextlib import AsyncExitStack

import click
import trio

import actors
from gateway import VERSION, locator
from gateway.cli import reach
from gateway.cli.output import json_option, print_json, say, size, table
from gateway.cli.sessions import list_rows, print_rows
from gateway.config.settings import Settings, load_settings
from gateway.rpc.methods.cleanup import storage
from gateway.rpc.shapes import Json
from gateway.stores import view_of


@click.command("status")
@json_option
def command(as_json: bool) -> None:
    """Show whether the gateway runs, each agent's store, and recent activity."""
    settings = load_settings()
    gateway = trio.run(probe, settings)
    views = {name: view_of(settings, name) for name in settings.agents}
    recent, counts = list_rows(settings, views, actors.SessionFilter(), 10)
    stores: list[Json] = [
        {
            "agentId": name,
            "path": "PostgreSQL" if settings.config.cluster else str(view.path),
            "count": counts[name],
            "busy": len(view.busy_keys()),
        }
        | storage(view, settings.policy.retention, None if gateway["reachable"] else False)
        for name, view in views.items()
    ]
    if as_json:
        sessions = {"paths": [one["path"] for one in stores], "count": sum(counts.values()), "recent": recent}
        rows = [
            {"id": one["agentId"], "sessionsPath": one["path"], "sessionsCount": one["count"]}
            for one in stores
        ]
        agents = {
            "defaultId": settings.routing.default_agent,
            "agents": rows,
            "totalSessions": sessions["count"],
        }
        print_json(
            {
                "runtimeVersion": VERSION,
                "gateway": gateway,
                "sessions": sessions | {"byAgent": stores},
                "agents": agents,
            }
        )
        return
    say(f"Gateway: running at {gateway['url']}" if gateway["reachable"] else "Gateway: not running")
    say(f"State:   {settings.state_dir}\n")
    head = ("Agent", "Sessions", "Busy", "Disk", "WAL", "Gate", "Last pass", "Store")
    table(head, [_line(store, settings.policy.retention.max_entries) for store in stores], cut=False)
    if recent:
        say()
        print_rows(recent)


def _line(store: Json, cap: int) -> list[object]:
    budget = f" of {size(store['maxBytes'])}" if store["maxBytes"] else ""
    passed = "never"
    if last := store["lastCleanup"]:
        passed = (
            f"{actors.ago(last['ts'], actors.system_clock())}, {last.get('deferredReason') or last['mode']}"
        )
    return [
        store["agentId"],
        f"{store['count']} of {cap}",
        store["busy"],
        size(store["bytes"]) + budget,
        size(store["walBytes"]),
        store["gate"],
        passed,
        store["path"],
    ]


async def probe(settings: Settings) -> Json:
    began = time.perf_counter()
    async with AsyncExitStack() as stack:
        client, location = await reach.running_gateway(settings, stack), locator.find(settings.state_dir)
        if client is None or location is None:
            return {"url": None, "reachable": False, "connectLatencyMs": None}
        return {
            "url": location.url,
            "reachable": True,
            "connectLatencyMs": round((time.perf_counter() - began) * 1000),
        }
