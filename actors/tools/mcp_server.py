"""Where an MCP server is."""

from collections.abc import Mapping, Sequence
from typing import Literal

from actors.model.value import Value


class McpServer(Value, frozen=True, kw_only=True):
    """A program that speaks MCP on its standard streams (`command`), or a server at `url`."""

    name: str
    command: Sequence[str] = ()
    env: Mapping[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    transport: Literal["streamable-http", "sse"] = "streamable-http"
    headers: Mapping[str, str] = {}
    connect_s: float = 30
    call_s: float | None = None
