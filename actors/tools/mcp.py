"""The tools of an MCP server. Needs the `mcp` extra, which is imported only when a server is opened."""

import logging
import re
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, Literal

import msgspec
import trio

from actors.model.backend import ToolSchema
from actors.model.errors import StateError
from actors.model.redaction import keep_secret_field
from actors.model.tool import CallContext, Tool, ToolError
from actors.model.value import Value
from actors.runtime.guest import on_trio
from actors.runtime.supervision import leaves
from actors.tools.functions import refuse_unknown

RECONNECT_AFTER_S = 2

log = logging.getLogger("trioclaw")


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


@asynccontextmanager
async def open_mcp(server: McpServer) -> AsyncIterator[list[Tool]]:
    """The server's tools, named `<server>__<tool>`, for as long as the block lasts. A lost server is reconnected.

    A tool that the server marks read-only or idempotent is safe to repeat. Raises `StateError` if the server
    cannot be reached at first.
    """
    try:
        import mcp  # noqa: F401
    except ImportError:
        raise StateError(f'The MCP server {server.name} needs the mcp extra: pip install ".[mcp]"') from None
    for name, value in (*server.env.items(), *server.headers.items()):
        keep_secret_field(name, value)
    link = _Link(server)
    async with trio.open_nursery() as nursery:
        found = await nursery.start(link.run)
        if not isinstance(found, str):
            yield found
        nursery.cancel_scope.cancel()
    if isinstance(found, str):
        raise StateError(f"Cannot reach the MCP server {server.name}: {found}. Check its command or url.")


class _Link:
    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._client: Any = None
        self._lost = trio.Event()

    async def run(self, task_status: trio.TaskStatus[list[Tool] | str]) -> None:
        """Reports the tools, or why there are none."""
        first = True
        while True:
            why = "it did not answer in time"
            try:
                with trio.move_on_after(self._server.connect_s) as connecting:
                    async with AsyncExitStack() as stack:
                        client = await self._connect(stack)
                        tools = await self._list(client) if first else []
                        connecting.deadline, self._client, self._lost = float("inf"), client, trio.Event()
                        if first:
                            first = False
                            task_status.started(tools)
                        await self._lost.wait()
                        why = "it closed the connection"
            except Exception as error:  # noqa: BLE001 - this is the server's supervisor
                cause = next(leaves(error))
                why = str(cause.strerror) if isinstance(cause, OSError) else type(cause).__name__
            self._client = None
            if first:
                task_status.started(why)
                return
            log.warning("Reconnecting to the MCP server %s: %s", self._server.name, why)
            await trio.sleep(RECONNECT_AFTER_S)

    async def _connect(self, stack: AsyncExitStack) -> Any:
        import httpx2
        import mcp
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        transport: Any
        if server.url is None:
            program, *args = server.command
            parameters = mcp.StdioServerParameters(
                command=program, args=args, env=dict(server.env), cwd=server.cwd
            )
            # What the server prints may quote a conversation, so it stays out of our log.
            transport = mcp.stdio_client(parameters, errlog=subprocess.DEVNULL)  # type: ignore[arg-type]
        elif server.transport == "sse":
            transport = sse_client(server.url, dict(server.headers))
        else:
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=server.headers, timeout=None))
            transport = streamable_http_client(server.url, http_client=http)
        return await stack.enter_async_context(mcp.Client(transport))

    async def _list(self, client: Any) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            for remote in page.tools:
                name = re.sub(r"[^A-Za-z0-9_-]", "-", f"{self._server.name}__{remote.name}")[:64]
                name = f"{name[:58]}-{len(tools)}" if name in tools else name
                hints = remote.annotations
                safe = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
                schema = ToolSchema(name, remote.description or "", remote.input_schema)
                tools[name] = Tool(
                    schema, partial(self._call, remote.name, schema), safe, self._server.call_s
                )
            if not (cursor := page.next_cursor):
                return list(tools.values())

    @on_trio
    async def _call(
        self, name: str, schema: ToolSchema, arguments: dict[str, Any], context: CallContext
    ) -> str:
        import mcp

        refuse_unknown(arguments, schema.parameters, foreign=True)

        if (client := self._client) is None:
            raise ToolError(f"The MCP server {self._server.name} is not connected. Try again shortly.")
        try:
            result = await client.call_tool(name, arguments, meta={"trioclaw/callId": context.call_id})
        except mcp.MCPError as error:
            if error.code == mcp.types.CONNECTION_CLOSED and client is self._client:
                self._lost.set()
            raise ToolError(f"The MCP server {self._server.name} failed: {error}") from None
        parts = [
            getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in result.content
        ]
        text = "\n".join(parts) or msgspec.json.encode(result.structured_content).decode()
        if result.is_error:
            raise ToolError(text)
        return text
