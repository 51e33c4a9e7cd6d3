"""How the parts of an agent reach other sessions."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from actors.core.routing.router import Routing
from actors.model.addresses import Address
from actors.model.agent_commands import ListWaits
from actors.model.commands import Command
from actors.model.inputs import Inbound, Outcome
from actors.model.specs import AgentSpec
from actors.model.waits import Wait

T = TypeVar("T")


class Sent(Protocol):
    """A message that has been acknowledged."""

    id: str
    seen: Outcome | None

    @property
    def session(self) -> Address: ...

    async def result(self) -> Outcome: ...


class Directory(Protocol):
    """All that a part of an agent may do to other sessions, on whichever agent and node they are."""

    routing: Routing

    def has(self, agent: str) -> bool: ...

    def runs_here(self, agent: str) -> bool: ...

    def spec(self, agent: str) -> AgentSpec:
        """Raises `NotFound` if the host has no such agent."""

    async def waits(self, wanted: ListWaits, agents: Sequence[str] | None = None) -> list[tuple[str, Wait]]:
        """The open waits of these agents, or of all, with their agents' ids. It reads stores, and wakes no session."""

    async def wait_for(self, agent: str) -> None:
        """Wait until the host has this agent."""

    def resolve(self, key: str, agent: str | None) -> Address:
        """Raises `NotFound` if the host has no such agent."""

    async def send(self, inbound: Inbound) -> Sent: ...

    async def ask(self, address: Address, command: Command[T]) -> T: ...
