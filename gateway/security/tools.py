"""The part of the security audit that weighs an agent's tools against the people who can reach it."""

import sys
from collections.abc import Iterator
from pathlib import Path

import actors
from gateway.config.agents import workspace_of
from gateway.config.channels import accounts
from gateway.config.exec import Rule, exec_options
from gateway.config.programs import is_launcher, is_runner
from gateway.config.sandbox import agents_holding, exec_status
from gateway.config.settings import Settings
from gateway.config.tools import is_guarded, optional_tools, permits
from gateway.config.web import fetch_options
from gateway.security.finding import Finding
from gateway.security.strangers import open_doors


def review(settings: Settings, specs: list[actors.AgentSpec]) -> Iterator[Finding]:
    has_groups = any(
        account.keys.group_policy == "open" or account.keys.groups or account.guilds
        for account in accounts(settings.config.channels)
    )
    if settings.routing.isolates_dms:
        yield from _tools_across_dms(settings, specs)
    elif has_groups:
        yield from _tools_in_groups(specs)
    doors = open_doors(settings, specs)
    for spec in specs:
        yield from _optional_tools(settings, spec.id, " and ".join(doors.get(spec.id, ())))
    yield from _own_code(settings)


def _tools_in_groups(specs: list[actors.AgentSpec]) -> Iterator[Finding]:
    for spec in specs:
        names = {one.schema.name for one in spec.fixed_tools if isinstance(one, actors.Tool)}
        has_session_tools = any(one.schema.name in names for one in actors.SESSION_TOOLS)
        if spec.visibility in (None, "agent", "all") and has_session_tools:
            detail = f"A member of a group can have {spec.id} read its main session, and every other."
            cure = 'Set tools.sessions.visibility to "tree".'
            yield Finding(
                "tools.sessions.visibility_wide", "warn", "Groups see private sessions", detail, cure
            )


def _tools_across_dms(settings: Settings, specs: list[actors.AgentSpec]) -> Iterator[Finding]:
    for spec in specs:
        names = {one.schema.name for one in spec.fixed_tools if isinstance(one, actors.Tool)}
        if spec.visibility in ("agent", "all") and any(name.startswith("sessions_") for name in names):
            detail = f"Direct messages are isolated, but the tools of {spec.id} can read everyone's sessions."
            cure = 'Set tools.sessions.visibility to "tree".'
            yield Finding(
                "tools.sessions.visibility_wide", "warn", "Session tools see other people", detail, cure
            )
        if spec.recall:
            detail = f"Direct messages are isolated, but {spec.id} quotes one person's to another."
            cure = "Remove memory.search.rememberAcrossConversations."
            yield Finding("memory.recall_shared", "warn", "Recall crosses people", detail, cure)
        if "write" in names:
            detail = f"What one person has {spec.id} write to {workspace_of(settings, spec.id)} reaches all others."
            yield Finding(
                "tools.workspace_shared",
                "info",
                "People share a workspace",
                detail,
                'Add "write" to tools.deny.',
            )


def _optional_tools(settings: Settings, agent: str, doors: str) -> Iterator[Finding]:
    names = optional_tools(settings, agent)
    unguarded = {name for name in names if not is_guarded(settings, agent, name)}
    if "exec" in names:
        yield from _shell(settings, agent, doors, reads_web=bool({"web_fetch", "web_search"} & {*names}))
    if "web_fetch" in names and fetch_options(settings, agent)[1].guard.allows_private:
        yield Finding(
            "tools.web.private_network",
            "critical" if doors else "warn",
            "web_fetch reaches the private network",
            f"Any page or sender can have {agent} call the services on this machine and beside it.",
            "In tools.web.fetch.ssrfPolicy, list allowedHostnames in place of dangerouslyAllowPrivateNetwork.",
        )
    if doors and "web_fetch" in unguarded and permits(settings, agent, "read"):
        yield Finding(
            "tools.web.open",
            "warn",
            "Strangers can have files sent out",
            f"Through {doors}, anyone can have {agent} read its workspace and put that into an address to fetch.",
            'Close the channel, or add "web_fetch" to tools.requireApproval.',
        )
    if doors and (lasting := sorted(unguarded & {"automations", "message"})):
        yield Finding(
            "tools.automation.open",
            "warn",
            "Strangers can start work",
            f"Through {doors}, anyone can have {agent} use {' and '.join(lasting)}, at your cost.",
            "Close the channel, or set limits.agentCostPerDay and name these in tools.requireApproval.",
        )
    if doors and names and permits(settings, agent, "write") and not is_guarded(settings, agent, "write"):
        yield Finding(
            "tools.workspace_open",
            "critical",
            "Strangers can rewrite the agent's instructions",
            f"Through {doors}, anyone can have {agent} change the prompt files and skills that your turns follow.",
            'Close the channel, or add "write" to tools.deny.',
        )


def _shell(settings: Settings, agent: str, doors: str, *, reads_web: bool) -> Iterator[Finding]:
    status = exec_status(settings, agent)
    if not status.runs:
        return
    options = exec_options(settings, agent)
    always_asks = options.always_asks or (status.mode == "ask" and not status.confined)
    is_free = not always_asks and (status.mode == "full" or any(map(_runs_any_code, options.allowlist)))
    if doors:
        yield Finding(
            "tools.exec.open",
            "critical",
            "Strangers can reach a shell",
            f"Through {doors}, anyone can have {agent} {'run' if is_free else 'run or propose'} commands.",
            "Close the channel, or bind it to an agent that has no exec and cannot pass work to one that has "
            "(tools.agentToAgent, subagents.allowAgents).",
        )
    if not status.confined:
        yield Finding(
            "tools.exec.unconfined",
            "critical" if is_free else "warn",
            "Commands are unconfined",
            f"A command of {agent} can do all that the gateway's user can, and so read its keys and transcripts.",
            status.problem,
        )
    if is_free and (status.network or reads_web):
        yield Finding(
            "tools.exec.full_with_network",
            "warn",
            "The web can steer the shell",
            f"Text on a page can have {agent} run commands that nobody approves, and send out what they find.",
            'Set tools.exec.mode to "ask" or "allowlist", and list no interpreter without an argPattern.',
        )


def _runs_any_code(rule: Rule) -> bool:
    name = rule.pattern.rpartition("/")[2]
    return not rule.arg_pattern and (
        rule.pattern in ("*", "**") or (is_runner(name) and not is_launcher(name))
    )


def _own_code(settings: Settings) -> Iterator[Finding]:
    """Each command is started by a program of the gateway's, which runs outside the sandbox."""
    for path in (Path(__file__).parents[1], Path(sys.prefix)):
        for agent in agents_holding(settings, path):
            if "exec" in optional_tools(settings, agent) and permits(settings, agent, "write"):
                yield Finding(
                    "tools.exec.own_code",
                    "critical",
                    "The sandbox can be rewritten",
                    f"The gateway runs from {path}, where {agent} can write. Code that is put there runs unconfined.",
                    "Move the workspace, or install trioclaw outside it.",
                )
