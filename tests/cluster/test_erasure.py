"""Rewinds, forks and erasures in a cluster, under real hosts in this process."""

import json
from contextlib import nullcontext

import trio

from actors import AgentSpec, Inbound, ScriptedBackend, open_host
from tests.actors.test_conversations import ANN, ANNS, SECRET, files_with
from tests.cluster.test_history import owning, take
from tests.support.process import until
from tests.support.rig import ask, echo, lines, tell


class Link:
    """The way from a host that runs no agent to the one that does."""

    def __init__(self, owner):
        self._owner = owner

    async def call(self, agent, request):
        return json.loads(json.dumps(await self._owner.serve(agent, json.loads(json.dumps(request)))))

    def following(self, run_id):
        return nullcontext()


def agents():
    return [AgentSpec("main", ScriptedBackend(echo))]


def tables_with(database, *words):
    with database.connection() as db:
        names = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'trioclaw'").fetchall()
        cells = {
            name: [cell for row in db.execute(f"SELECT * FROM {name}") for cell in row] for (name,) in names
        }
    return {
        name
        for name, found in cells.items()
        for cell in found
        if any(word.encode() in (cell if isinstance(cell, bytes) else str(cell).encode()) for word in words)
    }


async def test_another_node_can_rewind_and_fork_and_both_survive_a_failover(database, tmp_path):
    async with (
        owning(database, tmp_path / "old") as (owner, _),
        open_host(tmp_path / "other", agents(), cluster=Link(owner)) as other,
    ):
        for text in ("one", "two"):
            await ask(owner, text)
        await other.session("chat").fork("copy", 3)
        assert (await other.session("chat").rewind(1)).last_seq == 1
    async with owning(database, tmp_path / "new") as (host, _):
        assert await lines(host) == ["user: one"]
        assert await lines(host, "copy") == ["user: one", "assistant: re: one", "user: two"]


async def test_an_erasure_cleans_the_log_the_snapshot_and_files_that_the_owner_has_not_fetched(
    database, tmp_path
):
    async with owning(database, tmp_path / "old") as (host, past):
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        await host.session(ANNS).delete()
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        await ask(host, "deleted", "gone")
        [kept] = await host.session("gone").delete()
        past.snapshot()
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        await ask(host, "kept")
    assert tables_with(database, SECRET) == {"log", "files"}
    async with (
        owning(database, tmp_path / "new") as (owner, _),
        open_host(tmp_path / "other", agents(), cluster=Link(owner)) as other,
    ):
        report = await other.erase("chat", ANN)
        assert (len(report.sessions), report.archive_files, report.unchecked) == (1, 1, ())
        assert tables_with(database, SECRET, ANN) == set()
        assert files_with(tmp_path / "new", SECRET, ANN) == []
        with database.connection() as db:
            names = db.execute("SELECT name FROM files WHERE name NOT LIKE 'snapshot %'").fetchall()
        assert names == [(kept.name,)]
        await ask(owner, "later")
    async with owning(database, tmp_path / "old") as (host, _):
        assert (await lines(host))[::2] == ["user: kept", "user: later"]
        assert files_with(tmp_path / "old", SECRET, ANN) == []


async def test_a_replica_that_cannot_forget_still_works_and_is_reported(database, tmp_path):
    past = take(database, tmp_path)

    class Plain:
        append, keep_files, drop_files = past.append, past.keep_files, past.drop_files

    async with open_host(tmp_path, agents(), cluster=Link(None)) as host, trio.open_nursery() as nursery:
        nursery.start_soon(host.run_agent, "main", Plain(), leave := trio.Event())
        await until(lambda: host.agents_here and host.ready)
        await tell(host, Inbound.direct("chat", ANN, SECRET))
        report = await host.erase("chat", ANN)
        assert len(report.sessions) == 1 and "log of the agent main is kept" in report.unchecked[0]
        leave.set()
