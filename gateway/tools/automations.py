"""The `automations` tool: a person's reminders and scheduled tasks.

A job belongs to whoever asked for it, runs with their authority, and is kept by the agent of their conversation. Each
change is made under the call's id, so a call that runs again after a crash changes nothing.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

import actors
from actors import Job, ToolError
from gateway.config.settings import Settings
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods.cron_shapes import job_shape, run_shape
from gateway.tools.asker import Asker, Destination, Reach, is_same_chat
from gateway.tools.job_calls import EXAMPLE, SCHEMA, JobCall, read_call
from gateway.tools.job_times import UserClock

TEXT_MAX_CHARS = 20_000
LISTED_CHARS = 200
PAGE_MAX = 200

_ANY_FRESH_KEY = "cron:job:run:slot"
_NOT_THEIRS = (
    "This person has no such job here. It may have run or been removed, or it was set in another chat. "
    "Use list to see the ids."
)


def tools_for(settings: Settings, agent_id: str, nursery: trio.Nursery) -> list[actors.Tool]:
    return [actors.Tool(SCHEMA, partial(_run, Reach(settings, agent_id, SCHEMA.name)), safe_to_repeat=True)]


async def _run(reach: Reach, arguments: dict[str, Any], context: actors.ToolContext) -> Json:
    asker = Asker(context, reach)
    if actors.is_incognito(context.session.key) or actors.is_incognito(asker.home.key):
        raise ToolError("An incognito thread stores nothing, so it has no jobs. Use an ordinary session.")
    return await _Automations(asker, read_call(arguments)).run()


class _Automations:
    """One call."""

    def __init__(self, asker: Asker, call: JobCall) -> None:
        self._asker, self._call, self._context = asker, call, asker.context
        host, self._agent = asker.host, asker.home.agent
        self._schedule = host.schedule(self._agent)
        self._clock = UserClock(host.now(), asker.context.received_at, host.spec(self._agent).timezone)
        self._notes = [f"{', '.join(call.ignored)} had no effect."] if call.ignored else []

    async def run(self) -> Json:
        call = self._call
        if call.agent_id and actors.slug(call.agent_id) not in (self._agent, self._context.agent):
            raise ToolError("Jobs belong to this conversation's agent. Leave agentId out.")
        actions = {
            "status": self._status,
            "list": self._list,
            "get": self._get,
            "add": self._add,
            "update": self._update,
            "remove": self._remove,
            "run": self._run_now,
            "runs": self._runs,
            "wake": self._wake,
        }
        result = await actions[call.action]()
        return result | ({"note": " ".join(self._notes)} if self._notes else {})

    async def _status(self) -> Json:
        jobs = await self._own()
        soonest = min((job.next_at for job in jobs if job.next_at is not None), default=None)
        now = self._clock.shown(self._asker.host.now())
        next_run = None if soonest is None else self._clock.shown(soonest)
        return {
            "enabled": True,
            "now": now,
            "jobs": len(jobs),
            "nextWakeAtMs": soonest,
            "nextRunAt": next_run,
        }

    async def _list(self) -> Json:
        call, own = self._call, await self._own()
        jobs = [job for job in own if call.include_disabled or job.next_at is not None]
        if len(jobs) < len(own):
            self._notes.append(f"{len(own) - len(jobs)} more are paused or finished. Use includeDisabled.")
        start = max(call.offset, 0)
        end = start + self._limit(50)
        page = [replace(job, message=actors.one_line(job.message, LISTED_CHARS)) for job in jobs[start:end]]
        more = {"hasMore": True, "nextOffset": end} if end < len(jobs) else {"hasMore": False}
        return {"jobs": [self._shown(job) for job in page], "total": len(jobs), **more}

    async def _get(self) -> Json:
        return self._shown(await self._named())

    async def _add(self) -> Json:
        call = self._call
        if not (call.message or call.text):
            raise ToolError(f"A job needs a payload with its text or message. For example: {EXAMPLE}")
        job = Job(message="", authority=self._asker.authority, context=self._context.context or None)
        job = await self._changed(job, is_new=True)
        self._check_replies(job)
        return self._shown(await self._save(job, is_new=True))

    async def _update(self) -> Json:
        old = await self._named(by_name=False)
        job = await self._changed(old, is_new=False)
        if replace(job, enabled=False) != replace(old, enabled=False) or (job.enabled and not old.enabled):
            self._refuse_in_job("change a job, but it may pause or remove one")
            job = self._within_reach(job)
            self._check_replies(job)
        elif job == old:
            self._notes.append("Nothing has changed.")
        return self._shown(await self._save(job, is_new=False))

    async def _remove(self) -> Json:
        async def find() -> str:
            return (await self._named()).id

        # The step keeps the id, since a call that runs again would no longer find the job.
        job_id = await self._context.step("find", find, safe_to_repeat=True)
        with suppress(actors.NotFound):
            await self._schedule.remove(job_id)
        return {"ok": True, "removed": True, "id": job_id}

    async def _run_now(self) -> Json:
        self._refuse_in_job("start a job")
        job = await self._named()
        if self._call.run_mode != "force":
            reason = "disabled" if job.next_at is None else "not-due"
            return {
                "ok": True,
                "ran": False,
                "reason": reason,
                "hint": 'To run it now, set runMode to "force".',
            }
        started = await self._schedule.run_now(job.id, once=self._context.call_id)
        self._notes.append("It runs by itself, and its reply is delivered as usual. Do not wait for it.")
        return {"ok": True, "enqueued": True, "runId": started.run_id}

    async def _runs(self) -> Json:
        found = await self._schedule.runs((await self._named()).id, self._limit(20))
        return {"entries": [run_shape(run) | {"runAt": self._clock.shown(run.slot)} for run in found]}

    async def _wake(self) -> Json:
        call, asker, context = self._call, self._asker, self._context
        if not (text := self._text()):
            raise ToolError("wake needs text.")
        key = self._session_key(call.session_key) if call.session_key else asker.home.key
        if call.wake == "now":
            # As a job, it is counted and bounded like any other.
            self._refuse_in_job("start a turn now")
            job = Job(
                message=text,
                name="wake",
                at=min(context.received_at, asker.host.now()) + 1,
                delete_after_run=True,
                session=key,
                route=asker.author.chat,
                authority=asker.authority,
                context=context.context or None,
            )
            await self._save(job, is_new=True)
        else:
            noted = f"A note that was left for {asker.author.id}: {text}"
            await asker.host.send(
                actors.Inbound.to(key, noted, id=context.call_id, agent=self._agent, kind="event")
            )
        return {"ok": True, "mode": call.wake}

    async def _own(self) -> list[Job]:
        return await self._asker.visible(await self._schedule.jobs(self._asker.author.id))

    async def _named(self, *, by_name: bool = True) -> Job:
        """Someone else's job gets the same answer as one that does not exist."""
        call = self._call
        if not (wanted := str(call.job_id).strip() or (call.name.strip() if by_name else "")):
            raise ToolError(f"{call.action} needs jobId. Use list to see the ids.")
        jobs = await self._own()
        found = [job for job in jobs if job.id == wanted] or [job for job in jobs if job.name == wanted]
        if len(found) > 1:
            raise ToolError(
                f"Several jobs have that name. Give one of these as jobId: {', '.join(j.id for j in found)}."
            )
        if not found:
            raise ToolError(_NOT_THEIRS)
        return found[0]

    async def _changed(self, old: Job, *, is_new: bool) -> Job:
        """`old` with what the call gives."""
        call = self._call
        job = self._clock.scheduled(old, call)
        is_event = bool(call.text and not call.message) if is_new else old.event
        is_once, was_once = job.at is not None, old.at is not None
        deletes = old.delete_after_run if is_once == was_once else is_once
        job = replace(
            job,
            name=call.name or old.name,
            message=self._text() or old.message,
            event=call.payload_kind == "systemEvent" if call.payload_kind else is_event,
            enabled=old.enabled if call.enabled is None else call.enabled,
            delete_after_run=deletes if call.delete_after_run is None else call.delete_after_run,
        )
        if call.enabled and not old.enabled and job.at is not None and job.at <= self._context.received_at:
            raise ToolError(f"Its time, {self._clock.shown(job.at)}, has passed. Give a new schedule too.")
        if is_new or call.session_target:
            job = replace(job, session=self._session_for(job))
        return await self._with_delivery(job, is_new=is_new)

    def _session_for(self, job: Job) -> str:
        written, own = self._call.session_target.strip(), self._home_of(job).key
        if written.lower() == "isolated":
            return ""
        if written.lower() in ("", "current"):
            return own
        if written.lower() == "main":
            # Models name it for any reminder, as OpenClaw asks them to. So this is no reason to fail.
            chat = job.author.chat if job.author else None
            is_for_group = chat is not None and chat.kind != "direct"  # Even if it is changed in private.
            if is_for_group or (key := self._asker.session_named("main")) is None:
                self._notes.append("It runs where it was set, since main is not open to it.")
                return own
            return key
        if not written.lower().startswith(("session:", "agent:")):
            raise ToolError("sessionTarget is current, isolated, main or session:<key>.")
        return self._session_key(
            written[len("session:") :] if written.lower().startswith("session:") else written
        )

    def _session_key(self, written: str) -> str:
        if (key := self._asker.session_named(written)) is None:
            raise ToolError('That session is not open to this person. Use "current" or "isolated".')
        return key

    async def _with_delivery(self, job: Job, *, is_new: bool) -> Job:
        assert job.author is not None
        call, own_chat, home = self._call, job.author.chat, self._home_of(job).key
        wanted = Destination(call.channel, str(call.to or ""), call.account_id, str(call.thread_id or ""))
        route, is_shown = job.route, bool(job.show_in)
        # In OpenClaw an event goes to main by default, and reaches its chat with no delivery. So models write "none".
        target = call.session_target.strip().lower()
        is_main_event = job.event and (target == "main" or (is_new and not target))
        if call.delivery_mode == "none" and not is_main_event:
            route, is_shown = None, False
        elif is_new or wanted != Destination() or (call.delivery_mode and not (route or is_shown)):
            route = await self._asker.route_to(wanted, own_chat if wanted.to else route or own_chat)
            if route is not None and (is_new or route not in (job.route, own_chat)):
                self._asker.check(route)
            is_shown = route is None or is_same_chat(route, own_chat)
        # The conversation hears of the run in one way or another.
        notify = "" if is_shown or job.session == home else home
        return replace(job, route=route, show_in=home if is_shown else "", notify=notify)

    def _check_replies(self, job: Job) -> None:
        """The send policy may silence the session in which it runs, and nobody would hear of that later."""
        key = job.session or _ANY_FRESH_KEY
        if job.route is not None and not self._asker.host.session(key, self._agent).may_send(job.route):
            raise ToolError(
                "The send policy (session.sendPolicy) denies replies from where the job would run. "
                'Use sessionTarget "current".'
            )

    def _within_reach(self, job: Job) -> Job:
        """A job that is changed has no more authority than it had, or than the message that changes it has."""
        assert job.authority is not None and job.author is not None
        asker, had = self._asker, job.authority
        if job.route is not None and job.route != job.author.chat:
            asker.check(job.route)
        if job.session not in ("", self._home_of(job).key):
            self._session_key(job.session)
        authority = replace(had.within(asker.authority), author=replace(job.author, depth=0))
        return replace(job, authority=authority)

    async def _save(self, job: Job, *, is_new: bool) -> Job:
        save = self._schedule.add if is_new else self._schedule.update
        saved = await save(job, once=self._context.call_id, since=self._context.received_at)
        if saved.enabled and saved.next_at is None:
            self._notes.append("It has run already.")
        return saved

    def _refuse_in_job(self, what: str) -> None:
        if self._asker.author.depth:
            raise ToolError(f"A job's run may not {what}.")

    def _home_of(self, job: Job) -> actors.Address:
        return (job.author and job.author.session) or self._asker.home

    def _text(self) -> str:
        call = self._call
        first, second = (
            (call.text, call.message) if call.payload_kind == "systemEvent" else (call.message, call.text)
        )
        if len(text := (first or second).strip()) > TEXT_MAX_CHARS:
            raise ToolError(f"A job's text has at most {TEXT_MAX_CHARS:,} characters. Shorten it.")
        return text

    def _limit(self, default: int) -> int:
        return min(self._call.limit, PAGE_MAX) if self._call.limit > 0 else default

    def _shown(self, job: Job) -> Json:
        shape = job_shape(self._agent, job)
        if job.session == self._asker.home.key:
            shape["sessionTarget"] = "current"
        if job.at is not None:
            shape["schedule"]["at"] = self._clock.iso(job.at)
        if job.event:
            del shape["payload"]["message"]
        next_run = None if job.next_at is None else self._clock.shown(job.next_at)
        left_out = dict.fromkeys(["agentId", "missed", "createdAtMs", "author"])
        return shapes.present(shape | left_out | {"nextRunAt": next_run})
