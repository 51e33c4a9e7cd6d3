"""The tools of an MCP server. Needs the `mcp` extra, which is imported only when a server is opened."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

from actors.model.errors import StateError
from actors.model.redaction import keep_secret_field
from actors.model.tool import Tool
from actors.tools.mcp_server import McpServer

log = logging.getLogger("trioclaw")


@asynccontextmanager
async def open_mcp(
    server: McpServer, *, required: bool = True, on_status: Callable[[str], object] | None = None
) -> AsyncIterator[list[Tool]]:
    """The server's tools, named `<server>__<tool>`, for as long as the block lasts. A lost server is reconnected.

    The list is kept up to date in place, so an agent with `tools=lambda ctx: tools` follows the server's changes.
    A tool that the server marks read-only or idempotent is safe to repeat. Raises `StateError` if the server
    cannot be reached at first, unless it is not `required`: the list is then empty until it can.

    `on_status` is called with the reason whenever the server is lost or cannot be reached, and with an empty text
    whenever it connects. It must not block or raise.
    """
    try:
        import mcp  # noqa: F401
    except ImportError:
        cure = "Run: pip install 'trioclaw[mcp]'"
        raise StateError(f"The MCP server {server.name} needs the mcp extra. {cure}") from None
    from actors.tools.mcp_link import Link

    for name, value in (*server.env.items(), *server.headers.items()):
        keep_secret_field(name, value)
    link = Link(server, on_status or (lambda _: None))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(link.run)
        why = await link.first_try()
        problem = f"Cannot reach the MCP server {server.name}: {why}. Check its command or url."
        try:
            if why and not required:
                log.warning("%s Its tools will join once it can be reached.", problem)
            if not (why and required):
                yield link.tools
        finally:
            link.close()
        nursery.cancel_scope.cancel()
    if why and required:
        raise StateError(problem)
