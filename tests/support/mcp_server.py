import os

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("calc")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def die() -> str:
    os._exit(1)


if path := os.environ.get("PID_FILE"):
    with open(path, "a") as file:
        print(os.getpid(), file=file)
server.run()
