"""An acknowledged message reaches exactly one end."""

import pytest
import trio

from actors import (
    AgentSpec,
    Conflict,
    Image,
    Inbound,
    Limits,
    ModelError,
    NotFound,
    Refused,
    Unavailable,
    events,
)
from actors.agent.session_table import INPUT_ROOM
from tests.support.rig import StrictBackend, ask, echo, go_idle, hang, lines, say, settle, slow, tell, text_in


async def test_a_message_is_streamed_answered_and_found_after_a_restart(autojump_clock, rig):
    rig.backend.pace_s = 1
    async with rig.open() as host:
        run = await host.send(Inbound.direct("shop", "17", "Where is it?", id="m1"))
        seen = [event async for event in run.events()]
    assert isinstance(seen[0], events.TurnStarted)
    assert [event.added for event in seen if isinstance(event, events.Delta)] == [
        "re:",
        " Where",
        " is",
        " it?",
    ]
    async with rig.open() as host:
        assert await host.run("main", run.id).result() == seen[-1].outcome
        assert seen[-1].outcome.text == "re: Where is it?"
        with pytest.raises(NotFound):
            await host.run("main", "unknown").result()


async def test_a_repeat_is_one_input_across_a_restart_a_reset_and_a_delete(autojump_clock, rig):
    async with rig.open() as host:
        first, second = await say(host, "hi", id="k"), await say(host, "hi", id="k")
        assert (first.repeat, second.repeat) == (False, True)
        assert await first.result() == await second.result()
    async with rig.open() as host:
        for change in (host.session("chat").reset, host.session("chat").delete):
            await change()
            again = await say(host, "hi", id="k")
            assert again.repeat and again.seen.status == "answered"
        assert await host.session("chat").row() is None
    assert len(rig.backend.requests) == 1


@pytest.mark.parametrize(("text", "key"), [("other", "chat"), ("hi", "elsewhere")])
async def test_a_key_used_for_something_else_is_a_conflict_even_in_the_same_batch(
    autojump_clock, rig, text, key
):
    results = []

    async def send(host, text, key):
        try:
            results.append(await say(host, text, key, id="k"))
        except Conflict:
            results.append(None)

    async with rig.open() as host, trio.open_nursery() as nursery:
        nursery.start_soon(send, host, "hi", "chat")
        nursery.start_soon(send, host, text, key)
    assert results.count(None) == 1


async def test_message_ids_of_different_chats_do_not_collide(autojump_clock, rig):
    async with rig.open() as host:
        replies = [await tell(host, Inbound.direct("sms", peer, peer, id="1")) for peer in ("ann", "bob")]
    assert [reply.text for reply in replies] == ["re: ann", "re: bob"]


async def test_a_session_runs_one_turn_at_a_time_whatever_the_source(autojump_clock, rig):
    active = []

    async def alone(request):
        active.append(1)
        await trio.sleep(1)
        return str(len(active) * active.pop())

    rig.script(alone)
    async with rig.open() as host:
        runs = [await say(host, kind, kind=kind) for kind in ("user", "system", "agent", "user")]
        assert [(await run.result()).text for run in runs] == ["1"] * 4


async def test_a_sender_that_is_cancelled_does_not_undo_its_message(autojump_clock, rig):
    async with rig.open() as host:
        with trio.CancelScope() as scope:
            scope.cancel()
            await say(host, "hi", id="k")
        await settle()
        assert (await host.run("main", "k").result()).text == "re: hi"


async def test_stop_cancels_the_queue_then_the_turn_and_keeps_what_was_streamed(autojump_clock, rig):
    rig.backend.pace_s = 10
    async with rig.crashing() as host:
        runs = [await say(host, text) for text in ("one", "two", "three")]
        await settle()
        stop = await ask(host, "/stop")
        assert stop.stopped == (runs[1].id, runs[2].id, runs[0].id)
    async with rig.open() as host:
        assert [(await host.run("main", run.id).result()).status for run in runs] == ["cancelled"] * 3
        await ask(host, "four")
        assert await lines(host) == ["user: one", "assistant: re:", "user: four", "assistant: re: four"]


async def test_one_queued_message_can_be_cancelled_alone(autojump_clock, rig):
    rig.script(slow(5))
    async with rig.open() as host:
        runs = [await say(host, text) for text in "abc"]
        assert await host.session("chat").stop(runs[1].id) == [runs[1].id]
        assert [(await run.result()).status for run in runs] == ["answered", "cancelled", "answered"]


@pytest.mark.parametrize(
    ("step", "spec", "told"),
    [
        (hang, {"limits": Limits(outage_wait_s=0)}, "sent nothing for 300 s"),
        (hang, {"limits": Limits(turn_s=5)}, "timed out after 5 s"),
        (ModelError("No credit."), {}, "No credit."),
    ],
)
async def test_a_failed_turn_says_why_and_the_queue_goes_on(autojump_clock, rig, step, spec, told):
    rig.script(step, echo)
    rig.spec = spec
    async with rig.open() as host:
        first, *rest = [await (await say(host, text)).result() for text in ("first", "b", "c")]
    assert first.status == "failed" and told in first.error
    assert [reply.text for reply in rest] == ["re: b", "re: c"]
    assert "first" in text_in(rig.backend.requests[-1])


async def test_a_retry_waits_as_long_as_the_provider_asks(autojump_clock, rig):
    rig.script(ModelError("busy", "transient", retry_after_s=40), "ok")
    async with rig.open() as host:
        assert (await ask(host, "hi")).text == "ok"
        assert 40 <= trio.current_time() < 41


async def test_a_fallback_answers_unless_the_session_chose_its_model(autojump_clock, rig):
    rig.script(ModelError("down"))
    rig.spec = {"fallbacks": [StrictBackend("spare", name="other/model")]}
    async with rig.open() as host:
        assert (await ask(host, "hi")).text == "spare"
        await ask(host, "/model scripted/model")
        assert (await ask(host, "again")).error == "down"


async def test_invalid_text_is_made_safe_on_the_way_in_and_out(autojump_clock, rig):
    rig.script("half \udc00 and \0")
    async with rig.open() as host:
        await ask(host, "a\0b\ud83d 😀")
        assert await lines(host) == ["user: a\ufffdb\ufffd 😀", "assistant: half \ufffd and \ufffd"]


@pytest.mark.parametrize(
    "inbound",
    [
        Inbound.to("chat", "  "),
        Inbound.to("chat", "x" * (1 << 20) + "x"),
        Inbound.to("chat", "hi", id=" "),
        Inbound.to("", "hi"),
        Inbound.to("agent:nobody:main", "hi"),
        Inbound.to("chat", "hi", images=(Image("application/pdf", b"%PDF"),)),
        Inbound.direct("sms", " ", "hi"),
    ],
    ids=range(7),
)
async def test_bad_input_is_refused_and_leaves_nothing(autojump_clock, rig, inbound):
    async with rig.open() as host:
        with pytest.raises(Refused):
            await host.send(inbound)
        assert (await host.sessions()).total == 0


async def test_a_flooded_session_refuses_input_as_retryable_and_still_hears_stop(autojump_clock, rig):
    refused, stopped = [], []

    async def send(host, text):
        try:
            stopped.append((await say(host, text)).seen.stopped)
        except Unavailable:
            refused.append(text)

    rig.script(hang)
    async with rig.open() as host, trio.open_nursery() as nursery:
        for number in range(INPUT_ROOM + 50):
            nursery.start_soon(send, host, str(number))
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        await send(host, "/stop")
    assert len(refused) == 50 and "/stop" not in refused and any(stopped)


async def test_slots_are_shared_among_agents_and_waiting_uses_no_deadline(autojump_clock, rig):
    rig.script(slow(10))
    agents = [AgentSpec(name, rig.backend, limits=Limits(turn_s=11)) for name in ("hot", "quiet")]
    async with rig.open(agents, max_turns=2) as host:
        runs = [await say(host, "hi", f"agent:hot:{number}") for number in range(40)]
        await ask(host, "hi", "agent:quiet:main")
        assert trio.current_time() < 21
        assert {(await run.result()).status for run in runs} == {"answered"}
        assert trio.current_time() >= 200


async def test_idle_actors_leave_and_a_message_at_that_moment_is_served(autojump_clock, rig):
    async with rig.open() as host:
        await settle()
        before = trio.lowlevel.current_statistics().tasks_living
        for pause in (19.999, 20, 20.001):
            assert (await ask(host, "hi")).status == "answered"
            await trio.sleep(pause)
        for number in range(300):
            await ask(host, "hi", str(number))
        await go_idle()
        assert trio.lowlevel.current_statistics().tasks_living == before


async def test_several_callers_can_wait_for_one_run(autojump_clock, rig):
    replies = []

    async def wait(host):
        replies.append((await ask(host, "hi", id="k")).text)

    rig.script(slow(5))
    async with rig.open() as host, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(wait, host)
    assert replies == ["re: hi"] * 3
