"""From the config's roster to the specs that a host runs."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

import actors
from gateway.config import automation, schema, targets, tools, web
from gateway.config.exec import exec_options
from gateway.config.media import MediaPolicies
from gateway.config.message import message_options
from gateway.config.models import Catalog, model_choice
from gateway.config.prompt import Prompts, heartbeat_model
from gateway.config.section import overlaid
from gateway.config.settings import Settings, check_timezone
from gateway.config.skill_options import check_skill_options
from gateway.config.thinking import thinking_options
from gateway.config.units import duration_ms
from gateway.config.workspaces import untrusted_workspaces
from gateway.demo import DemoBackend

_OPTIONS: dict[str, Callable[[Settings, str], object]] = {
    "web_fetch": web.fetch_options,
    "web_search": web.search_options,
    "exec": exec_options,
    "automations": message_options,
    "message": message_options,
}
"""By optional tool: the function that reads its keys for an agent, and reports their mistakes."""


def agent_specs(settings: Settings, mcp_tools: Sequence[actors.Tool] = ()) -> list[actors.AgentSpec]:
    """Raises `ConfigError` if a model cannot be used. Opens no connection."""
    check_skill_options(settings)
    catalog = Catalog(settings)
    offered = [*actors.SESSION_TOOLS, *actors.WORKSPACE_TOOLS, *mcp_tools]
    prompts = Prompts(settings)
    untrusted = untrusted_workspaces(settings, {one: workspace_of(settings, one) for one in settings.agents})
    specs = [_spec(settings, one, catalog, offered, prompts, one in untrusted) for one in settings.agents]
    media = MediaPolicies(settings)
    specs = [replace(spec, media=media.policy(spec.id)) for spec in specs]
    settings.findings.raise_errors()
    return specs


def mcp_servers(settings: Settings) -> list[tuple[actors.McpServer, schema.ToolFilter]]:
    servers = []
    for name, written in settings.config.mcp.servers.items():
        if written.enabled and bool(written.command) == bool(written.url):
            settings.findings.error(f"mcp.servers.{name}", "Give either a command or a url.")
        elif written.enabled:
            server = actors.McpServer(
                name=name,
                command=[written.command or "", *written.args],
                url=written.url,
                headers=settings.texts(written.headers),
                env=settings.texts(written.env),
                cwd=written.cwd and str(settings.path(written.cwd)),
                transport="streamable-http" if written.transport == "streamable-http" else "sse",
                connect_s=written.connection_timeout_ms / 1000,
                call_s=written.request_timeout_ms and written.request_timeout_ms / 1000,
            )
            servers.append((server, written.tool_filter))
    settings.findings.raise_errors()
    return servers


def workspace_of(settings: Settings, agent_id: str) -> Path:
    return settings.workspace(agent_id)


def _first_set(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _spec(
    settings: Settings,
    agent_id: str,
    catalog: Catalog,
    offered: list[actors.Tool],
    prompts: Prompts,
    untrusted: bool,
) -> actors.AgentSpec:
    config, agent = settings.config, settings.agents[agent_id]
    defaults = config.agents.defaults
    primary, names = catalog.names_for(agent)
    path = (
        f"agents.entries.{agent_id}.model" if model_choice(agent.model).primary else "agents.defaults.model"
    )
    backend = catalog.backend(primary, path, required=True)
    fallbacks = [catalog.backend(name, f"{path}.fallbacks", required=False) for name in names]
    visibility, others = config.tools.sessions.visibility, config.tools.agent_to_agent
    reaches = others.enabled and tools.fits(agent_id, others.allow or ["*"])
    _check_optional_tools(settings, agent_id)
    memories = (agent.memory.search, config.memory.search)
    searches = _first_set(*(memory.enabled for memory in memories), True)
    if not searches:
        offered = [one for one in offered if one.schema.name != "memory_search"]
    return actors.AgentSpec(
        agent_id,
        backend or DemoBackend(settings.findings.file),
        tools=tools.allowed_tools(settings, agent_id, offered),
        fallbacks=[other for other in fallbacks if other is not None],
        models=catalog.choices(agent.model_policy or defaults.model_policy),
        workspace=workspace_of(settings, agent_id),
        untrusted_workspace=untrusted,
        **prompts.options(agent_id),
        heartbeat=_heartbeat(settings, agent_id, catalog, prompts.user_timezone),
        limits=_limits(agent, defaults),
        prices=settings.prices,
        job_alert=automation.job_alert(config.cron, settings.findings),
        compaction=_compaction(defaults, catalog, prompts.carry_over),
        visibility="tree" if tools.is_sandboxed(settings, agent) and visibility != "self" else visibility,
        recall=searches and _first_set(*(memory.remember_across_conversations for memory in memories)),
        reach=[name.lower() for name in others.allow or ["*"]] if reaches else [],
        spawn_agents=[
            name.lower()
            for name in _first_set(agent.subagents.allow_agents, defaults.subagents.allow_agents, [])
        ],
        **thinking_options(settings, agent_id, catalog),
    )


def _check_optional_tools(settings: Settings, agent_id: str) -> None:
    """Their keys are checked only where they are turned on, since elsewhere they have always been ignored."""
    for name in tools.optional_tools(settings, agent_id):
        _OPTIONS[name](settings, agent_id)


def _limits(agent: schema.Agent, defaults: schema.AgentDefaults) -> actors.Limits:
    own, shared, built_in = agent.limits, defaults.limits, actors.Limits()
    return actors.Limits(
        turn_s=defaults.timeout_seconds or math.inf,
        outage_wait_s=defaults.outage_wait_seconds,
        tool_s=own.tool_timeout_seconds or shared.tool_timeout_seconds or built_in.tool_s,
        tool_rounds=own.tool_rounds or shared.tool_rounds or built_in.tool_rounds,
        jobs_per_author=own.jobs_per_person or shared.jobs_per_person or built_in.jobs_per_author,
        job_interval_s=own.job_interval_seconds or shared.job_interval_seconds or built_in.job_interval_s,
        session_tokens_per_day=own.session_tokens_per_day or shared.session_tokens_per_day,
        agent_tokens_per_day=own.agent_tokens_per_day or shared.agent_tokens_per_day,
        session_cost_per_day=_first_set(own.session_cost_per_day, shared.session_cost_per_day),
        agent_cost_per_day=_first_set(own.agent_cost_per_day, shared.agent_cost_per_day),
        subagent_turns=agent.subagents.max_concurrent
        or defaults.subagents.max_concurrent
        or built_in.subagent_turns,
        subagent_depth=agent.subagents.max_spawn_depth
        or defaults.subagents.max_spawn_depth
        or built_in.subagent_depth,
    )


def _compaction(defaults: schema.AgentDefaults, catalog: Catalog, carry_over: bool) -> actors.Compaction:
    written, pruning = defaults.compaction, defaults.context_pruning
    model = (
        catalog.backend(written.model, "agents.defaults.compaction.model", required=False)
        if written.model
        else None
    )
    return actors.Compaction(
        ahead=written.enabled,
        keep_recent_tokens=written.keep_recent_tokens,
        backend=model,
        memory_flush=written.memory_flush.enabled,
        prune_after_s=duration_ms(pruning.ttl, "m") / 1000 if pruning.mode == "cache-ttl" else None,
        carry_over=carry_over,
    )


def _heartbeat(
    settings: Settings, agent_id: str, catalog: Catalog, user_timezone: str | None
) -> actors.Heartbeat:
    """A heartbeat with no configured interval runs only for the default agent, and only while it has a checklist."""
    own, shared = settings.agents[agent_id].heartbeat, settings.config.agents.defaults.heartbeat
    beat, findings = overlaid(shared, own), settings.findings
    path = (
        "agents.defaults.heartbeat" if own == schema.Heartbeat() else f"agents.entries.{agent_id}.heartbeat"
    )
    every = _first_set(beat.every, "30m" if agent_id == settings.routing.default_agent else 0)
    target: actors.Route | Literal["last"] | None = "last" if beat.target == "last" else None
    if beat.target not in (None, "none", "last"):
        if beat.to is None:
            findings.warn(
                f"{path}.target", 'Nothing is delivered. Use "last", or a channel\'s name with `to`.'
            )
        else:
            written = actors.Route(beat.target or "", str(beat.to), beat.account_id or "")
            target = targets.configured_route(written, f"{path}.to", findings)
    hours = beat.active_hours
    timezone = hours.timezone if hours and hours.timezone not in ("user", "local") else None
    check_timezone(timezone, f"{path}.activeHours.timezone", findings)
    if hours and hours.timezone in (None, "user"):
        timezone = user_timezone
    model = heartbeat_model(settings, agent_id)
    return actors.Heartbeat(
        every_s=duration_ms(every, "m") / 1000 or None,
        prompt=beat.prompt or actors.Heartbeat().prompt,
        target=target,
        needs_checklist=beat.every is None,
        active_hours=(hours.start, hours.end) if hours else None,
        timezone=timezone,
        backend=catalog.backend(*model, required=False) if model else None,
    )
