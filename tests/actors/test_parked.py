"""A turn that waits for a person, a time or another run is only rows, and repeats no effect."""

import json
from functools import partial

import apsw
import msgspec
import pytest
import trio

from actors import (
    SESSION_TOOLS,
    Authority,
    Conflict,
    Inbound,
    NotFound,
    Refused,
    ResetRule,
    Retention,
    SessionPolicy,
    StoreView,
    ToolContext,
    events,
    tool,
)
from actors.agent import timers
from tests.support.chat import Chat
from tests.support.rig import DAY, HOUR, ask, call, lines, queue, say, settle, tell, text_in


def model(request):
    """`use <tool> [arguments]` calls a tool. Anything else is echoed, and so is a tool's result."""
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("use "):
        return call(*last.text.split(maxsplit=2)[1:])
    return f"re: {last.text}"


class Receipt(msgspec.Struct):
    number: int


class Shop:
    def __init__(self, rig):
        self.effects = []

        async def charge() -> Receipt:
            self.effects.append("charge")
            return Receipt(len(self.effects))

        @tool(needs_approval=lambda amount: amount > 10)
        async def refund(ctx: ToolContext, amount: int = 50):
            self.effects.append(("refund", amount, ctx.context.get("customer")))
            return "refunded"

        @tool(safe_to_repeat=True)
        async def order(ctx: ToolContext):
            receipt = await ctx.step("charge", charge)
            await ctx.sleep(HOUR)
            return f"{receipt.number} {await ctx.wait_for('parcel', timeout_s=7 * DAY)}"

        self.charge, self.refund = charge, refund
        rig.spec = {"tools": [refund, order]}
        rig.script(model)


@pytest.fixture
def shop(rig):
    return Shop(rig)


async def the_wait(run):
    await settle()
    [wait] = (await run.status()).waits
    return wait


def leftovers(rig):
    tables = ("steps", "timers", "waits WHERE retired_at IS NULL", "inputs WHERE ended_at IS NULL")
    db = apsw.Connection(str(StoreView(rig.state, "main").path))
    try:
        return [table for table in tables if db.execute(f"SELECT count(*) FROM {table}").get]
    finally:
        db.close()


async def test_an_approval_waits_for_days_with_no_actor_or_budget_and_then_runs_once(
    autojump_clock, rig, shop
):
    async with rig.crashing() as host:
        run = await say(host, 'use refund {"amount": 70}', context={"customer": "c17"})
        wait = await the_wait(run)
        assert (wait.kind, wait.tool, wait.arguments) == ("approval", "refund", '{"amount": 70}')
    for _ in range(10):
        async with rig.crashing() as host:
            await trio.sleep(DAY)
            state = host.inspect()
            assert (state.slots_held, state.agents[0].live_sessions, state.agents[0].states["parked"]) == (
                0,
                0,
                1,
            )
    async with rig.open() as host:
        run = host.run("main", run.id)
        assert await host.waits() == [("main", wait)] and (await run.status()).status == "running"
        await run.resolve(wait.id, True)
        assert (await run.result()).text == "re: refunded"
        await run.resolve(wait.id, True)
        with pytest.raises(Conflict):
            await run.resolve(wait.id, False)
        assert await host.waits() == [] and host.inspect().agents[0].states["parked"] == 0
    assert shop.effects == [("refund", 70, "c17")] and leftovers(rig) == []
    assert not any("c17" in text_in(request) for request in rig.backend.requests)


async def test_a_denied_small_invalid_or_unseen_call(autojump_clock, rig, shop):
    async with rig.open() as host:
        run = await say(host, "use refund")
        wait = await the_wait(run)
        with pytest.raises(Refused, match="True or False"):
            await run.resolve(wait.id, "yes")
        with pytest.raises(NotFound):
            await run.resolve("approval-000000000000", True)
        await run.resolve(wait.id, False)
        assert "denied" in (await run.result()).text
        assert "amount" in (await ask(host, 'use refund {"amount": "lots"}')).text
        assert (await ask(host, 'use refund {"amount": 5}')).text == "re: refunded"
    assert shop.effects == [("refund", 5, None)]


async def test_an_approved_call_that_crashes_is_not_run_again_and_one_that_was_withdrawn_never_runs(
    autojump_clock, rig, shop
):
    @tool(needs_approval=True)
    async def wire():
        shop.effects.append("wire")
        await trio.sleep_forever()

    rig.spec["tools"].append(wire)
    async with rig.crashing() as host:
        wired, withdrawn = await say(host, "use wire", "a"), await say(host, "use refund", "b")
        await wired.resolve((await the_wait(wired)).id, True)
    rig.spec = {"tools": [wire]}
    async with rig.open() as host:
        assert "outcome is unknown" in (await host.run("main", wired.id).result()).text
        withdrawn = host.run("main", withdrawn.id)
        await withdrawn.resolve((await the_wait(withdrawn)).id, True)
        assert "no tool called refund" in (await withdrawn.result()).text
    assert shop.effects == ["wire"]


@pytest.mark.parametrize("early", [False, True])
async def test_a_step_a_sleep_and_a_signal_across_kills(autojump_clock, rig, shop, early):
    async with rig.crashing() as host:
        run = await say(host, "use order")
        assert (await the_wait(run)).kind == "sleep"
        if early:
            await run.resolve("parcel", "here")
    await trio.sleep(HOUR / 2)
    async with rig.crashing() as host:
        await trio.sleep(HOUR / 2 + 1)
    async with rig.open() as host:
        run = host.run("main", run.id)
        await run.resolve("parcel", "here")
        assert (await run.result()).text == "re: 1 here"
    assert shop.effects == ["charge"] and leftovers(rig) == []


async def test_a_wait_times_out_and_can_then_not_be_resolved(autojump_clock, rig, shop):
    async with rig.open() as host:
        run = await say(host, "use order")
        kinds = [type(event) async for event in run.events()]
        assert "timed out" in (await run.result()).text and round(trio.current_time()) == HOUR + 7 * DAY
        with pytest.raises(Conflict, match="timed out"):
            await run.resolve("parcel", 1)
    cycle = [events.WaitOpened, events.Parked, events.WaitClosed, events.Resumed]
    assert [kind for kind in kinds if kind in cycle] == cycle * 2


@pytest.mark.parametrize(("safe", "runs", "said"), [(False, 1, "outcome is unknown"), (True, 2, "done")])
async def test_a_crash_inside_a_step(autojump_clock, rig, safe, runs, said):
    ran = []

    async def effect():
        ran.append(1)
        await trio.sleep(10)
        return "done"

    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        return await ctx.step("effect", effect, safe_to_repeat=safe)

    rig.spec = {"tools": [job]}
    rig.script(model)
    async with rig.crashing() as host:
        run_id = (await say(host, "use job")).id
    async with rig.open() as host:
        assert said in (await host.run("main", run_id).result()).text and len(ran) == runs


async def run_tool(rig, function, *others, safe=True):
    rig.spec = {"tools": [tool(name="job", safe_to_repeat=safe)(function), *others]}
    rig.script(model)
    async with rig.open() as host:
        text = (await ask(host, "use job")).text
    assert leftovers(rig) == []
    return text


class Declined(Exception):
    def __init__(self, status, code):
        super().__init__(f"declined with {status}")
        self.status, self.code = status, code


async def test_a_steps_error_is_raised_again_as_the_same_class(autojump_clock, rig):
    tries = []

    def pay():
        tries.append(1)
        raise Declined(402, "no_funds")

    async def job(ctx: ToolContext):
        try:
            await ctx.step("pay", pay)
        except Declined as error:
            await ctx.sleep(5)
            return f"{error.status} {error.code}"

    assert await run_tool(rig, job) == "re: 402 no_funds" and tries == [1]


async def test_a_tool_that_finishes_a_step_between_crashes_is_not_blamed_for_them(autojump_clock, rig):
    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        for _ in range(12):
            await ctx.step("work", partial(trio.sleep, 100), safe_to_repeat=True)
        return "done"

    rig.script(model)
    rig.spec = {"tools": [job]}
    for _ in range(11):
        async with rig.crashing() as host:
            await say(host, "use job", id="1")
            await trio.sleep(180)
    async with rig.open() as host:
        assert (await ask(host, "use job", id="1")).text == "re: done"


@pytest.mark.parametrize("then", ["another step", "nothing"])
async def test_a_replay_that_departs_fails_and_starts_nothing_new(autojump_clock, rig, then):
    runs, effects = [], []

    async def job(ctx: ToolContext):
        runs.append(1)
        if len(runs) == 1 or then == "another step":
            await ctx.step(f"pay {len(runs)}", partial(effects.append, 1))
            await ctx.sleep(5)
        return "fine"

    assert "did not come to its recorded" in await run_tool(rig, job) and effects == [1]


async def test_a_tool_parks_only_once_its_other_steps_have_ended(autojump_clock, rig):
    effects = []

    async def slow_step():
        await trio.sleep(30)
        effects.append(1)

    async def job(ctx: ToolContext):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.sleep, 10)
            nursery.start_soon(ctx.sleep, HOUR)
            nursery.start_soon(ctx.step, "slow", slow_step)
        return round(trio.current_time())

    assert await run_tool(rig, job) == "re: 3600" and effects == [1]


async def test_misuse_gets_a_clear_error(autojump_clock, rig, shop):
    async def sleeper(ctx: ToolContext):
        await ctx.sleep(1)

    async def caller(ctx: ToolContext):
        return await ctx.call("refund")

    async def nester(ctx: ToolContext):
        await ctx.step("outer", partial(ctx.sleep, 1))

    assert "safe_to_repeat=True" in await run_tool(rig, sleeper, safe=False)
    assert "only tools that are safe to repeat" in await run_tool(rig, caller, shop.refund, safe=False)
    assert "A step cannot use ctx" in await run_tool(rig, nester) and shop.effects == []


@pytest.mark.parametrize("detached", [False, True])
async def test_a_nested_call_waits_for_its_approval_and_earlier_ones_are_not_repeated(
    autojump_clock, rig, shop, detached
):
    @tool(safe_to_repeat=True)
    async def job(ctx: ToolContext):
        return [await ctx.call("refund", amount=1), await ctx.call("refund", amount=99)]

    rig.spec["tools"].append(job)
    async with rig.open(policy=queue("steer")) as host:
        run = await say(host, "use job")
        wait = await the_wait(run)
        if detached:
            await ask(host, "well?")
        await run.resolve(wait.id, True)
        await settle()
        assert '["refunded","refunded"]' in (await lines(host))[-1]
    assert shop.effects == [("refund", 1, None), ("refund", 99, None)] and leftovers(rig) == []


def dm(text, peer="ann", **more):
    return Inbound.direct("chat", peer, text, context={"customer": peer}, **more)


async def test_a_message_that_steers_detaches_the_call_whose_result_comes_later_however_late(
    autojump_clock, rig, shop
):
    policy = SessionPolicy(reset=ResetRule(), retention=Retention(prune_after_s=DAY))
    async with rig.crashing(channels=[chat := Chat()], policy=policy) as host:
        run = await host.send(dm("use refund"))
        wait = await the_wait(run)
        await host.send(dm("behind", queue_mode="followup"))
        assert (await tell(host, dm("well?"))).text == "re: well?"
        assert "still waiting" in (await run.result()).text and (await run.result()).waits[0].detached
        await trio.sleep(5 * DAY)
        assert (await tell(host, dm("hello"))).session_id != (await run.result()).session_id
    async with rig.open(channels=[chat], policy=policy) as host:
        await trio.sleep(5 * DAY)
        run = host.run("main", run.id)
        assert (await the_wait(run)).id == wait.id
        await run.resolve(wait.id, True)
        await settle()
        assert (await run.status()).waits == ()
    assert shop.effects == [("refund", 50, "ann")] and leftovers(rig) == []
    assert chat.arrived[-1].endswith("Your pending call refund {} has returned:\nrefunded")


async def test_a_detached_call_that_waits_again_says_nothing_until_it_ends(autojump_clock, rig, shop):
    async with rig.open(channels=[chat := Chat()], policy=queue("steer")) as host:
        run = await host.send(dm("use order"))
        await the_wait(run)
        await tell(host, dm("well?"))
        await trio.sleep(2 * HOUR)
        assert chat.arrived == ["ann: re: well?"] and (await the_wait(run)).id == "parcel"
        await run.resolve("parcel", "here")
        await settle()
    assert len(chat.arrived) == 2 and chat.arrived[1].endswith("1 here") and shop.effects == ["charge"]


async def test_a_followup_queues_behind_and_says_so_and_an_interrupt_cancels(autojump_clock, rig, shop):
    async with rig.open(channels=[chat := Chat()]) as host:
        run = await host.send(dm("use refund"))
        wait = await the_wait(run)
        later = [await host.send(dm(text)) for text in ("two", "three")]
        await trio.sleep(HOUR)
        assert [(await one.status()).status for one in later] == ["queued"] * 2
        assert len(chat.arrived) == 2 and "needs approval" in chat.arrived[0] and "is kept" in chat.arrived[1]
        assert (await tell(host, dm("forget it", queue_mode="interrupt"))).text == "re: forget it"
        assert (await run.result()).status == "cancelled" and "was not run" in text_in(
            rig.backend.requests[-1]
        )
        with pytest.raises(Conflict):
            await run.resolve(wait.id, True)
    assert shop.effects == [] and leftovers(rig) == []


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("how", ["stop", "stop the run", "reset", "delete"])
async def test_only_an_explicit_command_cancels_a_wait(autojump_clock, rig, shop, how, detached):
    async with rig.open(policy=queue("steer")) as host:
        run, session = await say(host, "use order"), host.session("chat")
        await the_wait(run)
        if detached:
            await ask(host, "well?")
        await (session.stop(run.id) if how == "stop the run" else getattr(session, how)())
        assert await host.waits() == [] and (await run.result()).ended
        requests = len(rig.backend.requests)
        await trio.sleep(2 * HOUR)
    assert len(rig.backend.requests) == requests and leftovers(rig) == []


async def test_only_an_owner_approves_from_a_chat_even_their_own(autojump_clock, rig, shop):
    async with rig.open() as host:
        run = await host.send(dm("use refund"))
        wait = await the_wait(run)
        for role in ("guest", "operator"):
            assert (
                "Only an owner"
                in (await tell(host, dm(f"/approve {wait.id}", authority=Authority(role)))).text
            )
        await ask(host, f"/approve {wait.id}", "desk", kind="agent")
        assert wait.id in (await ask(host, "/approve", "desk")).text
        assert (
            "Usage" in (await ask(host, f"/approve {wait.id} allow-always", "desk")).text and not shop.effects
        )
        assert "Approved" in (await ask(host, f"/approve {wait.id[9:].upper()} allow-once", "desk")).text
        assert (await run.result()).text == "re: refunded"
        assert "No such approval" in (await ask(host, f"/approve {wait.id} deny", "desk")).text


async def test_a_senders_timeout_ends_a_parked_turn_and_an_incognito_turn_parks_too(
    autojump_clock, rig, shop
):
    async with rig.open() as host:
        assert "timed out after 60 s" in (await ask(host, "use refund", timeout_s=60)).error
        run = await say(host, "use order", (await host.create_incognito()).address.key)
        await trio.sleep(2 * HOUR)
        assert await host.waits() == [] and len(await host.waits(incognito=True)) == 1
        await run.resolve("parcel", "here")
        assert (await run.result()).text == "re: 1 here"


async def test_more_sleepers_than_are_held_in_memory_each_wake_on_time(autojump_clock, rig, monkeypatch):
    @tool(safe_to_repeat=True)
    async def nap(seconds: int, ctx: ToolContext):
        await ctx.sleep(seconds)
        return round(trio.current_time())

    monkeypatch.setattr(timers, "DATED_PAGE", 4)
    rig.spec = {"tools": [nap]}
    rig.script(model)
    wanted = [100 + 7 * number % 23 * 50 for number in range(40)]
    async with rig.open() as host:
        runs = [await say(host, f'use nap {{"seconds": {s}}}', str(n)) for n, s in enumerate(wanted)]
        assert [(await run.result()).text for run in runs] == [f"re: {seconds}" for seconds in wanted]


async def test_two_parked_sessions_cannot_wait_for_each_other(autojump_clock, rig):
    def send_to(key):
        return "use sessions_send " + json.dumps({"sessionKey": key, "message": "hi", "timeoutSeconds": 600})

    async def delayed(request):
        await trio.sleep(5 if "agent:main:a" in request.messages[-1].text else 0)
        return model(request)

    rig.spec = {"tools": SESSION_TOOLS, "visibility": "all"}
    rig.script(delayed)
    async with rig.open() as host:
        second = await say(host, send_to("agent:main:a"), "b")
        first = await say(host, send_to("agent:main:b"), "a")
        assert (await the_wait(first)).target.key == "agent:main:b"
        assert "would never end" in (await second.result()).text
        assert "answered" in (await first.result()).text and trio.current_time() < 30
