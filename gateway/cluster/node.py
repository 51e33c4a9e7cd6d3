"""This gateway as a member: it keeps its lease, and runs its share of the agents and channel connections.

All that it holds runs inside one cancel scope, whose deadline is a little before the lease ends. Only a renewal moves
that deadline, so a node that is cut off or frozen has stopped before another may start. It then enters again as a
new member.
"""

import hashlib
import math
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import trio

import actors
from gateway.access.scopes import PEER
from gateway.access.tokens import Tokens
from gateway.channels.supervisor import Channels
from gateway.cluster import history, joining, leases
from gateway.cluster.database import Database, change_fact, fact
from gateway.cluster.history import History
from gateway.cluster.leases import CHANNEL, Member, Survey
from gateway.cluster.links import Links
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.logs import log
from gateway.protocol.broadcast import Broadcast
from gateway.tasks import background

TICKS_PER_LEASE = 20
RENEWALS_PER_LEASE = 5
LEASE_TRUSTED = 0.9
"""The rest is for clocks that run at different rates."""
NEGLECTED_AFTER_TICKS = 4
MOVE_BUSY_AFTER_LEASES = 3
KEEP_FOR_LEASES_MAX = 32
SHARE_WITHIN_LEASES = 0.5
ALL_WITHIN_LEASES = 6
SNAPSHOT_LOOK_S = 10
FAILED_REST_S = 5
FILES_AT_ONCE = 100


@dataclass
class _Holding:
    """Setting `leave` hands it over in good order, and cancelling `scope` drops it."""

    leave: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    history: History | None = None
    confirmed: bool = False


class SharedStateFiles(StateFiles):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, name: str) -> bytes:
        return await self._database.run(fact, name)

    async def change(self, name: str, change: Callable[[bytes], bytes]) -> bytes:
        return await self._database.run(change_fact, name, change)


class Node:
    def __init__(self, settings: Settings) -> None:
        """Blocking. Raises `Unavailable` if PostgreSQL does not answer."""
        self.database = database = Database(settings)
        self.links, self.files = Links(joining.peer_secret(database)), SharedStateFiles(database)
        self.seen = Survey()
        self._in_touch = False
        """Whether PostgreSQL answers, and we are a member."""
        self._serves = False
        """Whether requests have reached the agents since we entered."""
        self._id = ""
        self._lease = trio.CancelScope()
        self._holdings: dict[str, _Holding] = {}
        self._free_for: dict[str, int] = {}
        self._surplus_since: float | None = None
        self._resting: dict[str, float] = {}
        """Until when each is left to others, after we failed to run it."""
        self._keep_until, self._keep_leases = -math.inf, 1
        self._slow_work = trio.CapacityLimiter(4)
        self._complaint = ""

    @property
    def ready(self) -> bool:
        return self._in_touch and self._serves

    async def join(self, settings: Settings) -> None:
        await trio.to_thread.run_sync(joining.bring_in, self.database, settings)

    def channel_health(self) -> list[dict[str, Any]]:
        """Of the connections that other nodes hold."""
        others = (one for one in self.seen.nodes.values() if one.id != self._id)
        return [
            health | {"node": one.address} for one in others for health in msgspec.json.decode(one.channels)
        ]

    async def run(
        self,
        host: actors.Host,
        tokens: Tokens,
        channels: Channels,
        broadcast: Broadcast,
        address: str,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Be a member that others reach at `address`. However this ends, what the node held is free at once."""
        self._host, self._tokens, self._channels = host, tokens, channels
        tokens.share(self.links.secret, PEER)
        channels.elsewhere = self.channel_health
        self._adapters = {
            f"{CHANNEL}{name}:{account}": adapter for (name, account), adapter in channels.adapters.items()
        }
        self._cache = self._host.state_dir / actors.StoreCopy.FOLDER
        self._cached = set(actors.StoreView.agents_in(self._cache))
        names = [*self._host.agents, *self._adapters]
        roster = hashlib.sha256(" ".join(sorted(names)).encode()).hexdigest()
        async with trio.open_nursery() as nursery:
            await nursery.start(self.links.run, self._host, broadcast)
            task_status.started()
            while True:
                self._id = secrets.token_hex(6)
                try:
                    await self._be_member(Member(self._id, address, roster, ""), names)
                except actors.Unavailable as error:
                    self._complain(error)
                finally:
                    self._in_touch = self._serves = False
                    with trio.CancelScope(shield=True), suppress(actors.Unavailable):
                        await self._within_lease(partial(self.database.run, leases.leave, self._id))
                await trio.sleep(self.database.lease_s / TICKS_PER_LEASE)

    async def _within_lease(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` until `_lease` ends. The threads that it waits for are then cut off from PostgreSQL."""

        async def watch() -> None:
            with guard:
                while True:
                    await trio.sleep_until(max(lease.deadline, trio.current_time() + 0.1))
                    if trio.current_time() >= lease.deadline:
                        self.database.interrupt()

        lease = self._lease = trio.move_on_after(self.database.lease_s * LEASE_TRUSTED)
        guard = trio.CancelScope(shield=True)
        async with background() as nursery:
            try:
                with lease:
                    nursery.start_soon(watch)
                    await work()
            finally:
                guard.cancel()

    async def _be_member(self, me: Member, names: list[str]) -> None:
        async def live() -> None:
            await self.database.run(leases.enter, me, self.database.lease_s, names)
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._renew_forever)
                self._nursery.start_soon(self._wait_until_served)
                while True:
                    try:
                        await self._tick()
                    except actors.Unavailable as error:
                        self._complain(error)
                    await trio.sleep(self.database.lease_s / TICKS_PER_LEASE)

        await self._within_lease(live)
        log.warning("This node's lease has ended, so it has stopped its agents. It enters the cluster again.")

    async def _wait_until_served(self) -> None:
        """A new member is not ready while its share is on its way to it, since an agent that moves is refusing.

        An agent that no node can run must not keep the node from serving the others, so in the end one will do.
        """
        lease_s, entered_at, agents = self.database.lease_s, trio.current_time(), list(self._host.agents)
        while not self._serves:
            await trio.sleep(lease_s / TICKS_PER_LEASE / 2)
            leases_waited = (trio.current_time() - entered_at) / lease_s
            share = len(agents) // max(1, len(self.seen.nodes))
            if len(self._host.agents_here) < share and leases_waited < SHARE_WITHIN_LEASES:
                continue
            answers = [await self._answers(agent) for agent in agents]
            self._serves = all(answers) or (any(answers) and leases_waited > ALL_WITHIN_LEASES)

    async def _answers(self, agent: str) -> bool:
        with suppress(actors.TrioclawError), trio.move_on_after(self.database.lease_s):
            await self._host.session("main", agent).row()
            return True
        return False

    async def _renew_forever(self) -> None:
        lease_s, wait_s = self.database.lease_s, 0.0
        while True:
            await trio.sleep(wait_s)
            began, wait_s = trio.current_time(), lease_s / TICKS_PER_LEASE
            health = msgspec.json.encode(self._channels.own_health()).decode()
            with suppress(actors.Unavailable):
                if await self.database.run(leases.renew, self._id, lease_s, health):
                    self._lease.deadline, wait_s = (
                        began + lease_s * LEASE_TRUSTED,
                        lease_s / RENEWALS_PER_LEASE,
                    )
                else:
                    self._lease.cancel()

    def _complain(self, error: Exception) -> None:
        self._in_touch = False
        if not self._complaint:
            log.warning("%s Input is refused until then.", error)
        self._complaint = str(error)

    async def _tick(self) -> None:
        confirmed = [name for name, holding in self._holdings.items() if holding.confirmed]
        tokens_before = self._tokens.named
        seen = self.seen = await self.database.run(leases.survey)
        await trio.lowlevel.checkpoint_if_cancelled()  # The links may have closed meanwhile.
        if self._id not in seen.nodes:
            self._lease.cancel()
            return
        if self._complaint:
            log.warning("PostgreSQL answers again")
        self._in_touch, self._complaint = True, ""
        self.links.update(seen, self._id)
        if self._tokens.named is tokens_before:  # Or a change of our own is newer than what was read.
            self._tokens.load(seen.tokens)
        for name in confirmed:
            if (holding := self._holdings.get(name)) and (
                seen.owners.get(name) != self._id or (holding.history and holding.history.deposed)
            ):
                holding.scope.cancel()
        for name in [name for name in self._cached if seen.owners.get(name, self._id) != self._id]:
            if name not in self._holdings:  # It would keep what its new owner deletes.
                self._cached.remove(name)
                await trio.to_thread.run_sync(actors.StoreCopy(self._cache, name).remove)
        if not self._host.draining:
            self._free_for = {
                name: self._free_for.get(name, 0) + 1
                for name in (*self._host.agents, *self._adapters)
                if seen.owners.get(name, self._id) == self._id
                and name not in self._holdings
                and self._resting.get(name, -math.inf) <= trio.current_time()
            }
            for names in (self._host.agents, self._adapters):
                self._balance(list(names))

    def _balance(self, names: list[str]) -> None:
        free = sorted(
            (name for name in names if name in self._free_for), key=lambda name: name not in self._cached
        )
        neglected = sum(self._free_for[name] > NEGLECTED_AFTER_TICKS for name in free)
        owners = self.seen.owners | dict.fromkeys(self._holdings, self._id)
        seen = Survey(self.seen.nodes, {name: owner for name, owner in owners.items() if name not in free})
        change = leases.balance(seen, self._id, set(names), neglected)
        if neglected and names[0] not in self._adapters:  # Whoever should have taken it cannot, or is gone.
            lease_s, now = self.database.lease_s, trio.current_time()
            again = now < self._keep_until + KEEP_FOR_LEASES_MAX * lease_s
            self._keep_leases = min(2 * self._keep_leases, KEEP_FOR_LEASES_MAX) if again else 1
            self._keep_until = now + self._keep_leases * lease_s
        for name in free[: max(change, 0)]:
            self._holdings[name] = _Holding()
            self._nursery.start_soon(self._hold, name)
        if names and names[0] not in self._adapters and trio.current_time() > self._keep_until:
            self._give_up(-min(change, 0))

    def _give_up(self, count: int) -> None:
        """An idle agent if there is one, and never one that would lose an incognito thread."""
        self._surplus_since = (self._surplus_since or trio.current_time()) if count else None
        if self._surplus_since and not any(holding.leave.is_set() for holding in self._holdings.values()):
            pressing = (
                trio.current_time() - self._surplus_since > MOVE_BUSY_AFTER_LEASES * self.database.lease_s
            )
            agents = sorted(self._host.inspect().agents, key=lambda agent: agent.running_turns)
            movable = [one for one in agents if not one.has_incognito and (pressing or not one.running_turns)]
            for agent in movable[:count]:
                self._holdings[agent.id].leave.set()

    async def _hold(self, name: str) -> None:
        holding, rest_s = self._holdings[name], 0.0
        try:
            if (epoch := await self.database.run(leases.take, name, self._id)) is None:
                return
            holding.confirmed = True
            try:
                with holding.scope:
                    if name in self._adapters:
                        await self._channels.keep_listening(self._adapters[name])
                    else:
                        await self._run_agent(name, epoch, holding)
            finally:
                await self.database.run(leases.release, name, self._id)
        except actors.Unavailable as error:
            self._complain(error)
        except Exception as error:  # noqa: BLE001 - this is the holding's supervisor
            actors.report_failure(f"Taking over {name}", error)
            await trio.to_thread.run_sync(actors.StoreCopy(self._cache, name).remove)
            rest_s = FAILED_REST_S
        finally:
            self._channels.stop_typing(name)
            del self._holdings[name]
            self._resting[name] = trio.current_time() + rest_s

    async def _run_agent(self, agent: str, epoch: int, holding: _Holding) -> None:
        self._cached.add(agent)
        copy = actors.StoreCopy(self._cache, agent)
        past = holding.history = History(self.database, agent, epoch, copy)
        await trio.to_thread.run_sync(past.restore, limiter=self._slow_work)
        log.info("This node runs the agent %s, in epoch %d", agent, epoch)
        async with background() as nursery:
            nursery.start_soon(self._look_after, agent, copy, past)
            await self._host.run_agent(agent, past, holding.leave)

    async def _look_after(self, agent: str, copy: actors.StoreCopy, past: History) -> None:
        fetch = partial(history.fetch_files, self.database, agent, copy, FILES_AT_ONCE)
        lacks_files, failures = True, 0
        while True:
            try:
                while lacks_files:
                    lacks_files = await trio.to_thread.run_sync(fetch, limiter=self._slow_work)
                if await self.database.run(past.snapshot_is_due):
                    await trio.to_thread.run_sync(past.snapshot, limiter=self._slow_work)
                failures = 0
            except actors.TrioclawError as error:
                if (failures := failures + 1) == 3:
                    log.warning("The agent %s gets no snapshot, so its log grows: %s", agent, error)
            await trio.sleep(SNAPSHOT_LOOK_S)
