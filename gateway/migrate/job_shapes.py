"""From one of OpenClaw's cron jobs, as any release stored it, to one of ours."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

import actors
from gateway.config import targets, tools
from gateway.config.channels import accounts
from gateway.config.settings import Settings
from gateway.config.source import member
from gateway.migrate.installation import NAMES, Json
from gateway.migrate.ledger import digest
from gateway.migrate.rows import own_key

_Ms = Annotated[float, msgspec.Meta(ge=0, le=3e13)]

_KEPT_ID = re.compile(r"(?!(direct|dm|group|channel|thread|topic|run)$)[a-z0-9][a-z0-9_-]{0,63}")
_HOUSEKEEPING = ("memory-core:", "skill-collection-review:")
_PAYLOAD_KEYS = ("message", "text", "model", "thinking", "timeoutSeconds")
_DELIVERY_KEYS = ("deliver", "channel", "provider", "to", "threadId")
_HOURLY_STAGGER_MS = 300_000


class NoCounterpart(Exception):
    """The job does something that ours cannot."""


class _Part(msgspec.Struct, rename="camel"):
    pass


class _Schedule(_Part):
    kind: str = ""
    expr: str | None = None
    cron: str | None = None
    tz: str | None = None
    at: _Ms | str | None = None
    at_ms: _Ms | str | None = None
    every_ms: _Ms | None = None
    anchor_ms: _Ms | None = None
    stagger_ms: _Ms | None = None


class _Payload(_Part):
    kind: str = ""
    message: str | None = None
    text: str | None = None
    model: str | None = None
    thinking: str | None = None
    timeout_seconds: _Ms | None = None
    tools_allow: list[str] | None = None


class _Chat(_Part):
    mode: str | None = None
    channel: str | None = None
    to: str | int | None = None
    account_id: str | None = None
    thread_id: str | int | None = None


class _Alert(_Chat):
    after: Annotated[int, msgspec.Meta(ge=1, le=1 << 31)] | None = None
    cooldown_ms: _Ms | None = None
    include_skipped: bool | None = None


class _Delivery(_Chat):
    failure_destination: _Chat | None = None


class _State(_Part):
    next_run_at_ms: _Ms | None = None
    running_at_ms: _Ms | None = None
    last_run_at_ms: _Ms | None = None
    consecutive_errors: int | None = None


class Written(_Part):
    """A job in today's shape. `ours` is the id that it has here."""

    ours: str
    schedule: _Schedule
    payload: _Payload
    delivery: _Delivery
    state: _State
    name: str | None = None
    display_name: str | None = None
    description: str | None = None
    agent_id: str | None = None
    enabled: bool | None = None
    delete_after_run: bool | None = None
    created_at_ms: _Ms | None = None
    session_target: str | None = None
    session_key: str | None = None
    failure_alert: _Alert | bool | None = None
    declaration_key: str | None = None
    trigger: Any = None
    pacing: Any = None

    @property
    def ran_until(self) -> int:
        """No slot up to this time may run here. A run that was still open counts, since it may have had effects."""
        return int(max(self.state.last_run_at_ms or 0, self.state.running_at_ms or 0))

    @property
    def kind(self) -> Literal["heartbeat", "event", "turn", "other"]:
        kind = self.payload.kind.strip().lower() or ("agentturn" if self.payload.message else "systemevent")
        if kind == "heartbeat":
            return "heartbeat"
        return "event" if kind == "systemevent" else "turn" if kind == "agentturn" else "other"

    def agent(self, settings: Settings) -> str:
        in_key = re.match(r"agent:([^:]+):", self.session_key or "")
        default = settings.routing.default_agent or ("main" if "main" in settings.agents else None)
        return (
            actors.slug(self.agent_id or (in_key[1] if in_key else ""))
            or default
            or next(iter(settings.agents))
        )

    def owed_after(self, now: int) -> int:
        """The time after which its slots are still to run. One that OpenClaw was about to run is among them."""
        if self.schedule.at or self.schedule.at_ms:
            return self.ran_until
        # OpenClaw puts a slot off by up to its stagger, and stores the later time.
        is_hourly = re.match(r"(0 )?0 \S*\*\S* \S+ \S+ \S+$", self.schedule.expr or "")
        stagger = self.schedule.stagger_ms
        if stagger is None:
            stagger = _HOURLY_STAGGER_MS if is_hourly else 0
        upcoming = now if self.state.next_run_at_ms is None else int(self.state.next_run_at_ms - stagger) - 1
        return max(self.ran_until, min(now, upcoming))


def id_of(data: Any) -> str:
    """The id that a job has here, which is its own wherever that can be part of a key."""
    job = member(data)
    written = job.get("id") or job.get("jobId")
    if isinstance(written, str) and _KEPT_ID.fullmatch(written):
        return written
    return digest(written or [job.get(key) for key in ("name", "schedule", "payload")])[:12]


def parsed(data: Any) -> Written:
    """Raises `msgspec.ValidationError`. Older releases kept the payload's and the delivery's keys further up."""
    job = member(data)
    payload = {key: job[key] for key in (*_PAYLOAD_KEYS, *_DELIVERY_KEYS) if key in job} | member(
        job, "payload"
    )
    delivery = {key: payload[key] for key in _DELIVERY_KEYS if key in payload} | member(job, "delivery")
    delivery.setdefault("channel", delivery.get("provider"))
    if delivery.get("deliver") is False:
        delivery.setdefault("mode", "none")
    schedule = {"expr": job["schedule"]} if isinstance(job.get("schedule"), str) else job.get("schedule")
    parts = {"payload": payload, "delivery": delivery, "schedule": schedule, "state": member(job, "state")}
    return msgspec.convert(job | parts | {"ours": id_of(job)}, Written, strict=False)


class Conversion:
    """`steps` is what the user has to do about `job`. One that could not do its work, or could do more, is paused."""

    def __init__(
        self,
        written: Written,
        settings: Settings,
        spec: actors.AgentSpec | None,
        last_chats: Mapping[str, Json],
    ) -> None:
        """Raises `NoCounterpart` or `Refused`."""
        _refuse_the_unknown(written)
        self._written, self._settings, self._last_chats = written, settings, last_chats
        self._agent = written.agent(settings)
        self.steps: list[str] = []
        payload = written.payload
        self.job = actors.Job(
            id=written.ours,
            message=(payload.text if written.kind == "event" else None) or payload.message or "",
            name=written.name or "",
            display_name=written.display_name or "",
            description=written.description or "",
            enabled=written.enabled is not False,
            delete_after_run=bool(written.delete_after_run),
            created_at=int(written.created_at_ms or 0),
            event=written.kind == "event",
            timeout_s=payload.timeout_seconds or None,
        )
        self._set_schedule()
        self._set_session_and_route()
        self._set_model(spec)
        self._set_tools(spec)
        self._set_alert()
        if self.job.enabled and not settings.config.cron.enabled:
            self._pause("OpenClaw did not run it, since cron.enabled is false. See that you want it.")
        if any(f"/.{name}/" in self.job.message for name in NAMES):
            self.steps.append(
                "Its message names a path in OpenClaw's folder. Check it with: trioclaw cron list"
            )
        if written.pacing:
            self.steps.append(
                "It cannot pace itself here, and keeps to its schedule. Check that this suits it."
            )

    def _pause(self, why: str) -> None:
        if self._written.enabled is not False:
            why = f"It is paused. {why} Then run: trioclaw cron enable {self.job.id}"
        self.job = replace(self.job, enabled=False)
        self.steps.append(why)

    def _set_schedule(self) -> None:
        when, state = self._written.schedule, self._written.state
        kind = when.kind.strip().lower()
        if (at := when.at_ms or when.at) and kind in ("", "at"):
            self.job = replace(self.job, at=_moment(at))
        elif when.every_ms and kind in ("", "every"):
            # OpenClaw counts from the last run, so its next run shows the phase, unless that is a retry.
            phase = None if state.consecutive_errors else state.next_run_at_ms
            first = phase or when.anchor_ms or self._written.created_at_ms or 0
            self.job = replace(self.job, every_ms=int(when.every_ms), starts_at=int(first))
        else:
            expression = (when.expr or when.cron or "").strip()
            self.job = replace(self.job, cron=expression or None, timezone=(when.tz or "").strip() or None)

    def _set_session_and_route(self) -> None:
        written, delivery = self._written, self._written.delivery
        target = (written.session_target or ("main" if written.kind == "event" else "isolated")).strip()
        home, mode = self._key(written.session_key or "main"), (delivery.mode or "announce").strip().lower()
        if target.lower() == "main":
            # Its reply goes wherever that session's went, whatever `delivery` says.
            self.job = replace(self.job, session=home)
            delivery, mode = _Delivery(), "webhook" if mode == "webhook" else "announce"
        elif target.lower().startswith("session:"):
            self.job = replace(self.job, session=self._key(target.partition(":")[2]))
        elif target.lower() == "current":
            self.job = replace(self.job, show_in=home)
        if mode == "webhook":
            self._pause(
                "Replies cannot be posted to a webhook here. Give it a chat with: trioclaw cron edit."
            )
        elif mode != "none":
            try:
                route = self._route(delivery, (self.job.session, home, self._key("main")))
            except actors.Refused as refusal:
                self._pause(
                    f"{refusal} Mend that and import again, or give it a chat with: trioclaw cron edit."
                )
                return
            self.job = replace(self.job, route=route)
            if route is None:
                stays_in = self.job.session or self.job.show_in
                self.job = replace(self.job, show_in=self.job.show_in if stays_in else home)
                if not stays_in or any(accounts(self._settings.config.channels)):
                    self.steps.append(
                        f"It has no chat, so it replies in {stays_in or home}. To name one: trioclaw cron edit"
                    )

    def _key(self, written: str) -> str:
        return own_key(self._agent, self._settings.routing.resolve(written, self._agent).key)

    def _route(self, chat: _Chat, sessions: tuple[str, ...] = ()) -> actors.Route | None:
        """Without a `to`, it is the last chat of the first of `sessions` that has one. Raises `Refused`."""
        configured = [one.channel_and_account for one in accounts(self._settings.config.channels)]
        channel, to = (chat.channel or "last").strip().lower(), str(chat.to or "").strip()
        lasts = [msgspec.convert(self._last_chats[key], _Chat) for key in sessions if key in self._last_chats]
        last = next(
            (one for one in lasts if channel in ("last", one.channel) and one.channel != "webchat"), None
        )
        if not to and last:
            return self._route(last)
        if not to or channel == "webchat":
            return None
        if channel == "last":
            names, prefix = {name for name, _ in configured}, to.partition(":")[0].lower()
            only = next(iter(names)) if len(names) == 1 else None
            channel = prefix if prefix in names else (last and last.channel) or only or "last"
        own = [account for name, account in configured if name == channel]
        usual = own[0] if own and "default" not in own else "default"
        account = actors.slug(
            chat.account_id or (last and last.channel == channel and last.account_id) or usual
        )
        if account not in own:
            raise actors.Refused(f"It replies on {channel} ({account}), which is not a channel here.")
        return targets.route(channel, to, account, str(chat.thread_id or ""))

    def _set_model(self, spec: actors.AgentSpec | None) -> None:
        payload = self._written.payload
        model = (payload.model or "").strip()
        if model and spec is not None and spec.find_model(model) is None:
            self.steps.append(
                f"It runs on its agent's model. Add {model} to agents.defaults.models, and import again."
            )
        else:
            self.job = replace(self.job, model=model or None)
        if payload.thinking:
            with suppress(actors.Refused):
                self.job = replace(self.job, thinking=actors.thinking_level(payload.thinking))

    def _set_tools(self, spec: actors.AgentSpec | None) -> None:
        """Our jobs name the tools that they may not use."""
        allowed = self._written.payload.tools_allow
        if allowed is None or not (denied := tools.all_but(allowed, spec)):
            return
        if "*__*" in denied and any("__" in name for name in allowed):
            self._pause(
                "A job cannot be limited to some MCP tools here, so it has none. See that it can do without."
            )
        self.job = replace(self.job, authority=actors.Authority("owner", denied))

    def _set_alert(self) -> None:
        written, elsewhere = self._written.failure_alert, self._written.delivery.failure_destination
        if written is False:
            self.job = replace(self.job, alert=actors.FailureAlert(enabled=False))
        elif written or elsewhere:
            own = written if isinstance(written, _Alert) else _Alert()
            chat, route = own if own.to else elsewhere or own, None
            try:
                route = self._route(replace(chat, channel=chat.channel or self._written.delivery.channel))
            except actors.Refused:
                self.steps.append(
                    "Its failure alerts go to its own chat, since theirs cannot be reached from here."
                )
            cooldown = None if own.cooldown_ms is None else int(own.cooldown_ms)
            alert = actors.FailureAlert(
                after=own.after, route=route, cooldown_ms=cooldown, include_skipped=own.include_skipped
            )
            self.job = replace(self.job, alert=alert)


def _refuse_the_unknown(written: Written) -> None:
    is_own = (written.payload.text or written.payload.message or "").startswith("__openclaw_")
    if is_own or (written.declaration_key or "").startswith(_HOUSEKEEPING):
        raise NoCounterpart("It is OpenClaw's own housekeeping.")
    if written.kind == "other":
        raise NoCounterpart("It runs a command or a script. Put that in the system's crontab.")
    if written.trigger or written.schedule.kind.strip().lower() in ("on-exit", "stream"):
        raise NoCounterpart("A script or a program decides when it runs. Have that call a webhook instead.")


def _moment(written: float | str) -> int:
    """A time with no offset is in UTC."""
    try:
        if not isinstance(written, str) or written.strip().isdecimal():
            return int(written)
        moment = datetime.fromisoformat(written.strip().upper())
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise actors.Refused("Its time is not written like 2030-01-31T09:00:00Z.") from None
