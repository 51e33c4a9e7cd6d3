"""A model that is unavailable is waited for, and the sender knows."""

import math

import pytest
import trio

from actors import AgentSpec, Entry, Inbound, Limits, ModelError, events
from tests.support.chat import Chat
from tests.support.rig import (
    HOUR,
    StrictBackend,
    ask,
    call,
    echo,
    hang,
    lines,
    say,
    settle,
    slow,
    tell,
    text_in,
)

KEPT = "The model is not available right now. Your message is kept, and will be answered when it is back."


def away_until(moment, then=echo, times=None):
    def step(request):
        if times is not None:
            times.append(trio.current_time())
        if trio.current_time() < moment:
            return ModelError("Away.", "transient")
        return then(request) if callable(then) else then

    return step


def dm(text, peer="ann", **more):
    return Inbound.direct("chat", peer, text, id=text, **more)


@pytest.fixture
def chat(rig):
    rig.options["channels"] = [chat := Chat()]
    return chat


@pytest.mark.parametrize("outage_s", [4, 75, 899])
async def test_an_outage_is_waited_out_and_the_sender_is_told_once_and_early(
    autojump_clock, rig, chat, outage_s
):
    rig.script(away_until(outage_s))
    async with rig.open() as host:
        run = await host.send(dm("hi"))
        await trio.sleep(3.5)
        assert chat.arrived == [f"ann: {KEPT}"] and host.inspect().slots_held == 0
        assert "waiting for the model" in (await tell(host, Inbound.to(run.session.key, "/status"))).text
        told = [event.text async for event in run.events() if isinstance(event, events.Waiting)]
        assert trio.current_time() < outage_s + 30
        await settle()
        assert await lines(host, run.session.key) == ["user: hi", f"notice: {KEPT}", "assistant: re: hi"]
    assert told == [KEPT] and chat.arrived == [f"ann: {KEPT}", "ann: re: hi"]


async def test_a_wait_that_runs_out_is_told_and_its_message_stays_in_the_history(autojump_clock, rig, chat):
    rig.script(away_until(1000))
    async with rig.open() as host:
        outcome = await tell(host, dm("first"))
        assert outcome.status == "failed" and 900 <= trio.current_time() < 915
        assert (await tell(host, dm("second"))).text == "re: second"
    assert "first" in text_in(rig.backend.requests[-1])
    assert (
        chat.arrived[:2] == [f"ann: {KEPT}", f"ann: {outcome.error}"] and "did not come back" in outcome.error
    )


@pytest.mark.parametrize(
    ("error", "wait_s", "requests"),
    [(ModelError("Wrong key."), 900, 1), (ModelError("Away.", "transient"), 0, 3)],
)
async def test_a_lasting_failure_or_no_wait_fails_at_once(autojump_clock, rig, error, wait_s, requests):
    rig.script(error)
    rig.spec = {"limits": Limits(outage_wait_s=wait_s)}
    async with rig.open() as host:
        assert (await ask(host, "hi")).error == str(error)
    assert trio.current_time() < 4 and len(rig.backend.requests) == requests


@pytest.mark.parametrize("stop", ["crashing", "open"])
@pytest.mark.parametrize("back_at", [700, math.inf])
async def test_restarts_neither_charge_nor_lengthen_a_wait(autojump_clock, rig, chat, stop, back_at):
    rig.script(away_until(back_at))
    async with getattr(rig, stop)() as host:
        run_id = (await host.send(dm("hi"))).id
        await trio.sleep(10)
    for _ in range(12):
        async with getattr(rig, stop)():
            await trio.sleep(50)
    async with rig.open() as host:
        outcome = await host.run("main", run_id).result()
        await settle()
        assert not (await host.session(outcome.key).row()).exhausted
    assert chat.arrived == [f"ann: {KEPT}", f"ann: {outcome.text or outcome.error}"]
    assert outcome.status == ("answered" if back_at == 700 else "failed") and trio.current_time() < 915
    assert len(rig.backend.requests) < 70


async def test_a_wait_that_ended_while_the_host_was_down_gets_one_more_try(autojump_clock, rig):
    rig.script(away_until(HOUR))
    async with rig.crashing() as host:
        ids = [(await say(host, "hi", str(number))).id for number in range(20)]
        await trio.sleep(10)
    await trio.sleep(HOUR)
    async with rig.open() as host:
        assert {(await host.run("main", one).result()).status for one in ids} == {"answered"}


@pytest.mark.parametrize(("back_at", "status"), [(600, "answered"), (math.inf, "failed")])
async def test_a_resumed_turn_waits_within_its_attempt_and_only_once(autojump_clock, rig, back_at, status):
    rig.script(hang)
    async with rig.crashing() as host:
        run_id = (await say(host, "hi")).id
    rig.script(away_until(back_at))
    async with rig.open() as host:
        outcome = await host.run("main", run_id).result()
    assert outcome.status == status and trio.current_time() < 1000
    assert ("did not start in 3 attempts" in outcome.error) == (status == "failed")


async def test_each_answer_of_the_model_earns_the_turn_a_new_wait(autojump_clock, rig, chat):
    ran = []

    async def look():
        ran.append(1)

    rig.spec = {"tools": [look]}
    first, second = away_until(800, call("look")), away_until(1600, "done")
    rig.script(lambda request: (second if ran else first)(request))
    async with rig.open() as host:
        assert (await tell(host, dm("hi"))).text == "done"
        await settle()
    assert ran == [1] and chat.arrived == [f"ann: {KEPT}", "ann: done"]


async def test_a_thousand_waiting_sessions_probe_as_one(autojump_clock, rig):
    times = []
    rig.script(away_until(600, times=times))
    async with rig.open() as host:
        runs = [await say(host, "hi", str(number)) for number in range(1000)]
        assert {(await run.result()).status for run in runs} == {"answered"}
    assert 20 < sum(10 < time < 600 for time in times) < 50 and trio.current_time() < 650


async def test_many_waits_run_out_on_a_few_last_tries(autojump_clock, rig):
    times = []
    rig.script(away_until(math.inf, times=times))
    async with rig.open() as host:
        runs = [await say(host, "hi", str(number)) for number in range(100)]
        assert {(await run.result()).status for run in runs} == {"failed"}
    assert sum(time > 890 for time in times) < 6 and trio.current_time() < 920


async def test_a_message_that_the_provider_always_fails_on_holds_up_no_other(autojump_clock, rig):
    others = away_until(30)
    rig.script(
        lambda request: ModelError("500", "transient") if "cursed" in text_in(request) else others(request)
    )
    async with rig.open() as host:
        cursed = await say(host, "cursed", "a")
        await trio.sleep(5)
        assert (await ask(host, "hi", "b")).text == "re: hi" and trio.current_time() < 100
        while not (await cursed.status()).ended:
            await ask(host, "hi", "b")
            await trio.sleep(1)
    assert trio.current_time() < 920 and sum("cursed" in text_in(one) for one in rig.backend.requests) < 70


async def test_a_senders_timeout_spans_the_wait_and_a_restart(autojump_clock, rig):
    rig.script(away_until(math.inf))
    async with rig.crashing() as host:
        run_id = (await say(host, "hi", timeout_s=60)).id
        await trio.sleep(40)
    async with rig.open() as host:
        assert "timed out after 60 s" in (await host.run("main", run_id).result()).error
    assert trio.current_time() == pytest.approx(60, abs=0.1)


async def test_a_waiting_turn_can_be_stopped_or_given_another_model(autojump_clock, rig):
    rig.script(away_until(math.inf))
    rig.spec = {"models": {"spare": StrictBackend("from the spare", name="other/spare")}}
    async with rig.open() as host:
        stopped, switched = await say(host, "hi", "a"), await say(host, "hi", "b")
        await trio.sleep(100)
        await ask(host, "/stop", "a")
        await ask(host, "/model spare", "b")
        assert (await stopped.result()).status == "cancelled"
        assert (await switched.result()).text == "from the spare" and trio.current_time() < 130


async def test_whoever_writes_to_a_waiting_session_is_told_too(autojump_clock, rig, chat):
    rig.script(away_until(100))
    async with rig.open() as host:
        await host.send(dm("one", session="shared"))
        await trio.sleep(10)
        runs = [await host.send(dm(text, "bob", session="shared")) for text in ("two", "three")]
        await trio.sleep(1)
        assert chat.arrived == [f"ann: {KEPT}", f"bob: {KEPT}"]
        assert (await runs[-1].result()).text == "re: three"


async def test_no_jump_of_the_date_ends_or_lengthens_a_wait(autojump_clock, rig):
    rig.script(away_until(math.inf))
    async with rig.open() as host:
        run = await say(host, "hi")
        for hours in (5, -5):
            await trio.sleep(100)
            rig.jumped_s = hours * HOUR
        assert (await run.result()).status == "failed" and 900 <= trio.current_time() < 915


async def test_an_incognito_turn_waits_too(autojump_clock, rig):
    rig.script(away_until(100))
    async with rig.open() as host:
        assert (await ask(host, "hi", (await host.create_incognito()).address.key)).text == "re: hi"


async def test_an_outage_that_keeps_an_overflow_from_being_compacted_is_waited_out(autojump_clock, rig):
    summariser = away_until(200, "short")

    def model(request):
        if request.ephemeral:
            return summariser(request)
        return ModelError("too long", "overflow") if len(text_in(request)) > 3000 else "ok"

    rig.script(model)
    async with rig.open() as host:
        assert [(await ask(host, "word " * 400)).text for _ in range(2)] == ["ok", "ok"]
        assert len(await lines(host)) < 10


@pytest.mark.parametrize("error", [None, ModelError("Away.", "transient"), ModelError("No.", "rejected")])
async def test_a_backend_that_has_run_its_own_tools_is_not_tried_again(autojump_clock, rig, error):
    acted = []

    class Acting(StrictBackend):
        async def complete(self, request, stream):
            if len(request.messages) > 1:
                acted.append(await stream.activity(Entry("assistant", calls=(call("rm"),))))
                raise error or await trio.sleep_forever()
            return await super().complete(request, stream)

    spare = StrictBackend(away_until(math.inf), name="other/spare")
    async with rig.open([AgentSpec("main", Acting(), fallbacks=[spare])]) as host:
        assert [(await ask(host, text)).status for text in ("one", "two")] == ["answered", "failed"]
    assert len(acted) == 1


async def test_an_outage_that_becomes_a_lasting_failure_fails_all_who_wait_at_once(autojump_clock, rig):
    rig.script(away_until(30, ModelError("Wrong key.")))
    async with rig.open() as host:
        runs = [await say(host, "hi", str(number)) for number in range(50)]
        assert {(await run.result()).error for run in runs} == {"Wrong key."} and trio.current_time() < 70


@pytest.mark.parametrize(("max_turns", "agents"), [(2, "ab"), (4, "abc"), (16, "abcd"), (256, "ab")])
async def test_no_agent_takes_the_last_slots_from_the_others(autojump_clock, rig, max_turns, agents):
    *hanging, last = agents
    specs = [
        *(AgentSpec(name, StrictBackend(hang)) for name in hanging),
        AgentSpec(last, StrictBackend(slow(1))),
    ]
    async with rig.open(specs, max_turns=max_turns) as host:
        for name in hanging:
            for number in range(max_turns):
                await say(host, "hi", f"agent:{name}:{number}")
        assert (await ask(host, "hi", f"agent:{last}:x")).text == "re: hi" and trio.current_time() < 2
        assert max_turns // 2 <= host.inspect().slots_held < max_turns
