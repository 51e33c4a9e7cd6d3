"""One connection to an MCP server, through the official SDK. Importing this needs the `mcp` extra.

The SDK does not say when an idle connection has closed, nor whether a request that failed had reached the server. So
the stream of messages and the HTTP client that it is given are watched here.
"""

import math
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self

import httpx2
import mcp
import msgspec
import trio
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from actors.runtime.gauge import Gauge
from actors.tools.mcp_server import McpServer

CALL_ID = "trioclaw/callId"
EVENT_MAX_BYTES = 32 << 20
"""The SDK's own limit is 1 MiB, which a screenshot passes."""
PAGES_MAX = 100
LISTEN_AGAIN_S = 1
CALLS_END_WITHIN_S = 2


class NotSent(Exception):
    """The server certainly did not run the call."""


class Cut(Exception):
    """The connection ended during the call, which may have run."""


class Connection:
    """`news` is set when the tools may have changed or the connection may be lost. Listing them shows which."""

    def __init__(self, server: McpServer) -> None:
        self.news, self.lost = trio.Event(), ""
        self.until_lost = trio.CancelScope()
        self.calls = Gauge()
        self._server = server
        self._client: Any = None
        self._scopes: set[trio.CancelScope] = set()
        self._reached: dict[str, bool | None] = {}
        """By the id of each open call: False once it was turned away, unless it has also been taken."""

    def lose(self, why: str) -> None:
        self.lost = self.lost or why
        self.until_lost.cancel()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with mcp.Client(self._transport(), message_handler=self._hear, cache=None) as self._client:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._listen)
                    yield
                    # Other calls may be about to learn that they were turned away too, and so can be repeated.
                    with trio.move_on_after(CALLS_END_WITHIN_S):
                        await self.calls.wait_until_at_most(0)
                    nursery.cancel_scope.cancel()
            finally:
                self.lose("it closed the connection")
                for scope in self._scopes:
                    scope.cancel()

    async def list_tools(self) -> list[mcp.types.Tool]:
        tools, cursor = list[mcp.types.Tool](), None
        for _ in range(PAGES_MAX):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        return tools

    async def call(self, name: str, arguments: dict[str, Any], call_id: str) -> mcp.types.CallToolResult:
        """Raises `NotSent`, `Cut`, or the server's own `MCPError`."""
        scope = trio.CancelScope()
        self._scopes.add(scope)
        self._reached[call_id] = None
        self.calls.increment()
        try:
            with scope:
                result: mcp.types.CallToolResult = await self._client.call_tool(
                    name, arguments, meta={CALL_ID: call_id}
                )
                return result
        except mcp.MCPError as error:
            self.news.set()  # Some servers answer a session that they have forgotten with an error of their own.
            if self._reached[call_id] is not False and error.code != mcp.types.CONNECTION_CLOSED:
                raise
        finally:
            self.calls.decrement()
            self._scopes.discard(scope)
            reached = self._reached.pop(call_id)
        raise NotSent if reached is False else Cut

    async def _hear(self, message: object) -> None:
        if isinstance(message, mcp.types.ToolListChangedNotification):
            self.news.set()

    async def _listen(self) -> None:
        """Since the protocol of 2026, a server tells of changes only while it is asked to."""
        tools = self._client.server_capabilities.tools
        with suppress(ListenNotSupportedError, mcp.MCPError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost):
                    async with self._client.listen(tools_list_changed=True) as changes:
                        if not changes.honored.tools_list_changed:
                            return
                        self.news.set()  # They may have changed before it began.
                        async for _ in changes:
                            self.news.set()
                self.news.set()
                await trio.sleep(LISTEN_AGAIN_S)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[tuple[Any, Any]]:
        server = self._server
        transport: Any
        async with AsyncExitStack() as stack:
            if server.url is None:
                program, *args = server.command
                parameters = mcp.StdioServerParameters(
                    command=program, args=args, env=dict(server.env), cwd=server.cwd
                )
                # What the server prints may quote a conversation, so it stays out of our log.
                transport = mcp.stdio_client(parameters, errlog=subprocess.DEVNULL)  # type: ignore[arg-type]
            elif server.transport == "sse":
                transport = sse_client(
                    server.url,
                    httpx_client_factory=lambda *args, **kwargs: _Http(self, server),
                    max_sse_event_size=EVENT_MAX_BYTES,
                )
            else:
                transport = streamable_http_client(
                    server.url,
                    http_client=await stack.enter_async_context(_Http(self, server)),
                    max_sse_event_size=EVENT_MAX_BYTES,
                    keep_open_on_network_error=True,
                )
            incoming, outgoing = await stack.enter_async_context(transport)
            yield _Incoming(self, incoming), outgoing

    def note(self, request: httpx2.Request, status: int | None, *, connected: bool = True) -> None:
        """Hear how an HTTP request has fared. `status` is None if it had no answer."""
        # Many servers answer a session that they do not know with a 400, where the protocol asks for a 404.
        forgotten = status in (400, 404) and "mcp-session-id" in request.headers
        turned_away, failed = forgotten or status == 404 or not connected, status is None or status >= 400
        if request.method == "POST":
            call_id = _call_id_of(request) if self._reached else None
            if call_id in self._reached and not (status and 300 <= status < 400):
                self._reached[call_id] = self._reached[call_id] or not turned_away
            if forgotten:
                self.lose("it has ended the session")
            elif not connected:
                self.lose("it takes no connection")
            elif failed and self._server.transport == "sse":  # The SDK sends nothing more after that.
                self.lose("it has refused a message")
        elif request.method == "GET" and failed and status != 405:
            self.news.set()  # A server that has no stream for notifications may say so with a 404, too.


class _Meta(msgspec.Struct):
    meta: Mapping[str, Any] = msgspec.field(name="_meta", default={})


class _Request(msgspec.Struct):
    params: _Meta | None = None


def _call_id_of(request: httpx2.Request) -> Any:
    with suppress(msgspec.DecodeError, httpx2.RequestNotRead):
        params = msgspec.json.decode(request.content, type=_Request).params
        return params.meta.get(CALL_ID) if params else None
    return None


class _Http(httpx2.AsyncClient):
    """It has no limit on reading, since a stream may be idle for days."""

    def __init__(self, connection: Connection, server: McpServer) -> None:
        connect_s = server.connect_s if math.isfinite(server.connect_s) else None
        super().__init__(headers=server.headers, timeout=httpx2.Timeout(None, connect=connect_s))
        self._connection = connection

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except httpx2.TransportError as error:
            connected = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            self._connection.note(request, None, connected=connected)
            raise
        self._connection.note(request, response.status_code)
        return response


class _Incoming:
    """The SDK's stream of the server's messages. Its end means that the process has exited, or the stream closed."""

    def __init__(self, connection: Connection, stream: Any) -> None:
        self._connection, self._stream = connection, stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._stream)

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> None:
        self._connection.lose("it closed the connection")
        await self._stream.__aexit__(*error)
