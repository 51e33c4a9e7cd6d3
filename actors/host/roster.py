"""What a host is set up with, and how that changes while it runs.

A change has three steps. New agents are started, but held back from all work, since only that can fail. Everything
is then swapped with no checkpoint in between. What was replaced is let go once the turns that ran at the swap are over.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import trio
from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.agent.services import HostServices
from actors.agent.turn.services import tools_by_name
from actors.core.delivery import channel_id
from actors.core.routing import ids
from actors.core.routing.router import Routing
from actors.core.rules import RichTraits, Rules
from actors.host import checks
from actors.host.directory import AgentDirectory
from actors.host.pausing import let_sends_end, pause
from actors.model.backend import Backend
from actors.model.channel import Channel
from actors.model.errors import StateError
from actors.model.hooks import Hooks
from actors.model.rich_channel import RichChannel
from actors.model.specs import AgentSpec, SessionPolicy
from actors.model.value import Value
from actors.runtime.supervision import report_failure

STARTS_AT_ONCE = 4
LOOK_AT_LEAVING_S = 0.25
LAST_SENDS_WITHIN_S = 10

log = logging.getLogger("trioclaw")


class Setup(Value, frozen=True):
    """All that can be changed, apart from the agents."""

    routing: Routing
    policy: SessionPolicy
    channels: tuple[Channel, ...]
    hooks: tuple[Hooks, ...]
    max_turns: int
    max_waiting: int

    def for_agents(self, specs: Sequence[AgentSpec]) -> "Setup":
        """A lone agent is the default one."""
        if self.routing.default_agent is None and len(specs) == 1:
            return replace(self, routing=replace(self.routing, default_agent=specs[0].id))
        return self

    def channels_by_id(self) -> dict[tuple[str, str], Channel]:
        return {channel_id(channel.name, channel.account): channel for channel in self.channels}


class Roster:
    def __init__(
        self,
        setup: Setup,
        directory: AgentDirectory,
        shared: HostServices,
        state_dir: Path,
        deliver_all: bool,
    ) -> None:
        self.setup = setup
        self.retired = trio.Event()
        """Set once nothing uses what the changes so far have replaced."""
        self.retired.set()
        self._directory, self._agents, self._shared = directory, directory.agents, shared
        self._state_dir = state_dir
        self._other_channels_limit = Channel.max_chars if deliver_all else None
        self._changing = trio.Lock()

    @property
    def listed(self) -> dict[str, AgentSpec]:
        return {name: agent.rules.spec for name, agent in self._agents.items() if agent.listed}

    async def start(self, nursery: trio.Nursery, specs: Sequence[AgentSpec]) -> None:
        self._nursery = nursery
        waiting, errors = iter(specs), list[Exception]()

        async def add_some() -> None:
            try:
                while not errors and (spec := next(waiting, None)) is not None:
                    await self.add(spec, bear_damage=True)
            except (StateError, ValueError) as error:
                errors.append(error)

        async with trio.open_nursery() as adding:
            for _ in range(STARTS_AT_ONCE):
                adding.start_soon(add_some)
        if errors:
            raise errors[0]
        down = [agent for agent in self._agents.values() if agent.down]
        if down and len(down) == len(self._agents):
            raise StateError(down[0].damage)
        for agent in down:
            log.error("The agent %s does not run. %s", agent.id, agent.damage)
        self._shared.all_started.set()

    async def add(self, spec: AgentSpec, *, bear_damage: bool = False, listed: bool = True) -> None:
        checks.check_agent(spec)
        _check_id(spec, self._agents)
        agent = self._agents[spec.id] = Agent(self._rules_for(spec), self._shared, self._state_dir)
        agent.listed = listed
        try:
            if agent.elsewhere is None:
                await self._nursery.start(agent.run, bear_damage)
        except BaseException:
            del self._agents[spec.id]
            raise
        if listed:
            self._directory.announce_added()

    async def remove(self, leaving: Agent) -> None:
        if leaving.elsewhere is None:
            with trio.CancelScope(shield=True):
                await pause([leaving])
                await leaving.stop()
        self._agents.pop(leaving.id, None)

    async def change(self, specs: Sequence[AgentSpec] | None, changes: Mapping[str, object]) -> None:
        """`changes` are fields of `Setup`. No checkpoint follows the swap, so the caller can make its own with it."""
        async with self._changing:
            self._shared.refuse_if_draining()
            setup, wanted = replace(self.setup, **changes), self.listed if specs is None else _by_id(specs)
            default = setup.routing.default_agent
            if "routing" not in changes and default is not None and ids.slug(default) not in wanted:
                setup = replace(setup, routing=replace(setup.routing, default_agent=None))
            setup = setup.for_agents(list(wanted.values()))
            checks.check_host(setup.policy, setup.channels)
            checks.check_room(setup.max_turns, setup.max_waiting)
            held = self._shared.all_started = trio.Event()
            try:
                with trio.CancelScope(shield=True):
                    await self._add_all([spec for spec in wanted.values() if spec.id not in self._agents])
                self._swap(setup, wanted)
            finally:
                held.set()

    async def close_backends(self) -> None:
        await _close(self._backends().values())

    async def _add_all(self, specs: Sequence[AgentSpec]) -> None:
        added: list[Agent] = []
        try:
            for spec in specs:
                await self.add(spec, listed=False)
                added.append(self._agents[spec.id])
        except Exception:
            for agent in added:  # They have begun no work, so there is none to pause.
                if agent.elsewhere is None:
                    await agent.stop()
                del self._agents[agent.id]
            raise

    def _swap(self, setup: Setup, wanted: Mapping[str, AgentSpec]) -> None:
        shared, backends = self._shared, self._backends()
        running = [
            actor.attempt.when_over()
            for current in filter(None, [agent.incarnation for agent in self._agents.values()])
            for actor in current.sessions.actors.values()
            if actor.attempt is not None
        ]
        self.setup, self._directory.routing = setup, setup.routing
        # A channel that is no longer wanted stays for now, to deliver the replies of the running turns.
        shared.channels.update(setup.channels_by_id())
        shared.hooks, shared.max_waiting = setup.hooks, setup.max_waiting
        for name in wanted:  # The first agent has a meaning, so they take the order in which they were given.
            if name in self._agents:
                self._agents[name] = self._agents.pop(name)
        for agent in self._agents.values():
            agent.listed = agent.id in wanted
            agent.follow(self._rules_for(wanted.get(agent.id, agent.rules.spec)))
        shared.slots.resize(setup.max_turns)
        # Those who wait for a model that is down may have been given one that works.
        while shared.probes:
            shared.probes.popitem()[1].dissolve()
        self._directory.announce_added()
        earlier, self.retired = self.retired, trio.Event()
        shared.context.run(
            self._nursery.start_soon, self._retire, [earlier, *running], backends, setup, self.retired
        )

    async def _retire(
        self, users: list[trio.Event], backends: Mapping[int, Backend], setup: Setup, done: trio.Event
    ) -> None:
        async with trio.open_nursery() as nursery:
            for agent in self._agents.values():
                if not agent.listed:
                    nursery.start_soon(self._see_off, agent)
        for over in users:
            await over.wait()
        await let_sends_end(self._agents.values(), LAST_SENDS_WITHIN_S)
        if self.setup is setup:  # Otherwise the later change has turns of its own to wait for.
            self._drop_unwanted_channels()
        in_use = self._backends()
        self._shared.models.keep_only({backend.name for backend in in_use.values()})
        await _close([backend for key, backend in backends.items() if key not in in_use])
        done.set()

    async def _see_off(self, agent: Agent) -> None:
        """Remove an agent once it has done what it can, unless it is wanted again first."""
        was_idle = False
        while True:
            async with self._changing:
                if agent.listed or self._agents.get(agent.id) is not agent:
                    return
                # Two looks, because work that passes through the outbox is in nobody's hands for a moment.
                is_idle = agent.incarnation is None or agent.incarnation.is_idle
                if was_idle and is_idle:
                    await self.remove(agent)
                    return
            was_idle = is_idle
            await trio.sleep(LOOK_AT_LEAVING_S)

    def _drop_unwanted_channels(self) -> None:
        if unwanted := self._shared.channels.keys() - self.setup.channels_by_id().keys():
            for key in unwanted:
                del self._shared.channels[key]
            for agent in self._agents.values():
                agent.follow(self._rules_for(agent.rules.spec))

    def _backends(self) -> dict[int, Backend]:
        specs = [agent.rules.spec for agent in self._agents.values()]
        return {id(backend): backend for spec in specs for backend in spec.all_backends()}

    def _rules_for(self, spec: AgentSpec) -> Rules:
        channels = self._shared.channels
        limits = {name: channel.max_chars for name, channel in channels.items()}
        rich = {
            name: RichTraits(
                channel.reply_to_mode, channel.obeys_reply_tags, channel.preview, channel.sends_files
            )
            for name, channel in channels.items()
            if isinstance(channel, RichChannel)
        }
        return Rules(spec, self.setup.policy, self.setup.routing, limits, self._other_channels_limit, rich)


def _by_id(specs: Sequence[AgentSpec]) -> dict[str, AgentSpec]:
    """Raises `ValueError` for any mistake that would otherwise show only in the middle of the swap."""
    found: dict[str, AgentSpec] = {}
    for spec in specs:
        checks.check_agent(spec)
        _check_id(spec, found)
        tools_by_name(spec.id, spec.fixed_tools)
        found[spec.id] = spec
    return found


def _check_id(spec: AgentSpec, taken: Mapping[str, object]) -> None:
    if not spec.id or spec.id != ids.slug(spec.id) or spec.id in taken:
        raise ValueError(f"The agent id {spec.id!r} must be unique, and 1 to 64 of a-z, 0-9, _ and -.")


async def _close(backends: Iterable[Backend]) -> None:
    for backend in backends:
        try:
            await backend.aclose()
        except Exception as error:  # noqa: BLE001 - the others are still to be closed
            report_failure(f"Closing the backend {backend.name}", error)
