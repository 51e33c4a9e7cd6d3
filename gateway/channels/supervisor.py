"""Runs the adapters: connects them again, admits what they hear, and shows that replies are on their way."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import trio

import actors
from actors import events
from gateway.access.audit import Audit
from gateway.access.authors import Authors
from gateway.channels.adapter import Adapter, Heard, Take
from gateway.channels.gatekeeper import Turned
from gateway.channels.intake import Intake
from gateway.channels.pairing.desk import Pairing
from gateway.channels.rebinding import Rebinding
from gateway.logs import log
from gateway.protocol.shapes import Json
from gateway.tasks import background

BACKOFF_S = (1, 2, 4, 8, 15, 30)
RETRY_S = 1
TYPING_AFTER_S = 0.3
"""The delay before the typing indicator, so that a quick reply costs no extra API requests."""
TYPING_MAX = 200


class Channels:
    def __init__(
        self,
        host: actors.Host,
        adapters: Sequence[Adapter],
        owners: Sequence[str | int],
        audit: Audit,
        authors: Authors,
        pairing: Pairing,
        rebinding: Rebinding,
    ) -> None:
        self._host, self.intake = host, Intake(host, owners, audit, authors, pairing, rebinding)
        self._pairing = pairing
        self.adapters = {(adapter.name, adapter.account): adapter for adapter in adapters}
        self._health = {adapter: _first_health(adapter) for adapter in adapters}
        self.elsewhere: Callable[[], list[Json]] = list
        """Returns the health of the connections that other nodes of a cluster keep."""
        self._listening: dict[Adapter, trio.CancelScope] = {}
        self._pairing_on: dict[Adapter, trio.CancelScope] = {}
        self._kept_up: set[tuple[str, str]] = set()
        """The accounts for which `keep_listening` runs."""
        self._listens_to_all = False
        self._typing: dict[tuple[actors.Address, str], trio.CancelScope] = {}
        self._nursery: trio.Nursery | None = None

    def own_health(self) -> list[Json]:
        """The health of the connections that this process keeps."""
        return [self._health[adapter] for adapter in self._listening if adapter in self._health]

    def health(self) -> list[Json]:
        others = {(one["channel"], one["accountId"]): one for one in self.elsewhere()}
        return [
            self._health[adapter] if adapter in self._listening else others.get(name, self._health[adapter])
            for name, adapter in self.adapters.items()
        ]

    async def run(self, listen: bool) -> None:
        """Run until cancelled. If `listen` is false, the caller starts each adapter with `keep_listening`."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._listens_to_all = listen
                for adapter in self.adapters.values():
                    self._start(adapter)
                try:
                    await trio.sleep_forever()
                finally:
                    # `hear` is called from other tasks, and must not start one in a nursery that has closed.
                    self._nursery = None
        finally:
            for adapter in self.adapters.values():
                await adapter.aclose()

    def same_as(self, fresh: Adapter) -> Adapter | None:
        """The adapter in use that makes `fresh` unnecessary, if any."""
        known = self.adapters.get((fresh.name, fresh.account))
        return known if known is not None and known.made_of == fresh.made_of else None

    def follow(self, adapters: Sequence[Adapter], owners: Sequence[str | int]) -> None:
        """Run these adapters from now on. Those that run already keep their connections."""
        before, self.intake.owners = self._health, owners
        self.adapters = {(adapter.name, adapter.account): adapter for adapter in adapters}
        self._health = {adapter: before.get(adapter) or _first_health(adapter) for adapter in adapters}
        for adapter in before.keys() - self._health.keys():
            for scope in filter(None, [self._listening.get(adapter), self._pairing_on.pop(adapter, None)]):
                scope.cancel()
        for adapter in adapters:
            if adapter not in before:
                self._start(adapter)

    def _start(self, adapter: Adapter) -> None:
        if self._nursery is None:
            return
        if adapter.config.pairs:
            scope = self._pairing_on[adapter] = trio.CancelScope()
            self._nursery.start_soon(self._serve_pairing, adapter, scope)
        if self._listens_to_all:
            self._nursery.start_soon(self.keep_listening, adapter)

    async def _serve_pairing(self, adapter: Adapter, scope: trio.CancelScope) -> None:
        with scope:
            await self._pairing.serve(adapter, self._listening.__contains__)

    async def admit(self, adapter: Adapter, heard: Heard) -> actors.Run | Turned:
        """Send a message to its agent, unless the gatekeeper turns it away. Raises what `Host.send` raises."""
        result = await self.intake.admit(adapter, heard)
        if not isinstance(result, Turned) and adapter in self._health:
            self._health[adapter]["lastInboundAt"] = self._host.now()
        return result

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.TurnStarted | events.Resumed):
            if event.route is None or self._nursery is None:
                return
            adapter = self.adapters.get((event.route.channel, event.route.account))
            run = (event.address, event.run_ids[0])
            if adapter is not None and run not in self._typing and len(self._typing) < TYPING_MAX:
                self._typing[run] = trio.CancelScope()
                self._nursery.start_soon(_show_typing, adapter, event.route, self._typing[run])
        elif isinstance(event, events.Ended | events.Waiting | events.Parked):
            scope = self._typing.pop((event.address, event.run_ids[0]), None)
            if scope:
                scope.cancel()

    def stop_typing(self, agent: str) -> None:
        """Stop the typing indicators of an agent that is leaving this node, since its turns will end elsewhere."""
        for run in [run for run in self._typing if run[0].agent == agent]:
            self._typing.pop(run).cancel()

    async def _take(self, adapter: Adapter, heard: Heard) -> None:
        health = self._health.get(adapter, {})
        try:
            while True:
                try:
                    await self.admit(adapter, heard)
                except actors.Conflict:
                    pass  # This repeats an admitted message, whose text or routing has since changed.
                except actors.Refused as error:
                    log.warning("A message on %s was not taken: %s", adapter.name, error)
                except actors.TrioclawError as error:
                    health["blockedBy"] = str(error)
                    await trio.sleep(RETRY_S)
                    continue
                return
        finally:
            health.pop("blockedBy", None)

    async def keep_listening(self, adapter: Adapter) -> None:
        """Listen to this adapter's account for as long as the config has it, through whichever adapter it has.

        One connection has ended before the next begins, since a service may allow only one.
        """
        name = (adapter.name, adapter.account)
        if name in self._kept_up:
            return
        self._kept_up.add(name)
        try:
            while (current := self.adapters.get(name)) is not None:
                health = self._health[current]
                try:
                    with trio.CancelScope() as self._listening[current]:
                        await self._keep_listening(current)
                finally:
                    del self._listening[current]
                    health["connected"] = False
        finally:
            self._kept_up.remove(name)

    async def _keep_listening(self, adapter: Adapter) -> None:
        health, delays = self._health[adapter], _delays()

        def connected() -> None:
            nonlocal delays
            delays = _delays()
            if not health["connected"]:
                log.info("Connected to %s", adapter.config.path)
                health.update(connected=True, lastError=None, downSince=None)

        while True:
            wait_s = 0.0
            try:
                await _listen(adapter, partial(self._take, adapter), connected)
            except Exception as error:  # noqa: BLE001 - this is the adapter's supervisor
                known = isinstance(error, actors.TrioclawError)
                why = str(error) if known else f"It failed with {type(error).__name__}."
                if why != health.get("lastError"):
                    log.warning("%s is not connected, and keeps trying: %s", adapter.config.path, why)
                    if not known:
                        actors.report_failure(adapter.config.path, error)
                down_since = health.get("downSince") or self._host.now()
                health.update(connected=False, lastError=why, downSince=down_since)
                wait_s = max(next(delays), getattr(error, "retry_after_s", None) or 0)
            await trio.sleep(wait_s or 0.1)


async def _listen(adapter: Adapter, take: Take, connected: Callable[[], None]) -> None:
    """Like `adapter.listen`, but it also fails once the service refuses the token."""
    refusals: list[actors.DeliveryError] = []

    async def keep_checking(every_s: float) -> None:
        while not refusals:
            await trio.sleep(every_s)
            try:
                await adapter.check_token()
            except actors.DeliveryError as error:
                if getattr(error, "status", None) == 401:  # No other failure may cost a working connection.
                    refusals.append(error)
        nursery.cancel_scope.cancel()

    if adapter.check_token_every_s is None:
        await adapter.listen(take, connected)
        return
    async with background() as nursery:
        nursery.start_soon(keep_checking, adapter.check_token_every_s)
        await adapter.listen(take, connected)
    if refusals:
        raise refusals[0]


def _first_health(adapter: Adapter) -> Json:
    return {"channel": adapter.name, "accountId": adapter.account, "configured": True, "connected": False}


def _delays() -> "itertools.chain[int]":
    return itertools.chain(BACKOFF_S, itertools.repeat(BACKOFF_S[-1]))


async def _show_typing(adapter: Adapter, route: actors.Route, until_end: trio.CancelScope) -> None:
    """An indicator that fails is given up: it must not use up the rate limit that the reply needs."""
    shown = False
    with suppress(actors.DeliveryError):
        with until_end:
            await trio.sleep(TYPING_AFTER_S)
            while True:
                shown = True
                await adapter.typing(route, True)
                await trio.sleep(adapter.typing_every_s)
        if shown:
            await adapter.typing(route, False)
