"""MCP servers that come, go and change, made with the official package."""

import os
import signal
import sys
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import pytest
import trio
import trio.testing
from msgspec.structs import replace

from actors import Image, McpServer, ToolError, open_mcp
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.state import open_gateway
from gateway.tools.mcp import open_mcp_tools
from tests.support import model as wire
from tests.support.mcp_http import PNG, HttpServer
from tests.support.process import ROOT, until, write_config
from tests.support.rig import StrictBackend, ask, call, echo, say
from tests.support.served import turn

EACH_KIND = pytest.mark.parametrize("kind", ["modern", "sessions", "sse"])
NUMBERS = count()
pytestmark = pytest.mark.logs_errors  # The SDK logs one for a stream that breaks.


async def use(tools, name, **arguments):
    (found,) = [one for one in tools if one.schema.name.endswith(f"__{name}")]
    return await found.run(arguments, SimpleNamespace(call_id=str(next(NUMBERS))))


def names(tools):
    return {one.schema.name for one in tools if "__" in one.schema.name}


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_renewed_and_each_call_runs_once(status):
    async with HttpServer("sessions").running() as server, open_mcp(server.address) as tools:
        server.forgotten, server.refuses_with = set(server.sessions), status
        async with trio.open_nursery() as nursery:
            for text in "abc":
                nursery.start_soon(lambda text=text: use(tools, "note", text=text))
    assert sorted(server.ran) == ["a", "b", "c"] and len(server.sessions) == 2


@EACH_KIND
async def test_a_call_that_may_have_run_is_not_repeated_and_a_restarted_server_is_found(kind, nursery):
    server, errors = HttpServer(kind), []

    async def cut_off():
        with pytest.raises(ToolError) as caught:
            await use(tools, "note", text="hang")
        errors.append(str(caught.value))

    async with open_mcp(server.address, required=False) as tools:
        async with server.running():
            await until(lambda: tools)
            nursery.start_soon(cut_off)
            await until(lambda: server.ran)
        assert "may have taken effect" in (await until(lambda: errors))[0]
        with pytest.raises(ToolError, match="was not run"):
            await use(tools, "note", text="away")
        async with server.running():
            assert await use(tools, "note", text="back") == "noted back"
    assert server.ran == ["hang", "back"]


@EACH_KIND
async def test_results_keep_images_and_links_and_a_changed_list_is_followed(kind):
    async with HttpServer(kind).running() as server, open_mcp(server.address) as tools:
        result = await use(tools, "shoot")
        assert result.images == (Image("image/png", PNG),) and "file:///report.pdf" in result.text
        await use(tools, "grow")
        with trio.fail_after(10):
            await until(lambda: "s__pay" in names(tools))
        assert "s__shoot" not in names(tools) and await use(tools, "pay", text="x") == "noted x"


@pytest.fixture
def clock():
    return trio.testing.MockClock(rate=1)


async def test_an_idle_sse_stream_is_kept(clock, caplog, monkeypatch):
    monkeypatch.setattr("actors.tools.mcp_link.LIST_EVERY_S", 1e6)
    monkeypatch.setattr("sse_starlette.EventSourceResponse.DEFAULT_PING_INTERVAL", 1e6)
    async with HttpServer("sse").running() as server, open_mcp(server.address) as tools:
        await trio.testing.wait_all_tasks_blocked(0.1)  # A request that is under way would time out.
        clock.jump(3600)
        await trio.testing.wait_all_tasks_blocked(0.1)
        assert "Reconnecting" not in caplog.text and await use(tools, "note", text="x") == "noted x"


async def test_a_program_that_dies_while_idle_is_started_again(tmp_path):
    command, pids = [sys.executable, str(ROOT / "tests/support/mcp_server.py")], tmp_path / "pids"
    async with open_mcp(McpServer(name="calc", command=command, env={"PID_FILE": str(pids)})) as tools:
        os.kill(int(pids.read_text()), signal.SIGKILL)
        await until(lambda: len(pids.read_text().split()) == 2)
        assert await use(tools, "add", a=1, b=2) == "3"


@asynccontextmanager
async def hosting(state, server, backend, **tools):
    written = {"url": server.url, "transport": server.transport, "toolFilter": {"exclude": ["hidden"]}}
    write_config(state, {"mcp": {"servers": {"s": written}}, "tools": tools})
    settings = load_settings(state)
    async with open_mcp_tools(settings) as mcp_tools:
        specs = [replace(one, backend=backend) for one in mcp_tools.add_to(agent_specs(settings))]
        async with open_gateway(settings, specs) as gateway:
            mcp_tools.attach(gateway.host)
            yield gateway.host


async def test_late_and_new_tools_are_under_the_policy_and_an_approved_call_waits_for_its_server(state):
    server, backend = HttpServer("modern"), StrictBackend(echo)
    policy = {"deny": ["s__wipe"], "requireApproval": ["s__pay", "s__note"]}
    async with hosting(state, server, backend, **policy) as host:
        assert (await ask(host, "hi")).text == "re: hi" and not names(host.spec("main").fixed_tools)
        async with server.running():
            await until(lambda: names(host.spec("main").fixed_tools))
            backend.steps = [call("s__grow"), "ok", call("s__note", '{"text": "paid"}'), echo]
            await ask(host, "grow")
            await until(lambda: "s__pay" in names(host.spec("main").fixed_tools))
            await say(host, "pay", id="r")
            ((_, wait),) = await until(host.waits)
    offered = {one.name for one in backend.requests[-1].tools if "__" in one.name}
    assert offered == {"s__note", "s__grow", "s__pay", "s__unlock"} and not server.ran
    assert all(one.needs_approval for one in host.spec("main").fixed_tools if one.schema.name == "s__pay")
    async with hosting(state, server, backend, **policy) as host:
        await host.run("main", "r").resolve(wait.id, True)
        async with server.running():
            assert (await host.run("main", "r").result()).text == "re: noted paid"


async def test_a_tool_that_a_call_adds_in_silence_can_be_used_in_the_same_turn(state):
    backend = StrictBackend(call("s__unlock"), call("s__secret", '{"text": "it"}', "c2"), echo)
    async with HttpServer("modern").running() as server, hosting(state, server, backend) as host:
        assert (await ask(host, "go")).text == "re: noted it"


async def test_the_gateway_starts_without_a_server_and_uses_it_once_it_is_there(process, model):
    def note_if_offered(body):
        if body["messages"][-1]["role"] == "tool" or "s__note" not in str(body["tools"]):
            return wire.echo(body)
        return [
            wire.delta(
                "tool_calls", tool_calls=[{"function": {"name": "s__note", "arguments": '{"text":"x"}'}}]
            )
        ]

    server, model.steps = HttpServer("modern"), [note_if_offered]
    process.config["mcp"] = {"servers": {"s": {"url": server.url, "transport": server.transport}}}
    await process.start()
    async with process.connect() as client:
        assert await turn(client, "a", "hi") == "re: hi"
        async with server.running():
            await until(lambda: "can be reached now" in process.log)
            assert await turn(client, "b", "hi") == "re: noted x"
    process.popen.terminate()
    assert await process.exit_code() == 0 and "Traceback" not in process.log
