"""The latest backlog of each agent that runs here.

The stores are read when someone asks, in tasks of their own and one at a time for each agent. So a store that hangs
cannot hang a health check, and a flood of checks costs no more than one.
"""

import math

import trio

import actors

SILENT_AFTER_S = 10
READS_AT_ONCE = 4
"""The first check of a thousand stores must not queue a thousand reads ahead of the turns' own."""


class Backlogs:
    def __init__(self, host: actors.Host) -> None:
        self._host = host
        self._known: dict[str, actors.Backlog | str] = {}
        self._reading: dict[str, tuple[float, trio.Event]] = {}
        """For each read under way, when it began, or infinity while it waits for a place, and its end."""
        self._asked_at = -math.inf
        self._places = trio.Semaphore(READS_AT_ONCE)

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def read(self, within_s: float, reuse_s: float = 0) -> dict[str, actors.Backlog | str]:
        """Each agent's backlog, or why it cannot be read. A store that takes longer is given as it last was."""
        now = trio.current_time()
        if now - self._asked_at >= reuse_s:
            self._asked_at = now
            for agent in self._host.agents_here:
                if agent not in self._reading:
                    self._reading[agent] = (math.inf, trio.Event())
                    self._nursery.start_soon(self._read_one, agent)
            with trio.move_on_after(within_s):
                for _, done in list(self._reading.values()):
                    await done.wait()
        self._known = {agent: self._known.get(agent, actors.Backlog()) for agent in self._host.agents_here}
        silent = {
            agent: f"Its store has not answered for {SILENT_AFTER_S} s. Check the disk."
            for agent, (began, _) in self._reading.items()
            if agent in self._known and now - began > SILENT_AFTER_S
        }
        return self._known | silent

    async def _read_one(self, agent: str) -> None:
        try:
            async with self._places:
                self._reading[agent] = (trio.current_time(), self._reading[agent][1])
                self._known[agent] = await self._host.backlog(agent)
        except actors.TrioclawError as error:
            self._known[agent] = str(error)
        except Exception as error:  # noqa: BLE001 - a health check must not end the gateway
            actors.report_failure(f"Reading the backlog of the agent {agent}", error)
            self._known[agent] = "Its backlog cannot be read. See the gateway's log."
        finally:
            self._reading.pop(agent)[1].set()
