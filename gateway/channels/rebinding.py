"""Keeps a message that its service sends again from a second agent, when its chat has been bound anew in between.

Only the agent that has a message can tell that it is a repeat. So each version of the bindings is stored before it is
used, and the agents that earlier versions would have chosen are asked about any message that may be that old.
"""

from collections import OrderedDict
from contextlib import suppress

import msgspec
import trio
from msgspec.structs import replace

import actors
from gateway.channels.gatekeeper import Turned
from gateway.files import StateFiles
from gateway.logs import log

FILE = "channels/bindings.json"
VERSIONS_KEPT = 8
UNSURE_KEPT = 1000
CLOCK_ERROR_MS = 300_000
RUNS_KEPT_MS = 2 * 86_400_000
"""After this long no agent knows a message any more."""


class Rebinding:
    def __init__(self, host: actors.Host, files: StateFiles) -> None:
        self._host, self._files = host, files
        self._versions: list[actors.Routing] = []
        self._noted_at = 0
        self._unsure: OrderedDict[tuple[actors.Route | None, str], actors.Routing] = OrderedDict()
        """The messages whose `Host.send` has not returned, each with the routing of its first try."""

    async def note(self, routing: actors.Routing) -> None:
        """Call it before `routing` takes effect, at a start and at a reload."""
        version = actors.Routing(default_agent=routing.default_agent, bindings=tuple(routing.bindings))
        self._versions, self._noted_at = _ending_with(self._versions, version), self._host.now()

        def add(data: bytes) -> bytes:
            return msgspec.json.encode(_ending_with(_decoded(data), version))

        try:
            data = await self._files.read(FILE)
            if add(data) != data:
                data = await self._files.change(FILE, add)
            self._versions = _decoded(data)
        except actors.TrioclawError as error:
            log.warning("The bindings in use could not be recorded. %s", error)

    async def send(self, inbound: actors.Inbound, sent_at: int) -> actors.Run | Turned:
        """As `Host.send`, unless another agent has the message. `sent_at` is 0 if the service gives no date."""
        for agent in self._former_agents(inbound, sent_at):
            if (repeat := await self._repeat_in(agent, inbound)) is not None:
                return repeat
        key = (inbound.route, inbound.id)
        first = self._unsure.setdefault(key, self._host.routing)
        if len(self._unsure) > UNSURE_KEPT:
            self._unsure.popitem(last=False)
        if first is not self._host.routing:
            inbound = self._as_routed_by(first, inbound)
        run = await self._host.send(inbound)
        self._unsure.pop(key, None)
        return run

    def _former_agents(self, inbound: actors.Inbound, sent_at: int) -> list[str]:
        old_until = self._noted_at + (CLOCK_ERROR_MS if sent_at else RUNS_KEPT_MS)
        if len(self._versions) < 2 or (sent_at or self._host.now()) > old_until:
            return []
        current = _routed(self._host.routing, inbound)
        agents = {one.agent for version in self._versions if (one := _routed(version, inbound))}
        # A chat may have been bound anew just because its agent's store cannot be read.
        return sorted(agents - {current.agent, *self._host.damaged}) if current else []

    async def _repeat_in(self, agent: str, inbound: actors.Inbound) -> actors.Run | Turned | None:
        assert inbound.origin is not None
        host = self._host
        run_id = host.routing.run_id(inbound.origin, inbound.route, inbound.id)
        with suppress(actors.NotFound):
            run = host.run(agent, run_id)
            await run.status()
            run.repeat = True
            return run
        if (
            agent not in host.agents
        ):  # It has been removed, and will never answer what it has not answered yet.
            with suppress(actors.StateError):
                found = await trio.to_thread.run_sync(
                    actors.StoreView(host.state_dir, agent).outcomes, [run_id]
                )
                if run_id in found and found[run_id].ended:
                    return Turned()
        return None

    def _as_routed_by(self, first: actors.Routing, inbound: actors.Inbound) -> actors.Inbound:
        """A try that was cancelled may still be on its way into that agent's store, where no look-up would find it."""
        then, now = _routed(first, inbound), _routed(self._host.routing, inbound)
        working = self._host.agents.keys() - self._host.damaged.keys()
        if then and now and then.agent != now.agent and then.agent in working:
            return replace(inbound, agent=then.agent, session=then.key)
        return inbound


def _routed(routing: actors.Routing, inbound: actors.Inbound) -> actors.Routed | None:
    assert inbound.origin is not None
    with suppress(actors.Refused):
        return routing.route(inbound.origin)
    return None


def _ending_with(versions: list[actors.Routing], newest: actors.Routing) -> list[actors.Routing]:
    encode = msgspec.json.encode  # Sequences are tuples in one that was made, and lists in one that was read.
    return [*(one for one in versions if encode(one) != encode(newest)), newest][-VERSIONS_KEPT:]


def _decoded(data: bytes) -> list[actors.Routing]:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(data, type=list[actors.Routing])
    return []
