"""The store's ownership, format and failures."""

import os
import stat
import threading
from functools import partial

import apsw
import pytest
import trio

from actors import AgentSpec, Refused, StateError, StoreView, Unavailable, events, open_host
from actors.store import schema
from actors.store.checkpoints import Checkpointer
from actors.store.writer import Writer
from tests.support.disk import Disk
from tests.support.rig import ask, echo, go_idle, lines, say, settle, slow


def path_of(rig):
    return StoreView(rig.state, "main").path


async def test_a_second_host_is_refused_and_told_who_owns_the_folder(autojump_clock, rig):
    async with rig.open():
        with pytest.raises(StateError, match=f"process {os.getpid()} owns it"):
            async with rig.open():
                pass


async def test_the_state_is_private_and_laid_out_as_openclaws(autojump_clock, rig):
    async with rig.open() as host:
        await ask(host, "hi")
    assert path_of(rig) == rig.state / "agents/main/agent/openclaw-agent.sqlite"
    assert (stat.S_IMODE(rig.state.stat().st_mode), stat.S_IMODE(path_of(rig).stat().st_mode)) == (
        0o700,
        0o600,
    )


@pytest.mark.parametrize(
    ("sql", "cure"),
    [
        ("CREATE TABLE session_entries (a)", "trioclaw import"),
        (
            f"CREATE TABLE t (a); PRAGMA application_id = {schema.APPLICATION_ID}; PRAGMA user_version = 99",
            "upgrade",
        ),
    ],
)
async def test_a_foreign_or_newer_database_is_left_untouched(autojump_clock, rig, sql, cure):
    path_of(rig).parent.mkdir(parents=True)
    apsw.Connection(str(path_of(rig))).execute(sql).fetchall()
    before = path_of(rig).read_bytes()
    with pytest.raises(StateError, match=cure):
        async with rig.open():
            pass
    assert path_of(rig).read_bytes() == before


async def test_a_migration_runs_once_and_a_failed_one_changes_nothing(autojump_clock, rig, monkeypatch):
    async with rig.open() as host:
        await ask(host, "hi")
    released = schema.MIGRATIONS
    monkeypatch.setattr(
        schema, "MIGRATIONS", (*released, "CREATE TABLE extra (a PRIMARY KEY); SELECT nonsense")
    )
    with pytest.raises(apsw.SQLError):
        schema.open_for_writing(path_of(rig))
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, "CREATE TABLE extra (a PRIMARY KEY)"))
    for _ in range(2):
        async with rig.open() as host:
            assert await lines(host) == ["user: hi", "assistant: re: hi"]
    assert schema.stored_version(path_of(rig)) == len(released) + 1


async def test_a_plain_turn_is_two_transactions_and_concurrent_ones_share_them(
    autojump_clock, rig, monkeypatch
):
    batches = []

    async def write(self, batch, original=Writer._write):
        batches.append(len(batch))
        await trio.sleep(0.002)  # A sync takes time, and what arrives meanwhile is the next batch.
        await original(self, batch)

    monkeypatch.setattr(Writer, "_write", write)
    async with rig.open() as host:
        await ask(host, "hi")
        assert batches == [1, 1]
        async with trio.open_nursery() as nursery:
            for number in range(100):
                nursery.start_soon(ask, host, "hi", str(number))
    assert sum(batches) == 202 and len(batches) < 10


async def test_one_bad_write_fails_alone(autojump_clock, rig):
    results = []

    async def create(host, key, label):
        try:
            results.append((await host.session(key).create(label=label)).label)
        except Refused:
            results.append("refused")

    async with rig.open() as host, trio.open_nursery() as nursery:
        for key, label in (("a", "same"), ("b", "same"), ("c", "own")):
            nursery.start_soon(create, host, key, label)
    assert sorted(results) == ["own", "refused", "same"]


async def test_an_acknowledged_message_survives_a_power_cut(autojump_clock, rig):
    rig.script(slow(5))
    with Disk() as disk:
        async with rig.crashing() as host:
            await say(host, "hi", id="k")
            disk.cut_power()
        disk.restore_power()
        async with rig.open() as host:
            assert (await host.run("main", "k").result()).text == "re: hi"


async def test_a_commit_that_was_never_synced_is_synced_before_its_repeat_is_acknowledged(
    autojump_clock, rig, monkeypatch
):
    def close_as_if_killed(db):
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        db.close()

    monkeypatch.setattr(schema, "close", close_as_if_killed)
    with Disk() as disk:
        async with rig.crashing() as host:
            await ask(host, "first")
            await trio.sleep(5)
            disk.skipping_syncs = True
            await say(host, "/help", id="k")
        disk.skipping_syncs, disk.full = False, True
        async with rig.crashing() as host:
            disk.full = False
            assert (await say(host, "/help", id="k")).repeat
            disk.cut_power()
        disk.restore_power()
        async with rig.open() as host:
            assert (await host.run("main", "k").status()).ended


@pytest.mark.logs_errors
async def test_a_full_disk_refuses_input_keeps_the_reply_and_recovers(autojump_clock, rig):
    rig.script(slow(5), echo)
    with Disk() as disk:
        async with rig.open() as host:
            run = await say(host, "before")
            disk.full = True
            with pytest.raises(Unavailable, match="Free disk space"):
                await say(host, "refused", id="k")
            await trio.sleep(600)
            assert (await run.status()).status == "running"
            disk.full = False
            assert (await run.result()).text == "re: before"
            assert (await ask(host, "refused", id="k")).text == "re: refused"
    assert len(rig.backend.requests) == 2


@pytest.mark.logs_errors
async def test_after_a_failed_sync_the_agent_reopens_its_store_and_answers_once(autojump_clock, rig):
    rig.script(slow(5))
    with Disk() as disk:
        async with rig.open() as host:
            run = await say(host, "hi")
            await settle()
            disk.failing_syncs = 1
            assert (await run.result()).text == "re: hi"
            await go_idle()
            assert await lines(host) == ["user: hi", "assistant: re: hi"] and not disk.failing_syncs


@pytest.mark.logs_errors
@pytest.mark.parametrize("passes", range(10))
async def test_every_waiter_hears_an_end_that_is_committed_as_the_agent_restarts(
    autojump_clock, rig, monkeypatch, passes
):
    """The store meets an I/O error, at each step of the commit that ends the turns."""
    ends, answering, checkpoint = [], trio.Event(), Checkpointer.run

    async def fail_once(self):
        monkeypatch.setattr(Checkpointer, "run", checkpoint)
        await answering.wait()
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
        raise apsw.IOError("disk I/O error")

    def hear(event):
        if isinstance(event, events.Ended):
            ends.append(event.outcome.run_id)
        elif isinstance(event, events.Delta):
            answering.set()

    monkeypatch.setattr(Checkpointer, "run", fail_once)
    rig.script(slow(1))
    async with rig.open() as host:
        with host.listen(hear), trio.fail_after(600):
            runs = [await say(host, "hi", str(number), id=str(number)) for number in range(8)]
            assert [(await run.result()).text for run in runs] == ["re: hi"] * 8
    assert sorted(ends) == [run.id for run in runs]


async def test_a_closed_host_leaves_no_thread_or_file(state, rig):
    def held():
        return {thread.name for thread in threading.enumerate()}, len(os.listdir("/dev/fd"))

    before = held()
    async with open_host(state, [AgentSpec("main", rig.backend)]) as host:
        await say(host, "hi")
        await host.sessions()
    assert held()[0] <= before[0] and held()[1] <= before[1]


@pytest.mark.logs_errors
async def test_a_store_that_breaks_while_its_readers_are_paused_is_reopened(rig, autojump_clock):
    with Disk() as disk:
        async with rig.open() as host:
            await ask(host, "one")
            readers = host._agents["main"].incarnation.store.readers
            async with readers.paused():
                disk.failing_writes = 1
                with trio.fail_after(60), pytest.raises(Unavailable):
                    await say(host, "two")
            await settle()
            assert (await ask(host, "three")).text == "re: three"


def test_a_reader_finds_a_store_that_is_being_made_either_absent_or_whole(tmp_path, monkeypatch):
    """Before each statement of one side, the other side does all of its work."""
    seen, other_side = set(), []

    def before_statement(*_):
        if other_side:
            other_side.pop()()
        return True

    def read_again(path):
        seen.add(schema.stored_version(path))
        other_side.append(lambda: read_again(path))

    def make_after(statements, path):
        if statements:
            other_side.append(lambda: make_after(statements - 1, path))
        else:
            schema.open_for_writing(path).close()

    monkeypatch.setattr(apsw, "connection_hooks", [lambda db: db.set_exec_trace(before_statement)])
    for statements in range(4):
        schema.create(path := schema.store_path(tmp_path, f"a{statements}"))
        other_side[:] = [partial(make_after, statements, path)]
        seen.add(schema.stored_version(path))
    other_side[:] = [partial(read_again, path := schema.store_path(tmp_path, "read"))]
    schema.open_for_writing(path).close()
    assert seen == {0, len(schema.MIGRATIONS)}
