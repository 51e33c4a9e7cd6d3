"""What a Session and its Turn are handed by their Host and their Agent."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from actors.backends.health import ModelHealth
from actors.cluster import Cluster
from actors.delivery.channel import Channel
from actors.errors import Unavailable
from actors.messages import Address, SessionRow
from actors.runtime.clock import WallClock
from actors.runtime.hub import Hub
from actors.runtime.probes import ProbeQueue
from actors.runtime.slots import Gate
from actors.runtime.starter import Starter
from actors.runtime.threads import Executor
from actors.runtime.turnstile import Turnstile
from actors.runtime.waits import Waits
from actors.session.rules import Rules
from actors.store.connections import Connections
from actors.store.store import Store
from actors.tools.base import Tool
from actors.turn.prompt import Workspace
from actors.turn.recall import Recall

if TYPE_CHECKING:
    from actors.host import Host


@dataclass
class HostServices:
    host: "Host"
    clock: WallClock
    writing: Executor
    reading: Executor
    slots: Gate
    channels: Mapping[tuple[str, str], Channel]
    max_waiting: int
    turnstile: Turnstile
    starter: Starter
    cluster: Cluster | None
    connections: Connections = field(default_factory=Connections)
    hub: Hub = field(default_factory=Hub)
    suspects: Gate = field(default_factory=lambda: Gate(1))
    waits: Waits = field(default_factory=Waits)
    models: ModelHealth = field(default_factory=ModelHealth)
    probes: defaultdict[tuple[int, ...], ProbeQueue] = field(default_factory=lambda: defaultdict(ProbeQueue))
    """By the identities of a model and its fallbacks."""
    agent_added: trio.Event = field(default_factory=trio.Event)
    """It is set, and replaced, each time."""
    incognito_threads: dict[Address, trio.Event] = field(default_factory=dict)
    """Each event is set as its thread ends."""
    all_started: trio.Event = field(default_factory=trio.Event)
    """Until then, an agent that is not there yet must not be taken for one that is gone."""
    draining: bool = False
    """No input is taken and no turn begins."""
    closing: bool = False
    """No send begins either."""
    turns_running: int = 0
    sessions_live: int = 0

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable("The gateway is shutting down. Send it again after the restart.")


@dataclass(frozen=True)
class AgentServices:
    shared: HostServices
    rules: Rules
    tools: Mapping[str, Tool]
    workspace: Workspace
    recall: Recall
    subagent_slots: Gate
    store_for: Callable[[str], Store]
    tokens_today: Callable[[], int]

    def probes_for(self, row: SessionRow) -> ProbeQueue:
        return self.shared.probes[tuple(map(id, self.rules.spec.backends_for(row)))]
