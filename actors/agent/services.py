"""What an Agent is handed by its Host, and a Session by its Agent."""

import contextvars
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import trio

from actors.agent.directory import Directory
from actors.agent.hub import Hub
from actors.agent.model_health import ModelHealth
from actors.agent.probing import ProbeQueue, Probing
from actors.agent.turn.preview import OfferText
from actors.agent.turn.services import TurnServices
from actors.backends.price_library import PriceLibrary
from actors.core.deadlock import WaitGraph
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.channel import Channel
from actors.model.cluster import Cluster
from actors.model.dates import WallClock
from actors.model.errors import Unavailable
from actors.model.hooks import Hooks
from actors.model.session import SessionRow
from actors.model.tool import StateOwner
from actors.runtime.admission_queue import AdmissionQueue
from actors.runtime.gauge import Gauge
from actors.runtime.slots import SlotPool
from actors.runtime.start_throttle import StartThrottle
from actors.runtime.threads import Executor
from actors.store.connections import ConnectionLimit
from actors.store.store import Store


@dataclass
class HostServices:
    """What a Host hands each Agent. The Agent passes on to each child only what that child uses."""

    directory: Directory
    tool_host: StateOwner
    """The `Host`, for `ToolContext.host` alone."""
    clock: WallClock
    writing: Executor
    reading: Executor
    slots: SlotPool
    channels: dict[tuple[str, str], Channel]
    """It is changed in place, so that those who hold it find the channels of today."""
    max_waiting: int
    admission_queue: AdmissionQueue
    start_throttle: StartThrottle
    cluster: Cluster | None
    deps: Any
    hooks: tuple[Hooks, ...]
    inline: bool
    """Whether nothing may run in a thread, because time is virtual."""
    price_library: PriceLibrary
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """That in which the host was opened. Each task starts in a copy, so that none sees a caller's variables."""
    connections: ConnectionLimit = field(default_factory=ConnectionLimit)
    hub: Hub = field(default_factory=Hub)
    quarantine: SlotPool = field(default_factory=lambda: SlotPool(1))
    """Turns that keep crashing run one at a time."""
    wait_graph: WaitGraph = field(default_factory=WaitGraph)
    models: ModelHealth = field(default_factory=ModelHealth)
    probes: defaultdict[tuple[int, ...], ProbeQueue] = field(default_factory=lambda: defaultdict(ProbeQueue))
    """A queue for each model with its fallbacks, by the identities of those backends."""
    incognito_threads: dict[Address, trio.Event] = field(default_factory=dict)
    """An event for each incognito thread, which is set as the thread ends."""
    all_started: trio.Event = field(default_factory=trio.Event)
    """Set once the host has started its first agents. Until then, one that is missing may only be late.

    A change of the host puts a new one here, which holds back the agents that it adds.
    """
    turns_running: Gauge = field(default_factory=Gauge)
    sessions_live: Gauge = field(default_factory=Gauge)
    draining: bool = False
    """Set once the host takes no more input and begins no more turns."""
    closing: bool = False
    """Set once the host also begins no more sends to chats."""

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable("The gateway is shutting down. Send it again after the restart.")


@dataclass(kw_only=True)
class SessionServices:
    """What a Session works with. `rules` and `turn` are replaced when the host is reconfigured."""

    rules: Rules
    clock: WallClock
    hub: Hub
    store_for: Callable[[str], Store]
    slots: SlotPool
    subagent_slots: SlotPool
    quarantine: SlotPool
    start_throttle: StartThrottle
    probes_for: Callable[[SessionRow], ProbeQueue]
    probing: Probing
    is_draining: Callable[[], bool]
    offer_preview: OfferText
    turn: TurnServices
    turn_of: Callable[[str | None], TurnServices]
    """The same for the agent that a conversation was handed to. Raises `NotFound` if the host no longer has it."""
