"""A person's job belongs to no node."""

import json
import shutil

import pytest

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
