"""Which tools an agent gets, and which of them need approval.

OpenClaw can also limit tools by provider, by sender, for subagents and inside a sandbox. trioclaw does not
tell those apart, so it applies each such limit to the whole agent, and warns of that. An agent may get fewer
tools than it would in OpenClaw, but never more.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

import actors
from gateway.config import schema
from gateway.config.settings import Settings

_FILES = [one.schema.name for one in actors.FILE_TOOLS]
_SESSIONS = [one.schema.name for one in actors.SESSION_TOOLS]
_MCP = ["*__*"]
_GROUPS = {
    "group:fs": _FILES,
    "group:sessions": _SESSIONS,
    "group:openclaw": _SESSIONS,
    "group:plugins": _MCP,
    "bundle-mcp": _MCP,
}
_PROFILES = {
    "minimal": ["session_status"],
    "messaging": [*_SESSIONS, *_MCP],
    "coding": [*_FILES, *_SESSIONS, *_MCP],
    "full": ["*"],
}


def is_sandboxed(settings: Settings, agent: schema.Agent) -> bool:
    return (agent.sandbox.mode or settings.config.agents.defaults.sandbox.mode or "off") != "off"


def allowed_tools(settings: Settings, agent_id: str, offered: Iterable[actors.Tool]) -> list[actors.Tool]:
    agent, shared = settings.agents[agent_id], settings.config.tools
    own = agent.tools
    lists: list[schema.ToolList] = [
        schema.ToolList(own.profile or shared.profile, also_allow=[*shared.also_allow, *own.also_allow]),
        *(schema.ToolList(None, part.allow, part.also_allow, part.deny) for part in (shared, own)),
    ]
    for path, part in (("tools", shared), (f"agents.entries.{agent_id}.tools", own)):
        narrower = {
            "byProvider": [*part.by_provider.values()],
            "toolsBySender": [*part.tools_by_sender.values()],
        }
        if part.subagents.tools != schema.ToolList():
            narrower["subagents"] = [part.subagents.tools]
        for key, found in narrower.items():
            if found:
                settings.findings.warn(
                    f"{path}.{key}", "These limits are applied to every turn of the agent."
                )
                lists += found
    if is_sandboxed(settings, agent):
        lists += _sandbox_limits(settings, agent_id)
    allowed = [one for one in offered if all(_permits(limit, one.schema.name) for limit in lists)]
    guarded = [*shared.require_approval, *own.require_approval]
    return [
        replace(one, needs_approval=True) if matches(one.schema.name, guarded) else one for one in allowed
    ]


def _sandbox_limits(settings: Settings, agent_id: str) -> list[schema.ToolList]:
    agent, config = settings.agents[agent_id], settings.config
    access = agent.sandbox.workspace_access or config.agents.defaults.sandbox.workspace_access or "none"
    denied = {"none": ["read", "write"], "ro": ["write"], "rw": []}[access] + _MCP
    settings.findings.warn(
        f"agents.entries.{agent_id}.sandbox" if agent.sandbox.mode else "agents.defaults.sandbox",
        f"trioclaw has no sandbox. In its place the agent loses {', '.join([*denied[:-1], 'MCP tools'])}, "
        "and its session tools see only its own subagents.",
    )
    return [schema.ToolList(deny=denied), config.tools.sandbox.tools, agent.tools.sandbox.tools]


def _permits(limit: schema.ToolList, name: str) -> bool:
    if matches(name, limit.deny):
        return False
    allow_lists = [_PROFILES[limit.profile or "full"], limit.allow or ["*"]]
    return all(matches(name, [*allowed, *limit.also_allow]) for allowed in allow_lists)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob) for glob in expanded(patterns))


def expanded(patterns: Sequence[str]) -> list[str]:
    """Lower-case globs, with each group's members in its place."""
    written = [pattern.strip().lower() for pattern in patterns]
    return [glob for pattern in written for glob in _GROUPS.get(pattern, [pattern])]
