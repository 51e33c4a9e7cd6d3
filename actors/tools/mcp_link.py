"""An MCP server's supervisor: it keeps a connection, and the list of the server's tools up to date."""

import base64
import binascii
import logging
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import mcp
import msgspec
import trio

from actors.model.backend import ToolSchema
from actors.model.text import safe_text
from actors.model.tool import CallContext, Tool, ToolError
from actors.model.transcript import Image, ToolResult
from actors.runtime.guest import on_trio
from actors.runtime.supervision import leaves
from actors.tools.functions import refuse_unknown
from actors.tools.mcp_connection import Connection, Cut, NotSent
from actors.tools.mcp_server import McpServer

BACKOFF_S = (0.25, 1, 2, 2, 2, *[5] * 12, 30)
"""The pause after each try in a row that gave no lasting connection. The last one repeats."""
LASTING_S = 10
LIST_EVERY_S = 60
"""This finds a connection that has died in silence, and a change that the server did not tell of."""
LIST_GAP_S = 0.02
LIST_AFTER_CALL_S = 1

log = logging.getLogger("trioclaw")


class Link:
    def __init__(self, server: McpServer, on_status: Callable[[str], object]) -> None:
        self.tools: list[Tool] = []
        """Changed in place. It keeps the last tools that were listed while the server is away."""
        self._server, self._on_status = server, on_status
        self._connection: Connection | None = None
        self._listed: list[mcp.types.Tool] = []
        self._problem = ""
        self._wanted, self._tried, self._next_list = trio.Event(), trio.Event(), trio.Event()

    async def first_try(self) -> str:
        """Why the server could not be reached, or nothing if it was."""
        await self._tried.wait()
        return self._problem

    async def run(self) -> None:
        failures = 0
        while True:
            began, connection = trio.current_time(), Connection(self._server)
            why = await self._serve(connection)
            if self._connection is connection:
                log.warning("Reconnecting to the MCP server %s: %s", self._server.name, why)
                self._on_status(why or "the connection was lost")
                failures = 0 if trio.current_time() - began > LASTING_S else failures
            else:
                self._end_try(why)
            with trio.move_on_after(BACKOFF_S[min(failures, len(BACKOFF_S) - 1)]):
                await self._wanted.wait()
            failures += 1

    async def _serve(self, connection: Connection) -> str:
        """Connect, and follow the server until it is lost. Returns why."""
        try:
            with trio.move_on_after(self._server.connect_s) as connecting:
                async with connection.opened():
                    self._take(await connection.list_tools())
                    connecting.deadline, self._connection = math.inf, connection
                    if self._problem:
                        log.info("The MCP server %s can be reached now", self._server.name)
                    self._end_try("")
                    with connection.until_lost:
                        await self._follow(connection)
                return connection.lost
        except Exception as error:  # noqa: BLE001 - this is the server's supervisor
            cause = next(leaves(error))
            if isinstance(cause, OSError):
                return str(cause.strerror)
            return type(cause.__cause__ or cause).__name__
        return "it did not answer in time"

    async def _follow(self, connection: Connection) -> None:
        while True:
            with trio.move_on_after(LIST_EVERY_S):
                await connection.news.wait()
            connection.news, problem = trio.Event(), "it did not answer in time"
            listed, self._next_list = self._next_list, trio.Event()
            with trio.move_on_after(self._server.connect_s):
                try:
                    self._take(await connection.list_tools())
                    problem = ""
                except mcp.MCPError:
                    problem = "it did not list its tools"
            listed.set()
            # A server that is busy with a call may not answer anything else, and closing would cut that call off.
            if problem and not connection.calls.value:
                connection.lose(problem)
            await trio.sleep(LIST_GAP_S)

    def _end_try(self, problem: str) -> None:
        self._problem = problem
        self._on_status(problem)
        self._tried.set()
        self._wanted, self._tried = trio.Event(), trio.Event()

    def _take(self, listed: list[mcp.types.Tool]) -> None:
        if listed == self._listed:
            return
        tools: dict[str, Tool] = {}
        for remote in listed:
            name = re.sub(r"[^A-Za-z0-9_-]", "-", f"{self._server.name}__{remote.name}")[:64]
            name = f"{name[:58]}-{len(tools)}" if name in tools else name
            hints = remote.annotations
            safe = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
            schema = ToolSchema(name, remote.description or "", remote.input_schema)
            tools[name] = Tool(schema, partial(self._call, remote, schema), safe, self._server.call_s)
        self._listed, self.tools[:] = listed, tools.values()

    async def _connected(self) -> Connection:
        """A call does not wait out the pause between tries: it has one made at once."""
        if self._connection is None or self._connection.lost:
            self._wanted.set()
            await self._tried.wait()
        if self._connection is None or self._connection.lost:
            raise NotSent
        return self._connection

    @on_trio
    async def _call(
        self, remote: mcp.types.Tool, schema: ToolSchema, arguments: dict[str, Any], context: CallContext
    ) -> str | ToolResult:
        refuse_unknown(arguments, schema.parameters, foreign=True)
        server = f"The MCP server {self._server.name}"
        try:
            connection = await self._connected()
            try:
                result = await connection.call(remote.name, arguments, context.call_id)
            except NotSent:
                connection = await self._connected()
                result = await connection.call(remote.name, arguments, context.call_id)
        except NotSent:
            raise ToolError(
                f"{server} is away or did not take the call, so it was not run. Try again shortly."
            ) from None
        except Cut:
            raise ToolError(
                f"{server} failed: the connection closed during the call, which may have taken effect."
            ) from None
        except mcp.MCPError as error:
            raise ToolError(f"{server} failed: {error}") from None
        if not (remote.annotations and remote.annotations.read_only_hint):
            await self._list_again(connection)
        return _content(result)

    async def _list_again(self, connection: Connection) -> None:
        """A call may change the tools. Word of that can trail its result, and some servers send none."""
        connection.news.set()
        if not connection.calls.value and not connection.lost:
            # The call has taken effect, so this wait must not make it time out.
            left_s = trio.current_effective_deadline() - trio.current_time()
            with trio.move_on_after(max(0, min(LIST_AFTER_CALL_S, left_s / 2))):
                await self._next_list.wait()

    def close(self) -> None:
        """Fail the calls that wait for a connection, and all later ones."""
        self._tried.set()


def _content(result: mcp.types.CallToolResult) -> str | ToolResult:
    lines, images = [], []
    for part in result.content:
        inner = part.resource if isinstance(part, mcp.types.EmbeddedResource) else part
        if isinstance(inner, mcp.types.TextContent | mcp.types.TextResourceContents):
            lines.append(inner.text)
        elif isinstance(inner, mcp.types.ResourceLink):
            about = "; ".join(filter(None, [inner.title or inner.name, inner.mime_type, inner.description]))
            lines.append(f"[resource_link {inner.uri} ({about})]")
        else:
            lines.append(f"[{part.type} {inner.uri}]" if hasattr(inner, "uri") else f"[{part.type}]")
            images += _images_in(inner)
    text = "\n".join(lines) or msgspec.json.encode(result.structured_content).decode()
    if result.is_error:
        raise ToolError(text)
    return ToolResult(safe_text(text), tuple(images)) if images else text


def _images_in(part: object) -> list[Image]:
    if isinstance(part, mcp.types.ImageContent | mcp.types.BlobResourceContents):
        media_type = (part.mime_type or "").lower()
        with suppress(binascii.Error, ValueError):
            if media_type.startswith("image/"):
                data = part.data if isinstance(part, mcp.types.ImageContent) else part.blob
                return [Image(safe_text(media_type), base64.b64decode(data))]
    return []
