"""Tools that a message's sender runs itself."""

from contextlib import aclosing

import pytest
import trio

from actors import (
    AgentSpec,
    ClientTools,
    Hooks,
    Image,
    Inbound,
    NotFound,
    Refused,
    ToolCall,
    ToolContext,
    ToolResult,
    ToolSchema,
    events,
    tool,
)
from tests.support.rig import MINUTE, ask, call, echo, say, settle

WEATHER = ToolSchema("weather", "", {"type": "object"})
TOOLS = ClientTools((WEATHER,), client="app")


async def called(run):
    async with aclosing(run.events()) as source:
        async for event in source:
            if isinstance(event, events.ClientCalled):
                return event
    raise AssertionError("The run ended with no call of the sender's tools.")


def results(request):
    return [message.text for message in request.messages if message.role == "tool"]


async def test_the_calls_and_their_results_outlive_crashes(autojump_clock, rig):
    rig.script([call("weather", id="a"), call("weather", "no json", "b"), call("weather", id="c")], echo)
    async with rig.crashing() as host:
        first = await called(await say(host, "hi", id="r", client_tools=TOOLS))
    async with rig.crashing() as host:
        again = await called(host.run("main", "r"))
        assert (again.wait_id, again.calls) == (first.wait_id, first.calls)
        assert (await host.run("main", "r").status()).waits[0].calls == first.calls
        await host.run("main", "r").give_results(first.wait_id, ["1", "2"])
    async with rig.open() as host:
        await host.run("main", "r").give_results(first.wait_id, ["1", "2"])
        assert (await host.run("main", "r").result()).text == "re: 2"
    assert results(rig.backend.requests[-1])[::2] == ["1", "2"] and len(rig.backend.requests) == 2


async def test_a_sender_that_never_comes_back_costs_no_model_call_and_frees_the_queue(autojump_clock, rig):
    rig.script(call("weather"), echo)
    async with rig.open() as host:
        run = await say(host, "hi", client_tools=TOOLS)
        wait_id, began = (await called(run)).wait_id, trio.current_time()
        assert (await ask(host, "other", client_tools=ClientTools(client="other"))).text == "re: other"
        assert round(trio.current_time() - began) == 10 * MINUTE and "in time" in (await run.result()).error
        with pytest.raises(NotFound):
            await run.give_results(wait_id, ["late"])
        assert not await host.waits() and len(rig.backend.requests) == 2


@pytest.mark.parametrize("more", [{"queue_mode": "steer"}, {"client_tools": ClientTools(client="app")}])
@pytest.mark.parametrize("early", [False, True])
async def test_a_message_that_steers_or_is_the_same_senders_ends_the_turn(autojump_clock, rig, more, early):
    rig.script(call("weather"), echo)
    async with rig.open() as host:
        run = await say(host, "hi", client_tools=TOOLS)
        if not early:
            await settle()
        assert (await ask(host, "next", **more)).text == "re: next" and trio.current_time() < 1
        assert (await run.result()).status == "cancelled" and not rig.backend.requests[-1].tools


async def test_it_cannot_pass_for_a_tool_of_the_agent_or_be_called_by_one(autojump_clock, rig):
    async def outer(ctx: ToolContext):
        return await ctx.call("weather")

    rig.spec = {"tools": lambda ctx: [outer]}
    rig.script(call("outer"), echo)
    async with rig.open() as host:
        shadow = ClientTools((ToolSchema("OUTER", "", {}),))
        assert "of its own" in (await ask(host, "hi", client_tools=shadow)).error
        assert "no tool called weather" in (await ask(host, "hi", client_tools=TOOLS)).text


async def test_results_end_no_other_kind_of_wait(autojump_clock, rig):
    rig.spec = {"tools": [tool(lambda: "paid", name="pay", needs_approval=True)]}
    rig.script(call("pay"), echo)
    async with rig.open() as host:
        run = await say(host, "hi", client_tools=TOOLS)
        await settle()
        (approval,) = (await run.status()).waits
        with pytest.raises(NotFound):
            await run.give_results(approval.id, ["true"])
        with pytest.raises(NotFound):
            await run.resolve("client-9", "ahead of time")
        with pytest.raises(Refused, match="one result for each"):
            await run.give_results(approval.id, [])


async def test_hooks_see_the_calls_and_the_results_in_an_incognito_thread_too(autojump_clock, rig):
    class Guard(Hooks):
        async def before_tool(self, ctx, call):
            if "secret" in call.arguments:
                raise Refused("Not that.")

        async def after_tool(self, ctx, call, result):
            return result.upper()

    rig.script([call("weather", '{"secret": 1}'), ToolCall("b", "weather")], echo)
    async with rig.open([AgentSpec("main", rig.backend, hooks=[Guard()])]) as host:
        key = (await host.create_incognito()).address.key
        run = await host.send(Inbound.to(key, "hi", client_tools=TOOLS))
        await run.give_results((await called(run)).wait_id, ["mild"])
        await run.result()
    assert results(rig.backend.requests[-1]) == ["Not that.", "MILD"]


@pytest.mark.parametrize("sees", [True, False])
async def test_a_tools_images_follow_all_results_for_a_model_that_can_see(autojump_clock, rig, sees):
    png = Image("image/png", b"png")

    async def shoot():
        return ToolResult("shot", (png, Image("image/tiff", b"tiff")))

    rig.spec, rig.backend.takes_images = {"tools": [shoot]}, sees
    rig.script([call("shoot"), call("none", id="c2")], "ok")
    async with rig.open() as host:
        await ask(host, "hi")
    *_, shot, _, last = rig.backend.requests[-1].messages
    assert "left out" in shot.text and not shot.images and last.images == (png,) * sees
