"""Gives each agent the tools that its config turns on."""

import importlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import trio
from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.config.settings import Settings
from gateway.skills.library import with_skills
from gateway.tasks import background
from gateway.tools.python import python_tools

MODULES = {
    "exec": "gateway.tools.shell",
    "web_fetch": "gateway.tools.fetch",
    "web_search": "gateway.tools.search",
    "automations": "gateway.tools.automations",
    "message": "gateway.tools.message",
}
"""Each has `tools_for(settings, agent_id, nursery)`, and is imported only if an agent gets its tool."""


@asynccontextmanager
async def with_tools(
    settings: Settings, specs: Sequence[actors.AgentSpec]
) -> AsyncIterator[list[actors.AgentSpec]]:
    """The specs with their skills and optional tools. Background work ends with the block. Raises `ConfigError`."""
    async with background() as nursery:
        python = python_tools(settings)
        equipped = [
            _equipped(settings, spec, python[spec.id], nursery) for spec in with_skills(settings, specs)
        ]
        settings.findings.raise_errors()
        yield equipped


def _equipped(
    settings: Settings, spec: actors.AgentSpec, python: list[actors.Tool], nursery: trio.Nursery
) -> actors.AgentSpec:
    offered: list[actors.Tool] = []
    for name in tools.optional_tools(settings, spec.id):
        offered += importlib.import_module(MODULES[name]).tools_for(settings, spec.id, nursery)
    added = [*tools.allowed_tools(settings, spec.id, offered), *python]
    return replace(spec, tools=[*spec.fixed_tools, *added]) if added else spec
