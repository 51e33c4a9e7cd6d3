"""Jobs and their runs as OpenClaw's clients read them."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import takewhile

import msgspec
from msgspec.structs import replace

import actors
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods.channels import route_shape

# OpenClaw's words. It has none for a reply that is still being tried.
_DELIVERY_STATUS = {
    "pending": "unknown",
    "delivered": "delivered",
    "failed": "not-delivered",
    "silent": "not-delivered",
}
_ENDS = {"answered": "ok", "failed": "error", "dropped": "error", "cancelled": "error", "skipped": "skipped"}


def digest_of(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


def revision_of(job: actors.Job) -> str:
    """It changes with an edit, and not with a run."""
    return digest_of(replace(job, next_at=None, incident=None))


def schedule_kind(job: actors.Job) -> str:
    if job.cron:
        return "cron"
    return "every" if job.every_ms else "at"


def ending_of(run: actors.JobRun) -> str | None:
    """One of the three ends that OpenClaw knows. None for a run that is open, and for a missed slot."""
    return _ENDS.get(run.status)


def job_shape(agent: str, job: actors.Job) -> Json:
    """The short form, which a model is shown."""
    at = None if job.at is None else datetime.fromtimestamp(job.at / 1000, UTC)
    when = {
        "kind": schedule_kind(job),
        "expr": job.cron,
        "tz": job.timezone,
        "everyMs": job.every_ms,
        "at": at,
    }
    payload = {"kind": "systemEvent", "text": job.message} if job.event else {"kind": "agentTurn"}
    options = {"model": job.model, "thinking": job.thinking, "timeoutSeconds": job.timeout_s}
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
        "payload": payload | {"message": job.message} | shapes.present(options),
        "delivery": delivery | (route_shape(job.route) if job.route else {}),
    }


def whole_shape(agent: str, main_key: str, job: actors.Job, recent: Sequence[actors.JobRun]) -> Json:
    """`recent` are the job's runs as `Schedule.recent_runs` gives them."""
    shape = job_shape(agent, job)
    if job.author is None and job.authority is not None and job.authority.deny_tools:
        shape["payload"]["toolsDeny"] = job.authority.deny_tools
    more = {
        "description": job.description or None,
        "displayName": job.display_name or None,
        "sessionKey": job.notify or None,
        "sessionTarget": "main" if job.session == main_key else None,
        "wakeMode": "now",
        "updatedAtMs": job.updated_at or job.created_at,
        "configRevision": revision_of(job),
        "failureAlert": _alert_shape(job.alert) if job.alert else None,
        "state": shape["state"] | state_shape(recent),
    }
    return shape | shapes.present(more)


def _alert_shape(alert: actors.FailureAlert) -> Json | bool:
    numbers = {"after": alert.after, "cooldownMs": alert.cooldown_ms, "includeSkipped": alert.include_skipped}
    return alert.enabled and shapes.present(numbers | (route_shape(alert.route) if alert.route else {}))


def state_shape(recent: Sequence[actors.JobRun]) -> Json:
    running = next((run.slot for run in recent if run.status == "running"), None)
    # A slot that was skipped only because a run was open must not hide how that run ended.
    ended = [run for run in recent if ending_of(run) and (run.status != "skipped" or run.error)]
    if not ended:
        return shapes.present({"runningAtMs": running})
    last, streak = run_shape(ended[0]), takewhile(lambda run: run.status != "answered", ended)
    fields = {
        "runningAtMs": running,
        "lastRunAtMs": ended[0].slot,
        "lastRunStatus": ending_of(ended[0]),
        "lastStatus": ending_of(ended[0]),
        "lastError": last.get("error"),
        "lastDeliveryStatus": last.get("deliveryStatus"),
        "lastDeliveryError": last.get("deliveryError"),
        "deliverySuppressionReason": last.get("deliverySuppressionReason"),
        "consecutiveErrors": sum(run.status in ("failed", "dropped") for run in streak),
    }
    return shapes.present(fields)


def delivery_preview(job: actors.Job) -> Json:
    if job.route is not None:
        return {"label": f"announce -> {job.route.channel}:{job.route.to}", "detail": "fixed"}
    told = job.show_in or job.notify
    return {"label": "no chat", "detail": f"{told} is told" if told else "only its session has the reply"}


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


def log_entry(run: actors.JobRun) -> Json:
    if (end := ending_of(run)) is None:
        return run_shape(run)
    completion = {"pending": "unknown", "failed": "failed"}.get(run.delivery, "succeeded")
    fields = {
        "action": "finished",
        "completionStatus": completion if end == "ok" else "failed",
        "durationMs": max(run.ended_at - run.slot, 0) if run.ended_at else None,
    }
    return run_shape(run) | shapes.present(fields)
