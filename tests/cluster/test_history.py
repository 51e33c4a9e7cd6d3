"""The log, its fence and its snapshots, under a real host in this process."""

import random
from collections import Counter
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import trio

from actors import AgentSpec, Channel, Inbound, ScriptedBackend, StateError, StoreCopy, Unavailable, open_host
from actors.store import replication, schema
from gateway.cluster import history, leases
from gateway.cluster.history import History
from gateway.cluster.links import Links
from gateway.cluster.status import status
from gateway.tasks import background
from tests.support.process import trioclaw, until, write_config
from tests.support.rig import ask, echo, lines, say
from tests.support.stores import everything_in


def take(database, folder):
    """A new node takes the agent from whoever has it."""
    with database.connection() as db:
        db.execute("DELETE FROM nodes")
        leases.enter(db, leases.Member(folder.name, "", "", ""), 600, ["main"])
        epoch = leases.take(db, "main", folder.name)
    (folder / "cache").mkdir(parents=True, exist_ok=True)
    (past := History(database, "main", epoch, StoreCopy(folder / "cache", "main"))).restore()
    return past


@asynccontextmanager
async def owning(database, folder):
    past, agents = take(database, folder), [AgentSpec("main", ScriptedBackend(echo))]
    async with open_host(folder, agents, cluster=Links("")) as host, background() as nursery:
        nursery.start_soon(host.run_agent, "main", past, trio.Event())
        await until(lambda: host.agents_here and host.ready)
        yield host, past


def log_bytes(database):
    with database.connection() as db:
        return status(db)["agents"][0]["logBytes"]


async def test_the_epoch_alone_stops_an_owner_that_does_not_know_it_is_deposed(database, tmp_path):
    async with owning(database, tmp_path / "old") as (old, past):
        await ask(old, "one")
        async with owning(database, tmp_path / "new") as (new, _):
            for write in (say(old, "stale"), old.session("chat").delete()):
                with pytest.raises(Unavailable, match="moving"):
                    await write
            with pytest.raises(Unavailable, match="moving"):
                past.snapshot()
            assert await lines(new) == await lines(old) == ["user: one", "assistant: re: one"]


@pytest.mark.parametrize("goes_on", [True, False])
async def test_an_append_whose_answer_is_lost_is_replaced_or_runs_once(database, tmp_path, goes_on):
    async with owning(database, tmp_path / "old") as (host, past):
        await ask(host, "one")
        await host.cleanup("main")

        def lose_the_answer(seq, changes):
            del past.append
            past.append(seq, changes)
            raise Unavailable("The line went dead.")

        past.append = lose_the_answer
        with pytest.raises(Unavailable):
            await say(host, "doubted", id="k")
        if goes_on:
            await ask(host, "two")
    async with owning(database, tmp_path / "new") as (host, _):
        run = await say(host, "doubted", id="k")
        assert run.repeat != goes_on
        await run.result()
        assert (await lines(host))[::2] == ["user: one", *["user: two"] * goes_on, "user: doubted"]


def test_an_append_that_arrives_late_or_out_of_place_changes_nothing(database, tmp_path):
    past = take(database, tmp_path / "node")
    for seq in (1, 2):
        past.append(seq, b"kept")
    for attempt, seq in ((0, 2), (5, 1), (5, 4)):
        past._attempt = attempt
        with pytest.raises(Unavailable):
            past.append(seq, b"wrong")
    with database.connection() as db:
        assert db.execute("SELECT changes FROM log").fetchall() == [(b"kept",)] * 2


async def test_owners_with_caches_of_any_age_end_up_alike_and_snapshots_bound_the_log(
    database, tmp_path, monkeypatch
):
    monkeypatch.setattr(history, "LOG_ABOVE_BYTES", 0)
    chance, known = random.Random(1), {}
    for _ in range(12):
        async with owning(database, folder := tmp_path / chance.choice("abc")) as (host, past):
            assert everything_in(folder / "cache") == known
            assert (await host.sessions()).total == len(known)
            assert {hit.key for _, hit in await host.search("word", limit=200)} == set(known)
            for _ in range(8):
                await ask(host, "word " * 2000, key := chance.choice("vwxyz"))
                await chance.choice(
                    [host.session(key).reset, host.session(key).delete, *[host.sessions] * 3]
                )()
            if chance.random() < 0.5 and await database.run(past.snapshot_is_due):
                grown = log_bytes(database)
                past.snapshot()
                assert log_bytes(database) < grown / 10
        known = everything_in(folder / "cache")
        assert StoreCopy(folder / "cache", "main").damage() is None
    with database.connection() as db:
        assert db.execute("SELECT seq > 0 FROM snapshots").fetchall() == [(True,)]


async def test_a_cache_that_is_ahead_of_a_restored_postgres_is_not_trusted(database, tmp_path):
    async with owning(database, tmp_path / "old") as (host, _):
        await ask(host, "forgotten")
    with database.connection() as db:
        db.execute("DELETE FROM log; UPDATE leases SET seq = 0")
    async with owning(database, tmp_path / "new") as (host, _):
        for text in ("one", "two"):
            await ask(host, text)
    async with owning(database, tmp_path / "old") as (host, _):
        assert (await lines(host))[::2] == ["user: one", "user: two"]


async def test_a_newer_node_migrates_and_an_older_one_then_refuses(database, tmp_path, monkeypatch):
    async with owning(database, tmp_path / "old") as (host, _):
        await ask(host, "one")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "ALTER TABLE usage ADD more AS (1)"))
        with monkeypatch.context() as cut_short, pytest.raises(ZeroDivisionError):
            cut_short.setattr(history, "_upload", lambda *_: 1 / 0)
            take(database, tmp_path / "new")
        for name in ("new", "old"):
            async with owning(database, tmp_path / name) as (host, _):
                await ask(host, name)
                said = (await lines(host))[::2]
    with database.connection() as db:
        assert db.execute("SELECT seq > 0 FROM snapshots").fetchall() == [(True,)]
    assert said == ["user: one", "user: new", "user: old"]
    with pytest.raises(StateError, match="newer trioclaw"):
        take(database, tmp_path / "older")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
def test_a_restore_onto_a_full_disk_fails_with_its_cause(database, tmp_path):
    take(database, tmp_path / "old")
    (folder := tmp_path / "new/cache/agents/main/agent").mkdir(parents=True)
    (folder / "restoring").symlink_to("/dev/full")
    with pytest.raises(StateError, match="No space left"):
        take(database, tmp_path / "new")


async def test_a_handover_lets_a_send_end_so_that_it_is_not_repeated(database, tmp_path):
    sent, leave = [], trio.Event()

    class Shop(Channel):
        name = "shop"

        async def send(self, route, text, key):
            sent.append(text)
            leave.set()
            await until(lambda: not host.agents_here)
            await trio.sleep(0.1)

    past, agents = take(database, tmp_path / "old"), [AgentSpec("main", ScriptedBackend(echo))]
    async with (
        open_host(tmp_path / "old", agents, cluster=Links(""), channels=[Shop()]) as host,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(host.run_agent, "main", past, leave)
        await until(lambda: host.agents_here and host.ready)
        await host.send(Inbound.direct("shop", "ann", "hi"))
    async with owning(database, tmp_path / "new") as (host, _):
        assert sent == ["re: hi"] and await host.deliveries("main") == []


def test_the_doctor_restores_each_agent_and_says_when_postgres_is_away(database, state, tmp_path):
    take(database, tmp_path / "node")
    assert "main restores from PostgreSQL" in trioclaw("doctor", "--no-model").stdout
    write_config(state, {"cluster": {"postgres": "host=/nonexistent"}})
    done = trioclaw("doctor", "--no-model")
    assert done.returncode == 1 and "PostgreSQL cannot be used" in done.stdout


def test_every_base_table_is_logged_and_has_a_primary_key():
    with closing(schema.open_for_writing(None)) as db:
        select = "SELECT s.name FROM sqlite_schema s WHERE type = 'table' AND s.name NOT GLOB 'search*'"
        names = set(db.execute(select).get) - {"counts", "sqlite_sequence"}
        assert names == set(replication.TABLES)
        assert all(db.execute("SELECT max(pk) FROM pragma_table_info(?)", [name]).get for name in names)


@pytest.mark.parametrize("seed", range(20))
def test_agents_spread_evenly_and_then_stay(seed):
    chance = random.Random(seed)
    nodes = {str(number): leases.Member(str(number), "", "", "") for number in range(chance.randint(1, 9))}
    names = [f"a{number}" for number in range(chance.randint(1, 40))]
    owners = {name: chance.choice(list(nodes)[:2]) for name in names if chance.random() < 0.7}
    for _ in range(40):
        changes = []
        for me in chance.sample(list(nodes), len(nodes)):
            changes.append(change := leases.balance(leases.Survey(nodes, owners), me, names, 0))
            owners |= dict.fromkeys([name for name in names if name not in owners][: max(change, 0)], me)
            for name in [name for name in owners if owners[name] == me][: max(-change, 0)]:
                del owners[name]
    counts = [Counter(owners.values())[me] for me in nodes]
    assert sum(counts) == len(names) and max(counts) - min(counts) <= 1 and not any(changes)


@pytest.mark.parametrize(
    ("cluster", "said"),
    [
        ({"postgres": "user:hunter2 at host"}, "cluster.postgres"),
        ({"postgres": "${UNSET_DSN}"}, "variable is not set"),
        ({"postgres": "dbname=x", "advertise": "10.0.0.1"}, "cluster.advertise"),
        ({"postgress": "x"}, "postgres"),
        ({"postgres": "host=/nonexistent password=hunter2"}, "PostgreSQL cannot be used"),
    ],
)
def test_a_bad_cluster_config_is_explained_without_its_password(state, cluster, said):
    write_config(state, {"cluster": cluster, "gateway": {"port": 0}})
    done = trioclaw("gateway")
    assert (
        done.returncode
        and said in done.stderr
        and "hunter2" not in done.stderr
        and "Traceback" not in done.stderr
    )
