"""A gateway inside the test's process, on a real port."""

import json
from contextlib import asynccontextmanager

import msgspec
import trio
from trio_websocket import open_websocket_url

from actors import Backend, setting_names
from actors.backends.http import HttpClient
from gateway.channels.catalog import make_adapters
from gateway.config.agents import agent_specs
from gateway.config.names import SETTING_NAMES
from gateway.config.settings import load_settings
from gateway.protocol.client import connect
from gateway.protocol.shapes import text_of
from gateway.service import listening
from gateway.state import open_gateway
from gateway.tools.toolbox import with_tools
from tests.support.process import PATIENCE_S, TOKEN, write_config
from tests.support.rig import StrictBackend, echo


class Served:
    def __init__(self, gateway, url, backend):
        self.gateway, self.host, self.url, self.backend = gateway, gateway.host, url, backend
        self.port = int(url.rpartition(":")[2])

    def connect(self, token=TOKEN, **options):
        return connect(self.url, token, **{"caps": ()} | options)

    @asynccontextmanager
    async def socket(self, **options):
        """A bare socket that has had its challenge."""
        async with open_websocket_url(self.url, **options) as socket:
            socket.challenge = json.loads(await socket.get_message())["payload"]
            yield socket

    async def http(self, method, path, body=None, events=None, **headers):
        client = HttpClient(f"http://127.0.0.1:{self.port}")
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        fields = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            return await client.request(method, path, data, headers=fields, events=events)
        finally:
            await client.aclose()


@asynccontextmanager
async def serve(state, config=None, *steps, **spec):
    write_config(state, {"messages": {"queue": {"mode": "followup"}}} | (config or {}))
    settings = load_settings(state)
    backend = steps[0] if steps and isinstance(steps[0], Backend) else StrictBackend(*steps or [echo])
    specs = [msgspec.structs.replace(one, backend=backend, **spec) for one in agent_specs(settings)]
    with trio.fail_after(PATIENCE_S), setting_names(SETTING_NAMES):
        async with (
            with_tools(settings, specs) as specs,
            open_gateway(settings, specs, make_adapters(settings)) as gateway,
            listening(gateway, 0, TOKEN) as location,
        ):
            yield Served(gateway, location.url, backend)


def login(**changes):
    client = {"id": "test", "version": "1", "platform": "linux", "mode": "test"}
    params = {"minProtocol": 4, "maxProtocol": 4, "client": client, "scopes": ["operator.admin"]}
    return request("connect", **params | {"auth": {"token": TOKEN}} | changes)


def request(method, **params):
    return json.dumps({"type": "req", "id": "1", "method": method, "params": params})


async def exchange(socket, frame):
    await socket.send_message(frame)
    return json.loads(await socket.get_message())


async def next_event(client, name, **fields):
    async for frame in client.events:
        if frame["event"] == name and fields.items() <= frame["payload"].items():
            return frame["payload"]
    raise AssertionError(f"The connection ended before a {name} event.")


async def turn(client, key, text, run_id=None, **more):
    """The reply's text."""
    run_id = run_id or f"{key} {text}"[:200]
    await client.call("chat.send", sessionKey=key, message=text, idempotencyKey=run_id, **more)
    end = await client.call("agent.wait", runId=run_id, timeoutMs=600_000)
    return end["terminalReply"]["text"] if end["status"] == "ok" else end


async def transcript(client, key, **more):
    page = await client.call("chat.history", sessionKey=key, limit=1000, **more)
    return [f"{message['role']}: {text_of(message)}" for message in page["messages"]]


async def events_so_far(client):
    await client.call("agents.list")  # Its answer follows every event that was queued before it.
    return [client.events.receive_nowait() for _ in range(client.events.statistics().current_buffer_used)]
