"""`trioclaw status`."""

import sys
import time
from contextlib import AsyncExitStack, suppress

import click
import msgspec
import trio

import actors
from gateway import VERSION, locator
from gateway.cli import reach
from gateway.cli.health import print_problems, print_summary
from gateway.cli.output import json_option, print_json, say, size, table
from gateway.cli.reloads import print_reload, settings_for_status
from gateway.cli.sessions import list_rows, print_rows
from gateway.config.settings import Settings
from gateway.health.at_rest import report_at_rest
from gateway.health.report import Report
from gateway.protocol.shapes import Json
from gateway.rpc.methods.cleanup import storage
from gateway.stores import view_of

ANSWER_WITHIN_S = 5


@click.command("status")
@json_option
def command(as_json: bool) -> None:
    """Show whether the gateway runs, its health, each agent's store and recent activity.

    Exits 1 if a gateway owns the state folder and does not answer, or if no store can be read.
    """
    settings = settings_for_status(as_json)
    gateway = trio.run(probe, settings)
    views = {name: view_of(settings, name) for name in settings.agents}
    recent, counts, errors = list_rows(settings, views, actors.SessionFilter(), 10)
    errors |= gateway.pop("damagedAgents", {})
    failures, states = gateway.pop("modelFailures", []), gateway.pop("sessionStates", {})
    reload = gateway.pop("reload", None)
    report = gateway.pop("report", None) or report_at_rest(settings, views)
    stores: list[Json] = []
    for name, view in views.items():
        store: Json = {"agentId": name, "path": "PostgreSQL" if settings.config.cluster else str(view.path)}
        store["count"] = counts.get(name, 0)
        try:
            if name not in errors:
                store["busy"] = len(view.busy_keys())
                store |= storage(view, settings.policy.retention, None if gateway["reachable"] else False)
        except actors.StateError as error:
            errors[name] = str(error)
        if name in errors:
            store["error"] = errors[name]
        stores.append(store)
    if as_json:
        sessions = {
            "paths": [store["path"] for store in stores],
            "count": sum(counts.values()),
            "recent": recent,
        }
        rows = [
            {"id": store["agentId"], "sessionsPath": store["path"], "sessionsCount": store["count"]}
            for store in stores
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
                "modelFailures": failures,
                "sessionStates": states,
                "reload": reload,
                "report": report,
            }
        )
    else:
        say(f"Gateway: {_condition(gateway)}")
        print_summary(report)
        if busy := [f"{count} {state}" for state, count in states.items() if count and state != "idle"]:
            say(f"Now:     {', '.join(busy)}")
        print_reload(reload)
        say(f"State:   {settings.state_dir}\n")
        head = ("Agent", "Sessions", "Busy", "Disk", "WAL", "Gate", "Last pass", "Store")
        cap = settings.policy.retention.max_entries
        table(head, [_line(store, cap) for store in stores if "error" not in store], cut=False)
        for name, problem in errors.items():
            say(f"\nThe store of the agent {name} cannot be used. {problem}")
        shown = {("agent", name, None) for name in errors} | {
            ("config", subject, node.address)
            for node in report.nodes[:1]
            for subject in ("refused", "needs-restart")
        }
        print_problems([one for one in report.problems if (one.kind, one.subject, one.node) not in shown])
        if failures:
            say()
            table(("Model", "HTTP", "Error", "Calls", "Last", "Since then"), [*map(_failure, failures[:10])])
        if recent:
            say()
            print_rows(recent)
    sys.exit(bool(gateway.get("notAnswering")) or len(errors) == len(stores))


def _condition(gateway: Json) -> str:
    if gateway["reachable"]:
        return f"running at {gateway['url']}"
    if gateway.get("notAnswering"):
        return "not answering, though it holds the state folder. If it is not just starting, restart it."
    return "not running"


def _failure(failure: Json) -> list[object]:
    return [
        f"{failure['provider']}/{failure['model']}",
        failure["status"] or "-",
        failure["code"],
        failure["count"],
        actors.ago(failure["ts"], actors.system_clock()),
        "still failing" if failure["current"] else "passed",
    ]


def _line(store: Json, cap: int) -> list[object]:
    budget = f" of {size(store['maxBytes'])}" if store["maxBytes"] else ""
    last_pass = "never"
    if last := store["lastCleanup"]:
        last_pass = (
            f"{actors.ago(last['ts'], actors.system_clock())}, {last.get('deferredReason') or last['mode']}"
        )
    return [
        store["agentId"],
        f"{store['count']} of {cap}",
        store["busy"],
        size(store["bytes"]) + budget,
        size(store["walBytes"]),
        store["gate"],
        last_pass,
        store["path"],
    ]


async def probe(settings: Settings) -> Json:
    began = time.perf_counter()
    with trio.move_on_after(ANSWER_WITHIN_S), suppress(actors.TrioclawError):
        async with AsyncExitStack() as stack:
            client, location = await reach.running_gateway(settings, stack), locator.find(settings.state_dir)
            if client is not None and location is not None:
                latency_ms = round((time.perf_counter() - began) * 1000)
                status = await client.call("status")
                return {
                    "url": location.url,
                    "reachable": True,
                    "connectLatencyMs": latency_ms,
                    "modelFailures": status.get("modelFailures", []),
                    "damagedAgents": status.get("damagedAgents", {}),
                    "sessionStates": status.get("sessionStates", {}),
                    "reload": status.get("reload"),
                    "report": msgspec.convert(status.get("report"), Report | None),
                }
    unreachable: Json = {"url": None, "reachable": False, "connectLatencyMs": None}
    if locator.is_held(settings.state_dir):
        unreachable["notAnswering"] = True
    return unreachable
