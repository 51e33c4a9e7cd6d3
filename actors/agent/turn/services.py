"""What a Turn is handed by its Agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from actors.agent.directory import Directory
from actors.agent.model_health import ModelHealth
from actors.agent.turn.prompt import Workspace
from actors.agent.turn.recall import Recall
from actors.core.deadlock import WaitGraph
from actors.core.rules import Rules
from actors.model.dates import WallClock
from actors.model.tool import StateOwner, Tool
from actors.runtime.gauge import Gauge


@dataclass(frozen=True, kw_only=True)
class TurnServices:
    """What a Turn works with."""

    rules: Rules
    clock: WallClock
    tools: Mapping[str, Tool]
    workspace: Workspace
    recall: Recall
    models: ModelHealth
    wait_graph: WaitGraph
    directory: Directory
    tool_host: StateOwner
    turns_running: Gauge
    tokens_today: Callable[[], int]
