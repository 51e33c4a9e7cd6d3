"""Age and the cap: what goes, what stays, and when a pass runs."""

import random
from itertools import pairwise

import pytest
import trio

from actors import Binding, Inbound, NotFound, Retention, Routing, SessionPolicy, StoreView
from actors.agent.maintenance import sweep
from actors.agent.maintenance.executor import PlanExecutor
from actors.core.maintenance import retention
from actors.store import ageing, archive_files
from tests.support.rig import DAY, EPOCH_MS, HOUR, MINUTE, ask, echo, hang, lines, say, tell
from tests.support.stores import fates, fill, row

PROBE = "explicit:model-run-00000000-0000-0000-0000-000000000000"
CAP = "active-session-cap"


def keeping(**limits):
    return SessionPolicy(retention=Retention(**limits))


def files(rig):
    return [file.name.split(".")[0] for file in archive_files.listed(StoreView(rig.state, "main").path)]


@pytest.fixture
def scans(monkeypatch):
    times, oldest = [], ageing.oldest
    monkeypatch.setattr(ageing, "oldest", lambda *args: times.append(trio.current_time()) or oldest(*args))
    return times


async def test_age_archives_ordinary_sessions_deletes_synthetic_ones_and_spares_the_protected(
    autojump_clock, rig
):
    spared = ["main", "irc:channel:heartbeat", "node:direct:x", "x:thread:1"]
    old = [
        row(name, 31 * DAY)
        for name in (*spared, "notes", "cron:1", "hook:x", "x:heartbeat", "acp:1", "subagent:1")
    ]
    held = [row("pinned", 31 * DAY, pinned_at=1), row("cron:locked", 31 * DAY, model_locked=True)]
    child = row("child", 31 * DAY, pinned_at=1, parent_key="agent:main:notes")
    fill(
        rig.state,
        [*old, *held, child, row("dashboard:1", 8 * DAY), row("dashboard:2", 6 * DAY), row(PROBE, 2 * DAY)],
    )
    async with rig.open() as host:
        await host.cleanup("main")
        assert fates(rig.state) == dict.fromkeys(
            [*spared, "pinned", "cron:locked", "dashboard:2", PROBE], "live"
        ) | {
            "notes": "age-retention",
            "child": "age-retention",
            "dashboard:1": "stale-dashboard",
        }
        assert len(files(rig)) == 5 and "agent:main:notes" in {hit.key for _, hit in await host.search("hi")}
        assert (await host.session("notes").patch(archived=False)).session_id == "id-notes"
        assert await lines(host, "notes") == ["user: hi"]


async def test_under_the_cap_probes_go_first_and_recent_people_are_preserved(autojump_clock, rig):
    fill(
        rig.state,
        [row(PROBE, 25 * HOUR), row("a", 5 * DAY), row("b", HOUR), row("c", 2 * HOUR), row("cron:1", 60)],
    )
    async with rig.open(policy=keeping(max_entries=1, preserve_recent_s=DAY)) as host:
        report = await host.cleanup("main")
    assert [step.reason for step in report.steps] == ["model-run", CAP, CAP]
    assert (fates(rig.state), report.protected) == ({"a": CAP, "b": "live", "c": "live"}, {"recent": 2})


async def test_sessions_with_work_survive_the_cap_and_idle_actors_do_not_shield_the_rest(autojump_clock, rig):
    rig.script(hang, echo)
    async with rig.open(policy=keeping(max_entries=5, enforce=False)) as host:
        await say(host, "held open", "oldest")
        for number in range(20):
            await trio.sleep(0.1)
            await ask(host, "hi", str(number))
        assert not (await host.cleanup("main")).done
        await host.cleanup("main", enforce=True)
        assert {name for name, fate in fates(rig.state).items() if fate == "live"} == {
            "oldest",
            "16",
            "17",
            "18",
            "19",
        }
        assert (await host.session("3").patch(label="x")).archive_reason == CAP


async def test_the_report_says_what_holds_a_store_over_its_cap_and_old_threads_still_route(
    autojump_clock, rig, caplog
):
    fill(rig.state, [row(f"irc:group:#a:thread:{number}", 90 * DAY) for number in range(1500)])
    async with rig.open(policy=keeping(max_entries=500)) as host:
        report = await host.cleanup("main")
        assert (report.after, report.protected) == (
            1500,
            {"conversation": 1500},
        ) and "1500 conversation" in caplog.text
        assert (await ask(host, "hi", "irc:group:#a:thread:7")).session_id == "id-irc:group:#a:thread:7"


async def test_starting_and_reading_never_prune_but_an_open_store_is_rechecked(autojump_clock, rig):
    fill(rig.state, [row("cron:old", 40 * DAY)])
    async with rig.open() as host:
        await trio.sleep(29 * MINUTE)
        assert (await host.sessions()).total == 1 and await lines(host, "cron:old")
        await trio.sleep(2 * MINUTE)
        assert fates(rig.state) == {}


async def test_writes_may_pass_a_large_cap_by_a_margin_then_it_is_met_again(autojump_clock, rig):
    fill(rig.state, [row(f"old-{number}", 1000 + number) for number in range(500)])
    async with rig.open(policy=keeping(max_entries=500)) as host:
        for number in range(51):
            assert (await host.sessions()).total == 500 + number
            await host.session(str(number)).create()
            await trio.sleep(2)
        assert (await host.sessions()).total == 500


async def test_a_write_arms_the_next_boundary_and_other_writes_skip_the_scan(autojump_clock, rig, scans):
    async with rig.open(policy=keeping(prune_after_s=10 * MINUTE)) as host:
        await ask(host, "hi", "main")
        await trio.sleep(MINUTE)
        scans.clear()
        await ask(host, "hi", "notes")
        for _ in range(59):
            await trio.sleep(10)
            await ask(host, "hi", "main")
        assert not scans and fates(rig.state)["notes"] == "live"
        await trio.sleep(11)
        assert fates(rig.state)["notes"] == "age-retention"


@pytest.mark.parametrize(("jump_s", "fate"), [(31 * DAY, "age-retention"), (-400 * DAY, "live")])
async def test_a_clock_that_jumps_changes_ages_but_not_the_pace_of_passes(
    autojump_clock, rig, scans, jump_s, fate
):
    async with rig.open() as host:
        await ask(host, "hi", "notes")
        await trio.sleep(5)
        rig.jumped_s = jump_s
        scans.clear()
        await trio.sleep(2 * HOUR)
    assert sorted(set(scans)) == [1800, 3600, 5400, 7200] and fates(rig.state) == {"notes": fate}


async def test_an_id_that_is_used_again_after_its_run_has_expired_gets_its_own_answer(autojump_clock, rig):
    async with rig.open() as host:
        await (first := await say(host, "one", id="k")).result()
        await trio.sleep(3 * DAY)
        assert (await ask(host, "two", id="k")).text == "re: two" and (await first.result()).text == "re: one"


def between_plan_and_apply(monkeypatch, act):
    times, apply = [], PlanExecutor._apply

    async def delayed(self, steps, revision):
        times.append(trio.current_time())
        await act(steps)
        return await apply(self, steps, revision)

    monkeypatch.setattr(PlanExecutor, "_apply", delayed)
    return times


async def test_stale_plans_wait_one_then_two_seconds_then_pause_until_a_write(
    autojump_clock, rig, monkeypatch, caplog
):
    fill(rig.state, [row(f"cron:{number}", 40 * DAY + number) for number in range(9)])
    async with rig.open() as host:
        with monkeypatch.context() as patch:
            times = between_plan_and_apply(
                patch, lambda steps: host.session(steps[0].name).patch(pinned=True)
            )
            await host.session("main").create()
            await trio.sleep(20 * MINUTE)
        assert [later - earlier for earlier, later in pairwise(times)] == [1, 2]
        assert "three plans in a row" in caplog.text and len(fates(rig.state)) == 10 and not files(rig)
        await ask(host, "hi", "main")
        await trio.sleep(2)
    assert set(fates(rig.state)) == {"main", "cron:6", "cron:7", "cron:8"}


async def test_the_quiet_window_runs_from_the_last_write_that_moved_the_revision(
    autojump_clock, rig, monkeypatch, nursery
):
    async def touch_twice(steps):
        if len(times) == 1:
            await host.session("a").patch(label="1")
            nursery.start_soon(touch_later)

    async def touch_later():
        await trio.sleep(0.6)
        await host.session("a").patch(label="2")

    fill(rig.state, [row(name, 40 * DAY) for name in "ab"])
    times = between_plan_and_apply(monkeypatch, touch_twice)
    async with rig.open() as host:
        await host.cleanup("main")
    assert times == [0, 1.6] and fates(rig.state) == {"a": "live", "b": "age-retention"}


@pytest.mark.parametrize(("write", "live"), [("create", {"c", "new"}), ("delete", {"b"})])
async def test_only_a_write_that_lowers_the_count_or_touches_the_plan_makes_it_stale(
    autojump_clock, rig, monkeypatch, write, live
):
    async def act(steps):
        if len(times) == 1:
            await (host.session("new").create() if write == "create" else host.session("c").delete())

    fill(rig.state, [row("a", 30), row("b", 20), row("c", 10)])
    times = between_plan_and_apply(monkeypatch, act)
    async with rig.open(policy=keeping(max_entries=1)) as host:
        await host.cleanup("main")
        assert {name for name, fate in fates(rig.state).items() if fate == "live"} == live
    assert times == ([0] if write == "create" else [0, 1])


async def test_a_pass_in_slices_ends_as_one_whole_plan_would(autojump_clock, rig, monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "SLICE_STEPS", 3)
    for seed in range(25):
        chance, rig.state = random.Random(seed), tmp_path / str(seed)
        kinds = ["n{}", "cron:{}", "dashboard:{}", "x:direct:{}", PROBE[:-3] + "{:03}"]
        rows = [
            row(
                chance.choice(kinds).format(n),
                chance.uniform(0, 40 * DAY),
                pinned_at=chance.choice([None] * 9 + [1]),
            )
            for n in range(60)
        ]
        limits = {"max_entries": chance.randint(1, 70), "preserve_recent_s": chance.choice([None, 10 * DAY])}
        fill(rig.state, rows)
        aged = map(retention.aged, rows)
        whole = retention.plan_retention(
            Retention(**limits), aged, 60, EPOCH_MS, capping=limits["max_entries"] < 60
        )
        async with rig.open(policy=keeping(**limits)) as host:
            assert (await host.cleanup("main", dry_run=True)).steps == whole, seed
            assert set((await host.cleanup("main")).steps) == set(whole), seed


async def test_fix_dm_scope_retires_only_the_sessions_that_routing_no_longer_uses(autojump_clock, rig):
    async with rig.open() as host:
        for source in (
            Inbound.direct("sms", "a", "hi"),
            Inbound.direct("irc", "a", "hi"),
            Inbound.group("sms", "g", "a", "hi"),
        ):
            await tell(host, source)
        assert not (await host.cleanup("main", fix_dm_scope=True)).done
    routing = Routing(dm_scope="main", bindings=[Binding("main", "irc", dm_scope="per-channel-peer")])
    async with rig.open(routing=routing) as host:
        assert not (await host.cleanup("main")).done
        assert (await host.cleanup("main", fix_dm_scope=True)).done == {"delete dm-scope": 1}
    assert set(fates(rig.state)) == {"irc:direct:a", "sms:group:g"} and len(files(rig)) == 1


async def test_runs_are_kept_for_two_days_and_archive_files_as_long_as_asked(autojump_clock, rig):
    async with rig.open(policy=keeping(keep_archive_files_s=3 * DAY)) as host:
        await ask(host, "hi", id="k")
        await host.session("chat").delete()
        await trio.sleep(47 * HOUR)
        assert (await host.run("main", "k").status()).ended
        await trio.sleep(2 * HOUR)
        with pytest.raises(NotFound):
            await host.run("main", "k").status()
        assert files(rig)
        await trio.sleep(DAY)
        assert not files(rig)


@pytest.mark.logs_errors
async def test_a_session_whose_archive_file_cannot_be_written_is_kept(autojump_clock, rig):
    fill(rig.state, [row("cron:1", 40 * DAY)])
    (rig.state / "agents/main/sessions").symlink_to("nowhere")
    async with rig.open() as host:
        await ask(host, "hi", "main")
        await trio.sleep(HOUR)
        assert await lines(host, "cron:1") == ["user: hi"]
