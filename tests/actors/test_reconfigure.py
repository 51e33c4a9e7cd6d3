"""Changing a running host."""

import asyncio

import pytest
import trio

from actors import (
    AgentSpec,
    Binding,
    DeliveryError,
    Heartbeat,
    Hooks,
    Inbound,
    ModelError,
    NotFound,
    Retention,
    Routing,
    ScriptedBackend,
    SessionPolicy,
    StateError,
    open_host,
    tool,
)
from tests.support.chat import Chat
from tests.support.rig import MINUTE, StrictBackend, ask, call, echo, lines, say, settle, slow, tell


class Closing(StrictBackend):
    closed = 0

    async def aclose(self):
        self.closed += 1


def saying(text):
    return tool(lambda: text, name="look")


def count_tasks(task=None):
    task = task or trio.lowlevel.current_root_task()
    return 1 + sum(count_tasks(child) for one in task.child_nurseries for child in one.child_tasks)


async def test_a_running_turn_finishes_on_what_it_began_with_and_the_next_gets_the_new(autojump_clock, rig):
    @tool(name="look")
    async def look_slowly() -> str:
        await trio.sleep(10)
        return "old tool"

    old = Closing(call("look"), call("look", id="c2"), echo)
    new = Closing(call("look", id="c3"), echo)

    @tool(name="look")
    async def look() -> str:
        return "new tool"

    async with rig.open([AgentSpec("main", old, "Old.", [look_slowly])]) as host:
        first, second = await say(host, "one"), await say(host, "two")
        await trio.sleep(1)
        await host.reconfigure([AgentSpec("main", new, "New.", [look])])
        assert trio.current_time() < 2 and not old.closed
        await host.wait_for_old_turns()
        assert ((await first.status()).text, old.closed, new.closed) == ("re: old tool", 1, 0)
        assert (await second.result()).text == "re: new tool"
    assert [one.system for one in old.requests + new.requests] == ["Old."] * 3 + ["New."] * 2


async def test_many_changes_charge_no_turn_and_leave_no_task(autojump_clock, rig, tmp_path):
    def specs(number):
        main = AgentSpec(
            "main", StrictBackend(slow(100)), workspace=tmp_path, heartbeat=Heartbeat(every_s=1e6)
        )
        return [main, AgentSpec("guest", rig.backend)][: 1 + number % 2]

    async with rig.open(first := specs(0)) as host:
        await trio.sleep(MINUTE)
        before, run = count_tasks(), await say(host, "hi")
        for number in range(21):
            await trio.sleep(number % 3)
            await host.reconfigure(specs(number))
        assert (await run.result()).text == "re: hi" and len(first[0].backend.requests) <= 1
        await trio.sleep(MINUTE)
        assert count_tasks() == before and await lines(host) == ["user: hi", "assistant: re: hi"]


async def test_routing_policy_hooks_and_limits_reach_a_session_that_is_live(autojump_clock, rig):
    class Noting(Hooks):
        calls = 0

        async def before_model(self, ctx, request):
            self.calls += 1

    agents = [AgentSpec("main", rig.backend), AgentSpec("other", ScriptedBackend("other"))]
    rig.script(slow(10))
    async with rig.open(agents, routing=Routing(default_agent="main"), max_turns=1) as host:
        runs = [await say(host, "hi", key) for key in "abc"]
        await host.reconfigure(max_turns=16)
        assert [(await run.result()).text for run in runs] and trio.current_time() < 12
        routing = Routing(default_agent="main", bindings=[Binding("other", "chat")])
        await host.reconfigure(
            routing=routing, policy=SessionPolicy(chat_commands=False), hooks=[hooks := Noting()]
        )
        assert (await ask(host, "/new", "a")).text == "re: /new" and hooks.calls == 1
        assert (await tell(host, Inbound.direct("chat", "ann", "hi"))).text == "other"


async def test_a_lower_limit_stops_no_turn_and_holds_for_the_next(autojump_clock, rig):
    rig.script(slow(10))
    agents = [AgentSpec(name, rig.backend) for name in ("main", "other")]
    async with rig.open(agents, routing=Routing(default_agent="main")) as host:
        runs = [await say(host, "hi", key) for key in "abc"]
        await host.reconfigure(max_turns=2)
        runs.append(await say(host, "hi", agent="other"))
        assert host.inspect().slots_held == 3
        assert {(await run.result()).status for run in runs} == {"answered"}


async def test_an_agent_that_is_left_out_answers_what_it_has_acknowledged_and_takes_no_more(
    autojump_clock, rig
):
    main, guest = AgentSpec("main", rig.backend), AgentSpec("guest", StrictBackend(slow(10)))
    async with rig.open(channels=[chat := Chat()]) as host:
        await host.reconfigure([main, guest], routing=Routing(bindings=[Binding("guest", "chat")]))
        for text in ("one", "two"):
            await host.send(Inbound.direct("chat", "ann", text))
        await host.reconfigure([main], routing=Routing(), channels=[])
        assert list(host.agents) == ["main"]
        with pytest.raises(NotFound):
            await say(host, "three", agent="guest")
        await host.wait_for_old_turns()
        assert chat.arrived == ["ann: re: one", "ann: re: two"] and host.agents_here == ["main"]
        await tell(host, Inbound.direct("chat", "ann", "four"))
        await settle()
        assert len(chat.arrived) == 2


async def test_an_agent_that_is_wanted_again_before_it_has_left_stays(autojump_clock, rig):
    main, guest = AgentSpec("main", rig.backend), AgentSpec("guest", StrictBackend(slow(10)))
    async with rig.open([main, guest]) as host:
        run = await say(host, "hi", agent="guest")
        await host.reconfigure([main])
        await trio.sleep(1)
        await host.reconfigure([main, guest])
        await host.wait_for_old_turns()
        assert (await run.result()).text and (await ask(host, "again", agent="guest")).text == "re: again"


async def test_a_change_that_fails_changes_nothing_and_starts_no_work(autojump_clock, rig):
    guest = AgentSpec("guest", StrictBackend(slow(10)))
    async with rig.open([guest]) as host:
        await say(host, "unfinished")
    guest.backend.requests.clear()
    (rig.state / "agents/broken/agent").mkdir(parents=True)
    (rig.state / "agents/broken/agent/openclaw-agent.sqlite").write_bytes(b"no database" * 500)
    other = AgentSpec("main", ScriptedBackend("changed"))
    async with rig.open() as host:
        for error, agents in (
            (StateError, [other, guest, AgentSpec("broken", rig.backend)]),
            (ValueError, [other, other]),
            (ValueError, [other, AgentSpec("guest", rig.backend, tools=[saying("a"), saying("b")])]),
        ):
            with pytest.raises(error):
                await host.reconfigure(agents, policy=SessionPolicy(chat_commands=False))
        with pytest.raises(ValueError, match="max_turns"):
            await host.reconfigure([other], max_turns=0)
        assert (await ask(host, "hi")).text == "re: hi" and host.policy.chat_commands
        assert host.agents_here == ["main"] and not guest.backend.requests


async def test_a_turn_that_waits_for_a_model_goes_on_with_one_that_works(autojump_clock, rig):
    def down(request):
        raise ModelError("Down.", "transient")

    rig.script(down)
    async with rig.open() as host:
        runs = [await say(host, "hi", key) for key in "abc"]
        await trio.sleep(5 * MINUTE)
        await host.reconfigure([AgentSpec("main", StrictBackend(echo))])
        with trio.fail_after(2 * MINUTE):
            assert {(await run.result()).text for run in runs} == {"re: hi"}


async def test_a_reply_that_a_channel_refuses_goes_out_through_its_replacement(autojump_clock, rig):
    broken, mended = Chat(), Chat()
    broken.before = lambda route, text: DeliveryError("Bad token.", "not-sent")
    async with rig.open(channels=[broken]) as host:
        await tell(host, Inbound.direct("chat", "ann", "hi"))
        await trio.sleep(MINUTE)
        await host.reconfigure(channels=[mended])
        await trio.sleep(MINUTE)
        assert mended.arrived == ["ann: re: hi"]


async def test_heartbeats_and_retention_follow_a_change(autojump_clock, rig):
    async with rig.open() as host:
        for key in "abcdef":
            await ask(host, "hi", key)
        await trio.sleep(MINUTE)
        await host.reconfigure(policy=SessionPolicy(retention=Retention(max_entries=2)))
        await trio.sleep(MINUTE)
        assert (await host.sessions()).total <= 3
        beating = AgentSpec("main", ScriptedBackend("HEARTBEAT_OK"), heartbeat=Heartbeat(every_s=60))
        await host.reconfigure([beating])
        await trio.sleep(2.5 * MINUTE)
        await host.reconfigure([AgentSpec("main", beating.backend)])
        beats = len(beating.backend.requests)
        await trio.sleep(5 * MINUTE)
        assert len(beating.backend.requests) == beats >= 2


def test_an_asyncio_program_can_bring_in_asyncio_parts(state):
    class AsyncioChat(Chat):
        async def send(self, route, text, key):
            await asyncio.sleep(0)
            self.arrived.append(text)

    async def look() -> str:
        await asyncio.sleep(0)
        return "seen"

    async def main():
        async with open_host(state, [AgentSpec("main", ScriptedBackend("old"))]) as host:
            spec = AgentSpec("main", ScriptedBackend(call("look"), echo), tools=[look])
            await host.reconfigure([spec], channels=[chat])
            await host.wait_for_old_turns()
            assert host.spec("main") is spec
            await (await host.send(Inbound.direct("chat", "ann", "hi"))).result()
            await host.drain(5)

    chat = AsyncioChat()
    asyncio.run(main())
    assert chat.arrived == ["re: seen"]
