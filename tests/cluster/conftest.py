from contextlib import closing

import pytest
import trio

from actors import StoreCopy, StoreView
from gateway.cluster.database import Database
from gateway.cluster.status import status
from gateway.config.settings import load_settings
from gateway.stress.postgres import Postgres, programs
from tests.support.process import GatewayProcess, until, write_config


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        pytest.skip("install PostgreSQL to test the cluster")
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def database(postgres, state):
    write_config(state, {"cluster": {"postgres": postgres.dsn}})
    with closing(Database(load_settings(state))) as opened:
        with opened.connection() as db:
            db.execute("DROP SCHEMA IF EXISTS trioclaw CASCADE")
        opened.prepare()
        yield opened


class Nodes(list):
    def __init__(self, database, dsn, folder, model):
        self.database, self._folder, self._model = database, folder, model
        self.config = {"cluster": {"postgres": dsn, "leaseSeconds": 4}}

    def new(self):
        (folder := self._folder / f"node-{len(self)}").mkdir()
        self.append(node := GatewayProcess(folder / "state", self._model.url))
        node.config |= self.config
        return node

    async def start(self, count):
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(self.new().start)
        await self.settled()

    def status(self):
        with self.database.connection() as db:
            return status(db)

    def owner(self, agent):
        url = next((one["owner"] for one in self.status()["agents"] if one["id"] == agent), None)
        return next((node for node in self if url and node.url == url), None)

    async def settled(self, but=None):
        """The agents are spread evenly over the running nodes, and each of those reaches all of them."""
        agents = self.config.get("agents", {}).get("entries", ["main"])
        running = [node for node in self if node.popen.poll() is None and node is not but]

        async def even():
            owners = [self.owner(agent) for agent in agents]
            counts = [owners.count(node) for node in running]
            return (
                sum(counts) == len(agents)
                and max(counts) - min(counts) <= 1
                and all(has_let_go(node, owners) for node in running)
                and all([await healthy(node) for node in running])
            )

        def has_let_go(node, owners):
            """A deposed owner looks healthy until it learns of it. It then drops its cache."""
            owned = {agent for agent, owner in zip(agents, owners, strict=True) if owner is node}
            return set(StoreView.agents_in(node.state / StoreCopy.FOLDER)) <= owned

        async def healthy(node):
            await trio.sleep(0.05)
            async with node.connect() as client:
                return (await client.call("health"))["ok"]

        await until(even)


@pytest.fixture
def nodes(database, postgres, tmp_path, model):
    """A test fails on any exception that a node's supervisors have hidden."""
    yield (made := Nodes(database, postgres.dsn, tmp_path, model))
    for node in made:
        node.kill()
    for node in made:
        assert " failed with " not in node.log and "Traceback" not in node.log, node.log
