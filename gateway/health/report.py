"""The report's shape on the wire. Every field is always there, and dates are Unix milliseconds.

It holds no conversation text and no secret, and nothing of incognito sessions.
"""

from typing import Literal

import msgspec

from gateway.state import Reload

Unready = Literal["draining", "disk-full", "store", "cluster"]
ChannelState = Literal["connected", "connecting", "disconnected", "blocked", "not-sending", "off"]
Kind = Literal[
    "input", "node", "agent", "channel", "model", "mcp", "config", "waiting", "dead-letters", "set-aside"
]


class Row(msgspec.Struct, frozen=True, rename="camel"):
    """Where a row has `node`, it is the address of the cluster's node that it is about, and None with no cluster."""


class Problem(Row, frozen=True):
    """An `error` is something that does not work now. A `warning` is worth a look."""

    level: Literal["error", "warning"]
    kind: Kind
    subject: str
    message: str
    node: str | None = None


class Channel(Row, frozen=True):
    channel: str
    account_id: str
    state: ChannelState
    problem: str | None = None
    since: int | None = None
    last_inbound_at: int | None = None
    node: str | None = None


class Model(Row, frozen=True):
    """`status`, `code` and `failed_at` describe its last call, if that failed."""

    provider: str
    model: str
    state: Literal["ok", "failing", "unknown"]
    status: int | None = None
    code: str | None = None
    failed_at: int | None = None
    node: str | None = None


class McpServer(Row, frozen=True):
    name: str
    state: Literal["connected", "disconnected"]
    problem: str | None = None
    node: str | None = None


class Stuck(Row, frozen=True):
    channel: str
    account_id: str
    count: int
    since: int
    error: str


class Agent(Row, frozen=True):
    """The counts are 0 if its store cannot be read."""

    id: str
    state: Literal["ok", "damaged", "unavailable"]
    problem: str | None = None
    open_inputs: int = 0
    oldest_input_at: int | None = None
    pending_replies: int = 0
    oldest_reply_at: int | None = None
    dead_letters: int = 0
    set_aside_rows: int = 0
    stuck_replies: list[Stuck] = []
    node: str | None = None


class Node(Row, frozen=True):
    address: str | None
    answers: bool = True
    unready: Unready | None = None
    reload: Reload | None = None


class Part(Row, frozen=True):
    """What one process knows of itself. The nodes of a cluster send it to each other."""

    node: Node
    agents: list[Agent] = []
    models: list[Model] = []
    mcp_servers: list[McpServer] = []


class Report(Row, frozen=True):
    """`nodes` begins with the process that has answered, which is the only one unless it is in a cluster."""

    ts: int
    state: Literal["ok", "degraded", "unready"]
    problems: list[Problem]
    channels: list[Channel]
    models: list[Model]
    mcp_servers: list[McpServer]
    agents: list[Agent]
    nodes: list[Node]
