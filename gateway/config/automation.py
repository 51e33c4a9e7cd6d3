"""The config's `cron` and `hooks.mappings`."""

from typing import Any, Literal

import actors
from gateway.config import targets
from gateway.config.problems import Findings
from gateway.config.section import Count, Name, Positive, Section, Whole


class FailureAlert(Section, frozen=True):
    enabled: bool = True
    after: Count | None = None
    cooldown_ms: Whole | None = None
    include_skipped: bool | None = None
    mode: Literal["announce", "webhook"] = "announce"
    channel: str = "last"
    to: str | int | None = None
    account_id: str = "default"


class Cron(Section, frozen=True):
    lenient = ("enabled", "failureAlert")
    enabled: bool = True
    failure_alert: FailureAlert | None = None


class HookMatch(Section, frozen=True):
    path: str = ""
    source: str = ""


class HookMapping(Section, frozen=True):
    id: str = ""
    match: HookMatch = HookMatch()
    action: Literal["agent", "wake"] = "agent"
    message_template: str = ""
    text_template: str = ""
    name: str = ""
    agent_id: Name | None = None
    session_key: Name | None = None
    session_mode: Literal["isolated", "persistent"] = "isolated"
    wake_mode: Literal["now", "next-heartbeat"] = "now"
    deliver: bool = True
    channel: str = "last"
    to: str | int = ""
    model: str = ""
    thinking: str = ""
    timeout_seconds: Positive | None = None
    for_each: Name | None = None
    allow_unsafe_external_content: bool = False
    transform: Any = None

    @property
    def template(self) -> str:
        return self.text_template if self.action == "wake" else self.message_template


PRESETS = {
    "gmail": HookMapping(
        match=HookMatch("gmail"),
        name="Gmail",
        for_each="messages",
        message_template=(
            "An email has come from {{messages[0].from}}.\nSubject: {{messages[0].subject}}\n\n"
            "{{messages[0].snippet}}\n{{messages[0].body}}"
        ),
    )
}


def job_alert(cron: Cron, findings: Findings) -> actors.FailureAlert | None:
    if not cron.enabled:
        findings.warn("cron.enabled", "Jobs run all the same. Pause each with: trioclaw cron disable")
    if (alert := cron.failure_alert) is None:
        return None
    route, channel = None, alert.channel.strip().lower()
    instead = "Alerts go to each job's own chat."
    if alert.mode == "webhook":
        findings.warn("cron.failureAlert.mode", f"trioclaw calls no webhook. {instead}")
    elif channel != "last" and alert.to is not None:
        written = actors.Route(channel, str(alert.to), actors.slug(alert.account_id))
        route = targets.configured_route(written, "cron.failureAlert.to", findings)
    elif channel != "last" or alert.to is not None:
        findings.warn("cron.failureAlert", f"{instead} For another, give both `channel` and `to`.")
    return actors.FailureAlert(
        after=alert.after,
        route=route,
        cooldown_ms=alert.cooldown_ms,
        include_skipped=alert.include_skipped,
        enabled=alert.enabled,
    )


def why_unusable(mapping: HookMapping) -> tuple[str, str] | None:
    """The key at fault, and the reason. Such a mapping still takes its calls, which a later one must not get."""
    if mapping.transform is not None:
        return "transform", "trioclaw runs no JavaScript. Remove the transform, and use a template."
    if not mapping.template.strip():
        key = "textTemplate" if mapping.action == "wake" else "messageTemplate"
        return key, f"The mapping has no {key}. Add one."
    return None
