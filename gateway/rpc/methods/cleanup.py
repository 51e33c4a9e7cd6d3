"""`sessions.cleanup`."""

import trio

import actors
from gateway.access.scopes import ADMIN
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method

PROGRESS_EVERY_S = 0.5


class Action(Params, frozen=True):
    action: str
    name: str
    session_id: str = ""


class Cleanup(Params, frozen=True):
    """`only` takes the `actions` that a dry run returned, and the cleanup takes just those."""

    only: list[Action] | None = None
    agent: str | None = None
    all_agents: bool = False
    dry_run: bool = False
    enforce: bool = False
    fix_dm_scope: bool = False
    progress: bool = False


@method("sessions.cleanup", ADMIN)
async def cleanup(call: Call, params: Cleanup) -> Json:
    host, stores = call.host, list[Json]()
    agents = call.agents(None if params.all_agents else params.agent or call.gateway.default_agent)
    if params.only is not None and len(agents) > 1:
        raise actors.Refused("`only` holds the actions of one agent's preview. Name that agent.")
    only = None if params.only is None else [(one.action, one.name, one.session_id) for one in params.only]
    reported_at = trio.current_time()

    def report_progress(report: actors.Cleanup) -> None:
        nonlocal reported_at
        if trio.current_time() - reported_at >= PROGRESS_EVERY_S:
            reported_at = trio.current_time()
            call.respond_early(
                {"status": "progress", "agentId": agents[len(stores)], "steps": sum(report.done.values())}
            )

    for agent in agents:
        report = await host.cleanup(
            agent,
            dry_run=params.dry_run,
            enforce=params.enforce,
            fix_dm_scope=params.fix_dm_scope,
            progress=report_progress if params.progress else None,
            only=only,
        )
        actions = [
            shapes.present(
                {
                    "action": step.action,
                    "reason": step.reason,
                    "name": step.name,
                    "sessionId": step.session_id or None,
                    "permanent": step.for_good or None,
                }
            )
            for step in report.steps
        ]
        where = {"agentId": agent, "storePath": str(host.store_path(agent))}
        stores.append(where | summary(report, host.policy.retention) | {"actions": actions})
    if len(stores) == 1:
        return stores[0]
    mode = "enforce" if params.enforce or host.policy.retention.enforce else "warn"
    return {"allAgents": True, "mode": mode, "dryRun": params.dry_run, "stores": stores}


def summary(report: actors.Cleanup, policy: actors.Retention) -> Json:
    def count(*names: str) -> int:
        return sum(report.done.get(name, 0) for name in names)

    fields = {
        "mode": "enforce" if report.enforced else "warn",
        "dryRun": report.dry_run,
        "beforeCount": report.before,
        "afterCount": report.after,
        "missing": 0,
        "dmScopeRetired": count("delete dm-scope"),
        "modelRunPruned": count("delete model-run"),
        "archived": count("archive stale-dashboard", "archive age-retention"),
        "capArchived": count("archive active-session-cap"),
        "pruned": count("delete age-retention"),
        "capped": count("archive active-session-cap", "delete active-session-cap"),
        "unreferencedArtifacts": {"removedFiles": count("remove-file expired")},
        "diskBudget": None,
        "protected": report.protected,
        "wouldMutate": bool(report.done),
    }
    deferral: Json = {}
    if report.deferred:
        deferral = {"deferredReason": report.deferred, "checkpoint": {"outcome": report.checkpoint}}
    if (before := report.space_before) and (after := report.space_after):
        if deferral:
            deferral |= {"walBytesBefore": before.wal, "walBytesAfter": after.wal}
        if policy.max_disk_bytes:
            fields["diskBudget"] = {
                "totalBytesBefore": before.total,
                "totalBytesAfter": after.total,
                "removedFiles": count("remove-file disk-budget"),
                "removedEntries": count("evict old-generation", "evict cap-archived", "evict disk-budget"),
                "freedBytes": max(0, before.total - after.total),
                "maxBytes": policy.max_disk_bytes,
                "highWaterBytes": policy.disk_target,
                "overBudget": before.total > policy.max_disk_bytes,
                **deferral,
            }
    applied = {} if report.dry_run else {"applied": report.enforced, "appliedCount": report.after}
    return fields | applied | deferral


def storage(view: actors.StoreView, policy: actors.Retention, shut: bool | None) -> Json:
    """Measure a store's disk use. Blocking.

    `shut` says whether an incomplete checkpoint is deferring cleanup. If it is None, the last cleanup's report decides.
    """
    space, last = view.space(), view.last_cleanup()
    if shut is None:
        shut = last is not None and last.deferred == "checkpoint-incomplete"
    return {
        "bytes": space.total,
        "maxBytes": policy.max_disk_bytes,
        "walBytes": space.wal,
        "archiveBytes": space.archives,
        "gate": "shut" if shut else "open",
        "lastCleanup": (summary(last, policy) | {"ts": last.at}) if last else None,
    }
