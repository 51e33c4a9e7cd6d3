"""A cluster's health, and the rights that it needs in PostgreSQL."""

import signal
from contextlib import closing

import pytest

from actors import StateError
from gateway.cluster.database import Database
from gateway.config.settings import load_settings
from tests.support.process import get, is_ready, until, write_config
from tests.support.served import turn
from tests.support.services.telegram import Telegram


def test_a_role_that_only_owns_the_schema_is_enough(database, postgres, state):
    with database.connection() as admin:
        admin.execute("DROP SCHEMA trioclaw CASCADE; CREATE ROLE modest LOGIN PASSWORD 'modest'")
        dsn = f"postgresql://modest:modest@{postgres.dsn.partition('@')[2]}"
        write_config(state, {"cluster": {"postgres": dsn}})
        with closing(Database(load_settings(state))) as modest:
            for _ in ("no schema", "another role's schema"):
                with pytest.raises(StateError, match="administrator run") as refused:
                    modest.prepare()
                admin.execute("CREATE SCHEMA IF NOT EXISTS trioclaw")
            admin.execute(str(refused.value).partition("run: ")[2])
            modest.prepare()
            modest.prepare()


@pytest.mark.long
async def test_any_node_reports_what_is_broken_on_another(nodes, model, http_server):
    telegram = Telegram(http_server)
    nodes.config |= {"agents": {"entries": {"a": {"default": True}, "b": {}}}, "channels": telegram.config}
    nodes.config["cluster"]["leaseSeconds"] = 8
    await nodes.start(2)
    door, far = nodes.owner("a"), nodes.owner("b")
    async with door.connect() as client:

        async def problems_once(*kinds):
            report = (await client.call("health"))["report"]
            return report if {one["kind"] for one in report["problems"]} >= set(kinds) else None

        model.steps = [(401, {}, {"error": {"code": "invalid_api_key"}})]
        await turn(client, "agent:b:x", "hi")
        telegram.token = "revoked"
        await telegram.say("eve", "This ends the long poll.")
        report = await until(lambda: problems_once("channel", "model"))
        assert {one["id"]: one["node"] for one in report["agents"]} == {"a": door.url, "b": far.url}
        assert [one["node"] for one in report["models"] if one["state"] == "failing"] == [far.url]
        assert b'trioclaw_agent_up{agent="b"} 0.0' in (await get(door.url, "/metrics")).body
        assert await is_ready(door.url) and await is_ready(far.url)
        far.popen.send_signal(signal.SIGKILL)
        await until(lambda: problems_once("node", "agent"))
