"""Side notes, for a client of a node that does not run the agent."""

import pytest

from tests.support.served import turn


@pytest.mark.long
async def test_a_commands_result_crosses_nodes_and_outlives_its_owner(nodes):
    await nodes.start(2)
    owner = nodes.owner("main")
    async with next(node for node in nodes if node is not owner).connect() as client:
        await turn(client, "chat", "one")
        reply = await turn(client, "chat", "/model")
        owner.kill()
        await nodes.settled()
        page = await client.call("chat.history", sessionKey="chat", beforeSeq=3, sideNotes=True)
        assert [(note["afterSeq"], note["result"]) for note in page["sideNotes"]] == [(2, reply)]
