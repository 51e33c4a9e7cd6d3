"""Reloading a node's config."""

import pytest

from tests.support.process import until, write_config
from tests.support.served import turn


@pytest.mark.long
async def test_a_node_takes_a_new_model_and_account_keys_and_refuses_a_new_agent(nodes, model):
    bridge = {"secret": "a-secret", "callbackUrl": model.url}
    nodes.config["channels"] = {"bridge": bridge}
    await nodes.start(2)
    owner = nodes.owner("main")
    async with next(node for node in nodes if node is not owner).connect() as client:
        for node in nodes:
            node.config["models"]["providers"]["local"]["models"] = [{"id": "new"}]
            write_config(node.state, node.config | {"channels": {"bridge": bridge | {"allowFrom": ["ann"]}}})
        await until(lambda: all("Reloaded" in node.log for node in nodes))
        await until(lambda: sum(node.log.count("Connected to channels.bridge") for node in nodes) >= 2)
        assert await turn(client, "chat", "one") == "re: one" and model.requests[-1]["model"] == "new"
        write_config(
            owner.state, owner.config | {"agents": {"entries": {"main": {"default": True}, "b": {}}}}
        )
        await until(lambda: "agents.entries.b: It is new. In a cluster that needs a restart" in owner.log)
        assert await turn(client, "chat", "two") == "re: two" and nodes.owner("main") is owner
