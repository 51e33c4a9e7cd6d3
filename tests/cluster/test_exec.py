import json

import pytest

from tests.support.model import delta, streamed
from tests.support.process import until
from tests.support.served import next_event, transcript, turn
from tests.support.shell import is_running, need_bubblewrap

NAP = "300.5551212"


def runs_it(body):
    last = body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("{"):
        return [
            delta("tool_calls", tool_calls=[{"function": {"name": "exec", "arguments": last["content"]}}])
        ]
    return streamed(last["content"])


@pytest.mark.long
async def test_the_heir_of_an_agent_has_its_grants_and_tells_of_its_lost_command(nodes, model):
    async def is_told():
        await turn(client, "agent:a:x", "well?", f"well {len(model.requests)}")
        return any("gateway stopped while" in line for line in await transcript(client, "agent:a:x"))

    need_bubblewrap()
    model.steps = [runs_it]
    nodes.config |= {"agents": {"entries": {"a": {"default": True}, "b": {}}}, "tools": {"enable": ["exec"]}}
    await nodes.start(2)
    doomed, command = nodes.owner("a"), json.dumps({"command": f"sleep {NAP}", "background": True})
    async with nodes.owner("b").connect() as client:
        await client.call("exec.approval.list")  # It follows the wish for events over the link.
        await client.call("chat.send", sessionKey="agent:a:x", message=command, idempotencyKey="r")
        asked = await next_event(client, "exec.approval.requested")
        await client.call("exec.approval.resolve", id=asked["id"], decision="allow-always")
        await next_event(client, "exec.approval.resolved", decision="allow-always")
        assert "running" in (await client.call("agent.wait", runId="r"))["terminalReply"]["text"]
        await until(lambda: is_running(NAP))
        doomed.kill()
        await until(lambda: not is_running(NAP))
        await nodes.settled()
        await until(is_told)
        assert "running" in await turn(client, "agent:a:x", command)
