"""Gives each agent the tools that its config turns on."""

import importlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.config.settings import Settings
from gateway.skills.library import with_skills
from gateway.tasks import background
from gateway.tools.python import python_tools

if TYPE_CHECKING:
    from gateway.tools.shell import Commands

MODULES = {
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
        yield Toolbox(nursery).equip(settings, specs, python_tools(settings), nursery)


class Toolbox:
    """It outlasts the versions of the config, and so do the background commands, which run in `nursery`."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._commands: Commands | None = None

    def equip(
        self,
        settings: Settings,
        specs: Sequence[actors.AgentSpec],
        python: Mapping[str, list[actors.Tool]],
        nursery: trio.Nursery,
    ) -> list[actors.AgentSpec]:
        """Cancel `nursery` once no turn uses the result. Raises `ConfigError`."""
        equipped = []
        for spec in with_skills(settings, specs):
            offered: list[actors.Tool] = []
            for name in tools.optional_tools(settings, spec.id):
                offered += self._tools_named(name, settings, spec.id, nursery)
            added = [*tools.allowed_tools(settings, spec.id, offered), *python[spec.id]]
            equipped.append(replace(spec, tools=[*spec.fixed_tools, *added]) if added else spec)
        settings.findings.raise_errors()
        return equipped

    def follow(self, settings: Settings) -> None:
        """Call it once these settings are in effect."""
        if self._commands is not None:
            self._commands.follow(settings)

    def _tools_named(
        self, name: str, settings: Settings, agent_id: str, nursery: trio.Nursery
    ) -> list[actors.Tool]:
        if name != "exec":
            found: list[actors.Tool] = importlib.import_module(MODULES[name]).tools_for(
                settings, agent_id, nursery
            )
            return found
        from gateway.tools.shell import Commands

        self._commands = self._commands or Commands(self._nursery)
        return self._commands.tools_for(settings, agent_id)
