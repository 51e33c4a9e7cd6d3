"""Which tools an agent gets, and which of them need approval.

OpenClaw can also limit tools by provider, by sender, for subagents and inside a sandbox. trioclaw does not
tell those apart, so it applies each such limit to the whole agent, and warns of that. An agent may get fewer
tools than it would in OpenClaw, but never more.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

import actors
from gateway.config import schema
from gateway.config.problems import did_you_mean
from gateway.config.settings import Settings

OPTIONAL = ("exec", "web_fetch", "web_search", "automations", "message")
"""Offered only if `tools.enable` names them. A config that allowed them before they existed must gain no power."""

_FILES = ["read", "write", "edit"]
_SESSIONS = [one.schema.name for one in actors.SESSION_TOOLS]
_SHELL = ["exec", "process"]
_WEB = ["web_fetch", "web_search"]
_MCP = ["*__*"]
PYTHON_PREFIX = "python__"
"""To a policy, a Python tool also has its name with this before it, and so is a plugin as an MCP tool is."""
BUILT_IN = frozenset([*_FILES, *_SESSIONS, *_SHELL, *OPTIONAL, "memory_search"])
_GROUPS = {
    "group:fs": _FILES,
    "group:runtime": _SHELL,
    "group:web": _WEB,
    "group:memory": ["memory_search"],
    "group:automation": ["automations"],
    "group:messaging": ["message"],
    "group:sessions": _SESSIONS,
    "group:openclaw": [*_SESSIONS, *_WEB, "memory_search", "automations", "message"],
    "group:plugins": _MCP,
    "bundle-mcp": _MCP,
    "bash": ["bash", "exec"],
    "cron": ["cron", "automations"],
}
_PROFILES = {
    "minimal": ["session_status"],
    "messaging": [*_SESSIONS, *_MCP, "message"],
    "coding": [*_FILES, *_SESSIONS, *_MCP, *_SHELL, *_WEB, "memory_search", "automations"],
    "full": ["*"],
}
_ALSO_NEEDS = {"edit": "write", "process": "exec"}


def is_sandboxed(settings: Settings, agent: schema.Agent) -> bool:
    return (agent.sandbox.mode or settings.config.agents.defaults.sandbox.mode or "off") != "off"


def optional_tools(settings: Settings, agent_id: str) -> list[str]:
    """Those of `OPTIONAL` that the agent gets."""
    turned_on = enabled(settings, agent_id)
    return [name for name in OPTIONAL if name in turned_on and permits(settings, agent_id, name)]


def enabled(settings: Settings, agent_id: str) -> set[str]:
    """What `tools.enable` names for this agent, before its policy narrows that."""
    names = set[str]()
    for path, part in sections(settings, agent_id):
        for written in part.enable:
            found = {"exec" if name == "process" else name for name in expanded([written])} & set(OPTIONAL)
            if not found:
                hint = did_you_mean(written, OPTIONAL) or f" Name only these: {', '.join(OPTIONAL)}."
                settings.findings.error(f"{path}.enable", f'"{written}" cannot be turned on.{hint}')
            names |= found
    return names


def expected_by(part: schema.AgentTools) -> list[str]:
    """The optional tools that this section would give an agent in OpenClaw, by naming or by configuring them."""
    patterns = [*part.allow, *part.also_allow, *(_PROFILES[part.profile] if part.profile else [])]
    if part.exec:
        patterns.append("exec")
    if isinstance(web := getattr(part, "web", None), dict):
        patterns += [f"web_{key}" for key, value in web.items() if not _is_switched_off(value)]
    return [name for name in OPTIONAL if matches(name, patterns)]


def _is_switched_off(section: object) -> bool:
    return isinstance(section, dict) and section.get("enabled") is False


def permits(settings: Settings, agent_id: str, name: str) -> bool:
    """Whether the agent's policy lets it have a tool of this name."""
    return _all_permit(_limits(settings, agent_id), name)


def all_but(allowed: list[str], spec: actors.AgentSpec | None) -> tuple[str, ...]:
    """What to deny so that only `allowed` is left, of the built-in tools and the agent's own.

    MCP tools come and go, so they are all denied unless they are all allowed.
    """
    globs = expanded(allowed)
    if "*" in globs:
        return ()
    present = {one.schema.name for one in (spec.fixed_tools if spec else ()) if isinstance(one, actors.Tool)}
    others = [name for name in present - BUILT_IN if not fits(PYTHON_PREFIX + name, globs)]
    denied = sorted(name for name in (*BUILT_IN, *others) if not fits(name, globs))
    return (*denied, *(glob for glob in _MCP if glob not in globs))


def allowed_tools(
    settings: Settings, agent_id: str, offered: Iterable[actors.Tool], *, python: bool = False
) -> list[actors.Tool]:
    limits, allowed = _limits(settings, agent_id), []
    for tool in offered:
        name = tool.schema.name
        aliases = [PYTHON_PREFIX + name] if python else []
        if _all_permit(limits, name, *aliases):
            guarded = any(is_guarded(settings, agent_id, one) for one in (name, *aliases))
            allowed.append(_guarded(tool) if guarded else tool)
    return allowed


def _guarded(tool: actors.Tool) -> actors.Tool:
    """A tool's own rule still says how the question is put."""
    if isinstance(rule := tool.needs_approval, bool):
        return replace(tool, needs_approval=True)

    async def always(arguments: dict[str, Any], ctx: actors.ToolContext) -> actors.Approval | bool:
        return await rule(arguments, ctx) or True

    return replace(tool, needs_approval=always)


def is_guarded(settings: Settings, agent_id: str, name: str) -> bool:
    """Whether `tools.requireApproval` holds for it."""
    guarded = [*settings.config.tools.require_approval, *settings.agents[agent_id].tools.require_approval]
    return _restricts(guarded, name)


def _restricts(patterns: Sequence[str], name: str) -> bool:
    """Whether the patterns name this tool, or one that it would be a way around, as `edit` is for `write`."""
    return not actors.Authority(deny_tools=tuple(expanded(patterns))).allows(name)


def sections(settings: Settings, agent_id: str) -> list[tuple[str, schema.AgentTools]]:
    own = settings.agents[agent_id].tools
    return [("tools", settings.config.tools), (f"agents.entries.{agent_id}.tools", own)]


def _limits(settings: Settings, agent_id: str) -> list[schema.ToolList]:
    agent, shared = settings.agents[agent_id], settings.config.tools
    own = agent.tools
    lists: list[schema.ToolList] = [
        schema.ToolList(own.profile or shared.profile, also_allow=[*shared.also_allow, *own.also_allow]),
        *(schema.ToolList(None, part.allow, part.also_allow, part.deny) for part in (shared, own)),
    ]
    for path, part in sections(settings, agent_id):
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
    return lists


def _sandbox_limits(settings: Settings, agent_id: str) -> list[schema.ToolList]:
    agent, config = settings.agents[agent_id], settings.config
    access = agent.sandbox.workspace_access or config.agents.defaults.sandbox.workspace_access or "none"
    denied = {"none": ["read", "write"], "ro": ["write"], "rw": []}[access] + _MCP
    settings.findings.warn(
        f"agents.entries.{agent_id}.sandbox" if agent.sandbox.mode else "agents.defaults.sandbox",
        f"trioclaw sandboxes only commands. So the agent loses {', '.join([*denied[:-1], 'MCP and Python tools'])}, "
        "and its session tools see only its own subagents.",
    )
    return [schema.ToolList(deny=denied), config.tools.sandbox.tools, agent.tools.sandbox.tools]


def _all_permit(limits: list[schema.ToolList], name: str, *aliases: str) -> bool:
    if name in _ALSO_NEEDS and not _all_permit(limits, _ALSO_NEEDS[name]):
        return False
    if any(_restricts(limit.deny, name) for limit in limits):
        return False
    return all(_permits(limit, [name, *aliases]) for limit in limits)


def _permits(limit: schema.ToolList, names: list[str]) -> bool:
    def is_in(patterns: Sequence[str]) -> bool:
        return any(matches(name, patterns) for name in names)

    allow_lists = [_PROFILES[limit.profile or "full"], limit.allow or ["*"]]
    return not is_in(limit.deny) and all(is_in([*allowed, *limit.also_allow]) for allowed in allow_lists)


def matches(name: str, patterns: Sequence[str]) -> bool:
    return fits(name, expanded(patterns))


def fits(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob.strip().lower()) for glob in globs)


def expanded(patterns: Sequence[str]) -> list[str]:
    """Lower-case globs, with each group's members in its place."""
    written = [pattern.strip().lower() for pattern in patterns]
    return [glob for pattern in written for glob in _GROUPS.get(pattern, [pattern])]
