"""`tools.exec`: what an agent's commands may do. Where the shared section and an agent's differ, the stricter wins."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from msgspec import Meta

import actors
from gateway.config import targets, tools
from gateway.config.check import check_later
from gateway.config.programs import SAFE_BINS, is_launcher, is_runner
from gateway.config.section import Amount, Name, Section, Strict, Whole, overlaid
from gateway.config.settings import Settings

T = TypeVar("T")
Mode = Literal["deny", "allowlist", "ask", "full"]
Security = Literal["deny", "allowlist", "full"]
Ask = Literal["off", "on-miss", "always"]

_STRICTEST_FIRST: tuple[Mode, ...] = ("deny", "allowlist", "ask", "full")


class Rule(Strict, frozen=True, omit_defaults=True):
    """An entry of an allowlist, with OpenClaw's fields."""

    unused = ("lastUsedAt", "lastUsedCommand", "lastResolvedPath")
    pattern: Name
    arg_pattern: str | None = None
    id: str | None = None
    source: str | None = None
    command_text: str | None = None


class _Exec(Section, frozen=True):
    mode: Literal["deny", "allowlist", "ask", "auto", "full"] | None = None
    security: Security | None = None
    ask: Ask | None = None
    host: Literal["auto", "sandbox", "gateway", "node"] | None = None
    network: bool | None = None
    unconfined: bool | None = None
    skill_env: bool | None = None
    allowlist: list[Name | Rule] | None = None
    safe_bins: list[Name] | None = None
    strict_inline_eval: bool | None = None
    path_prepend: list[Name] | None = None
    read_paths: list[Name] | None = None
    timeout_seconds: Amount | None = None
    timeout_sec: Amount | None = None
    background_ms: Whole | None = None
    cleanup_ms: Whole | None = None
    approval_timeout_seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    notify_on_exit: bool | None = None
    notify_on_exit_empty_success: bool | None = None


class _Target(Section, frozen=True):
    channel: Name
    to: Name | int
    account_id: str = ""
    thread_id: str | int = ""


class _Forwarding(Section, frozen=True):
    enabled: bool = False
    mode: Literal["session", "targets", "both"] = "session"
    agent_filter: list[str] = []
    targets: list[_Target] = []


class _Approvals(Section, frozen=True):
    exec: _Forwarding = _Forwarding()


@dataclass(frozen=True)
class ExecOptions:
    mode: Mode
    always_asks: bool
    network: bool
    unconfined: bool
    """The operator has opted out of the sandbox."""
    skill_env: bool
    """Commands get the variables of `skills.entries`."""
    needs_sandbox: bool
    """The config demands a sandbox, so not even an approved command runs without one."""
    allowlist: tuple[Rule, ...]
    safe_bins: frozenset[str]
    path_prepend: tuple[Path, ...]
    read_paths: tuple[Path, ...]
    timeout_s: float
    background_s: float
    cleanup_s: float
    approval_timeout_s: float
    notifies: bool
    wakes_for_nothing: bool
    approvers: tuple[actors.Route, ...]


def mode_of(security: Security | None, ask: Ask | None) -> Mode | None:
    """The mode that OpenClaw's older pair of keys stands for, if they name one."""
    if security != "deny" and ask in ("on-miss", "always"):
        return "ask"
    return security


def strictest(modes: Iterable[Mode | None]) -> Mode:
    return min(filter(None, modes), key=_STRICTEST_FIRST.index, default="ask")


def exec_options(settings: Settings, agent_id: str) -> ExecOptions:
    """Mistakes go to `settings.findings`. Call it only for an agent that has `exec`."""
    agent = settings.agents[agent_id]
    layers = [
        _layer(settings, settings.config.tools.exec, "tools.exec"),
        _layer(settings, agent.tools.exec, f"agents.entries.{agent_id}.tools.exec"),
    ]
    both = overlaid(*layers)
    modes: list[Mode | None] = ["ask" if layer.mode == "auto" else layer.mode for layer in layers]
    needs_sandbox = tools.is_sandboxed(settings, agent) or any(layer.host == "sandbox" for layer in layers)
    return ExecOptions(
        mode=strictest([*modes, *(mode_of(layer.security, layer.ask) for layer in layers)]),
        always_asks=any(layer.ask == "always" for layer in layers)
        or tools.is_guarded(settings, agent_id, "exec"),
        network=_all_allow([layer.network for layer in layers]),
        unconfined=_all_allow([layer.unconfined for layer in layers]) and not needs_sandbox,
        skill_env=_all_allow([layer.skill_env for layer in layers]),
        needs_sandbox=needs_sandbox,
        allowlist=tuple(rule for layer in layers for rule in _rules(layer)),
        safe_bins=frozenset(SAFE_BINS).intersection(
            *(_or(layer.safe_bins, [*SAFE_BINS]) for layer in layers)
        ),
        path_prepend=tuple(map(settings.path, both.path_prepend or ())),
        read_paths=tuple(map(settings.path, both.read_paths or ())),
        timeout_s=_or(both.timeout_seconds, _or(both.timeout_sec, 1800)),
        background_s=_or(both.background_ms, 10_000) / 1000,
        cleanup_s=_or(both.cleanup_ms, 1_800_000) / 1000,
        approval_timeout_s=_or(both.approval_timeout_seconds, 1800),
        notifies=_or(both.notify_on_exit, True),
        wakes_for_nothing=_or(both.notify_on_exit_empty_success, False),
        approvers=_approvers(settings, agent_id),
    )


def rule_problem(rule: Rule) -> str | None:
    try:
        re.compile(rule.arg_pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        return f"The argPattern of {rule.pattern} is no regular expression: {error}. Correct it."
    return None


def _layer(settings: Settings, written: object, path: str) -> _Exec:
    findings = settings.findings
    layer = check_later(_Exec, written, path, findings)
    if layer.host == "node":
        findings.error(f"{path}.host", "trioclaw has no nodes. Remove this to run commands on this machine.")
    if layer.strict_inline_eval:
        findings.warn(f"{path}.strictInlineEval", "Not enforced. Give each listed interpreter an argPattern.")
    if others := sorted(set(layer.safe_bins or ()) - SAFE_BINS.keys()):
        findings.warn(f"{path}.safeBins", f"Ignored: {', '.join(others)}. Put them in {path}.allowlist.")
    for rule in _rules(layer):
        name = rule.pattern.rpartition("/")[2]
        if problem := rule_problem(rule):
            findings.error(f"{path}.allowlist", problem)
        elif is_runner(name) and not rule.arg_pattern:
            effect = "never matches" if is_launcher(name) else "lets the agent run any code"
            findings.warn(f"{path}.allowlist", f"{rule.pattern} {effect}. Give it an argPattern.")
    return layer


def _rules(layer: _Exec) -> list[Rule]:
    return [Rule(one) if isinstance(one, str) else one for one in layer.allowlist or ()]


def _approvers(settings: Settings, agent_id: str) -> tuple[actors.Route, ...]:
    wanted = check_later(_Approvals, settings.config.approvals, "approvals", settings.findings).exec
    if (
        not wanted.enabled
        or wanted.mode == "session"
        or not tools.fits(agent_id, wanted.agent_filter or ["*"])
    ):
        return ()
    written = [
        actors.Route(one.channel, str(one.to), one.account_id, str(one.thread_id)) for one in wanted.targets
    ]
    return tuple(
        targets.configured_route(one, "approvals.exec.targets", settings.findings) for one in written
    )


def _all_allow(written: list[bool | None]) -> bool:
    return True in written and False not in written


def _or(value: T | None, default: T) -> T:
    return default if value is None else value
