"""What every connection, route and command of one gateway shares."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import actors
from actors import events
from gateway.access.audit import Audit
from gateway.access.guard import Guard
from gateway.access.scopes import Caller
from gateway.access.tokens import Tokens
from gateway.channels.adapter import Adapter
from gateway.channels.supervisor import Channels
from gateway.config.settings import Settings
from gateway.logs import log
from gateway.metrics import Metrics
from gateway.rpc.broadcast import Broadcast
from gateway.tasks import background


class Gateway:
    def __init__(self, settings: Settings, host: actors.Host, adapters: Sequence[Adapter]) -> None:
        self.settings, self.host = settings, host
        self.started_at = host.now()
        self.tokens = Tokens(settings.state_dir)
        self.guard = Guard(settings.config.gateway)
        self.broadcast = Broadcast(host)
        self.audit = Audit(host, enabled=settings.config.logging.audit.enabled is not False)
        self.channels = Channels(host, adapters, settings.config.commands.owner_allow_from)
        self.metrics = Metrics(host, self.broadcast)

    @property
    def default_agent(self) -> str:
        """For clients, which need one even where routing has none."""
        return self.host.routing.default_agent or next(iter(self.host.agents))

    def log_in(self, token: str, address: str, *, quietly: bool = False) -> Caller | None:
        """Raises `LockedOut`. `quietly` records only a failure, for a client that logs in with every request."""
        caller = self.guard.attempt(address, lambda: self.tokens.find(token))
        if caller is None:
            self.audit.record("login-refused", address=address)
        elif not quietly:
            self.audit.record("login", token=caller.token, address=address)
        return caller

    def hear(self, event: events.Event) -> None:
        self.broadcast.publish(event)
        self.metrics.hear(event)
        self.audit.hear(event)
        self.channels.hear(event)
        if isinstance(event, events.Ended) and log.isEnabledFor(logging.DEBUG):
            key = "(incognito)" if actors.is_incognito(event.address.key) else event.address.key
            log.debug(
                "A run ended",
                extra={
                    "facts": {"agent": event.address.agent, "session": key, "status": event.outcome.status}
                },
            )


@asynccontextmanager
async def open_gateway(
    settings: Settings,
    specs: Sequence[actors.AgentSpec],
    adapters: Sequence[Adapter] = (),
    *,
    paused: bool = False,
) -> AsyncIterator[Gateway]:
    """Own the state folder. A `paused` gateway runs no turn: it is for a command that finds none running."""
    async with (
        actors.open_host(
            settings.state_dir,
            specs,
            routing=settings.routing,
            policy=settings.policy,
            paused=paused,
            channels=adapters,
            max_turns=settings.config.agents.defaults.max_concurrent,
            max_waiting=settings.config.agents.defaults.max_waiting,
        ) as host,
        background() as nursery,
    ):
        gateway = Gateway(settings, host, adapters)
        for task in (
            gateway.broadcast.tick_forever,
            gateway.metrics.run,
            gateway.audit.run,
            gateway.channels.run,
        ):
            nursery.start_soon(task)
        with host.listen(gateway.hear):
            yield gateway
