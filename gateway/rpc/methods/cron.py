"""Cron jobs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import trio
from msgspec.structs import replace

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.rpc.methods import cron_shapes
from gateway.rpc.methods.cron_edits import Delivery, NewJob, Patch, given, new_job, not_served, patched
from gateway.rpc.methods.system import ForAgent
from gateway.rpc.registry import Call, Params, Whole, method

PAGE_MAX = 200
RUNS_KEPT = 200
UPDATE_TRIES = 10
REPLY_LOOKS, REPLY_LOOK_S = 20, 0.1

PageSize = Annotated[int, msgspec.Meta(ge=1, le=PAGE_MAX)]


class _Found(NamedTuple):
    agent: str
    job: actors.Job


async def _all(call: Call, agent_id: str | None) -> list[_Found]:
    return [
        _Found(agent, job)
        for agent in call.agents(agent_id)
        for job in await call.host.schedule(agent).jobs()
    ]


async def _recent_runs(call: Call, found: Sequence[_Found]) -> dict[tuple[str, str], list[actors.JobRun]]:
    """By agent and job id."""
    recent = defaultdict[tuple[str, str], list[actors.JobRun]](list)
    for agent in dict.fromkeys(one.agent for one in found):
        for run in await call.host.schedule(agent).recent_runs([job.id for of, job in found if of == agent]):
            recent[agent, run.job_id].append(run)
    return recent


async def _shown(call: Call, *found: _Found) -> list[Json]:
    recent = await _recent_runs(call, found)
    return [
        cron_shapes.whole_shape(
            agent, call.host.routing.resolve("main", agent).key, job, recent[agent, job.id]
        )
        for agent, job in found
    ]


def _paging(total: int, offset: int, limit: int) -> Json:
    offset = min(offset, total)
    has_more = offset + limit < total
    following = offset + limit if has_more else None
    return {"total": total, "offset": offset, "limit": limit, "hasMore": has_more, "nextOffset": following}


@method("cron.add", ADMIN)
async def add(call: Call, params: NewJob) -> Json:
    if params.schedule is None:
        raise actors.Refused("A job needs a schedule: a cron expression, an interval or a time.")
    if params.strict:
        _refuse_not_served(params)
    named = given(params.agent_id, None)
    agent = call.host.spec(named or call.gateway.default_agent).id
    if key := given(params.session_key, None):
        agent = call.session(key, named).address.agent
    job_id = cron_shapes.digest_of(params.declaration_key)[:12] if params.declaration_key else ""
    job, warnings = await new_job(call, agent, job_id, params)
    if job_id and params.enabled is msgspec.UNSET:  # To declare a job again does not resume it.
        job = replace(job, enabled=all(one.enabled for _, one in await _all(call, agent) if one.id == job_id))
    # A caller that gives these has always got its job.
    warnings += [f"Jobs here have no {field}, so it is left out." for field in not_served(params)]
    delivery = params.delivery or Delivery()
    wants_chat = delivery.mode == "announce" or (delivery.mode is None and delivery.channel == "last")
    if wants_chat and job.route is None:
        warnings.append(
            "There is no last chat, so its replies go to none. Give both `channel` and `to`, or a `sessionKey`."
        )
    [shape] = await _shown(call, _Found(agent, await call.host.schedule(agent).add(job)))
    return shape | ({"warning": " ".join(warnings)} if warnings else {})


def _refuse_not_served(patch: Patch) -> None:
    if fields := not_served(patch):
        raise actors.Refused(f"Jobs here have no {fields[0]}. Leave it out if the job is right without it.")


class ListJobs(Params, frozen=True):
    agent_id: str | None = None
    include_disabled: bool | None = None
    enabled: Literal["all", "enabled", "disabled"] | None = None
    query: str = ""
    session_key: str | None = None
    schedule_kind: str = "all"
    last_run_status: Literal["all", "ok", "error", "skipped", "unknown"] = "all"
    sort_by: Literal["nextRunAtMs", "updatedAtMs", "name"] = "nextRunAtMs"
    sort_dir: Literal["asc", "desc"] = "asc"
    limit: Whole | None = None
    offset: Whole = 0
    compact: bool = False


def _is_listed(job: actors.Job, params: ListJobs) -> bool:
    if params.enabled is not None:
        is_in_state = params.enabled in ("all", "disabled" if job.next_at is None else "enabled")
    elif params.include_disabled is None:
        is_in_state = job.enabled  # A caller that does not say has always been shown finished jobs.
    else:
        is_in_state = params.include_disabled or job.next_at is not None
    words = f"{job.id} {job.name} {job.display_name} {job.description}".casefold()
    return (
        is_in_state
        and params.query.strip().casefold() in words
        and params.schedule_kind in ("all", cron_shapes.schedule_kind(job))
    )


def _in_order(found: list[_Found], params: ListJobs) -> list[_Found]:
    def key(one: _Found) -> tuple[int, str, str, str]:
        job = one.job
        if params.sort_by == "name":
            return 0, job.name.casefold(), one.agent, job.id
        moment = job.next_at if params.sort_by == "nextRunAtMs" else job.updated_at or job.created_at
        return moment or 0, "", one.agent, job.id

    ordered = sorted(found, key=key, reverse=params.sort_dir == "desc")
    return sorted(ordered, key=lambda one: params.sort_by == "nextRunAtMs" and one.job.next_at is None)


@method("cron.list", READ)
async def list_jobs(call: Call, params: ListJobs) -> Json:
    found = [one for one in await _all(call, params.agent_id) if _is_listed(one.job, params)]
    if params.session_key is not None:
        key = call.session(params.session_key, params.agent_id).address.key
        found = [one for one in found if key in (one.job.session, one.job.notify, one.job.show_in)]
    if params.last_run_status != "all":
        recent = await _recent_runs(call, found)
        states = [cron_shapes.state_shape(recent[agent, job.id]) for agent, job in found]
        found = [
            one
            for one, state in zip(found, states, strict=True)
            if state.get("lastRunStatus", "unknown") == params.last_run_status
        ]
    found, limit = _in_order(found, params), params.limit or max(len(found), 1)
    page = found[params.offset : params.offset + limit]
    jobs = await _shown(call, *page)
    if params.compact:
        jobs = [{name: value for name, value in job.items() if name != "payload"} for job in jobs]
    # A client that pages starts again if this changes, so it covers the order too.
    revision = cron_shapes.digest_of([(agent, job.id, job.updated_at) for agent, job in found])
    return _paging(len(found), params.offset, limit) | {
        "jobs": jobs,
        "snapshotRevision": revision,
        "deliveryPreviews": {job.id: cron_shapes.delivery_preview(job) for _, job in page},
    }


@method("cron.status", READ)
async def status(call: Call, params: ForAgent) -> Json:
    slots = [job.next_at for _, job in await _all(call, params.agent_id)]
    return {"enabled": True, "jobs": len(slots), "nextWakeAtMs": min(filter(None, slots), default=None)}


class OneJob(Params, frozen=True):
    id: str = ""
    job_id: str = ""
    agent_id: str | None = None
    limit: PageSize = 50


async def _find(call: Call, params: OneJob) -> _Found:
    """Find a job by its id, or by a name that only one job has."""
    if not (wanted := params.id or params.job_id):
        raise actors.Refused("Give the job's `id`. See: trioclaw cron list")
    jobs = await _all(call, params.agent_id)
    found = [one for one in jobs if one.job.id == wanted] or [one for one in jobs if one.job.name == wanted]
    if len(found) > 1:
        raise actors.NotFound("Several jobs have that name or id. See: trioclaw cron list")
    if not found:
        shown = actors.one_line(wanted, 200)
        raise RpcError(  # OpenClaw's client looks for the words in brackets.
            f"No job has that name or id (cron job not found: {shown}). See: trioclaw cron list",
            details={"code": "CRON_JOB_NOT_FOUND", "jobId": shown},
        )
    return found[0]


@method("cron.get", READ)
async def get(call: Call, params: OneJob) -> Json:
    return (await _shown(call, await _find(call, params)))[0]


class Update(OneJob, frozen=True, kw_only=True):
    patch: Patch
    expected_config_revision: str | None = None


@method("cron.update", ADMIN)
async def update(call: Call, params: Update) -> Json:
    patch, expected = params.patch, params.expected_config_revision
    _refuse_not_served(patch)
    for _ in range(UPDATE_TRIES):
        agent, old = await _find(call, params)
        if expected not in (None, actual := cron_shapes.revision_of(old)):
            raise RpcError(
                "The job has changed since it was read. Read it again.",
                details={
                    "code": "CRON_JOB_CHANGED",
                    "expectedConfigRevision": expected,
                    "actualConfigRevision": actual,
                },
            )
        if call.host.spec(given(patch.agent_id, agent) or call.gateway.default_agent).id != agent:
            raise actors.Refused("A job stays with its agent. Add it to the other, and remove this one.")
        job = await patched(call, agent, old, patch, is_new=False)
        if patch.enabled is True and old.next_at is None and job.at is not None and job.at <= call.host.now():
            raise actors.Refused("The job's time has passed. Give it a new schedule too.")
        try:
            saved = await call.host.schedule(agent).update(job, expected=old)
        except actors.Conflict:
            continue  # Another edit came between. The patch is applied to what that has left.
        return (await _shown(call, _Found(agent, saved)))[0]
    raise actors.Unavailable("Others keep changing the job. Try again.")


class Run(OneJob, frozen=True):
    mode: str = "force"


@method("cron.run", ADMIN)
async def run(call: Call, params: Run) -> Json:
    agent, job = await _find(call, params)
    if params.mode == "due":  # A slot that is due has been started already.
        return {"ok": True, "ran": False, "reason": "not-due"}
    if params.mode == "if-enabled" and job.next_at is None:
        return {"ok": True, "ran": False, "reason": "disabled"}
    started = await call.host.schedule(agent).run_now(job.id)
    return {"ok": True, "enqueued": True, "runId": started.run_id, "sessionKey": started.key}


class Runs(OneJob, frozen=True):
    run_id: str = ""
    status: str = "all"
    statuses: list[str] = []
    delivery_status: str = ""
    delivery_statuses: list[str] = []
    query: str = ""
    sort_dir: Literal["asc", "desc"] = "desc"
    offset: Whole = 0


@method("cron.runs", READ)
async def runs(call: Call, params: Runs) -> Json:
    """With no job's id, the runs of all jobs."""
    jobs = [await _find(call, params)] if params.id or params.job_id else await _all(call, params.agent_id)
    found = await _runs_of(call, jobs, params)
    for _ in range(REPLY_LOOKS if params.run_id and len(jobs) == 1 else 0):
        # Whoever asks for one run is waiting for its end, and would take a reply on its way for a failure.
        if not any(run.delivery == "pending" and not run.delivery_error for run in found):
            break
        await trio.sleep(REPLY_LOOK_S)
        found = await _runs_of(call, jobs, params)
    entries = []
    for run in found[params.offset : params.offset + params.limit]:
        entry = cron_shapes.log_entry(run)
        if params.run_id:  # It would wait for ever on an end that it does not know, such as `cancelled`.
            entry["status"] = cron_shapes.ending_of(run) or run.status
        entries.append(entry)
    return _paging(len(found), params.offset, params.limit) | {"entries": entries}


async def _runs_of(call: Call, jobs: list[_Found], params: Runs) -> list[actors.JobRun]:
    statuses = params.statuses or [params.status]
    fates = params.delivery_statuses or [params.delivery_status]

    def is_wanted(run: actors.JobRun, job: actors.Job) -> bool:
        fate = cron_shapes.run_shape(run).get("deliveryStatus", "not-requested")
        return (
            params.run_id in ("", run.run_id)
            and ("all" in statuses or (cron_shapes.ending_of(run) or run.status) in statuses)
            and ("" in fates or fate in fates)
            and params.query.strip().casefold() in f"{job.name} {run.error} {run.delivery_error}".casefold()
        )

    found = [
        run
        for agent, job in jobs
        for run in await call.host.schedule(agent).runs(job.id, RUNS_KEPT)
        if is_wanted(run, job)
    ]
    return sorted(found, key=lambda run: run.slot, reverse=params.sort_dir == "desc")


@method("cron.remove", ADMIN)
async def remove(call: Call, params: OneJob) -> Json:
    agent, job = await _find(call, params)
    await call.host.schedule(agent).remove(job.id)
    return {"ok": True, "removed": True}
