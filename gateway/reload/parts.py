"""What is made of one version of the config: the agents' specs with their tools, and the channels' adapters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import trio

import actors
from gateway.access import tokens
from gateway.channels.adapter import Adapter
from gateway.channels.catalog import make_adapters
from gateway.config.agents import agent_specs
from gateway.config.settings import Settings, is_loopback
from gateway.config.tools import optional_tools
from gateway.reload import fixed
from gateway.state import Gateway
from gateway.tasks import child_nursery
from gateway.tools.mcp import McpTools
from gateway.tools.python import python_tools
from gateway.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Parts:
    settings: Settings
    specs: list[actors.AgentSpec]
    adapters: list[Adapter]
    mcp: McpTools
    nursery: trio.Nursery
    """For the tasks that end with this version."""

    def close(self, *, kept: "Parts") -> None:
        """End its tasks, and its connections to those MCP servers that `kept` does not share."""
        self.nursery.cancel_scope.cancel()
        self.mcp.close(kept=kept.mcp)


class Workshop:
    """Makes `Parts`. What outlasts a version of the config, such as a background command, runs in `nursery`."""

    def __init__(self, nursery: trio.Nursery, more_tools: Sequence[actors.Tool] = ()) -> None:
        self._nursery, self._more_tools, self._toolbox = nursery, more_tools, Toolbox(nursery)
        self._looking_after: trio.Nursery | None = None

    async def make(self, settings: Settings, earlier: Parts | None = None) -> Parts:
        """Raises `ConfigError`. Nothing that `earlier` uses is changed, and its MCP servers are shared."""
        if earlier is None:
            adapters, mcp, specs, python = self._plan(settings, None)
        else:  # The user's Python files and secrets may take long to load, and turns are running.
            plan = partial(self._plan, settings, earlier)
            adapters, mcp, specs, python = await trio.to_thread.run_sync(plan, abandon_on_cancel=True)
        nursery = await child_nursery(self._nursery)
        try:
            specs = self._toolbox.equip(settings, specs, python, nursery)
        except BaseException:
            nursery.cancel_scope.cancel()
            raise
        await mcp.open_all(self._nursery)
        return Parts(settings, mcp.add_to(specs), adapters, mcp, nursery)

    async def put_to_use(self, parts: Parts, running: Gateway, upkeep: trio.Nursery) -> None:
        """Call it once the gateway runs on `parts`. Tasks that use the host go into `upkeep`, which ends before it."""
        settings = parts.settings
        parts.mcp.attach(running.host)
        running.mcp_problems = parts.mcp.problems
        self._toolbox.follow(settings)
        if self._looking_after is not None:
            self._looking_after.cancel_scope.cancel()
        if agents := [one for one in settings.agents if "exec" in optional_tools(settings, one)]:
            from gateway.tools.shell import warn_if_unconfined
            from gateway.tools.shell.news import tell_of_lost

            nursery = self._looking_after = await child_nursery(upkeep)
            nursery.start_soon(warn_if_unconfined, settings, agents)
            await nursery.start(tell_of_lost, running.host, running.files, running.node is not None)

    def _plan(
        self, settings: Settings, earlier: Parts | None
    ) -> tuple[list[Adapter], McpTools, list[actors.AgentSpec], dict[str, list[actors.Tool]]]:
        """It opens nothing, so nothing is left to close after a mistake."""
        adapters, mcp = make_adapters(settings), McpTools(settings, earlier.mcp if earlier else None)
        specs = agent_specs(settings, self._more_tools)
        if earlier is not None:
            fixed.refuse_broken_accounts(earlier.adapters, settings, adapters)
            fixed.refuse_lost_keys(earlier.settings, earlier.specs, settings, specs)
            if settings.config.cluster is not None:
                fixed.refuse_other_roster(earlier.settings, earlier.adapters, settings, adapters)
        return adapters, mcp, specs, python_tools(settings)


def shared_token(settings: Settings, given: str | None) -> str | None:
    """The token from the command line, or else the configured one. A mistake is added to the findings."""
    token = given or tokens.configured_token(settings)
    if token and tokens.is_weak(token) and not is_loopback(settings.bind_host):
        settings.findings.error(
            "gateway.auth.token",
            f"Too weak for listening beyond loopback. Use {tokens.STRONG_MIN_CHARS} or more random characters, "
            "or remove it to have one generated.",
        )
    return token
