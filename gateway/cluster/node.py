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
"""The fraction of a lease that a node relies on. The remainder allows for clocks that run at different rates."""
NEGLECTED_AFTER_TICKS = 4
MOVE_BUSY_AFTER_LEASES = 3
KEEP_FOR_LEASES_MAX = 32
SHARE_WITHIN_LEASES = 0.5
ALL_WITHIN_LEASES = 6
SNAPSHOT_CHECK_S = 10
FAILED_BACKOFF_S = 5
FILES_AT_ONCE = 100


@dataclass
class _Holding:
    """An agent or channel that this node holds. Setting `leave` hands it over cleanly; cancelling `scope` drops it."""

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
        self.address = ""
        self._connected = False
        """Whether PostgreSQL answers, and we are a member."""
        self._serves = False
        """Whether requests have reached the agents since we entered."""
        self._id = ""
        self._lease = trio.CancelScope()
        self._holdings: dict[str, _Holding] = {}
        self._ticks_free: dict[str, int] = {}
        self._surplus_since: float | None = None
        self._retry_at: dict[str, float] = {}
        """For each lease that we failed to run, the time until which we leave it to other nodes."""
        self._keep_until, self._keep_leases = -math.inf, 1
        self._slow_work = trio.CapacityLimiter(4)
        self._outage_error = ""

    @property
    def ready(self) -> bool:
        return self._connected and self._serves

    async def join(self, settings: Settings) -> None:
        await trio.to_thread.run_sync(joining.bring_in, self.database, settings)

    def channel_health(self) -> list[dict[str, Any]]:
        """The health of the channel connections that other nodes hold."""
        return [
            health | {"node": node.address}
            for node in self.seen.nodes.values()
            if node.id != self._id
            for health in msgspec.json.decode(node.channels)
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
        self.address = address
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
                    self._note_outage(error)
                finally:
                    self._connected = self._serves = False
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
                        self._note_outage(error)
                    await trio.sleep(self.database.lease_s / TICKS_PER_LEASE)

        await self._within_lease(live)
        log.warning("This node's lease has ended, so it has stopped its agents. It enters the cluster again.")

    async def _wait_until_served(self) -> None:
        """Mark the node ready once its share of the agents has arrived and every agent answers.

        It waits because an agent refuses requests while it moves. An agent that no node can run must not keep this
        node from serving the others, so after `ALL_WITHIN_LEASES` one answer is enough.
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
                    self._lease.deadline = began + lease_s * LEASE_TRUSTED
                    wait_s = lease_s / RENEWALS_PER_LEASE
                else:
                    self._lease.cancel()

    def _note_outage(self, error: Exception) -> None:
        self._connected = False
        if not self._outage_error:
            log.warning("%s Input is refused until then.", error)
        self._outage_error = str(error)

    async def _tick(self) -> None:
        confirmed = [name for name, holding in self._holdings.items() if holding.confirmed]
        tokens_before = self._tokens.named
        seen = self.seen = await self.database.run(leases.survey)
        await trio.lowlevel.checkpoint_if_cancelled()  # The links may have closed meanwhile.
        if self._id not in seen.nodes:
            self._lease.cancel()
            return
        if self._outage_error:
            log.warning("PostgreSQL answers again")
        self._connected, self._outage_error = True, ""
        self.links.update(seen, self._id)
        # If this node changed the tokens during the survey, its own are newer than those that were read.
        if self._tokens.named is tokens_before:
            self._tokens.load(seen.tokens)
        for name in confirmed:
            if holding := self._holdings.get(name):
                deposed = holding.history and holding.history.deposed
                if deposed or seen.owners.get(name) != self._id:
                    holding.scope.cancel()
        for name in [name for name in self._cached if seen.owners.get(name, self._id) != self._id]:
            if name not in self._holdings:
                # A stale cache would keep data that the agent's new owner deletes.
                self._cached.remove(name)
                await trio.to_thread.run_sync(actors.StoreCopy(self._cache, name).remove)
        if not self._host.draining:
            self._ticks_free = {
                name: self._ticks_free.get(name, 0) + 1
                for name in (*self._host.agents, *self._adapters)
                if seen.owners.get(name, self._id) == self._id
                and name not in self._holdings
                and self._retry_at.get(name, -math.inf) <= trio.current_time()
            }
            for names in (self._host.agents, self._adapters):
                self._balance(list(names))

    def _balance(self, names: list[str]) -> None:
        free = sorted(
            (name for name in names if name in self._ticks_free), key=lambda name: name not in self._cached
        )
        neglected = sum(self._ticks_free[name] > NEGLECTED_AFTER_TICKS for name in free)
        owners = self.seen.owners | dict.fromkeys(self._holdings, self._id)
        seen = Survey(self.seen.nodes, {name: owner for name, owner in owners.items() if name not in free})
        change = leases.balance(seen, self._id, set(names), neglected)
        if neglected and names[0] not in self._adapters:
            # The node that should have taken these agents cannot, or is gone, so give none up for a while.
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
        """Hand over up to `count` agents: idle ones first, and never one that would lose an incognito thread."""
        if not count:
            self._surplus_since = None
        elif not self._surplus_since:
            self._surplus_since = trio.current_time()
        if self._surplus_since and not any(holding.leave.is_set() for holding in self._holdings.values()):
            overdue = (
                trio.current_time() - self._surplus_since > MOVE_BUSY_AFTER_LEASES * self.database.lease_s
            )
            agents = sorted(self._host.inspect().agents, key=lambda agent: agent.running_turns)
            movable = [one for one in agents if not one.has_incognito and (overdue or not one.running_turns)]
            for agent in movable[:count]:
                self._holdings[agent.id].leave.set()

    async def _hold(self, name: str) -> None:
        holding, backoff_s = self._holdings[name], 0.0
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
            self._note_outage(error)
        except Exception as error:  # noqa: BLE001 - this is the holding's supervisor
            actors.report_failure(f"Taking over {name}", error)
            await trio.to_thread.run_sync(actors.StoreCopy(self._cache, name).remove)
            backoff_s = FAILED_BACKOFF_S
        finally:
            self._channels.stop_typing(name)
            del self._holdings[name]
            self._retry_at[name] = trio.current_time() + backoff_s

    async def _run_agent(self, agent: str, epoch: int, holding: _Holding) -> None:
        self._cached.add(agent)
        copy = actors.StoreCopy(self._cache, agent)
        replica = holding.history = History(self.database, agent, epoch, copy)
        await trio.to_thread.run_sync(replica.restore, limiter=self._slow_work)
        log.info("This node runs the agent %s, in epoch %d", agent, epoch)
        async with background() as nursery:
            nursery.start_soon(self._maintain, agent, copy, replica)
            await self._host.run_agent(agent, replica, holding.leave)

    async def _maintain(self, agent: str, copy: actors.StoreCopy, replica: History) -> None:
        fetch = partial(history.fetch_files, self.database, agent, copy, FILES_AT_ONCE)
        lacks_files, failures = True, 0
        while True:
            try:
                while lacks_files:
                    lacks_files = await trio.to_thread.run_sync(fetch, limiter=self._slow_work)
                if await self.database.run(replica.snapshot_is_due):
                    await trio.to_thread.run_sync(replica.snapshot, limiter=self._slow_work)
                failures = 0
            except actors.TrioclawError as error:
                failures += 1
                if failures == 3:
                    log.warning("The agent %s gets no snapshot, so its log grows: %s", agent, error)
            await trio.sleep(SNAPSHOT_CHECK_S)
