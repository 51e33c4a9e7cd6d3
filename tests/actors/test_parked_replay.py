"""What a waiting call keeps while its session goes on: its approval, its record, its run and its place."""

import math
from contextlib import suppress

import pydantic
import pytest
import trio

from actors import (
    SESSION_TOOLS,
    Address,
    Authority,
    Conflict,
    Inbound,
    Refused,
    SessionPolicy,
    ToolContext,
    tool,
)
from tests.actors.test_parked import Shop, dm, leftovers, model, the_wait
from tests.support.chat import Chat
from tests.support.rig import DAY, HOUR, ask, call, lines, queue, say, settle, text_in


@pytest.fixture
def shop(rig):
    return Shop(rig)


async def test_a_call_is_not_spared_its_approval_by_an_earlier_one_with_its_id(autojump_clock, rig, shop):
    """Some servers give every call the same id, which is free again once compaction has removed its holder."""
    asked = iter([call("refund", '{"amount": 1}'), call("read", id="c2"), call("refund", '{"amount": 999}')])

    async def read():
        return "word " * 400

    rig.backend.context_window = 1000
    rig.script(lambda request: next(asked, "done") if request.tools else "A summary.")
    rig.spec["tools"].append(read)
    async with rig.open() as host:
        run = await say(host, "word " * 400)
        await settle()
        assert (await host.session("chat").row()).compactions and shop.effects == [("refund", 1, None)]
        assert (await the_wait(run)).arguments == '{"amount": 999}'


@pytest.mark.parametrize("nested", [False, True])
async def test_a_call_that_has_begun_is_not_judged_again_when_it_wakes(autojump_clock, rig, shop, nested):
    @tool(safe_to_repeat=True, needs_approval=lambda: bool(shop.effects))
    async def buy(ctx: ToolContext):
        await ctx.step("charge", shop.charge)
        return await ctx.wait_for("parcel")

    @tool(safe_to_repeat=True)
    async def outer(ctx: ToolContext):
        return await ctx.call("buy")

    rig.spec["tools"] += [buy, outer]
    async with rig.open() as host:
        run = await say(host, "use outer" if nested else "use buy")
        await the_wait(run)
        await run.resolve("parcel", "here")
        await trio.sleep(10)
        assert (await run.status()).text == "re: here" and shop.effects == ["charge"]


async def test_a_send_that_was_refused_is_refused_again_when_its_tool_wakes(autojump_clock, rig, shop):
    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        try:
            await ctx.send(ctx.session, "hello", wait_s=5)
        except Refused as error:
            await ctx.sleep(HOUR)
            return str(error)

    rig.spec["tools"].append(job)
    async with rig.open() as host:
        assert "would never end" in (await ask(host, "use job")).text


class Order(pydantic.BaseModel):
    number: int


async def test_a_steps_error_is_caught_as_before_whatever_its_class(autojump_clock, rig, shop):
    class Local(Exception):
        pass

    async def local():
        raise Local("no")

    async def group():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(local)

    async def invalid():
        Order(number="x")

    async def missing():
        raise OSError(28, "full")

    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        with suppress(Local):
            await ctx.step("local", local)
        try:
            await ctx.step("group", group)
        except* Local:
            pass
        with suppress(ValueError):
            await ctx.step("invalid", invalid)
        try:
            await ctx.step("missing", missing)
        except OSError as error:
            await ctx.sleep(HOUR)
            return error.errno

    rig.spec["tools"].append(job)
    async with rig.open() as host:
        assert (await ask(host, "use job")).text == "re: 28"


async def test_a_nested_call_takes_a_model_and_a_send_refuses_a_time_that_is_none(autojump_clock, rig, shop):
    async def ship(order: Order):
        return order.number

    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        return await ctx.call("ship", order=Order(number=7))

    @tool(safe_to_repeat=True)
    async def odd(ctx: ToolContext):
        await ctx.send(Address("main", "other"), "use refund", wait_s=math.nan, park=True)

    rig.spec["tools"] += [ship, job, odd]
    async with rig.open() as host:
        assert (await ask(host, "use job")).text == "re: 7"
        assert "number of seconds" in (await ask(host, "use odd")).text
        assert await host.session("other").row() is None


async def test_each_run_of_a_shared_turn_can_resolve_its_wait_however_late_and_repeat_that(
    autojump_clock, rig, shop
):
    async with rig.open(policy=queue("collect")) as host:
        first = await say(host, "use refund")
        wait = await the_wait(first)
        _, run = await say(host, "one"), await say(host, "use refund")
        await first.resolve(wait.id, False)
        await trio.sleep(10)
        wait = await the_wait(run)
        assert wait.run_id != run.id
        await ask(host, "well?", queue_mode="steer")
        await trio.sleep(5 * DAY)
        await host.cleanup("main", enforce=True)
        run = host.run("main", run.id)
        for _ in range(2):
            await run.resolve(wait.id, True)
            await settle()
        with pytest.raises(Conflict):
            await run.resolve(wait.id, False)
    assert shop.effects == [("refund", 50, None)]


async def test_a_handle_that_saw_its_run_end_between_two_waits_shows_the_second(autojump_clock, rig, shop):
    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        await ctx.wait_for("first")
        await ctx.step("slow", lambda: trio.sleep(10))
        await ctx.wait_for("second")

    rig.spec["tools"].append(job)
    async with rig.open(policy=queue("steer")) as host:
        run = await say(host, "use job")
        await the_wait(run)
        await ask(host, "well?")
        await run.resolve("first")
        run = host.run("main", run.id)
        assert (await run.result()).waits == ()
        await trio.sleep(20)
        assert (await the_wait(run)).id == "second"
    assert (await run.status()).status == "answered"


async def test_an_interrupt_cancels_a_turn_that_parked_after_a_detached_calls_result(
    autojump_clock, rig, shop
):
    rig.script(lambda request: call("order") if "refunded" in request.messages[-1].text else model(request))
    async with rig.open(policy=queue("steer")) as host:
        run = await say(host, "use refund")
        wait = await the_wait(run)
        await ask(host, "well?")
        await run.resolve(wait.id, True)
        await settle()
        later = await say(host, "forget it", queue_mode="interrupt")
        await settle()
        assert (await later.status()).text == "re: forget it" and await host.waits() == []
    assert leftovers(rig) == []


async def test_stopping_one_run_leaves_the_subagent_that_anothers_detached_call_waits_for(
    autojump_clock, rig, shop
):
    rig.spec["tools"] += SESSION_TOOLS
    async with rig.open(policy=queue("steer")) as host:
        await the_wait(await say(host, 'use sessions_spawn {"task": "use refund", "wait": true}'))
        await ask(host, "well?")
        other = await say(host, "use order")
        await the_wait(other)
        await host.session("chat").stop(other.id)
        await settle()
        [(_, wait)] = await host.waits(kind="approval")
        await host.run("main", wait.run_id).resolve(wait.id, True)
        await trio.sleep(5)
        assert "refunded" in (await lines(host))[-1]


async def test_stopping_a_run_stops_the_subagent_that_its_detached_call_waits_for(autojump_clock, rig, shop):
    rig.spec["tools"] += SESSION_TOOLS
    async with rig.open(policy=queue("steer")) as host:
        run = await say(host, 'use sessions_spawn {"task": "use refund", "wait": true}')
        await the_wait(run)
        await ask(host, "well?")
        await host.session("chat").stop(run.id)
        await settle()
        assert await host.waits() == []


async def test_compaction_keeps_a_pending_call_in_the_models_view(autojump_clock, rig, shop):
    rig.script(lambda request: model(request) if request.tools else "A summary.")
    async with rig.open(policy=queue("steer")) as host:
        await the_wait(await say(host, 'use refund {"amount": 77}'))
        for text in ("word " * 200, "well?", "/compact", "and now?"):
            await ask(host, text)
        seen = text_in(rig.backend.requests[-1])
        assert "A summary." in seen and 'refund {"amount": 77}' in seen


async def test_a_chat_hears_that_its_subagent_needs_approval(autojump_clock, rig, shop):
    rig.spec["tools"] += SESSION_TOOLS
    async with rig.open(channels=[chat := Chat()]) as host:
        await host.send(dm('use sessions_spawn {"task": "use refund", "wait": true}'))
        await settle()
    assert len(chat.arrived) == 1 and chat.arrived[0].startswith("ann: This needs approval")


async def test_an_owner_is_not_told_to_send_a_command_that_is_switched_off(autojump_clock, rig, shop):
    async with rig.open(channels=[chat := Chat()], policy=SessionPolicy(chat_commands=False)) as host:
        await the_wait(
            await host.send(Inbound.direct("chat", "ann", "use refund", authority=Authority("owner")))
        )
    assert len(chat.arrived) == 1 and "/approve" not in chat.arrived[0]


async def test_a_wait_that_lost_a_race_does_not_win_it_when_the_tool_runs_again(autojump_clock, rig, shop):
    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        over = []

        async def race(name, wait, *arguments):
            await wait(*arguments)
            over.append(name)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(race, "late", ctx.sleep, HOUR)
            nursery.start_soon(race, "paid", ctx.wait_for, "payment")
        await ctx.sleep(DAY)
        return over

    rig.spec["tools"].append(job)
    async with rig.open() as host:
        run = await say(host, "use job")
        await settle()
        await run.resolve("payment")
        assert (await run.result()).text == 're: ["paid"]'
    assert leftovers(rig) == []


async def test_the_model_hears_that_a_waiting_calls_tool_was_withdrawn(autojump_clock, rig, shop):
    async with rig.open() as host:
        run = await say(host, "use order")
        await the_wait(run)
    rig.spec["tools"] = []
    async with rig.open() as host:
        assert "had begun, but its tool is no longer" in (await host.run("main", run.id).result()).text


@pytest.mark.parametrize("how", ["call", "step"])
async def test_what_a_tool_gave_up_on_is_not_begun_again(autojump_clock, rig, shop, how):
    async def pay():
        shop.effects.append("pay")
        await trio.sleep(60)

    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.wait_for, "parcel")
            with trio.move_on_after(5):
                await (ctx.call("pay") if how == "call" else ctx.step("pay", pay))
        return "finished"

    rig.spec["tools"] += [pay, job]
    async with rig.open(policy=queue("steer")) as host:
        run = await say(host, "use job")
        await trio.sleep(10)
        await ask(host, "well?")
        await run.resolve("parcel")
        await trio.sleep(10)
        assert shop.effects == ["pay"] and (await lines(host))[-1].endswith("finished")


async def test_a_rule_for_approval_can_begin_nothing(autojump_clock, rig, shop):
    async def rule(ctx: ToolContext):
        return await ctx.step("charge", shop.charge)

    rig.spec["tools"].append(tool(shop.charge, needs_approval=rule))
    async with rig.open() as host:
        assert "may only read" in (await ask(host, "use charge")).text and shop.effects == []


async def test_a_compaction_that_queues_behind_a_parked_turn_says_so(autojump_clock, rig, shop):
    async with rig.open(channels=[chat := Chat()]) as host:
        await the_wait(await host.send(dm("use refund")))
        await host.send(dm("/compact"))
        await settle()
    assert "is kept" in chat.arrived[-1]
