"""The tools `exec` and `process`. docs/exec.md is their manual.

`gate` decides whether a command runs, with `allowlist` and `question`. `sandbox` says what it sees. `child` starts it
under a `keeper`, and `table` holds it until it ends. `news` tells its session of an end that no call has seen.
"""

import trio

import actors
from gateway.config.exec import exec_options
from gateway.config.sandbox import exec_status
from gateway.config.settings import Settings
from gateway.logs import log
from gateway.tools.shell.exec_tool import exec_tool
from gateway.tools.shell.gate import Gate
from gateway.tools.shell.process_tool import process_tool
from gateway.tools.shell.table import Table


def tools_for(settings: Settings, agent_id: str, nursery: trio.Nursery) -> list[actors.Tool]:
    """Every command dies when `nursery` is cancelled."""
    options = exec_options(settings, agent_id)
    if options.mode == "deny":
        return []
    gate, table = Gate(settings, agent_id, options), Table(nursery, options)
    nursery.start_soon(_warn_if_unconfined, settings, agent_id)
    return [exec_tool(gate, table), process_tool(gate, table)]


async def _warn_if_unconfined(settings: Settings, agent_id: str) -> None:
    status = await trio.to_thread.run_sync(exec_status, settings, agent_id, abandon_on_cancel=True)
    if not status.confined:
        effect = "runs its commands unconfined" if status.runs else "can run no command"
        log.warning("The agent %s %s: %s", agent_id, effect, status.problem)
