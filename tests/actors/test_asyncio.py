"""A host inside `asyncio.run`. These tests are in real time, and order their tasks with events."""

import asyncio
import contextvars
import functools
import re
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import trio

from actors import (
    FILE_TOOLS,
    SESSION_TOOLS,
    AgentSpec,
    AsyncioBridge,
    Backend,
    Channel,
    Completion,
    Hooks,
    Host,
    Inbound,
    McpServer,
    ModelError,
    NotFound,
    OpenAIBackend,
    Refused,
    Run,
    ScriptedBackend,
    StateError,
    ToolContext,
    ToolError,
    Unavailable,
    events,
    open_host,
    open_mcp,
    tool,
)
from tests.support.rig import StrictBackend, ask, call, echo, say

WHO = contextvars.ContextVar("who", default="nobody")


def in_asyncio(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 30))
        assert not trio.lowlevel.in_trio_run()

    return run


def calling(function, *others, **more):
    """An agent that calls `function`, and answers with its result."""
    name = function.schema.name if hasattr(function, "schema") else function.__name__
    return [AgentSpec("main", StrictBackend(call(name), echo), tools=[function, *others], **more)]


class Stuck:
    """Waits for ever, and takes a while to clean up when it is cancelled."""

    def __init__(self):
        self.started, self.cleaned_up = asyncio.Event(), asyncio.Event()

    async def wait(self) -> str:
        self.started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.02)
            self.cleaned_up.set()
            raise


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/asyncio.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "Order 7 has shipped.\n"


@in_asyncio
async def test_a_host_and_its_handles_work_as_in_trio(state):
    spec, heard = AgentSpec("main", ScriptedBackend()), asyncio.Queue()
    async with open_host(state, [spec]) as host:
        with host.listen(heard.put_nowait):
            run = await say(host, "hi")
            seen = [event async for event in run.events()]
            while not isinstance(await heard.get(), events.Ended):
                pass
        assert isinstance(host, Host) and isinstance(run, Run)
        assert seen[-1].outcome == await run.result() == await host.run("main", run.id).result()
        assert (await host.session("chat").patch(label="Mine")).label == "Mine"
        assert await host.schedule("main").jobs() == []
        assert host.inspect() and host.ready
        assert host.spec("main") is host.agents["main"] is spec
        with pytest.raises(NotFound):
            await host.run("main", "unknown").status()
    with pytest.raises(Unavailable):
        await say(host, "late")
    assert not list(state.rglob("*-wal"))


@in_asyncio
async def test_users_code_runs_in_asyncio_and_in_the_context_of_the_opening(state):
    seen, delivered = {}, asyncio.Event()

    async def note(what):
        async with asyncio.timeout(5):
            await asyncio.sleep(0.001)
        seen[what] = WHO.get()

    async def look() -> str:
        await note("tool")
        WHO.set("tool")
        return "ok"

    class Model(ScriptedBackend):
        async def complete(self, request, stream):
            await note("backend")
            await stream.resumable("own-id")
            return await super().complete(request, stream)

        async def aclose(self):
            await note("aclose")

    async def step(request):
        await note("script")
        return "done"

    class Chat(Channel):
        name = "chat"

        async def send(self, route, text, key):
            await note("channel")
            delivered.set()

    WHO.set("opener")
    async with open_host(state, [], channels=[Chat()]) as host:
        WHO.set("caller")
        await host.add_agent(AgentSpec("main", Model(call("look"), step), tools=[look]))
        with host.listen(lambda event: seen.setdefault("listener", WHO.get())):
            await host.send(Inbound.direct("chat", "ann", "hi", agent="main"))
            await delivered.wait()
    assert seen == dict.fromkeys(["tool", "backend", "script", "channel", "listener", "aclose"], "opener")


@in_asyncio
async def test_a_tool_awaits_its_context_and_the_host_from_any_task(state, tmp_path):
    def double(n: int) -> int:
        return 2 * n

    async def refuse() -> str:
        raise ToolError("No.")

    async def work(ctx: ToolContext) -> list:
        doubled = await asyncio.gather(ctx.call("double", n=1), ctx.call("double", n=2))
        with pytest.raises(ToolError, match="No"):
            await ctx.call("refuse")
        await ctx.call("write", path="a.txt", content="text")
        listed = await ctx.call("sessions_list")
        row = await ctx.host.session(ctx.session.key).row()
        return [*doubled, row.key in listed]

    agents = calling(work, double, refuse, *FILE_TOOLS, *SESSION_TOOLS, workspace=tmp_path)
    async with open_host(state, agents) as host:
        assert (await ask(host, "go")).text == 're: ["2","4",true]'
    assert (tmp_path / "a.txt").read_text() == "text"


@pytest.mark.parametrize("how", ["stop", "timeout", "close", "failure"])
@in_asyncio
async def test_the_host_cancels_a_tool_and_waits_for_it(state, how):
    stuck, cleaned_up_by_then = Stuck(), []

    def next_request(request):
        cleaned_up_by_then.append(stuck.cleaned_up.is_set())
        return "next"

    wait = tool(timeout_s=0.05 if how == "timeout" else None)(stuck.wait)
    try:
        async with open_host(
            state, [AgentSpec("main", ScriptedBackend(call("wait"), next_request), tools=[wait])]
        ) as host:
            run = await say(host, "go")
            await stuck.started.wait()
            if how == "failure":
                raise KeyError
            if how == "stop":
                await host.session("chat").stop()
                run = await say(host, "again")
            if how != "close":
                await run.result()
                assert cleaned_up_by_then == [True]
    except KeyError:
        assert how == "failure"
    assert stuck.cleaned_up.is_set()


@in_asyncio
async def test_cancelling_a_wait_leaves_the_run_and_cancelling_the_block_is_a_crash(state):
    stuck, opened = Stuck(), asyncio.Future()

    async def serve():
        async with open_host(state, [AgentSpec("main", ScriptedBackend(lambda _: stuck.wait()))]) as host:
            opened.set_result(host)
            await asyncio.Event().wait()

    server = asyncio.create_task(serve())
    run = await say(await opened, "hi")
    await stuck.started.wait()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await run.result()
    assert (await run.status()).status == "running"
    reader = run.events()
    await anext(reader)
    server.cancel()
    await asyncio.wait([server])
    assert server.cancelled() and stuck.cleaned_up.is_set()
    with pytest.raises(Unavailable):
        [event async for event in reader]
    async with open_host(state, [AgentSpec("main", ScriptedBackend(echo))]) as host:
        assert (await host.run("main", run.id).result()).status == "answered"


@pytest.mark.logs_errors
@in_asyncio
async def test_a_cancellation_that_leaks_from_a_tool_is_only_its_failure(state):
    async def leak() -> str:
        raise asyncio.CancelledError

    async with open_host(state, calling(leak)) as host:
        assert "The tool failed" in (await ask(host, "go")).text


@in_asyncio
async def test_a_built_in_backend_works_alone_and_inside_an_asyncio_one(state, model):
    built_in = OpenAIBackend("m", base_url=model.url, api_key="key")

    class Wrapping(Backend):
        async def complete(self, request, stream):
            answer = await asyncio.wait_for(built_in.complete(request, stream), 10)
            return Completion(answer.text.upper())

    class Broken(Backend):
        name = "broken/model"

        async def complete(self, request, stream):
            raise ModelError("Down.")

    agents = [AgentSpec("plain", built_in), AgentSpec("wrapping", Broken(), fallbacks=[Wrapping()])]
    async with open_host(state, agents) as host:
        assert (await ask(host, "hi", agent="plain")).text == "re: hi"
        assert (await ask(host, "hi", agent="wrapping")).text == "RE: HI"


@in_asyncio
async def test_an_mcp_server_opens_in_asyncio(state):
    pytest.importorskip("mcp")
    command = [sys.executable, str(Path(__file__).parents[1] / "support/mcp_server.py")]
    backend = ScriptedBackend(call("calc__add", '{"a": 1, "b": 2}'), echo)
    async with (
        open_mcp(McpServer(name="calc", command=command)) as tools,
        open_host(state, [AgentSpec("main", backend, tools=tools)]) as host,
    ):
        assert (await ask(host, "go")).text == "re: 3"


@in_asyncio
async def test_hosts_share_a_loop_and_open_and_close_in_any_order(tmp_path):
    async def serve(name):
        for _ in range(2):
            async with open_host(tmp_path / name, [AgentSpec("main", ScriptedBackend(echo))]) as host:
                assert (await ask(host, name)).text == f"re: {name}"
                with pytest.raises(StateError, match="owns it"):
                    async with open_host(tmp_path / name, []):
                        pass

    await asyncio.gather(*map(serve, "abc"))


def test_a_host_leaves_ctrl_c_to_the_application(state):
    async def main():
        async with open_host(state, []):
            return signal.getsignal(signal.SIGINT)

    loop = asyncio.new_event_loop()
    try:
        assert loop.run_until_complete(main()) is signal.getsignal(signal.SIGINT)
    finally:
        loop.close()


@in_asyncio
async def test_under_the_bridge_a_tool_may_be_trio_or_asyncio_code(state):
    bridge, stuck = AsyncioBridge(), Stuck()

    async def of_trio() -> str:
        with trio.move_on_after(0.001):
            await trio.sleep_forever()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 0)
        return await bridge.in_asyncio(asyncio.sleep(0, "trio"))

    async def of_asyncio(ctx: ToolContext) -> list:
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.001):
                await asyncio.Event().wait()
        async with asyncio.TaskGroup() as group:
            task = group.create_task(ctx.call("of_trio"))
        return [task.result(), await ctx.call("of_trio"), await asyncio.to_thread(str, "thread")]

    backend = ScriptedBackend(call("of_asyncio"), echo, call("wait"))
    agents = [AgentSpec("main", backend, tools=[of_trio, of_asyncio, stuck.wait])]
    async with bridge.open(open_host(state, agents)) as host:
        assert (await bridge.call(ask, host, "go")).text == 're: ["trio","trio","thread"]'
        await bridge.call(say, host, "wait")
        await stuck.started.wait()
        await bridge.call(host.session("chat").stop)
        await stuck.cleaned_up.wait()


@in_asyncio
async def test_hooks_rules_and_functions_of_the_turn_run_in_asyncio(state):
    seen, deltas = {}, 0

    async def note(what, result=None):
        await asyncio.sleep(0.001)
        seen[what] = WHO.get()
        return result

    class Noting(Hooks):
        def __init__(self, name):
            self.name = name

        async def before_model(self, ctx, request):
            await note(self.name)

        async def before_tool(self, ctx, call):
            if await note("before_tool", call.name) == "forbidden":
                raise Refused("Not now.")

    async def rule(amount: int) -> bool:
        return await note("rule", amount > 10)

    @tool(needs_approval=rule)
    async def refund(amount: int, ctx: ToolContext) -> str:
        return await note("tool", f"{amount} to {ctx.context['customer']} from {ctx.deps}")

    async def forbidden() -> str:
        return "ran"

    async def instructions(ctx):
        return await note("instructions", f"Serve {ctx.context['customer']}.")

    backend = ScriptedBackend(call("forbidden"), call("refund", '{"amount": 50}', "c2"), echo, pace_s=0.03)
    spec = AgentSpec(
        "main", backend, instructions, lambda ctx: note("tools", [refund, forbidden]), hooks=[Noting("agent")]
    )
    WHO.set("opener")
    async with open_host(state, [spec], hooks=[Noting("host")], deps="bank") as host:
        WHO.set("caller")
        run = await host.send(Inbound.to("chat", "hi", context={"customer": "ann"}))
        async for event in run.events():
            deltas += isinstance(event, events.Delta)
            if isinstance(event, events.WaitOpened):
                await run.resolve(event.wait.id, True)
        assert (await run.result()).text == "re: 50 to ann from bank"
    assert deltas, "Only an after_model hook turns streaming off."
    assert "Serve ann." in backend.requests[0].system and "Not now." in backend.requests[1].messages[-1].text
    places = ["host", "agent", "before_tool", "rule", "tool", "instructions", "tools"]
    assert seen == dict.fromkeys(places, "opener")


@dataclass
class Receipt:
    number: int


@in_asyncio
async def test_a_waiting_tool_is_unwound_and_its_steps_run_once(state):
    charged, unwound = [], []

    async def charge(number: int) -> Receipt:
        await asyncio.sleep(0.001)
        charged.append(number)
        return Receipt(number)

    @tool(safe_to_repeat=True)
    async def order(ctx: ToolContext) -> list:
        receipt = await ctx.step("partial", functools.partial(charge, 1))
        await ctx.step("awaitable", lambda: charge(2))
        await ctx.step("blocking", lambda: charged.append(3))
        try:
            return [receipt.number, await ctx.wait_for("parcel")]
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            unwound.append(True)
            raise

    async with open_host(state, calling(order)) as host:
        run = await say(host, "go")
        async for event in run.events():
            if isinstance(event, events.Parked):
                assert unwound == [True]
                [wait] = (await run.status()).waits
                await run.resolve(wait.id, "here")
        assert (await run.result()).text == 're: [1,"here"]'
    assert charged == [1, 2, 3]


@in_asyncio
async def test_a_tool_parks_only_once_its_other_tasks_have_run_their_steps(state):
    done = []

    @tool(safe_to_repeat=True)
    async def invite(ctx: ToolContext) -> str:
        async def prepare():
            for name in ("draft", "check", "mail"):
                await ctx.step(name, functools.partial(done.append, name))
            with pytest.raises(ToolError, match="A step cannot use ctx"):
                await ctx.step("nested", lambda: ctx.sleep(1))

        answer, _ = await asyncio.gather(ctx.wait_for("answer"), prepare())
        return answer

    async with open_host(state, calling(invite)) as host:
        run = await say(host, "go")
        async for event in run.events():
            if isinstance(event, events.Parked):
                assert done == ["draft", "check", "mail"]
                await run.resolve("answer", "yes")
        assert (await run.result()).text == "re: yes"
    assert done == ["draft", "check", "mail"]


@pytest.mark.logs_errors
@pytest.mark.parametrize("library", [asyncio, trio])
def test_an_async_listener_hears_every_event_and_a_decorated_async_tool_is_awaited(state, library):
    plain, awaited = [], []

    async def listener(event):
        await library.sleep(0.001)
        awaited.append(event)
        if len(awaited) == 1:
            raise ValueError("It is only logged.")

    async def look() -> str:
        await library.sleep(0.001)
        return "seen"

    async def main():
        async with open_host(state, calling(functools.wraps(look)(lambda: look()))) as host:
            with host.listen(listener), host.listen(plain.append):
                assert (await ask(host, "hi")).text == "re: seen"

    asyncio.run(main()) if library is asyncio else trio.run(main)
    assert awaited == plain
