"""Large files in a cluster."""

import base64

import pytest

from tests.support.chats import shown_once
from tests.support.model import echo, read_the_file
from tests.support.served import turn
from tests.support.services.base import File
from tests.support.services.bridge import Bridge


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


@pytest.mark.long
async def test_the_largest_download_outlives_its_owner(nodes, model, http_server, nursery, tmp_path):
    model.steps = [echo, read_the_file, echo]
    bridge = Bridge(http_server, tmp_path / "node-1/state", rich=True)
    nodes.config["channels"] = {"bridge": bridge.config["bridge"] | {"mediaMaxMb": 100}}
    await nodes.start(1)
    await nodes.start(1)
    await bridge.start(nursery)
    await bridge.say(
        "ann", "Keep this", files=[File("a.txt", "text/plain", b"4711\n".ljust(100 << 20, b"x"))]
    )
    assert "100 MiB" in (await shown_once(bridge, "ann", "Keep this"))[-1].text
    nodes[0].kill()
    await bridge.say("ann", "Read it")
    await shown_once(bridge, "ann", "4711")


@pytest.mark.long
async def test_another_node_forks_rewinds_and_fetches_a_file(nodes):
    file = {"fileName": "a.txt", "content": base64.b64encode(b"4711").decode()}
    await nodes.start(2)
    async with next(node for node in nodes if node is not nodes.owner("main")).connect() as client:
        await turn(client, "chat", "Keep this", attachments=[file])
        first, *_ = (await client.call("chat.history", sessionKey="chat"))["messages"]
        at_first = {"sessionKey": "chat", "entryId": first["__openclaw"]["id"]}
        assert (await client.call("sessions.fork", **at_first))["editorText"] == "Keep this"
        await client.call("sessions.rewind", **at_first)
        artifact_id = first["attachments"][0]["artifactId"]
        part = await client.call("artifacts.download", sessionKey="chat", artifactId=artifact_id)
        assert part["data"] == file["content"]
        assert (await client.call("waits.subscribe"))["counts"] == {}
