"""The tools `exec` and `process`. docs/exec.md is their manual.

`gate` decides whether a command runs, with `allowlist` and `question`. `sandbox` says what it sees. `child` starts it
under a `keeper`, and `table` holds it until it ends. `news` tells its session of an end that no call has seen.
"""

from collections import defaultdict
from collections.abc import Sequence

import trio

import actors
from gateway.config.exec import exec_options
from gateway.config.sandbox import exec_status
from gateway.config.settings import Settings
from gateway.config.tools import optional_tools
from gateway.logs import log
from gateway.tools.shell.exec_tool import exec_tool
from gateway.tools.shell.gate import Gate
from gateway.tools.shell.process_tool import process_tool
from gateway.tools.shell.table import Table


class Commands:
    """Each agent's table of commands, which a reload keeps. Every command dies when `nursery` is cancelled."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._tables: dict[str, Table] = {}

    def tools_for(self, settings: Settings, agent_id: str) -> list[actors.Tool]:
        options = exec_options(settings, agent_id)
        if options.mode == "deny":
            return []
        gate = Gate(settings, agent_id, options)
        table = self._tables.setdefault(agent_id, Table(self._nursery, options))
        return [exec_tool(gate, table), process_tool(gate, table)]

    def follow(self, settings: Settings) -> None:
        for agent_id, table in self._tables.items():
            if agent_id in settings.agents and "exec" in optional_tools(settings, agent_id):
                table.follow(exec_options(settings, agent_id))


async def warn_if_unconfined(settings: Settings, agent_ids: Sequence[str]) -> None:
    """Agents with the same terms share one warning, since finding out looks at every agent's workspace."""
    alike = defaultdict[object, list[str]](list)
    for agent_id in agent_ids:
        options = exec_options(settings, agent_id)
        if options.mode != "deny":
            alike[options.mode, options.unconfined, options.needs_sandbox].append(agent_id)
    for agents in alike.values():
        status = await trio.to_thread.run_sync(exec_status, settings, agents[0], abandon_on_cancel=True)
        if not status.confined:
            effect = "run unconfined" if status.runs else "cannot run"
            log.warning(
                "The commands of %s %s: %s", actors.one_line(", ".join(agents), 200), effect, status.problem
            )
