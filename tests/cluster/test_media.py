"""A file that is sent to a node that does not run the agent."""

import base64
import re

import pytest

from tests.support.model import delta, echo, event
from tests.support.served import turn


def read_the_file(body):
    path = re.search(r"/attachments/\w+/a\.txt", str(body["messages"]))[0]
    call = {
        "index": 0,
        "id": "c",
        "function": {"name": "read", "arguments": f'{{"path": "{path}", "limit": 1}}'},
    }
    return [delta("tool_calls", tool_calls=[call]), event("[DONE]")]


@pytest.mark.long
async def test_the_largest_file_crosses_nodes_and_outlives_its_owner(nodes, model):
    model.steps = [echo, read_the_file, echo]
    file = {"fileName": "a.txt", "content": base64.b64encode(b"4711\n".ljust(16 << 20, b"x")).decode()}
    await nodes.start(2)
    owner = nodes.owner("main")
    async with next(node for node in nodes if node is not owner).connect() as client:
        await turn(client, "chat", "Keep this", attachments=[file])
        owner.kill()
        await nodes.settled()
        assert "4711" in await turn(client, "chat", "Read it")
