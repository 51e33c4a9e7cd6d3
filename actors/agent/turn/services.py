"""What a Turn is handed by its Agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from actors.agent.directory import Directory
from actors.agent.hub import Hub
from actors.agent.model_health import ModelHealth
from actors.agent.spending import Ledger
from actors.agent.turn.prompt import Workspace
from actors.agent.turn.recall import Recall
from actors.backends.price_library import PriceLibrary
from actors.core.deadlock import WaitGraph
from actors.core.rules import Rules
from actors.model.channel import Channel
from actors.model.dates import WallClock
from actors.model.hooks import Hooks
from actors.model.tool import StateOwner, Tool, ToolLike
from actors.runtime.gauge import Gauge
from actors.store.store import Store
from actors.tools.functions import as_tool


def tools_by_name(agent: str, tools: Sequence[ToolLike]) -> dict[str, Tool]:
    """Raises `ValueError`."""
    found = {made.schema.name: made for made in map(as_tool, tools)}
    if len(found) < len(tools):
        raise ValueError(f"Two tools of the agent {agent} have one name. Rename one with tool(name=...).")
    return found


@dataclass(frozen=True, kw_only=True)
class TurnServices:
    """What a Turn works with."""

    rules: Rules
    clock: WallClock
    tools: Mapping[str, Tool]
    """Empty if the agent chooses its tools for each turn."""
    deps: Any
    hooks: Sequence[Hooks]
    inline: bool
    hub: Hub
    store_for: Callable[[str], Store]
    workspace: Workspace
    recall: Recall
    models: ModelHealth
    wait_graph: WaitGraph
    directory: Directory
    tool_host: StateOwner
    turns_running: Gauge
    ledger: Ledger
    price_library: PriceLibrary
    channels: Mapping[tuple[str, str], Channel]
    unpriced: set[str] = field(default_factory=set)
    """The models whose unknown price the log has been told of."""
