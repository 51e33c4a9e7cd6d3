"""Cron jobs and heartbeats."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import trio

from actors import Heartbeat, Inbound, Job, NotFound, Refused, ResetRule, Route, Routing, SessionPolicy
from tests.support.chat import Chat
from tests.support.rig import DAY, EPOCH_MS, HOUR, MINUTE, ask, echo, hang, settle, slow, tell, text_in

NEW_YORK = ZoneInfo("America/New_York")
AT_22 = Job(message="report", cron="0 22 * * *", timezone="UTC")  # The rig starts at 08:00 UTC.


async def statuses(host, job):
    return [run.status for run in reversed(await host.schedule("main").runs(job.id))]


async def test_each_slot_has_one_run_in_a_fresh_session_across_restarts_and_kills(autojump_clock, rig):
    async with rig.open() as host:
        job = await host.schedule("main").add(AT_22)
        await trio.sleep(14.5 * HOUR)
    rig.script(slow(60))
    async with rig.crashing() as host:
        await trio.sleep(23.5 * HOUR + 30)
        assert await statuses(host, job) == ["answered", "running"]
    async with rig.open() as host:
        await trio.sleep(HOUR)
        assert await statuses(host, job) == ["answered", "answered"] and (await host.sessions()).total == 2
    assert [len(request.messages) for request in rig.backend.requests] == [1, 1, 1]


@pytest.mark.parametrize(
    ("start", "cron", "times"),
    [
        ("2027-03-13", "30 2 * * *", ["03-13 02:30 EST", "03-14 03:00 EDT", "03-15 02:30 EDT"]),
        ("2027-11-06", "30 1 * * *", ["11-06 01:30 EDT", "11-07 01:30 EDT", "11-08 01:30 EST"]),
    ],
)
@pytest.mark.parametrize("restart_every_s", [3 * DAY, 25 * MINUTE])
async def test_a_skipped_time_runs_at_the_gaps_end_and_a_repeated_one_once(
    autojump_clock, rig, start, cron, times, restart_every_s
):
    rig.jumped_s = datetime.fromisoformat(start).replace(tzinfo=NEW_YORK).timestamp() - EPOCH_MS / 1000
    async with rig.open() as host:
        job = await host.schedule("main").add(Job(message="x", cron=cron, timezone="America/New_York"))
    while trio.current_time() < 2.2 * DAY:
        async with rig.open() as host:
            await trio.sleep(restart_every_s)
            runs = await host.schedule("main").runs(job.id)
    assert [
        datetime.fromtimestamp(run.slot / 1000, NEW_YORK).strftime("%m-%d %H:%M %Z") for run in runs[::-1]
    ] == times
    assert len(rig.backend.requests) == 3


@pytest.mark.parametrize(("missed", "last"), [("skip", "missed"), ("once", "answered")])
async def test_slots_that_passed_while_down_are_recorded_and_follow_the_jobs_policy(
    autojump_clock, rig, missed, last
):
    async with rig.open() as host:
        job = await host.schedule("main").add(
            Job(message="x", cron="0 22 * * *", timezone="UTC", missed=missed)
        )
    await trio.sleep(3 * DAY)
    async with rig.open() as host:
        await settle()
        assert await statuses(host, job) == ["missed", "missed", last]


async def test_a_years_absence_is_one_run_and_a_clock_set_back_repeats_nothing(autojump_clock, rig):
    async with rig.open() as host:
        job = await host.schedule("main").add(Job(message="x", every_ms=60_000))
        rig.jumped_s = 365 * DAY
        await trio.sleep(31)
        assert len(rig.backend.requests) == 1 and len(await host.schedule("main").runs(job.id, 999)) < 200
        rig.jumped_s -= HOUR
        await trio.sleep(HOUR - 60)
        assert len(rig.backend.requests) == 1


async def test_a_slot_is_skipped_while_the_last_run_is_open(autojump_clock, rig):
    rig.script(slow(90), echo)
    async with rig.open() as host:
        job = await host.schedule("main").add(Job(message="x", every_ms=60_000))
        await trio.sleep(181)
        assert await statuses(host, job) == ["answered", "skipped", "answered"]


async def test_a_one_shot_delivers_to_its_route_and_a_job_can_be_run_or_removed(autojump_clock, rig):
    async with rig.open(channels=[chat := Chat()]) as host:
        schedule = host.schedule("main")
        job = await schedule.add(Job(message="remind", at=EPOCH_MS + 5000, route=Route("chat", "Ann")))
        await trio.sleep(DAY)
        assert chat.arrived == ["Ann: re: remind"] and (await schedule.jobs())[0].next_at is None
        await schedule.run_now(job.id)
        await settle()
        await schedule.remove(job.id)
        assert len(chat.arrived) == 2 and await schedule.jobs() == []
        with pytest.raises(NotFound):
            await schedule.remove(job.id)


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"cron": "* * * * *", "at": 1},
        {"cron": "61 * * * *"},
        {"cron": "0 0 31 2 *"},
        {"every_ms": 5},
        {"at": 1},
        {"cron": "@daily", "timezone": "Mars/Olympus"},
        {"cron": "@daily", "timezone": "../x"},
        {"cron": "@daily", "message": " "},
    ],
)
async def test_a_bad_job_is_refused(autojump_clock, rig, wrong):
    async with rig.open() as host:
        with pytest.raises(Refused):
            await host.schedule("main").add(Job(**{"message": "x"} | wrong))


async def test_heartbeats_are_quiet_with_nothing_to_say_and_keep_nothing_fresh(autojump_clock, rig):
    rig.spec = {"heartbeat": Heartbeat(every_s=10 * MINUTE, target="last")}
    rig.script("hello", "HEARTBEAT_OK", "All well. **HEARTBEAT_OK**", "The disk is full!", "HEARTBEAT_OK")
    options = {
        "routing": Routing(dm_scope="main"),
        "policy": SessionPolicy(reset=ResetRule(mode="idle", idle_minutes=60)),
    }
    async with rig.open(channels=[chat := Chat()], **options) as host:
        first = await tell(host, Inbound.direct("chat", "Ann", "hi"))
        await trio.sleep(91 * MINUTE)
        assert chat.arrived == ["Ann: hello", "Ann: The disk is full!"] and len(rig.backend.requests) == 10
        assert (await host.session("main").row()).replied_at == EPOCH_MS + 30 * MINUTE * 1000
        assert (await ask(host, "hi", "main")).session_id != first.session_id


async def test_a_heartbeat_needs_its_hours_its_checklist_and_an_idle_session(autojump_clock, rig, tmp_path):
    beat = Heartbeat(every_s=HOUR, needs_checklist=True, active_hours=("22:00", "12:00"), timezone="UTC")
    rig.spec, rig.backend.silence_s = {"heartbeat": beat, "workspace": tmp_path}, DAY
    (tmp_path / "HEARTBEAT.md").write_text("# Checklist\n\n- [ ]\n<!-- nothing yet -->\n")
    async with rig.open() as host:
        await trio.sleep(1.5 * HOUR)
        (tmp_path / "HEARTBEAT.md").write_text("- [ ] Water the plants")
        await trio.sleep(11 * HOUR)
        assert [request.messages[-1].text.endswith("plants") for request in rig.backend.requests] == [
            True
        ] * 2
        rig.script(hang)
        await trio.sleep(9 * HOUR)
        assert (await host.session("main").row()).open_inputs == 1


async def test_a_job_tells_its_session_of_its_latest_result(autojump_clock, rig):
    async with rig.open() as host:
        await host.schedule("main").add(Job(message="report", every_ms=HOUR * 1000, notify="agent:main:chat"))
        await trio.sleep(3.5 * HOUR)
        await ask(host, "news?")
    assert text_in(rig.backend.requests[-1]).count("ended (answered): re: ") == 1
