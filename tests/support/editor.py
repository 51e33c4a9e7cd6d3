"""An editor made of the Agent Client Protocol's official library. That needs asyncio, so it runs in a thread."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager

import acp
import trio
from acp import schema

from gateway.acp.agent import Options, serve
from gateway.acp.editor import Editor
from gateway.tasks import background
from tests.support.process import PATIENCE_S, until


class Ide:
    def __init__(self, loop):
        self.loop, self.connection = loop, None
        self.updates, self.questions, self.withdrawn = [], [], []
        self.choice = None
        """The option that it picks, or "cancelled", or "error". Until there is one, a question stays open."""

    def observe(self, event):
        """The library only logs a notification that it cannot read, and mends some. So each is also kept as sent."""
        if event.message.get("method") == "session/update":
            self.updates.append(event.message["params"])

    async def session_update(self, session_id, update, **_):
        pass

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append((tool_call, [option.kind for option in options]))
        try:
            while self.choice is None:
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.withdrawn.append(tool_call)
            raise
        if self.choice == "error":
            raise acp.RequestError.method_not_found("session/request_permission")
        if self.choice == "cancelled":
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=self.choice)
        return schema.RequestPermissionResponse(outcome=outcome)

    def start(self, method, **params):
        return asyncio.run_coroutine_threadsafe(getattr(self.connection, method)(**params), self.loop)

    async def call(self, method, **params):
        return await result(self.start(method, **params))

    async def new(self, **more):
        return (await self.call("new_session", **{"cwd": "/src", "mcp_servers": []} | more)).session_id

    async def load(self, session):
        await self.call("load_session", session_id=session, cwd="/src", mcp_servers=[])

    def send(self, session, *blocks):
        prompt = [
            schema.TextContentBlock(type="text", text=one) if isinstance(one, str) else one for one in blocks
        ]
        return self.start("prompt", session_id=session, prompt=prompt)

    async def ask(self, session, *blocks):
        """The text that came during the prompt, which must end well."""
        self.updates.clear()
        assert (await result(self.send(session, *blocks))).stop_reason == "end_turn"
        return self.text()

    def of(self, *kinds):
        found = []
        for sent in list(self.updates):
            read = schema.SessionNotification.model_validate(sent)
            assert read.model_dump(mode="json", by_alias=True, exclude_unset=True) == sent
            if read.update.session_update in kinds:
                found.append(read.update)
        return found

    def text(self, kind="agent_message_chunk"):
        return "".join(one.content.text for one in self.of(kind) if one.content.type == "text")


async def result(future):
    await until(future.done)
    return future.result()


@asynccontextmanager
async def connected(ours):
    """An initialised editor on this socket."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    ide = Ide(loop)

    async def connect():
        reader, writer = await asyncio.open_connection(sock=ours, limit=1 << 26)
        ide.connection = acp.connect_to_agent(ide, writer, reader, observers=[ide.observe])
        return writer

    async def close():
        await ide.connection.close()
        writer.close()
        await asyncio.sleep(0)

    writer = await result(asyncio.run_coroutine_threadsafe(connect(), loop))
    try:
        ide.hello = await ide.call("initialize", protocol_version=acp.PROTOCOL_VERSION)
        yield ide
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result(PATIENCE_S)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@asynccontextmanager
async def editing(state, token=None, **options):
    """An editor, with the bridge in this process."""
    ours, theirs = socket.socketpair()
    async with trio.SocketStream(trio.socket.from_stdlib_socket(theirs)) as stream, background() as nursery:
        nursery.start_soon(
            serve, Editor(stream, stream), state, token, Options(**{"tell_cwd": False} | options)
        )
        async with connected(ours) as ide:
            yield ide
            ide.of()
            nursery.cancel_scope.cancel()
