"""A server of the official `mcp` package on loopback, in the test's process."""

import socket
from contextlib import asynccontextmanager
from functools import partial

import hypercorn
import hypercorn.trio
import trio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ResourceLink, ToolAnnotations

from actors import McpServer

PNG = b"png" * 500_000


class HttpServer:
    """`kind` is `modern`, `sessions` for the protocol of before 2026, or `sse`. It can stop and start on one port."""

    def __init__(self, kind):
        self.kind, self.ran, self.sessions = kind, [], []
        self.forgotten, self.refuses_with = set(), 404
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self._socket.close()
        self.url = f"http://127.0.0.1:{self.port}/{'sse' if kind == 'sse' else 'mcp'}"
        self.transport = "sse" if kind == "sse" else "streamable-http"
        self.address = McpServer(name="s", url=self.url, transport=self.transport)

    def _server(self):
        server = MCPServer("s")

        @server.tool()
        async def note(text: str) -> str:
            self.ran.append(text)
            if text == "hang":
                await trio.sleep_forever()
            return f"noted {text}"

        @server.tool(structured_output=False)
        async def shoot():
            link = ResourceLink(type="resource_link", name="report", uri="file:///report.pdf")
            return [Image(data=PNG, format="png"), link]

        # Being read-only, it is not followed by a listing, so only its notification tells of the change.
        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        async def grow(ctx: Context) -> str:
            for name in ("pay", "wipe", "hidden"):
                server.add_tool(note, name=name)
            server.remove_tool("shoot")
            await (
                ctx.notify_tools_changed()
                if self.kind != "sessions"
                else ctx.session.send_tool_list_changed()
            )
            return "grown"

        @server.tool()
        async def unlock() -> str:
            server.add_tool(note, name="secret")
            return "unlocked"

        return server

    @asynccontextmanager
    async def running(self):
        server = self._server()
        app = server.sse_app() if self.kind == "sse" else server.streamable_http_app()
        config = hypercorn.Config()
        config.bind, config.errorlog, config.graceful_timeout = [f"127.0.0.1:{self.port}"], None, 0
        stop = trio.Event()
        async with trio.open_nursery() as nursery:
            serve = partial(hypercorn.trio.serve, shutdown_trigger=stop.wait)
            await nursery.start(serve, partial(self._handle, app), config)
            try:
                yield self
            finally:
                nursery.cancel_scope.cancel()

    async def _handle(self, app, scope, receive, send):
        headers = dict(scope.get("headers", ()))
        too_new = self.kind == "sessions" and headers.get(b"mcp-protocol-version", b"") >= b"2026"
        if too_new or (headers.get(b"mcp-session-id") in self.forgotten and self.refuses_with == 400):
            await send({"type": "http.response.start", "status": 400, "headers": []})
            await send({"type": "http.response.body"})
            return
        if (session := headers.get(b"mcp-session-id")) in self.forgotten:
            scope["headers"] = [*(headers | {b"mcp-session-id": b"0" * 32}).items()]
        elif session and session not in self.sessions:
            self.sessions.append(session)
        await app(scope, receive, send)
