"""Turns that park, and are resolved, detached or cancelled, with a kill before and after each commit."""

import os
from functools import partial

import pytest

from actors import AgentSpec, ClientTools, Conflict, Inbound, Routing, ToolCall, ToolContext, ToolSchema, tool
from actors.testing import ScriptedBackend, simulate

SEEDS = int(os.environ.get("TRIOCLAW_TEST_SEEDS", "0"))
"""How many runs with random faults to add. tests/simulator has those in any case."""


class Bank:
    """It removes repeats by their key, so that every effect happens exactly once."""

    def __init__(self, client):
        self.client, self.keys = client, set()

    def book(self, what, key):
        if (what, key) not in self.keys:
            self.keys.add((what, key))
            self.client.effect(what)


@tool(needs_approval=True)
async def refund(ctx: ToolContext):
    ctx.deps.client.effect("refund")
    return "refunded"


@tool(safe_to_repeat=True)
async def order(ctx: ToolContext):
    await ctx.step("charge", partial(ctx.deps.book, "charge", ctx.call_id), safe_to_repeat=True)
    await ctx.sleep(100)
    try:
        parcel = await ctx.wait_for("parcel", timeout_s=600)
    except TimeoutError:
        return "no parcel"
    await ctx.step("mail", partial(ctx.deps.client.effect, "mail"))
    return parcel


@tool(safe_to_repeat=True)
async def delegate(ctx: ToolContext):
    return (await ctx.spawn("a task", wait_s=600, park=True)).text


@tool(safe_to_repeat=True)
async def transfer(ctx: ToolContext):
    await ctx.handoff("care")


def answer(name, request):
    last = request.messages[-1].text
    if last in ("refund", "order", "delegate", "transfer"):
        return ToolCall("c1", last, "{}")
    if last == "weather":
        return [ToolCall("c1", last), ToolCall("c2", "refund"), ToolCall("c3", last)]
    return f"{name}: {last}"


def crash_everywhere(scenario, check=None):
    tools = [refund, order, delegate, transfer]
    agents = [
        AgentSpec(name, ScriptedBackend(partial(answer, name)), tools=tools) for name in ("shop", "care")
    ]
    options = {"routing": Routing(default_agent="shop")}
    print(simulate(agents, scenario, deps=Bank, check=check, options=options, seeds=SEEDS), "runs")


def say(client, text, mode="followup", **more):
    return client.send(Inbound.to("c17", text, queue_mode=mode), **more)


@pytest.mark.parametrize("approved", [True, False])
def test_a_call_runs_only_once_it_is_approved_and_never_twice(approved):
    async def scenario(client):
        run = await say(client, "refund")
        [wait] = await run.waits()
        await client.sleep(60)
        assert not client.effects
        await run.resolve(wait.id, approved)
        with pytest.raises(Conflict):
            await run.resolve(wait.id, not approved)
        text = (await run.result()).text
        if approved:
            assert "outcome is unknown" in text or (text, client.effects) == ("shop: refunded", ["refund"])
        else:
            assert "denied" in text and not client.effects

    crash_everywhere(scenario)


@pytest.mark.parametrize("when", ["early", "late", "never"])
def test_a_signal_reaches_its_wait_whenever_it_comes_or_the_wait_times_out(when):
    async def scenario(client):
        run = await say(client, "order")
        if when == "late":
            await run.waits("signal")
        if when != "never":
            await run.resolve("parcel", "a box")
        text = (await run.result()).text
        if when == "never":
            assert (text, client.effects) == ("shop: no parcel", ["charge"])
        elif "mail was interrupted" not in text:
            assert (text, client.effects) == ("shop: a box", ["charge", "mail"])

    crash_everywhere(scenario)


def test_a_detached_call_is_still_resolved_and_its_result_arrives_once():
    async def scenario(client):
        run = await say(client, "refund")
        [wait] = await run.waits()
        await client.sleep(60)
        assert (await (await say(client, "hello?", "steer")).result()).status == "answered"
        assert [one.detached for one in await run.waits()] == [True]
        await run.resolve(wait.id, True)
        await client.sleep(100)
        entries = (await client.session("c17").history()).entries
        assert sum(one.text.startswith("Your pending call refund") for one in entries) == 1
        assert entries[-1].role == "assistant"

    crash_everywhere(scenario)


@pytest.mark.parametrize("how", ["stop", "reset", "interrupt", "stop detached"])
def test_a_cancelled_wait_cannot_be_resolved_and_its_call_never_runs(how):
    async def scenario(client):
        run = await say(client, "refund", may_end=["cancelled"])
        [wait] = await run.waits()
        if how == "stop detached":
            await (await say(client, "hello?", "steer")).result()
        if how == "interrupt":
            await say(client, "never mind", "interrupt")
        else:
            await (client.session("c17").reset() if how == "reset" else client.session("c17").stop())
        with pytest.raises(Conflict):
            await run.resolve(wait.id, True)
        assert await run.waits() == []

    def nothing_ran(client):
        assert not client.effects

    crash_everywhere(scenario, nothing_ran)


def test_a_handoff_holds_and_a_parked_spawn_gets_its_answer():
    async def scenario(client):
        assert (await (await say(client, "transfer")).result()).text.startswith("care: ")
        text = (await (await say(client, "delegate")).result()).text
        assert text.startswith("care: ") and text.endswith("a task")

    crash_everywhere(scenario)


def test_the_results_of_a_clients_tools_arrive_once_beside_a_call_that_waits_for_approval():
    tools = ClientTools((ToolSchema("weather", "", {}),))

    async def scenario(client):
        run = await client.send(Inbound.to("c17", "weather", client_tools=tools))
        [wait], [approval] = await run.waits("client"), await run.waits("approval")
        await client.call(lambda host: host.run("shop", run.id).give_results(wait.id, ["warm", "cold"]))
        await run.resolve(approval.id, False)
        assert (await run.result()).text == "shop: cold"
        entries = (await client.session("c17").history()).entries
        assert [one.text for one in entries if one.tool == "weather"] == ["warm", "cold"]

    crash_everywhere(scenario)
