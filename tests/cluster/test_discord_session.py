"""Discord's session, handed from node to node."""

import pytest

from tests.support.chats import replies
from tests.support.process import until
from tests.support.services.discord import Discord


@pytest.mark.long
async def test_another_node_resumes_the_session_of_one_that_is_killed(nodes, http_server, nursery):
    await (discord := Discord(http_server)).start(nursery)
    nodes.config |= {"channels": discord.config}
    await nodes.start(2)
    await until(lambda: discord.menu)
    await discord.say("ann", "one")
    await replies(discord, "ann", 1)
    [channel] = nodes.status()["channels"]
    await discord.say("ann", "two")
    next(node for node in nodes if node.url == channel["owner"]).kill()
    await discord.say("ann", "three")
    assert await replies(discord, "ann", 3) == ["re: one", "re: two", "re: three"]
    assert len(discord.gateway.identifies) == 1 and discord.gateway.resumes
