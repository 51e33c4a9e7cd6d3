"""The fields of `cron.add` and of `cron.update`'s patch, and what they make of a job.

A field that is left out stays as it is, and null clears it. A new job is an empty one that is patched.
"""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.rpc.methods.channels import Destination, route_to
from gateway.rpc.registry import Call, Count, Params, Whole

T = TypeVar("T")
Short = Annotated[str, msgspec.Meta(max_length=256)]


class Schedule(Params, frozen=True):
    kind: str = ""
    expr: Short | None = None
    tz: Short | None = None
    every_ms: Count | None = None
    anchor_ms: Whole | None = None
    at: datetime | None = None


class Payload(Params, frozen=True):
    kind: str = ""
    message: str | None = None
    text: str | None = None
    model: str | UnsetType | None = UNSET
    thinking: str | UnsetType | None = UNSET
    timeout_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | UnsetType | None = UNSET
    fallbacks: Any = None
    tools_allow: list[str] | UnsetType | None = UNSET


class Chat(Params, frozen=True):
    channel: str | UnsetType | None = UNSET
    to: str | int | UnsetType | None = UNSET
    account_id: str | UnsetType | None = UNSET
    thread_id: str | int | UnsetType | None = UNSET
    mode: Literal["announce", "none", "webhook"] | None = None


class Delivery(Chat, frozen=True):
    failure_destination: Any = None
    completion_destination: Any = None


class Alert(Chat, frozen=True):
    after: Count | UnsetType | None = UNSET
    cooldown_ms: Whole | UnsetType | None = UNSET
    include_skipped: bool | UnsetType | None = UNSET


class Patch(Params, frozen=True):
    name: str | UnsetType = UNSET
    description: str | UnsetType | None = UNSET
    display_name: str | UnsetType | None = UNSET
    enabled: bool | UnsetType = UNSET
    schedule: Schedule | None = None
    payload: Payload = Payload()
    delivery: Delivery | None = None
    session_target: str | None = None
    session_key: str | UnsetType | None = UNSET
    agent_id: str | UnsetType | None = UNSET
    delete_after_run: bool | UnsetType | None = UNSET
    failure_alert: Alert | bool | UnsetType | None = UNSET
    missed: Literal["once", "skip"] | UnsetType = UNSET
    trigger: Any = None
    pacing: Any = None
    state: Any = None


class NewPayload(Payload, frozen=True):
    model: Any = None
    thinking: Any = None
    timeout_seconds: Any = None
    tools_allow: Any = None


class NewJob(Patch, frozen=True):
    """The first release ignored the fields that are `Any` here. So a wrong one must not cost a caller its job."""

    payload: NewPayload = NewPayload()
    description: Any = None
    display_name: Any = None
    delete_after_run: Any = None
    failure_alert: Any = None
    declaration_key: str | None = None
    strict: bool = False
    """Refuse what would otherwise be left out with a warning."""


def given(value: T | UnsetType, otherwise: T) -> T:
    return otherwise if isinstance(value, UnsetType) else value


def not_served(patch: Patch) -> list[str]:
    """The fields without which a job would do something else than was asked for."""
    delivery = patch.delivery or Delivery()
    fields = {
        "trigger": patch.trigger,
        "pacing": patch.pacing,
        "state": patch.state,
        "payload.fallbacks": patch.payload.fallbacks,
        "delivery.failureDestination": delivery.failure_destination,
        "delivery.completionDestination": delivery.completion_destination,
    }
    return [name for name, value in fields.items() if value]


async def new_job(call: Call, agent: str, job_id: str, wanted: NewJob) -> tuple[actors.Job, list[str]]:
    """The job, and a warning for each optional field that is wrong and left out."""
    payload, warnings = wanted.payload, []
    options = {
        "description": wanted.description,
        "displayName": wanted.display_name,
        "deleteAfterRun": wanted.delete_after_run,
        "failureAlert": wanted.failure_alert,
        "payload.model": payload.model,
        "payload.thinking": payload.thinking,
        "payload.timeoutSeconds": payload.timeout_seconds,
        "payload.toolsAllow": payload.tools_allow,
    }
    bare = replace(
        wanted,
        payload=replace(payload, model=None, thinking=None, timeout_seconds=None, tools_allow=None),
        description=None,
        display_name=None,
        delete_after_run=None,
        failure_alert=None,
    )
    job = await patched(call, agent, actors.Job(message="", id=job_id), bare, is_new=True)
    for path, value in options.items():
        if value is None:
            continue
        part, _, name = path.rpartition(".")
        try:
            patch = msgspec.convert({part: {name: value}} if part else {name: value}, Patch)
            job = await patched(call, agent, job, patch, is_new=False)
        except (msgspec.ValidationError, actors.Refused) as error:
            if wanted.strict:
                raise actors.Refused(f"{path} is wrong. {error}") from None
            warnings.append(f"{path} is left out. {error}")
            if name == "toolsAllow":  # A limit that cannot be read must not give the job every tool.
                job = _with_tools(job, call.host.spec(agent), [])
                warnings.append("The job has no tools until you give it a list of their names.")
    return job, warnings


async def patched(call: Call, agent: str, old: actors.Job, patch: Patch, *, is_new: bool) -> actors.Job:
    job = replace(
        _with_payload(_with_schedule(old, patch.schedule), patch.payload),
        name=given(patch.name, old.name),
        description=given(patch.description, old.description) or "",
        display_name=given(patch.display_name, old.display_name) or "",
        enabled=given(patch.enabled, old.enabled),
        delete_after_run=bool(given(patch.delete_after_run, old.delete_after_run)),
        missed=given(patch.missed, old.missed),
    )
    spec = call.host.spec(agent)
    if job.model not in (None, old.model) and spec.find_model(job.model or "") is None:
        raise actors.Refused(f"That model is unknown. Name one of: {', '.join(spec.model_names())}")
    if not isinstance(patch.payload.tools_allow, UnsetType):
        job = _with_tools(job, spec, patch.payload.tools_allow)
    if not isinstance(patch.session_key, UnsetType):
        job = replace(job, notify=await _stored_key(call, agent, patch.session_key))
    if patch.session_target is not None:
        job = replace(job, session=_session_of(call, agent, job, patch.session_target))
    if job.notify == job.session:
        job = replace(job, notify="")
    if is_new or patch.delivery is not None:
        job = await _with_delivery(call, agent, job, patch.delivery or Delivery(), is_new=is_new)
    if not isinstance(patch.failure_alert, UnsetType):
        job = replace(job, alert=_alert_of(call, job, patch.failure_alert))
    return job


def _with_schedule(job: actors.Job, when: Schedule | None) -> actors.Job:
    if when is None:
        return job
    if when.kind in ("on-exit", "stream"):
        raise actors.Refused("Jobs here do not watch a command. A schedule's kind is at, every or cron.")
    if when.at is not None and when.at.tzinfo is None:
        raise actors.Refused("schedule.at needs its offset, as in 2030-01-31T09:00:00Z.")
    at = None if when.at is None else round(when.at.timestamp() * 1000)
    starts_at = when.anchor_ms if when.every_ms else None
    return replace(job, cron=when.expr, timezone=when.tz, every_ms=when.every_ms, at=at, starts_at=starts_at)


def _with_payload(job: actors.Job, payload: Payload) -> actors.Job:
    if payload.kind in ("command", "script"):
        raise actors.Refused("Jobs here run no command or script. Give a message that asks the agent to.")
    is_event = payload.kind == "systemEvent" if payload.kind else job.event
    texts = (payload.text, payload.message) if is_event else (payload.message, payload.text)
    thinking = given(payload.thinking, job.thinking)
    return replace(
        job,
        message=next((text for text in texts if text is not None), job.message),
        event=is_event,
        model=(given(payload.model, job.model) or "").strip() or None,
        thinking=actors.thinking_level(thinking) if thinking else None,
        timeout_s=given(payload.timeout_seconds, job.timeout_s) or None,
    )


def _with_tools(job: actors.Job, spec: actors.AgentSpec, allowed: list[str] | None) -> actors.Job:
    denied = () if allowed is None else tools.all_but(allowed, spec)
    if job.author is None:
        return replace(job, authority=actors.Authority("owner", denied) if denied else None)
    if denied:
        raise actors.Refused("A person's job has that person's tools. Leave payload.toolsAllow out.")
    return job


async def _stored_key(call: Call, agent: str, key: str | None) -> str:
    if key is None:
        return ""
    if (row := await call.session(key, agent).row()) is None or row.expires_at:
        raise actors.Refused("There is no such stored session. See: trioclaw sessions")
    return row.key


def _session_of(call: Call, agent: str, job: actors.Job, target: str) -> str:
    kind, _, key = target.strip().partition(":")
    match kind.lower(), key.strip():
        case "isolated", "":
            return ""
        case "current", "":
            return job.notify or job.session
        case "main", "":
            return call.session("main", agent).address.key
        case "session", key if key:
            return call.session(key, agent).address.key
    raise actors.Refused("sessionTarget is isolated, main, current or session:<key>.")


async def _with_delivery(
    call: Call, agent: str, job: actors.Job, wanted: Delivery, *, is_new: bool
) -> actors.Job:
    route = None if wanted.mode == "none" else _route_of(call, wanted, job.route)
    is_last = wanted.channel == "last"
    needs_one = wanted.mode == "announce" and not job.show_in
    if route is None and wanted.mode != "none" and (is_new or is_last or needs_one):
        # The route is fixed now, so that someone who writes to the session later cannot divert the job's replies.
        # A new job that names no session has always had no chat, and anyone may have been the last in the main one.
        key = job.notify or job.session or ("main" if is_last and not is_new else "")
        row = await call.session(key, agent).row() if key else None
        route = row.route if row else None
        if route is None and not is_new:
            raise actors.Refused("The job has no chat to deliver to. Give both `channel` and `to`.")
    if job.show_in and (wanted.mode == "none" or route != job.route):
        # Its author's conversation no longer gets the reply, but still hears of the run.
        job = replace(job, show_in="", notify="" if job.session == job.show_in else job.show_in)
    return replace(job, route=route)


def _route_of(call: Call, wanted: Chat, old: actors.Route | None) -> actors.Route | None:
    """What belongs to the old chat is kept only while that chat is."""
    if wanted.mode == "webhook":
        raise actors.Refused("Jobs here call no webhook. Deliver to a chat, with `channel` and `to`.")
    if all(part is UNSET for part in (wanted.channel, wanted.to, wanted.account_id, wanted.thread_id)):
        return old
    kept = Destination()
    if old is not None and (given(wanted.channel, old.channel) or "").strip().lower() == old.channel:
        if wanted.to is None:
            return None
        thread = old.thread if str(given(wanted.to, old.to)) == old.to else ""
        kept = Destination(old.channel, old.to, old.account or "default", thread)
    destination = Destination(
        given(wanted.channel, kept.channel),
        given(wanted.to, kept.to),
        given(wanted.account_id, kept.account_id) or "default",
        given(wanted.thread_id, kept.thread_id) or "",
    )
    return route_to(call.gateway, destination)


def _alert_of(call: Call, job: actors.Job, wanted: Alert | bool | None) -> actors.FailureAlert | None:
    if wanted is None:
        return None
    old = job.alert or actors.FailureAlert()
    if isinstance(wanted, bool):
        return replace(old, enabled=wanted)
    is_only_to = wanted.channel is UNSET and bool(given(wanted.to, None))
    return actors.FailureAlert(
        after=given(wanted.after, old.after),
        route=_route_of(call, wanted, old.route or (job.route if is_only_to else None)),
        cooldown_ms=given(wanted.cooldown_ms, old.cooldown_ms),
        include_skipped=given(wanted.include_skipped, old.include_skipped),
    )
