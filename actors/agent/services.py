"""What a Session and its Turn are handed by their Host and their Agent."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from actors.agent.hub import Hub
from actors.agent.model_health import ModelHealth
from actors.agent.turn.prompt import Workspace
from actors.agent.turn.recall import Recall
from actors.core.deadlock import WaitGraph
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.channel import Channel
from actors.model.cluster import Cluster
from actors.model.dates import WallClock
from actors.model.errors import Unavailable
from actors.model.session import SessionRow
from actors.model.tool import Tool
from actors.runtime.admission_queue import AdmissionQueue
from actors.runtime.probes import ProbeQueue
from actors.runtime.slots import SlotPool
from actors.runtime.start_throttle import StartThrottle
from actors.runtime.threads import Executor
from actors.store.connections import ConnectionLimit
from actors.store.store import Store

if TYPE_CHECKING:
    from actors.host.host import Host


@dataclass
class HostServices:
    host: "Host"
    clock: WallClock
    writing: Executor
    reading: Executor
    slots: SlotPool
    channels: Mapping[tuple[str, str], Channel]
    max_waiting: int
    admission_queue: AdmissionQueue
    start_throttle: StartThrottle
    cluster: Cluster | None
    connections: ConnectionLimit = field(default_factory=ConnectionLimit)
    hub: Hub = field(default_factory=Hub)
    suspects: SlotPool = field(default_factory=lambda: SlotPool(1))
    waits: WaitGraph = field(default_factory=WaitGraph)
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
    subagent_slots: SlotPool
    store_for: Callable[[str], Store]
    tokens_today: Callable[[], int]

    def probes_for(self, row: SessionRow) -> ProbeQueue:
        return self.shared.probes[tuple(map(id, self.rules.spec.backends_for(row)))]
