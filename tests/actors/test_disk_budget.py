"""The disk budget, and the checkpoint gate in front of it."""

import os
import random
import threading
from itertools import pairwise

import pytest
import trio

from actors import AgentSpec, Retention, SessionPolicy, StoreView, open_host
from actors.core.maintenance.gate import CheckpointGate
from actors.store import archive_files, schema, space
from tests.support.process import until
from tests.support.rig import DAY, EPOCH_MS, HOUR, MINUTE, ask, lines
from tests.support.stores import fates, fill, pinned_reader, row

MB = 1 << 20
CAP = "active-session-cap"
DEFERRAL = "session history disk budget deferred until a completed WAL checkpoint is observed"


def budget(megabytes, **more):
    return SessionPolicy(retention=Retention(max_disk_bytes=int(megabytes * MB), **more))


def bulky(one):
    """A quarter of a megabyte."""
    chance = random.Random(one.key)
    return [chance.randbytes(2600).hex(" ", 4) for _ in range(45)]


def capped(count):
    return [row(f"c{number}", DAY - number, archived_at=1, archive_reason=CAP) for number in range(count)]


def view(rig):
    return StoreView(rig.state, "main")


def add_file(rig, name, age_s):
    path = archive_files.path_for(view(rig).path, name, EPOCH_MS - age_s * 1000)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(MB))


@pytest.fixture
def checks(monkeypatch):
    times, listed = set(), archive_files.listed
    monkeypatch.setattr(archive_files, "listed", lambda path: times.add(trio.current_time()) or listed(path))
    return times


async def test_files_go_first_then_old_generations_then_what_the_cap_archived_and_no_more(
    autojump_clock, rig, caplog
):
    caplog.set_level("INFO")
    fill(rig.state, [row("main")], bulky, earlier=4)
    fill(rig.state, capped(20), bulky)
    for name, age_s in (("new", 1), ("old", 2)):
        add_file(rig, name, age_s)
    (foreign := archive_files.folder_of(view(rig).path) / "notes.jsonl").write_text("not ours")
    async with rig.open(policy=budget(5)) as host:
        preview = await host.cleanup("main", dry_run=True)
        assert len(fates(rig.state)) == 21 and view(rig).space().archives == 2 * MB
        report = await host.cleanup("main")
        assert len(await lines(host, "main")) == 45
    order = [step.reason for step in report.steps]
    assert order[:7] == ["disk-budget"] * 2 + ["old-generation"] * 4 + ["cap-archived"]
    assert report.steps[0].name.startswith("old.") and report.steps[6].name == "agent:main:c0"
    assert preview.steps[: len(order)] == report.steps and len(preview.steps) <= len(order) + 3
    assert (
        3.6 * MB < view(rig).path.stat().st_size <= 4 * MB
        and view(rig).space().archives == 0
        and foreign.exists()
    )
    assert (
        f"{report.space_before.total} bytes before, {report.space_after.total} after, {len(order)} removed"
        in caplog.text
    )


def lost(report):
    return {step.name for step in report.steps if step.action == "evict"}


@pytest.mark.parametrize("kind", ["s", "cron:s"])
async def test_a_preview_names_all_that_then_goes_for_good(autojump_clock, rig, kind):
    fill(
        rig.state, [row(f"{kind}{number}", 100 - number) for number in range(20)], lambda one: bulky(one)[:14]
    )
    async with rig.open(policy=budget(0.5 if ":" in kind else 0.9, max_entries=5)) as host:
        preview = await host.cleanup("main", dry_run=True)
        report = await host.cleanup("main")
    files = " ".join(file.name for file in archive_files.listed(view(rig).path))
    gone = {
        f"agent:main:{kind}{number}"
        for number in range(20)
        if f"{kind}{number}" not in fates(rig.state) and f"s{number}." not in files
    }
    assert len(gone) >= 10 and gone <= lost(preview) and len(lost(preview)) <= 15
    assert report.space_after.total <= 0.9 * MB


@pytest.mark.parametrize("seed", range(12))
async def test_no_store_loses_for_good_what_its_preview_did_not_name(autojump_clock, rig, seed):
    chance = random.Random(seed)
    rows = [row(f"{chance.choice(['s', 'cron:s'])}{n}", chance.randint(0, 40) * DAY + n) for n in range(30)]

    def texts(one):
        return [chance.randbytes(chance.choice([20, 900])).hex() for _ in range(chance.randint(1, 30))]

    fill(rig.state, rows, texts, earlier=chance.randint(0, 1))
    async with rig.open(policy=budget(chance.uniform(0.3, 1), max_entries=chance.randint(2, 20))) as host:
        named = {step.target for step in (await host.cleanup("main", dry_run=True)).steps}
        report = await host.cleanup("main")
    assert report.steps and {step.target for step in report.steps if step.action != "remove-file"} <= named


async def test_applying_a_preview_does_no_more_than_it_showed(autojump_clock, rig):
    fill(rig.state, [row(f"s{number}", 100 - number) for number in range(7)])
    async with rig.open(policy=budget(100, max_entries=5, enforce=False)) as host:
        preview = await host.cleanup("main", dry_run=True)
        for name in "abc":
            await host.session(name).create()
        report = await host.cleanup("main", enforce=True, only=[step.target for step in preview.steps])
    assert report.steps == preview.steps and list(fates(rig.state).values()).count(CAP) == 2


@pytest.mark.parametrize("seed", range(6))
async def test_applying_a_preview_takes_exactly_its_steps(autojump_clock, rig, seed):
    chance = random.Random(seed)
    rows = [row(f"{chance.choice(['s', 'cron:s'])}{n}", chance.randint(0, 40) * DAY + n) for n in range(30)]
    fill(rig.state, rows, lambda _: [chance.randbytes(900).hex() for _ in range(15)], earlier=seed % 2)
    policy = budget(chance.uniform(0.4, 1), max_entries=chance.randint(2, 20), enforce=False)
    async with rig.open(policy=policy) as host:
        preview = await host.cleanup("main", dry_run=True)
        report = await host.cleanup("main", enforce=True, only=[step.target for step in preview.steps])
    assert any(step.for_good for step in preview.steps) and report.done == preview.done
    assert {step.target for step in report.steps} == {step.target for step in preview.steps}


async def test_applying_a_preview_spares_the_sessions_that_were_used_or_pinned_since(autojump_clock, rig):
    fill(rig.state, [*capped(2), *(row(f"s{number}", 100 - number) for number in range(6))], bulky)
    rig.script("ok")
    async with rig.open(policy=budget(0.3, max_entries=2, enforce=False)) as host:
        preview = await host.cleanup("main", dry_run=True)
        doomed = {step.name.removeprefix("agent:main:") for step in preview.steps if step.for_good}
        await ask(host, "hi", "s0")
        await host.session("s1").patch(pinned=True)
        await host.session("c0").patch(archived=False)
        await host.cleanup("main", enforce=True, only=[step.target for step in preview.steps])
    assert doomed == {"c0", "c1", "s0", "s1", "s2", "s3"}
    assert fates(rig.state) == dict.fromkeys(["c0", "s0", "s1", "s4", "s5"], "live")


async def test_free_pages_are_reclaimed_before_any_history(autojump_clock, rig):
    fill(rig.state, [*capped(2), *(row(str(number)) for number in range(12))], bulky)
    async with rig.open(policy=SessionPolicy(retention=Retention(enforce=False))) as host:
        await host.search("anything")
        for number in range(12):
            for path in await host.session(str(number)).delete():
                path.unlink()
    assert view(rig).space().total > 3 * MB
    async with rig.open(policy=budget(3)) as host:
        assert not (await host.cleanup("main")).done
    assert view(rig).space().total < 2 * MB and len(fates(rig.state)) == 2


async def test_the_exempt_keep_every_generation_and_the_operator_is_warned_once(
    autojump_clock, rig, caplog, checks
):
    reasons = ("manual", "age-retention", "stale-dashboard", "restart-recovery", "from-the-future", None)
    exempt = [row(f"x{n}", 9 * DAY, archived_at=1, archive_reason=reason) for n, reason in enumerate(reasons)]
    exempt += [
        row("pinned", 9 * DAY, pinned_at=1),
        row("locked", 9 * DAY, model_locked=True),
        row("recent"),
        *capped(1),
    ]
    fill(rig.state, exempt, bulky, earlier=1)
    async with rig.open(policy=budget(1, preserve_recent_s=2 * DAY)) as host:
        for _ in range(70):
            await host.session("chat").reset()
            await trio.sleep(MINUTE)
        assert [time // (30 * MINUTE) for time in sorted(checks)] == [0, 1, 2]
        await trio.sleep(5 * HOUR)
        assert len(checks) == 3 and not (await host.cleanup("main")).done and len(checks) == 4
    assert all(len(view(rig).generations(one.key)) == 2 for one in exempt)
    assert caplog.text.count("Raise session.maintenance.maxDiskBytes") == 1


async def test_the_warning_returns_after_the_pressure_has_cleared(autojump_clock, rig, caplog):
    async with rig.open(policy=budget(1)) as host:
        for _ in range(2):
            for _ in range(2):
                await ask(host, "x" * 600_000, "main")
            await host.cleanup("main")
            await host.session("main").reset()
            await trio.sleep(1)
            assert (await host.cleanup("main")).space_after.total < MB
    assert caplog.text.count("over its budget") == 2


@pytest.mark.parametrize(("write", "gap_s"), [("create", 1800), ("reset", 60)])
async def test_writes_check_every_half_hour_and_resets_every_minute_whatever_the_date(
    autojump_clock, rig, checks, write, gap_s
):
    async with rig.open() as host:
        for number in range(200):
            rig.jumped_s = (-1) ** number * HOUR
            await getattr(host.session("main"), write)(**{"label": str(number)} if write == "create" else {})
            await trio.sleep(20)
    gaps = [later - earlier for earlier, later in pairwise(sorted(checks))]
    assert len(gaps) >= 3600 // gap_s and all(gap_s <= gap <= gap_s + 20 for gap in gaps)


async def test_warn_mode_records_the_facts_and_deletes_nothing(autojump_clock, rig, caplog):
    fill(rig.state, capped(8), bulky)
    async with rig.open(policy=budget(1, enforce=False)) as host:
        await ask(host, "hi")
        await trio.sleep(HOUR)
    assert len(fates(rig.state)) == 9 and 'mode is "warn"' in caplog.text
    assert view(rig).last_cleanup().space_before.total > 2 * MB


async def test_a_failed_measurement_stops_the_sweep(autojump_clock, rig, monkeypatch):
    fill(rig.state, capped(20), bulky)
    measure = space.measure
    monkeypatch.setattr(
        space, "measure", lambda *args: measure(*args) if len(fates(rig.state)) == 20 else os.stat("")
    )
    async with rig.open(policy=budget(1)) as host:
        assert (await host.cleanup("main")).deferred == "measurement-failed"
    assert 8 < len(fates(rig.state)) < 20


def test_only_a_completion_later_than_the_work_opens_the_gate():
    gate = CheckpointGate()
    gate.shut(5)
    for order, complete, is_open in [(4, True, False), (6, False, False), (7, True, True), (8, False, True)]:
        gate.observe(order, complete=complete)
        assert (gate.open, gate.deferred) == (is_open, not is_open)
    gate.shut(9)
    gate.observe(7, complete=True)
    assert not gate.open


@pytest.mark.parametrize("asked", [True, False])
async def test_another_processs_reader_defers_cleanup_until_it_leaves(autojump_clock, rig, caplog, asked):
    fill(rig.state, [*capped(12), row("cron:old", 40 * DAY)], bulky)
    add_file(rig, "old", 1)
    async with rig.open(policy=budget(1)) as host:
        with pinned_reader(rig.state):
            await host.session("main").create(label="a secret label")
            if asked:
                report = await host.cleanup("main", enforce=True)
                assert (report.deferred, report.checkpoint) == ("checkpoint-incomplete", "blocked")
                assert report.space_before.wal > 0 and report.space_after.wal > 0
            for jump_s in (DAY, -DAY, 0):
                rig.jumped_s = jump_s
                await trio.sleep(HOUR)
                await ask(host, "hi", "main")
            assert len(fates(rig.state)) == 14 and view(rig).space().archives == MB
            assert view(rig).last_cleanup().deferred == "checkpoint-incomplete"
        await trio.sleep(MINUTE)
        assert view(rig).space().total < MB and not view(rig).last_cleanup().deferred
    (record,) = [record for record in caplog.records if record.getMessage() == DEFERRAL]
    assert {"connection", "thread", "operation", "inTransaction"} == set(record.facts["ownReaders"][0])
    assert "secret" not in str(record.facts) and "SELECT" not in str(record.facts)


async def test_a_complete_passive_checkpoint_allows_one_delete_and_the_next_needs_another(
    autojump_clock, rig
):
    fill(rig.state, capped(12), bulky)
    async with rig.open(policy=budget(1, enforce=False)) as host:
        await host.session("main").create()
        await trio.sleep(5)
        with pinned_reader(rig.state):
            report = await host.cleanup("main", enforce=True)
    assert report.deferred == "checkpoint-incomplete" and 0 < len(report.steps) < 9


async def test_a_blocked_wal_is_reported_costs_no_history_and_shrinks_afterwards(autojump_clock, rig, caplog):
    fill(rig.state, capped(2))
    rig.script("ok")
    async with rig.open(policy=budget(40)) as host:
        with pinned_reader(rig.state):
            for number in range(24):
                await ask(host, "x" * 1_000_000, str(number))
            await trio.sleep(HOUR)
            await ask(host, "hi")
            await trio.sleep(5)
            assert view(rig).space().wal > 40 * MB and caplog.text.count("cannot be checkpointed") == 1
        await trio.sleep(15)
        assert view(rig).space().wal < MB and {"c0", "c1"} <= set(fates(rig.state))


async def test_our_own_reader_does_not_hold_the_gate_shut(state, rig):
    fill(state, capped(12), bulky)
    reading, leave = threading.Event(), threading.Event()

    def long_read(db):
        db.execute("SELECT * FROM counts").fetchall()
        reading.set()
        leave.wait()

    async def leave_when_asked(readers):
        await until(lambda: readers._pausing.value == 0)
        leave.set()

    async with open_host(state, [AgentSpec("main", rig.backend)], policy=budget(1), paused=True) as host:
        agent = host._agents["main"]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent.incarnation.store.read, "a long read", long_read)
            await until(reading.is_set)
            await host.session("main").create()
            nursery.start_soon(leave_when_asked, agent.incarnation.store.readers)
            assert not (await host.cleanup("main")).deferred
    assert StoreView(state, "main").space().total < MB


async def test_the_wal_stays_bounded_under_steady_writes(autojump_clock, rig):
    rig.script("ok")
    async with rig.open() as host:
        for number in range(300):
            await ask(host, "x" * 100_000, str(number))
            assert view(rig).space().wal <= schema.WAL_KEPT_BYTES + MB
