"""A group's history, heard by a node that does not run the agent."""

import json

import pytest

from actors import HttpClient
from tests.support.process import until
from tests.support.services.bridge import Bridge, signed


@pytest.mark.long
async def test_what_a_group_said_outlives_the_agents_node(nodes, model, http_server, state):
    nodes.config["channels"] = Bridge(http_server, state).config
    await nodes.start(2)
    owner = nodes.owner("main")
    other = next(node for node in nodes if node is not owner)
    client = HttpClient(other.url.replace("ws://", "http://"))

    async def post(text, **more):
        message = {"id": text, "chat": "room", "kind": "group", "sender": "ann", "text": text} | more
        body = json.dumps(message).encode()
        assert (await client.request("POST", "/channels/bridge", body, headers=signed(body))).status == 200

    try:
        for text in ("Lunch at one?", "Two is better"):
            await post(text)
        await post("Three is better", id="Two is better", edited=True)
        owner.kill()
        await nodes.settled()
        await post("When?", mentioned=True)
    finally:
        await client.aclose()
    seen = str(await until(lambda: model.requests))
    assert "> Lunch at one?" in seen and "> Three is better" in seen and "Two is" not in seen
