"""This node's connections to the others: its requests go out on them, and the events that it wants come back."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import trio

import actors
from actors import events
from gateway.cluster.leases import Survey
from gateway.logs import log
from gateway.protocol.broadcast import Broadcast, run_topic
from gateway.protocol.client import Client, connect
from gateway.protocol.frames import RpcError

RETRY_S = 0.2
WARN_AFTER_S = 15
CATCH_UP_AFTER_S = 1
"""How long a catch-up waits for events that are still on their way, so that clients do not get them twice."""


class Links(actors.Cluster):
    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._addresses: dict[str, str] = {}
        """The address of each agent's owner. Links are keyed by address: a restarted node briefly has two ids."""
        self._scopes: dict[str, trio.CancelScope] = {}
        self._clients: dict[str, Client] = {}
        self._open_runs: dict[tuple[str, str], actors.Address] = {}
        """Runs on other nodes that our clients have seen begin or resume."""
        self._catch_up_due = trio.Event()

    async def call(self, agent: str, request: Any) -> Any:
        if (client := self._clients.get(self._addresses.get(agent, ""))) is None:
            raise actors.Unavailable(f"The agent {agent} is between nodes. Try again shortly.")
        try:
            return await client.call("cluster.call", agentId=agent, request=request)
        except RpcError as error:
            raise actors.Unavailable(f"The node that runs the agent {agent} refused: {error}") from None

    async def ask_each(self, method: str, within_s: float) -> dict[str, object]:
        """By address, each other node's answer, or None if it gives none in time."""
        answers: dict[str, object] = dict.fromkeys(self._scopes)

        async def ask(address: str, client: Client) -> None:
            with suppress(RpcError, actors.TrioclawError):
                answers[address] = await client.call(method)

        with trio.move_on_after(within_s):
            async with trio.open_nursery() as nursery:
                for address, client in self._clients.items():
                    nursery.start_soon(ask, address, client)
        return answers

    @contextmanager
    def following(self, run_id: str) -> Iterator[None]:
        with self._broadcast.wanting(run_topic(run_id)):
            yield

    async def run(self, host: actors.Host, broadcast: Broadcast, task_status: trio.TaskStatus[None]) -> None:
        self._host, self._broadcast, self._agents = host, broadcast, set(host.agents)
        broadcast.on_topic = self._tell_topic
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            with host.listen(self._forget_if_ended):
                await self._catch_up_forever()

    def update(self, seen: Survey, me: str) -> None:
        nodes = seen.nodes
        addresses = {name: nodes[owner].address for name, owner in seen.owners.items() if owner in nodes}
        if addresses != self._addresses:
            self._catch_up_due.set()
        self._addresses = addresses
        others = {node.address for node in nodes.values()} - {nodes[me].address}
        for gone in self._scopes.keys() - others:
            self._scopes.pop(gone).cancel()
        for new in others - self._scopes.keys():
            self._scopes[new] = trio.CancelScope()
            self._nursery.start_soon(self._stay_linked, new, self._scopes[new])

    async def _stay_linked(self, address: str, scope: trio.CancelScope) -> None:
        warn_at = trio.current_time() + WARN_AFTER_S
        with scope:
            while True:
                try:
                    async with connect(address, self.secret) as client:
                        await self._listen(address, client)
                    warn_at = trio.current_time() + WARN_AFTER_S
                except actors.TrioclawError:
                    if trio.current_time() > warn_at:
                        warn_at = math.inf
                        log.warning("The node at %s cannot be reached. Check its cluster.advertise.", address)
                except Exception as error:  # noqa: BLE001 - this is the link's supervisor
                    actors.report_failure(f"The link to {address}", error)
                await trio.sleep(RETRY_S)

    async def _listen(self, address: str, client: Client) -> None:
        client.tell("cluster.follow", topics=list(self._broadcast.topics), on=True)
        self._clients[address] = client
        self._catch_up_due.set()
        try:
            async for frame in client.events:
                if frame["event"] != "cluster.events":
                    continue
                for name, fields in frame["payload"]:
                    kind = getattr(events, name, None)
                    if kind and fields["address"]["agent"] in self._agents:
                        self._relay(msgspec.convert(fields, kind))
        finally:
            if self._clients.get(address) is client:
                del self._clients[address]

    def _tell_topic(self, topic: str, on: bool) -> None:
        for client in self._clients.values():
            client.tell("cluster.follow", topics=[topic], on=on)
        if not on and not topic.startswith(run_topic("")):
            # Forget the runs that no client follows any more, since their ends will not be sent to us.
            self._open_runs = {run: at for run, at in self._open_runs.items() if self._broadcast.follows(at)}

    def _relay(self, event: events.Event) -> None:
        if isinstance(event, events.TurnStarted | events.Resumed) and self._broadcast.follows(event.address):
            self._open_runs.update({(event.address.agent, run_id): event.address for run_id in event.run_ids})
        self._forget_if_ended(event)
        self._host.relay(event)
        self._broadcast.publish(event)

    def _forget_if_ended(self, event: events.Event) -> None:
        if isinstance(event, events.Ended):
            self._open_runs.pop((event.address.agent, event.outcome.run_id), None)

    async def _catch_up_forever(self) -> None:
        """After an owner or a link changes, look for runs whose ends we missed, and relay those.

        A node can die between a commit and its event. Our clients stay connected, so they would never know.
        """
        while True:
            await self._catch_up_due.wait()
            self._catch_up_due = trio.Event()
            await trio.sleep(CATCH_UP_AFTER_S)
            ends = []
            for (_, run_id), address in list(self._open_runs.items()):
                if end := await self._end_of(run_id, address):
                    ends.append(end)
            await trio.sleep(CATCH_UP_AFTER_S)
            for end in ends:
                if (end.address.agent, end.outcome.run_id) in self._open_runs:
                    self._relay(end)

    async def _end_of(self, run_id: str, at: actors.Address) -> events.Ended | None:
        try:
            outcome = await self._host.run(at.agent, run_id, incognito=actors.is_incognito(at.key)).status()
        except actors.NotFound:
            outcome = actors.Outcome(run_id, at.key, "cancelled", error="The incognito thread has ended.")
        except actors.TrioclawError:
            self._catch_up_due.set()
            return None
        return events.Ended(at, (run_id,), outcome) if outcome.ended else None
