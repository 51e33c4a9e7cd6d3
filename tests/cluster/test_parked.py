"""A parked turn belongs to no node."""

import json
import shutil

from tests.support.model import delta, echo
from tests.support.openai_client import ENDPOINTS, Chat, Linked, client_for
from tests.support.process import TOKEN, until
from tests.support.served import next_event, transcript, turn


def sends_on(body):
    """The call leaves a message in another session each time that it runs."""
    if body["messages"][-1]["content"] != "pay":
        return echo(body)
    arguments = json.dumps({"sessionKey": "agent:b:ledger", "message": "paid", "timeoutSeconds": 60})
    return [delta("tool_calls", tool_calls=[{"function": {"name": "sessions_send", "arguments": arguments}}])]


async def test_an_approval_outlives_its_node_is_given_through_another_and_the_tool_runs_once(nodes, model):
    model.steps = [sends_on]
    agents = {"entries": {"a": {"default": True}, "b": {}, "c": {}}}
    nodes.config |= {"agents": agents, "tools": {"requireApproval": ["sessions_send"]}}
    await nodes.start(3)
    doomed, door = nodes.owner("a"), nodes.owner("b")
    async with door.connect() as client, nodes.owner("c").connect(scopes=["operator.approvals"]) as approver:
        await client.call("sessions.create", key="agent:b:ledger")
        # A request to the agent goes over the link behind the wish for its events.
        await approver.call("waits.list")
        ids = {}
        for name in ("by-method", "by-chat"):
            await client.call("chat.send", sessionKey=f"agent:a:{name}", message="pay", idempotencyKey=name)
            opened = await next_event(approver, "wait.opened", runId=name)
            assert "ledger" in opened["arguments"]
            await next_event(client, "agent", runId=name, stream="run_status")
            ids[name] = opened["id"]
        doomed.kill()
        shutil.rmtree(doomed.state)
        await nodes.settled()
        assert [wait["id"] for wait in (await approver.call("waits.list"))["waits"]] == list(ids.values())
        assert await transcript(client, "agent:b:ledger") == []

        heir = nodes.owner("a")
        other = next(node for node in nodes if node not in (doomed, heir))
        async with other.connect() as far:
            for _ in range(2):
                await far.call("waits.resolve", id=ids["by-method"], runId="by-method", value=True)
            await next_event(approver, "wait.closed", id=ids["by-method"], approved=True)
            agent = await until(lambda: next((name for name in "bc" if nodes.owner(name) is other), None))
            assert "Approved" in await turn(far, f"agent:{agent}:desk", f"/approve {ids['by-chat']}")
        for name in ids:
            assert "answered" in (await client.call("agent.wait", runId=name))["terminalReply"]["text"]
        ledger = await transcript(client, "agent:b:ledger")
        assert sum(line.startswith("user: ") and "paid" in line for line in ledger) == 2
        assert (await approver.call("waits.list"))["waits"] == []


async def test_a_clients_tool_loop_goes_on_after_the_agents_node_dies(nodes, model):
    calling = [delta("tool_calls", tool_calls=[{"function": {"name": "weather", "arguments": "{}"}}])]
    model.steps = [calling, calling, echo]
    gateway = {"port": 0, "auth": {"token": TOKEN}, "http": ENDPOINTS}
    nodes.config |= {"agents": {"entries": {"a": {"default": True}, "b": {}}}, "gateway": gateway}
    await nodes.start(2)
    doomed, door = nodes.owner("a"), nodes.owner("b")
    async with client_for(door.url.rpartition(":")[2]) as client:
        talks = [Chat(client, True).say("Weather?"), Linked(client).say("Weather?")]
        calls = [(await talk.ask())[1] for talk in talks]
        assert await talks[0].keep().give(calls[0], "warm").ask() == ("re: warm", [])
        doomed.kill()
        await nodes.settled()
        assert await talks[0].ask() == ("re: warm", [])
        assert await talks[1].keep().give(calls[1], "cold").ask() == ("re: cold", [])
    assert len(model.requests) == 4
