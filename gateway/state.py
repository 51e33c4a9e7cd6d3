"""What every connection, route and command of one gateway shares."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import actors
from gateway.access.guard import Guard
from gateway.access.scopes import Caller
from gateway.access.tokens import Tokens
from gateway.config.settings import Settings
from gateway.rpc.broadcast import Broadcast
from gateway.tasks import background


class Gateway:
    def __init__(self, settings: Settings, host: actors.Host) -> None:
        self.settings, self.host = settings, host
        self.started_at = host.now()
        self.tokens = Tokens(settings.state_dir)
        self.guard = Guard(settings.config.gateway)
        self.broadcast = Broadcast(host)

    @property
    def default_agent(self) -> str:
        """For clients, which need one even where routing has none."""
        return self.host.routing.default_agent or next(iter(self.host.agents))

    def log_in(self, token: str, address: str) -> Caller | None:
        """Raises `LockedOut`."""
        return self.guard.attempt(address, lambda: self.tokens.find(token))


@asynccontextmanager
async def open_gateway(
    settings: Settings, specs: Sequence[actors.AgentSpec], *, paused: bool = False
) -> AsyncIterator[Gateway]:
    """Own the state folder. A `paused` gateway runs no turn: it is for a command that finds none running."""
    async with (
        actors.open_host(
            settings.state_dir,
            specs,
            routing=settings.routing,
            policy=settings.policy,
            paused=paused,
            max_turns=settings.config.agents.defaults.max_concurrent,
        ) as host,
        background() as nursery,
    ):
        gateway = Gateway(settings, host)
        nursery.start_soon(gateway.broadcast.tick_forever)
        with host.listen(gateway.broadcast.publish):
            yield gateway
