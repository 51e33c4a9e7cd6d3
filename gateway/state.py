"""What every connection, route and command of one gateway shares."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec.structs import replace

import actors
from actors import events
from gateway.access.audit import Audit
from gateway.access.authors import Authors
from gateway.access.guard import Guard
from gateway.access.scopes import Caller
from gateway.access.tokens import NAMED_FILE, Tokens
from gateway.backlogs import Backlogs
from gateway.channels.adapter import Adapter
from gateway.channels.pairing.desk import Pairing
from gateway.channels.rebinding import Rebinding
from gateway.channels.standing import Standing
from gateway.channels.supervisor import Channels
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.logs import log
from gateway.metrics import Metrics
from gateway.protocol.broadcast import Broadcast
from gateway.protocol.peers import Peers
from gateway.tasks import SharedResult, background

if TYPE_CHECKING:
    from gateway.cluster.node import Node


class Reload(msgspec.Struct, frozen=True, rename="camel"):
    """How the latest reload went. It is `held` if the edit is valid and `gateway.reload.mode` is off."""

    count: int
    ts: int
    status: Literal["applied", "refused", "held"]
    problems: list[str]
    needs_restart: list[str]
    """The keys whose values in the config are not those that the process started with."""


class Gateway:
    def __init__(
        self,
        settings: Settings,
        host: actors.Host,
        adapters: Sequence[Adapter],
        node: "Node | None",
        files: StateFiles,
        standing: Standing,
    ) -> None:
        self.settings, self.host, self.node, self.files = settings, host, node, files
        self._standing = standing
        self.last_reload: Reload | None = None
        for adapter in adapters:
            adapter.files = self.files
        self.started_at = host.now()
        self.tokens = Tokens(self.files, self._close_connections_of)
        self.guard = Guard(settings.config.gateway)
        self.broadcast = Broadcast(host)
        self.peers = Peers()
        self.audit = Audit(host, enabled=settings.config.logging.audit.enabled is not False)
        self.authors = Authors(settings)
        self.pairing = Pairing(settings, files, host.now, in_cluster=node is not None)
        self.rebinding, owners = Rebinding(host, files), settings.config.commands.owner_allow_from
        self.channels = Channels(
            host, adapters, owners, self.audit, self.authors, self.pairing, self.rebinding
        )
        self.metrics = Metrics(host, self.broadcast)
        self.backlogs = Backlogs(host)
        self.checkup = SharedResult[Any]()
        """What the methods `health` and `status` read."""
        self.mcp_problems: Callable[[], dict[str, str]] = dict
        """Returns, for each MCP server, why it is not connected, or nothing if it is."""

    @property
    def default_agent(self) -> str:
        """The agent that clients use by default. They need one even if routing names none, so the first stands in."""
        return self.host.routing.default_agent or next(iter(self.host.agents))

    @property
    def ready(self) -> bool:
        return self.host.ready and (self.node is None or self.node.ready)

    async def change(
        self, settings: Settings, specs: Sequence[actors.AgentSpec], adapters: Sequence[Adapter]
    ) -> list[Adapter]:
        """Run on other settings from now on. Raises what `Host.reconfigure` raises, and then nothing has changed.

        Returns the adapters that it has replaced, which are to be closed once the running turns are over.
        """
        config, before = settings.config, list(self.channels.adapters.values())
        in_use = [self.channels.same_as(adapter) or adapter for adapter in adapters]
        for adapter in adapters:
            adapter.files = self.files
        if any(adapter.config.pairs for adapter in adapters):
            with suppress(actors.TrioclawError):  # As at a start, a damaged book pairs nobody.
                await self.pairing.read()
        if adapters:
            await self.rebinding.note(settings.routing)
        await self.host.reconfigure(
            [replace(spec, authority_now=self._standing.of) for spec in specs],
            routing=settings.routing,
            policy=settings.policy,
            channels=in_use,
            max_turns=config.agents.defaults.max_concurrent,
            max_waiting=config.agents.defaults.max_waiting,
        )
        # No checkpoint follows, so no request meets a host and a gateway that disagree.
        self.settings = settings
        for kept, fresh in zip(in_use, adapters, strict=True):
            kept.follow(fresh)
        self.guard.follow(config.gateway)
        self.audit.enabled = config.logging.audit.enabled is not False
        self.authors.follow(settings)
        self.pairing.follow(settings)
        self._standing.follow(settings, in_use)
        self.channels.follow(in_use, config.commands.owner_allow_from)
        return [adapter for adapter in before if adapter not in in_use]

    def _close_connections_of(self, token: str) -> None:
        for subscriber in self.broadcast.subscribers:
            if subscriber.caller.token == token:
                subscriber.socket.close(1008, "token revoked")

    def log_in(self, token: str, address: str, *, quietly: bool = False) -> Caller | None:
        """Return who holds the token, or None if it is wrong. Raises `LockedOut` after too many failures.

        With `quietly`, only a failure is audited. That suits a client that logs in with every request.
        """
        caller = self.guard.attempt(address, lambda: self.tokens.find(token))
        if caller is None:
            self.audit.record("login-refused", address=address)
        elif not quietly:
            self.audit.record("login", token=caller.token, address=address)
        return caller

    def hear(self, event: events.Event) -> None:
        self.broadcast.publish(event)
        self.peers.hear(event)
        if type(event) is events.Delta:
            return  # Most events are deltas, and the other parts have no use for them.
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
    node: "Node | None" = None,
) -> AsyncIterator[Gateway]:
    """Lock the state folder and run a gateway on it.

    A `paused` gateway runs no turn. A command opens one when it finds no gateway running.
    """
    files = node.files if node else StateFiles(settings.state_dir)
    standing = Standing(settings, adapters, in_cluster=node is not None)
    async with (
        actors.open_host(
            settings.state_dir,
            [replace(spec, authority_now=standing.of) for spec in specs],
            routing=settings.routing,
            policy=settings.policy,
            paused=paused,
            cluster=node.links if node else None,
            channels=adapters,
            deliver_all=True,
            deps=files,  # `exec` keeps its allowlists there.
            max_turns=settings.config.agents.defaults.max_concurrent,
            max_waiting=settings.config.agents.defaults.max_waiting,
        ) as host,
        background() as nursery,
    ):
        gateway = Gateway(settings, host, adapters, node, files, standing)
        if node is not None:
            await node.join(settings)
        gateway.tokens.load(await gateway.files.read(NAMED_FILE))
        await gateway.pairing.load()
        if adapters:
            await gateway.rebinding.note(settings.routing)
        standing.tokens, standing.pairing = gateway.tokens, gateway.pairing
        await nursery.start(gateway.backlogs.run)
        for task in (
            gateway.broadcast.tick_forever,
            gateway.metrics.run,
            gateway.audit.run,
            gateway.peers.run,
        ):
            nursery.start_soon(task)
        nursery.start_soon(gateway.channels.run, node is None)
        with host.listen(gateway.hear, reasoning=True):
            yield gateway
