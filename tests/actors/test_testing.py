"""`actors.testing`, used as a host's author would use it: from plain tests, on agents that have bugs."""

import asyncio
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import trio

from actors import Address, AgentSpec, Inbound, ToolCall, ToolContext, ToolError, open_host, tool
from actors.store.writer import Writer
from actors.testing import FakeContext, ScriptedBackend, in_order, simulate


def shop(refund):
    model = ScriptedBackend(in_order(ToolCall("c1", "refund", "{}"), "Done."))
    return [AgentSpec("shop", model, tools=[refund])]


def paying_shop(client, safe_to_repeat=False):
    @tool(safe_to_repeat=safe_to_repeat)
    async def refund():
        client.effect("refund")

    return shop(refund)


async def ask_for_refund(client):
    run = await client.send(Inbound.to("c17", "Refund it"))
    assert (await run.result()).text == "Done."


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        simulate(*arguments, **options)
    return str(caught.value)


def test_a_sound_agent_passes_at_every_crash_point_and_under_random_faults():
    refunds = []
    runs = simulate(paying_shop, ask_for_refund, check=lambda client: refunds.append(client.effects), seeds=5)
    assert runs == len(refunds) >= 1 + 2 * 4 + 5
    assert [] in refunds and ["refund"] in refunds  # One kill fell between the call's commit and its start.


def test_a_tool_wrongly_marked_safe_to_repeat_is_caught_and_the_failure_says_how_to_repeat_it():
    agents = partial(paying_shop, safe_to_repeat=True)
    message = failure(agents, ask_for_refund)
    assert "With a kill before commit" in message and "tool-twice: refund ran 2 times" in message
    assert failure(agents, ask_for_refund, only=re.search(r"only='(.*)'", message)[1]) == message
    assert simulate(agents, ask_for_refund, only="no fault") == 1


def test_a_seed_repeats_its_faults():
    def outcome(seed):
        try:
            return simulate(partial(paying_shop, safe_to_repeat=True), ask_for_refund, only=f"seed {seed}")
        except AssertionError as error:
            return str(error)

    outcomes = [outcome(seed) for seed in range(1, 7)]
    assert outcomes == [outcome(seed) for seed in range(1, 7)] and len(set(outcomes)) > 1


def test_state_that_a_tool_keeps_in_memory_is_lost_in_a_kill():
    def agents(client):
        paid = set()

        @tool(safe_to_repeat=True)
        async def refund(ctx: ToolContext):
            if ctx.call_id not in paid:
                paid.add(ctx.call_id)
                client.effect("refund")

        return shop(refund)

    assert "refund ran 2 times" in failure(agents, ask_for_refund)


def test_the_authors_own_check_runs_after_each_crash():
    def was_paid(client):
        assert client.effects, "nobody was paid"

    assert "AssertionError: nobody was paid" in failure(paying_shop, ask_for_refund, check=was_paid)


@pytest.mark.logs_errors
def test_an_exception_that_the_host_would_only_log_fails_the_test():
    async def refund():
        raise ConnectionError

    assert "bug: The tool refund failed with ConnectionError" in failure(shop(refund), ask_for_refund)
    simulate(shop(refund), ask_for_refund, allow_exceptions=True, only="no fault")


def test_a_blocking_tool_does_not_time_out_in_virtual_time():
    def agents(client):
        @tool(timeout_s=30)
        def refund():
            time.sleep(0.01)
            client.effect("refund")
            return "paid"

        return shop(refund)

    results = set()

    async def scenario(client):
        await ask_for_refund(client)
        await client.sleep(3600)
        history = await client.session("c17").history()
        results.update(entry.text for entry in history.entries if entry.role == "tool")

    simulate(agents, scenario)
    assert "paid" in results and len(results) == 2  # The other says that a crash left the outcome unknown.


def test_work_that_never_ends_and_an_end_that_was_not_allowed_are_reported():
    agents = [AgentSpec("shop", ScriptedBackend(pace_s=20))]

    async def leave(client):
        await client.send(Inbound.to("c17", "Hello"))

    async def stop(client, may_end=()):
        await client.send(Inbound.to("c17", "Hello"), may_end=may_end)
        await client.session("c17").stop()

    assert "unended: " in failure(agents, leave, within_s=10)
    assert "still waits after 10" in failure(agents, lambda client: client.sleep(11), within_s=10)
    assert "unanswered: " in failure(agents, stop)
    simulate(agents, partial(stop, may_end=["cancelled"]))


def test_a_script_that_would_lose_its_place_and_an_unknown_run_are_refused():
    assert "in_order" in failure([AgentSpec("shop", ScriptedBackend("a", "b"))], ask_for_refund)
    with pytest.raises(ValueError, match="names no run"):
        simulate(paying_shop, ask_for_refund, only="commit 3")


def test_a_simulation_leaves_nothing_behind_and_spares_a_host_on_another_thread(state):
    async def neighbour():
        async with open_host(state, [AgentSpec("main", ScriptedBackend())], inline=True) as host:
            return (await (await host.send(Inbound.to("chat", "hi"))).result()).text

    async def scenario(client):
        client.kill()
        with ThreadPoolExecutor() as pool:
            assert pool.submit(trio.run, neighbour).result(20) == "You said: hi"
        raise KeyError("mine")

    before = Writer._on_thread, random.getstate(), trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING
    assert "KeyError: 'mine'" in failure(paying_shop, scenario)
    assert before == (Writer._on_thread, random.getstate(), trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING)


@tool(safe_to_repeat=True)
async def order(item: str, ctx: ToolContext) -> str:
    receipt = await ctx.step("charge", partial(ctx.deps, ctx.context["customer"], item))
    await ctx.sleep(3600)
    parcel = await ctx.wait_for("parcel", timeout_s=60)
    stock = await ctx.send(Address("store", "agent:store:main"), item, wait_s=5)
    await ctx.handoff("care")
    return f"{receipt}, {parcel}, {stock.text}, {await ctx.call('thank', warmly=True)}"


@pytest.mark.parametrize("run", [lambda main: trio.run(main), lambda main: asyncio.run(main())])
def test_a_tool_runs_alone_with_a_fake_context(run):
    ctx = FakeContext(
        context={"customer": "c17"},
        deps="{} paid for {}".format,
        signals={"parcel": "arrived"},
        replies={"agent:store:main": "3 left", "thank": "thanks"},
    )
    assert run(partial(order, "tea", ctx)) == "c17 paid for tea, arrived, 3 left, thanks"
    assert (ctx.steps, ctx.slept_s, ctx.handed_to) == (["charge"], 3600, "care")
    assert ctx.calls == [("thank", {"warmly": True})]


async def test_a_fake_context_raises_an_answer_that_is_an_error_and_names_one_that_is_missing():
    with pytest.raises(ToolError, match="lost"):
        await FakeContext(signals={"parcel": ToolError("lost")}).wait_for("parcel")
    with pytest.raises(AssertionError, match=r"signals=.'parcel'"):
        await FakeContext().wait_for("parcel")
    with pytest.raises(TimeoutError):
        await FakeContext().wait_for("parcel", timeout_s=60)


def test_the_manuals_example_passes_and_fails_as_it_says():
    page = (Path(__file__).parents[2] / "docs" / "testing-agents.md").read_text()
    code, shown = re.findall(r"```\w*\n(.*?)```", page, re.DOTALL)[:2]
    exec(code, names := {})
    names["test_nobody_is_refunded_twice"]()
    exec(code.replace("needs_approval=True", "needs_approval=True, safe_to_repeat=True"), names)
    with pytest.raises(AssertionError) as caught:
        names["test_nobody_is_refunded_twice"]()
    assert f"AssertionError: {caught.value}\n" == shown


def test_a_fake_context_has_all_that_a_real_one_has():
    assert {name for name in dir(ToolContext) if not name.startswith("_")} <= set(dir(FakeContext()))
