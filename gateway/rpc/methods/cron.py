"""Cron jobs."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods.channels import Destination, route_shape, route_to
from gateway.rpc.methods.system import ForAgent
from gateway.rpc.registry import Call, Count, Params, method

Short = Annotated[str, msgspec.Meta(max_length=256)]

# OpenClaw's words. It has none for a reply that is still being tried.
_DELIVERY_STATUS = {
    "pending": "unknown",
    "delivered": "delivered",
    "failed": "not-delivered",
    "silent": "not-delivered",
}


class Schedule(Params, frozen=True):
    expr: Short | None = None
    tz: Short | None = None
    every_ms: Count | None = None
    at: datetime | None = None


class Payload(Params, frozen=True):
    message: str


class Delivery(Destination, frozen=True):
    mode: Literal["announce", "none"] = "announce"


class Add(Params, frozen=True):
    schedule: Schedule
    payload: Payload
    name: str = ""
    agent_id: str | None = None
    delivery: Delivery = Delivery()
    session_key: str | None = None
    missed: Literal["once", "skip"] = "once"
    enabled: Literal[True] = True
    session_target: Literal["isolated"] = "isolated"


def job_shape(agent: str, job: actors.Job) -> Json:
    kind = "at"
    if job.cron:
        kind = "cron"
    elif job.every_ms:
        kind = "every"
    at = None if job.at is None else datetime.fromtimestamp(job.at / 1000, UTC)
    when = {"kind": kind, "expr": job.cron, "tz": job.timezone, "everyMs": job.every_ms, "at": at}
    payload = {"kind": "systemEvent", "text": job.message} if job.event else {"kind": "agentTurn"}
    delivery: Json = {"mode": "announce" if job.route or job.show_in else "none"}
    more = {"deleteAfterRun": job.delete_after_run or None, "author": job.author and job.author.id}
    return shapes.present(more) | {
        "id": job.id,
        "agentId": agent,
        "name": job.name,
        "enabled": job.next_at is not None,
        "missed": job.missed,
        "createdAtMs": job.created_at,
        "sessionTarget": f"session:{job.session}" if job.session else "isolated",
        "state": {"nextRunAtMs": job.next_at} | ({} if job.enabled else {"paused": True}),
        "schedule": shapes.present(when | {"anchorMs": job.starts_at}),
        "payload": payload | {"message": job.message},
        "delivery": delivery | (route_shape(job.route) if job.route else {}),
    }


def run_shape(job_run: actors.JobRun) -> Json:
    fields = {
        "jobId": job_run.job_id,
        "runAtMs": job_run.slot,
        "status": {"answered": "ok", "failed": "error"}.get(job_run.status, job_run.status),
        "runId": job_run.run_id,
        "sessionKey": job_run.key or None,
        "ts": job_run.ended_at or job_run.slot,
        "error": job_run.error or None,
        "delivered": None if job_run.delivery in ("", "pending") else job_run.delivery == "delivered",
        "deliveryStatus": _DELIVERY_STATUS.get(job_run.delivery),
        "deliveryError": job_run.delivery_error or None,
        "deliverySuppressionReason": "silent" if job_run.delivery == "silent" else None,
        "deliveryId": job_run.delivery_id or None,
    }
    return shapes.present(fields)


@method("cron.add", ADMIN)
async def add(call: Call, params: Add) -> Json:
    agent, when = call.host.spec(params.agent_id or call.gateway.default_agent).id, params.schedule
    route = route_to(call.gateway, params.delivery)
    notify = ""
    if params.session_key is not None:
        session = call.session(params.session_key, params.agent_id)
        if (row := await session.row()) is None or row.expires_at:
            raise actors.Refused("There is no such stored session. See: trioclaw sessions")
        # The route is fixed now, so that someone who writes to the session later cannot divert the job's replies.
        agent, notify, route = session.address.agent, row.key, route or row.route
    if when.at is not None and when.at.tzinfo is None:
        raise actors.Refused("schedule.at needs its offset, as in 2030-01-31T09:00:00Z.")
    job = actors.Job(
        message=params.payload.message,
        name=params.name,
        cron=when.expr,
        timezone=when.tz,
        every_ms=when.every_ms,
        at=None if when.at is None else round(when.at.timestamp() * 1000),
        missed=params.missed,
        notify=notify,
        route=route if params.delivery.mode == "announce" else None,
    )
    return job_shape(agent, await call.host.schedule(agent).add(job))


@method("cron.list", READ)
async def list_jobs(call: Call, params: ForAgent) -> Json:
    jobs = [
        job_shape(agent, job)
        for agent in call.agents(params.agent_id)
        for job in await call.host.schedule(agent).jobs()
    ]
    return {"jobs": jobs, "total": len(jobs), "hasMore": False}


class OneJob(Params, frozen=True):
    id: str
    agent_id: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=200)] = 50


async def _find(call: Call, params: OneJob) -> tuple[str, str]:
    """Find a job by its id, or by a name that only one job has. Returns its agent and its id."""
    found = [
        (agent, job.id)
        for agent in call.agents(params.agent_id)
        for job in await call.host.schedule(agent).jobs()
        if params.id and params.id in (job.id, job.name)
    ]
    if len(found) != 1:
        raise actors.NotFound(
            f"{'Several jobs have' if found else 'No job has'} that name or id. See: trioclaw cron list"
        )
    return found[0]


@method("cron.run", ADMIN)
async def run(call: Call, params: OneJob) -> Json:
    agent, job_id = await _find(call, params)
    started = await call.host.schedule(agent).run_now(job_id)
    return {"ok": True, "enqueued": True, "runId": started.run_id, "sessionKey": started.key}


@method("cron.runs", READ)
async def runs(call: Call, params: OneJob) -> Json:
    agent, job_id = await _find(call, params)
    return {"entries": [*map(run_shape, await call.host.schedule(agent).runs(job_id, params.limit))]}


@method("cron.remove", ADMIN)
async def remove(call: Call, params: OneJob) -> Json:
    agent, job_id = await _find(call, params)
    await call.host.schedule(agent).remove(job_id)
    return {"ok": True, "removed": True}
