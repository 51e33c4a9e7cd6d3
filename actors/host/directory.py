"""A host's agents by id, and the way to any of their sessions. The agents' own parts reach each other through it."""

from collections.abc import Sequence
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.core import admission
from actors.core.routing import ids
from actors.core.routing.keys import is_incognito
from actors.core.routing.router import Routing
from actors.host import placement
from actors.host.run import Run
from actors.model.addresses import Address
from actors.model.agent_commands import ListWaits
from actors.model.commands import Admit, Command
from actors.model.errors import NotFound
from actors.model.inputs import Inbound
from actors.model.specs import AgentSpec
from actors.model.waits import Wait

T = TypeVar("T")


class AgentDirectory:
    def __init__(self, routing: Routing) -> None:
        self.routing = routing
        self.agents: dict[str, Agent] = {}
        self._added = trio.Event()

    def get(self, name: str) -> Agent:
        if (agent := self.agents.get(name) or self.agents.get(ids.slug(name))) is None:
            raise _not_configured(name)
        return agent

    def has(self, agent: str) -> bool:
        return agent in self.agents

    def runs_here(self, agent: str) -> bool:
        return agent in self.agents and self.agents[agent].elsewhere is None

    def spec(self, agent: str) -> AgentSpec:
        return self.get(agent).rules.spec

    def select(self, names: Sequence[str] | None) -> list[Agent]:
        """These agents, or all whose stores can be read."""
        if names is None:
            return [agent for agent in self.agents.values() if not agent.damage]
        return [self.get(name) for name in names]

    async def waits(self, wanted: ListWaits, agents: Sequence[str] | None = None) -> list[tuple[str, Wait]]:
        chosen, skipped = self.select(agents), 0
        if len(chosen) > 1:  # Any of them may hold all of the waits up to this page's end.
            wanted, skipped = replace(wanted, limit=wanted.limit + wanted.offset, offset=0), wanted.offset
        found = [(agent.id, wait) for agent in chosen for wait in await placement.ask(agent, wanted)]
        return sorted(found, key=lambda item: item[1].at)[skipped : wanted.limit]

    def announce_added(self) -> None:
        self._added.set()
        self._added = trio.Event()

    async def wait_for(self, agent: str) -> None:
        while agent not in self.agents:
            await self._added.wait()

    def resolve(self, key: str, agent: str | None) -> Address:
        address = self.routing.resolve(key, agent)
        return Address(self.get(address.agent).id, address.key)

    async def send(
        self, inbound: Inbound, output: dict[str, Any] | None = None, *, from_outside: bool = False
    ) -> Run:
        """`output` is the JSON Schema that the answer must fit. An agent that is leaving takes only the host's own."""
        address, input = admission.prepare(inbound, self.routing)
        if output is not None:
            input = replace(input, output=output)
        agent = self.get(address.agent)
        if from_outside and not agent.listed:
            raise _not_configured(agent.id)
        agent.shared.refuse_if_draining()
        run = Run(agent, input.run_id, is_incognito(address.key), self.agents)
        routed = inbound.session is None and inbound.origin is not None
        run.seen, run.repeat = await placement.ask(agent, Admit(input, routed))
        if not run.repeat and agent.elsewhere is None:
            run._watch.missing_up_to = -1  # It has been watched from before its first event.
        return run

    async def ask(self, address: Address, command: Command[T]) -> T:
        return await placement.ask(self.get(address.agent), command, address.key)


def _not_configured(name: str) -> NotFound:
    return NotFound(f'Agent "{ids.slug(name)}" is not configured. Check the agent id.')
