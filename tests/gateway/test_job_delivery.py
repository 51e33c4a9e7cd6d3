"""Where a job's reply goes, and what its run says of that."""

import pytest
import trio

from actors import DeliveryError, Job, Route
from actors.store import outbox
from gateway.cli.cron import _run_line
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.protocol.frames import RpcError
from gateway.rpc.methods.cron_shapes import run_shape
from tests.support.assistant import CHANNELS, Assistant
from tests.support.chats import replies
from tests.support.process import until, write_config
from tests.support.served import serve
from tests.support.services.slack import Slack

HOURLY = {"schedule": {"everyMs": 3_600_000}, "payload": {"message": "news"}}


async def test_a_target_is_read_and_checked_when_the_job_is_added(state, http_server, nursery):
    await (slack := Slack(http_server)).start(nursery)
    policy = {"rules": [{"action": "deny", "match": {"chatType": "direct"}}]}
    config = {"channels": slack.config, "session": {"sendPolicy": policy}}
    async with serve(state, config) as served, served.connect() as client:
        with pytest.raises(RpcError, match="channel:C123"):
            await client.call("cron.add", **HOURLY, delivery={"channel": "slack", "to": "the ops room"})

        async def ended_run(to):
            job = await client.call("cron.add", **HOURLY, delivery={"to": f"slack:{to}"})
            await client.call("cron.run", id=job["id"])

            async def look():
                [entry] = (await client.call("cron.runs", id=job["id"]))["entries"]
                return entry if "delivered" in entry else None

            return await until(look)

        arrived, denied = await ended_run("channel:CROOM"), await ended_run("user:UANN")
        assert await replies(slack, "room", 1) == ["re: news"]
    assert (arrived["delivered"], arrived["deliveryStatus"]) == (True, "delivered")
    assert (denied["status"], denied["delivered"]) == ("ok", False) and "send policy" in denied[
        "deliveryError"
    ]


def test_the_configs_targets_are_read_and_a_wrong_one_is_a_warning(state):
    def read(to):
        beat = {"target": "telegram", "to": to}
        write_config(state, {"channels": CHANNELS, "agents": {"defaults": {"heartbeat": beat}}})
        settings = load_settings(state)
        return agent_specs(settings)[0].heartbeat.target, str(settings.findings.warnings)

    assert read("-1001:topic:5")[0] == Route("telegram", "-1001", thread="5", kind="group")
    assert "heartbeat.to" in read("ann")[1]


async def test_a_run_follows_its_reply_through_a_restart_a_dead_letter_and_a_retry(
    rig, autojump_clock, monkeypatch
):
    bot, faults = Assistant(rig), [DeliveryError("Slack is down.", "not-sent")]
    send = bot.slack.send

    async def faulty(*arguments):
        if faults:
            raise faults[0]
        await send(*arguments)

    async def fates():
        await trio.sleep(60)
        return [_run_line(run_shape(run))[2::2] for run in await host.schedule("main").runs("news")]

    bot.slack.send = faulty
    async with bot.open() as host:
        job = Job(id="news", message="news", every_ms=10**9, route=Route("slack", "C1"))
        await host.schedule("main").add(job)
        await host.schedule("main").run_now("news")
        assert await fates() == [["pending", "Slack is down."]]
    faults[0] = DeliveryError("No such chat.", "permanent")
    async with bot.open() as host:
        assert await fates() == [["not delivered", "No such chat."]]
        [run], refusal = await host.schedule("main").runs("news"), faults.pop()
        await host.retry_delivery("main", run.delivery_id)
        assert await fates() == [["delivered", ""]]

        faults.append(refusal)
        await host.schedule("main").run_now("news")
        assert await host.dismiss_delivery("main", run.delivery_id) == 0 and await fates()
        assert await host.dismiss_delivery("main") == 1 and not (await host.backlog("main")).dead_letters
        assert (await fates())[0] == ["not delivered", "No such chat."]

        monkeypatch.setattr(outbox, "DEAD_KEPT", 0)
        await host.schedule("main").run_now("news")
        assert (await fates())[0] == ["not delivered", "No such chat."] and not await host.deliveries("main")

        bot.backend.steps = ["NO_REPLY"]
        await host.schedule("main").run_now("news")
        assert (await fates())[0] == ["silent", ""]
