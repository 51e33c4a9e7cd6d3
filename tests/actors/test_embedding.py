"""What a host's author relies on: agents that come and go, clean exits, the bridge and the reference."""

import asyncio
import re
import subprocess
import sys
import threading

import pytest
import trio

import actors
from actors import (
    SESSION_TOOLS,
    AgentSpec,
    AsyncioBridge,
    Channel,
    Inbound,
    NotFound,
    ScriptedBackend,
    StateError,
    Unavailable,
    events,
    open_host,
)
from tests.support import reference
from tests.support.process import ROOT, held_by_the_process
from tests.support.rig import ask, call, echo, hang, say, settle


async def test_an_agent_is_added_and_removed_while_the_host_runs(rig, autojump_clock):
    async with rig.open() as host:
        await host.add_agent(AgentSpec("guest", ScriptedBackend(hang)))
        with pytest.raises(ValueError, match="unique"):
            await host.add_agent(AgentSpec("guest", rig.backend))
        run = await say(host, "hi", "agent:guest:a")
        await settle()
        await host.remove_agent("guest")
        with pytest.raises(NotFound):
            await say(host, "again", "agent:guest:a")
        assert (await ask(host, "still here")).text == "re: still here"
        assert host.inspect().slots_held == 0
        await host.add_agent(AgentSpec("guest", ScriptedBackend(echo)))
        assert (await run.result()).text == "re: hi"


@pytest.mark.parametrize(
    "use",
    [
        lambda host: say(host, "hi"),
        lambda host: say(host, "/status"),
        lambda host: host.session("chat").delete(),
        lambda host: host.run("main", "1", incognito=True).status(),
    ],
)
async def test_an_agent_whose_last_task_has_just_ended_refuses_as_retryable(rig, use):
    """Its nursery is closed by then, and its supervisor learns of that only in the next pass."""

    async def use_in_the_gap():
        while current.nursery.child_tasks:
            await trio.lowlevel.checkpoint()
        with pytest.raises(Unavailable):
            await use(host)

    async with rig.open() as host:
        for _ in range(10):  # Trio orders each pass by chance.
            current = host._agent("main").incarnation
            async with trio.open_nursery() as nursery:
                nursery.start_soon(use_in_the_gap)
                await host.remove_agent("main")
            await host.add_agent(AgentSpec("main", rig.backend))


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, step):
        self.left, self.scope = step, trio.CancelScope()

    def after_task_step(self, task):
        self.left -= 1
        if self.left == 0:
            self.scope.cancel()


@pytest.mark.skipif(sys.platform != "linux", reason="open files are listed through /proc")
@pytest.mark.long
def test_cancellation_at_any_step_leaves_no_thread_and_no_file(tmp_path):
    def model(request):
        last = request.messages[-1]
        return call("sessions_spawn", '{"task": "t", "wait": true}') if last.text == "go" else "done"

    async def live(state, scope):
        with scope:
            async with open_host(
                state, [AgentSpec("main", ScriptedBackend(model), tools=SESSION_TOOLS)]
            ) as host:
                await ask(host, "go", id="1")
                await host.search("go")
                await host.cleanup("main")

    for step in range(1, 10_000):
        canceller = CancelAtStep(step)
        trio.run(live, tmp_path / str(step), canceller.scope, instruments=[canceller])
        files, threads = held_by_the_process()
        assert not [name for name in files if str(tmp_path) in name], step
        assert not [name for name in threads if name.startswith("trioclaw")], step
        if not canceller.scope.cancel_called:
            break
    assert 100 < step < 9999


def test_importing_actors_changes_no_setting_of_the_process():
    code = """
import gc, logging, os, resource, signal, sys, threading
def settings():
    return (
        gc.get_threshold(), gc.isenabled(), sys.getswitchinterval(), sys.getrecursionlimit(), sys.excepthook,
        logging.root.level, list(logging.root.handlers), resource.getrlimit(resource.RLIMIT_NOFILE),
        [signal.getsignal(number) for number in signal.Signals], threading.active_count(), os.umask(0o22),
        dict(os.environ),
    )
os.umask(0o22)
before = settings()
import actors
assert settings() == before
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_reference_lists_every_public_name_and_each_has_a_docstring():
    listed = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    names = set(re.findall(r"`(\w+)`", " ".join(listed)))
    assert names == set(actors.__all__)
    for name in names - {name for name in names if name.isupper()}:
        thing = getattr(actors, name)
        assert vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__, name


def test_the_bridge_carries_calls_errors_and_cancellation_both_ways(state):
    bridge, cancelled = AsyncioBridge(), threading.Event()

    async def main():
        waiting = asyncio.Event()

        async def wait_in_asyncio():
            waiting.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async def lookup() -> str:
            return await bridge.in_asyncio(asyncio.sleep(0, "shipped"))

        agents = [AgentSpec("main", ScriptedBackend(call("lookup"), echo), tools=[lookup])]
        async with bridge.open(open_host(state, agents)) as host:
            run = await bridge.call(host.send, Inbound.to("a", "hi"))
            assert [event async for event in bridge.iterate(run.events())][-1].outcome.text == "re: shipped"
            with pytest.raises(NotFound):
                await bridge.call_plain(host.run, "nobody", "1")
            with pytest.raises(StateError, match="owns it"):
                async with AsyncioBridge().open(open_host(state, agents)):
                    pass
            task = asyncio.create_task(bridge.call(lambda: bridge.in_asyncio(wait_in_asyncio())))
            await waiting.wait()
            task.cancel()
            assert await asyncio.to_thread(cancelled.wait, 60)
            left_waiting = asyncio.create_task(bridge.call(trio.sleep_forever))
            await asyncio.sleep(0)
        for late in (left_waiting, bridge.call(host.sessions)):
            with pytest.raises(Unavailable):
                await late

    asyncio.run(main())
    assert not list(state.rglob("*-wal"))


@pytest.mark.parametrize("frozen_at", [events.TurnStarted, events.ToolStarted, events.Ended])
async def test_nothing_starts_past_a_deadline_that_trio_has_not_noticed(rig, autojump_clock, frozen_at):
    """So it is when a process thaws in the middle of a pass, and its lease is over."""
    done = []

    async def stamp():
        done.append("tool")

    class Shop(Channel):
        name = "shop"

        async def send(self, route, text, key):
            done.append("send")

    def model(request):
        done.append("model")
        return call("stamp") if len(request.messages) == 1 else "ok"

    def freeze(event):
        if isinstance(event, frozen_at):
            done.clear()
            autojump_clock.jump(100)

    with trio.move_on_after(50):
        async with rig.open(
            [AgentSpec("main", ScriptedBackend(model), tools=[stamp])], channels=[Shop()]
        ) as host:
            with host.listen(freeze):
                await host.send(Inbound.direct("shop", "ann", "hi"))
                await trio.sleep_forever()
    assert trio.current_time() >= 100 and done == []


def test_the_references_signatures_are_those_of_the_code():
    assert reference.PAGE.read_text().endswith(reference.signatures()), (
        "Run: python -m tests.support.reference"
    )
