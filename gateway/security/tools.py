"""The part of the security audit that weighs an agent's tools against the people who can reach it."""

from collections.abc import Iterator
from contextlib import suppress

import actors
from gateway.config.agents import workspace_of
from gateway.config.channels import Account, accounts
from gateway.config.exec import exec_options
from gateway.config.sandbox import exec_status
from gateway.config.settings import Settings
from gateway.config.tools import is_guarded, optional_tools, permits
from gateway.config.web import fetch_options
from gateway.security.finding import Finding


def review(settings: Settings, specs: list[actors.AgentSpec]) -> Iterator[Finding]:
    has_groups = any(
        account.keys.group_policy == "open" or account.keys.groups
        for account in accounts(settings.config.channels)
    )
    if settings.routing.isolates_dms:
        yield from _tools_across_dms(settings, specs)
    elif has_groups:
        yield from _tools_in_groups(specs)
    for spec in specs:
        yield from _optional_tools(settings, spec)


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


def _optional_tools(settings: Settings, spec: actors.AgentSpec) -> Iterator[Finding]:
    agent, names = spec.id, optional_tools(settings, spec.id)
    doors = " and ".join(_open_doors(settings, agent))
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
    is_free = status.mode == "full" and not exec_options(settings, agent).always_asks
    if doors:
        yield Finding(
            "tools.exec.open",
            "critical",
            "Strangers can reach a shell",
            f"Through {doors}, anyone can have {agent} {'run' if is_free else 'run or propose'} commands.",
            "Close the channel, or bind it to an agent without exec.",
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
            'Set tools.exec.mode to "ask" or "allowlist".',
        )


def _open_doors(settings: Settings, agent: str) -> Iterator[str]:
    """The settings by which someone who is on no list reaches this agent."""
    for account in accounts(settings.config.channels):
        if "*" in account.dm_senders and agent in _reached(settings.routing, account, direct=True):
            yield f"the open direct messages of {account.path}"
        if account.keys.group_policy == "open" and agent in _reached(settings.routing, account, direct=False):
            yield f"the open groups of {account.path}"


def _reached(routing: actors.Routing, account: Account, *, direct: bool) -> set[str]:
    """The agents that a stranger can be routed to. One person's own binding is not a stranger's; a group's is."""
    channel, account_id = account.channel_and_account
    peers = [actors.Peer("direct" if direct else "group", "anyone else")]
    if not direct:
        peers += [one.peer for one in routing.bindings if one.peer and one.peer.kind != "direct"]
    agents = set[str]()
    for team in {None, *(binding.team for binding in routing.bindings)}:
        for peer in peers:
            with suppress(actors.Refused):
                agents.add(routing.route(actors.Origin(channel, peer, account_id, team_id=team)).agent)
    return agents
