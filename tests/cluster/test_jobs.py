"""A person's job belongs to no node."""

import json
import shutil

import pytest

from tests.support.editor import editing
from tests.support.model import delta, echo
from tests.support.process import until
from tests.support.served import transcript, turn


def reminds(body):
    if body["messages"][-1]["content"] != "remind me":
        return echo(body)
    arguments = json.dumps({"action": "add", "at": "3s", "text": "tea", "sessionTarget": "isolated"})
    return [delta("tool_calls", tool_calls=[{"function": {"name": "automations", "arguments": arguments}}])]


@pytest.mark.long
async def test_a_reminder_outlives_its_node_and_is_shown_once(nodes, model):
    model.steps = [reminds]
    nodes.config |= {"tools": {"enable": ["automations"]}}
    await nodes.start(2)
    doomed = nodes.owner("main")
    async with next(node for node in nodes if node is not doomed).connect() as client:
        await turn(client, "chat", "remind me")
        assert [job["author"] for job in (await client.call("cron.list"))["jobs"]] == ["webchat:(shared)"]
        doomed.kill()
        shutil.rmtree(doomed.state)
        await nodes.settled()

        async def shown():
            return [line for line in await transcript(client, "chat") if " is due now" in line]

        assert len(await until(shown)) == 1 and (await client.call("cron.list"))["jobs"] == []


@pytest.mark.long
async def test_through_another_node_a_job_is_edited_its_alert_dismissed_and_an_editor_served(nodes, model):
    model.steps = [(401, {}, {"error": {"message": "The key is wrong."}})]
    nodes.config |= {"cron": {"failureAlert": {"after": 1, "channel": "bridge", "to": "ops"}}}
    await nodes.start(2)
    other = next(node for node in nodes if node is not nodes.owner("main"))
    async with other.connect() as client, editing(other.state) as ide:
        await client.call("cron.add", name="news", schedule={"everyMs": 10**9}, payload={"message": "a"})
        patch = {"enabled": False, "payload": {"toolsAllow": ["read"]}}
        assert (await client.call("cron.update", id="news", patch=patch))["state"]["paused"]
        await client.call("cron.run", id="news")

        async def dead():
            return [one for one in (await client.call("deliveries.list"))["deliveries"] if one["error"]]

        [alert] = await until(dead)
        assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["read"]
        assert (await client.call("deliveries.dismiss", id=alert["id"]))[
            "dismissed"
        ] == 1 and not await dead()
        model.steps = [echo]
        assert await ide.ask(await ide.new(), "hi") == "re: hi"
