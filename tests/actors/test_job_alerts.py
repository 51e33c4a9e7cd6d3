"""Editing a job, its own model, and alerts when it fails."""

import pytest
import trio
from msgspec.structs import replace

from actors import Conflict, FailureAlert, Job, ModelError, Refused, Route, SessionPolicy
from tests.support.chat import Chat
from tests.support.rig import HOUR, MINUTE, StrictBackend, ask, echo, text_in

OPS = Route("chat", "ops")
NEWS = Job(id="news", name="News", message="news", every_ms=20 * MINUTE * 1000)


def failing(text):
    def step(request):
        raise ModelError(text)

    return step


@pytest.fixture
def chat(rig):
    rig.options["channels"] = [chat := Chat()]
    rig.script(failing("The key is wrong."))
    return chat


async def test_an_edit_keeps_the_slot_and_the_record_and_a_pause_makes_up_nothing(autojump_clock, rig):
    async with rig.open() as host:
        schedule = host.schedule("main")
        first = await schedule.add(NEWS)
        await trio.sleep(25 * MINUTE)
        edited = await schedule.update(replace(first, message="sport"), expected=first)
        assert edited.next_at == first.next_at + NEWS.every_ms and edited.updated_at == rig.clock()
        with pytest.raises(Conflict):
            await schedule.update(replace(first, name="Stale"), expected=first)
        await schedule.update(replace(edited, enabled=False))
        await trio.sleep(HOUR)
        resumed = await schedule.update(edited)
        assert (resumed.created_at, resumed.next_at) == (first.created_at, rig.clock() + NEWS.every_ms)
        await trio.sleep(41 * MINUTE)
        slots = [run.slot for run in await schedule.runs("news")]
    assert slots == [resumed.next_at + NEWS.every_ms, resumed.next_at, first.next_at]


async def test_a_job_has_its_own_model_and_can_be_paused_when_that_is_gone(autojump_clock, rig):
    rig.spec["models"] = {"small": (small := StrictBackend(echo))}
    small.name = "scripted/small"
    async with rig.open() as host:
        with pytest.raises(Refused, match="Name one of"):
            await host.schedule("main").add(replace(NEWS, model="huge"))
        job = await host.schedule("main").add(replace(NEWS, model="small", session="main"))
        await trio.sleep(21 * MINUTE)
        await ask(host, "hello", "main")
    assert (len(small.requests), len(rig.backend.requests)) == (1, 1)
    del rig.spec["models"]
    async with rig.open() as host:
        await trio.sleep(20 * MINUTE)
        assert [run.status for run in await host.schedule("main").recent_runs(["news"])] == [
            "failed",
            "answered",
        ]
        await host.schedule("main").update(replace(job, enabled=False))


@pytest.mark.parametrize("killed_after_s", [0.5, 60], ids=["before it is weighed", "after it is sent"])
async def test_a_streak_of_failures_has_one_alert_and_one_recovery_across_kills(
    autojump_clock, rig, chat, killed_after_s
):
    async with rig.open() as host:
        job = await host.schedule("main").add(replace(NEWS, alert=FailureAlert(after=3, route=OPS)))
    for slot in range(1, 9):
        if slot == 7:
            rig.script(echo)
        async with rig.crashing():
            await trio.sleep(slot * 20 * MINUTE + killed_after_s - (rig.clock() - job.created_at) / 1000)
        if slot == 2:
            assert not chat.arrived
    assert (
        len(chat.arrived) == 2
        and "failed 3 times in a row" in chat.arrived[0]
        and "key is wrong" in chat.arrived[0]
    )
    assert chat.arrived[1] == 'ops: The job "News" (news) works again.'


async def test_only_another_cause_is_alerted_again_and_not_within_the_cooldown(autojump_clock, rig, chat):
    rig.spec["job_alert"] = FailureAlert(route=OPS)
    async with rig.open() as host:
        await host.schedule("main").add(replace(NEWS, alert=FailureAlert(after=1)))
        await host.schedule("main").add(replace(NEWS, id="quiet", alert=FailureAlert(enabled=False)))
        counts = []
        for error in ("No key, req_a1", "No money", "No money", "No key, req_b2", "No money"):
            rig.script(failing(error))
            await trio.sleep(20 * MINUTE + 10)
            counts.append(len(chat.arrived))
    assert counts == [1, 1, 1, 1, 2]


async def test_an_alert_that_may_reach_no_chat_is_left_for_the_main_session(autojump_clock, rig, chat):
    async with rig.open(policy=SessionPolicy(send_by_default=False)) as host:
        await host.schedule("main").add(replace(NEWS, alert=FailureAlert(route=OPS)))
        await trio.sleep(41 * MINUTE)
        rig.script(echo)
        await ask(host, "news?", "main")
    assert not chat.arrived and "failed 2 times" in text_in(rig.backend.requests[-1])
