"""People talk to a gateway that is killed, on every service."""

import json
import random
import threading
from itertools import groupby

import pytest

from tests.support.chats import picture, shown_once
from tests.support.model import delta, streamed
from tests.support.process import until
from tests.support.services.base import StandIn

CHATS = ("ann", "bob", "room")

pytestmark = pytest.mark.long

WITHOUT_PAUSES = """
from actors.agent.turn import preview
from gateway.channels.catalog import adapter_class
adapter_class({service!r}).gap_s = 0
preview.FIRST_LOOK_AFTER_S = preview.LOOK_EVERY_S = 0.05
"""


@pytest.fixture(autouse=True)
def without_pauses(process, unstarted_service):
    """The second between two sends would take most of these tests' time."""
    process.prelude = WITHOUT_PAUSES.format(service=unstarted_service.name)


async def start(process, service, **keys):
    own = service.config[service.name] | {"streaming": {"mode": "off"}} | keys
    process.config |= {"channels": {service.name: own}, "session": {"dmScope": "per-channel-peer"}}
    process.config["messages"]["inbound"] = {"debounceMs": 0}
    await process.start()
    await service.ready()


async def at_rest(process):
    async def nothing_waits():
        return not (await client.call("deliveries.list"))["deliveries"]

    async with process.connect() as client:
        await until(nothing_waits)


async def test_each_message_gets_one_reply_and_with_no_idempotency_key_two_at_most(process, model, service):
    """A kill comes in a model call, in a send, or as messages arrive."""
    chance, said, countdown = random.Random(7), {chat: [] for chat in CHATS}, {}

    def reach(point):
        countdown[point] = countdown.get(point, 0) - 1
        if countdown[point] == 0:
            process.kill()

    def answer(body):
        reach("model")
        return streamed(body["messages"][-1]["content"].rpartition(" ")[2])

    async def say(chat):
        said[chat].append(f"{chat}-{len(said[chat])}")
        await service.say(chat, said[chat][-1])

    async def all_answered():
        return all([set(await service.replies(chat)) >= set(said[chat]) for chat in CHATS])

    model.steps, service.on_send = [answer], lambda: reach("send")
    await start(process, service)
    for point in ("model", "send", "arrival") * 2:
        countdown = {point: chance.randint(1, 5)}
        for chat in CHATS * 2:
            await say(chat)
            reach("arrival")
        if point == "send" and not isinstance(service, StandIn):  # A real server has no hook.
            await shown_once(service, "ann", said["ann"][-2])
            process.kill()
        await process.exit_code()
        countdown = {}
        await say(chance.choice(CHATS))
        await process.start()
        await until(all_answered)
        await at_rest(process)
    runs = {chat: [list(same) for _, same in groupby(await service.replies(chat))] for chat in CHATS}
    assert {chat: [same[0] for same in found] for chat, found in runs.items()} == said
    assert max(len(same) for found in runs.values() for same in found) == (1 if service.idempotent else 2)
    assert "SECRET" not in process.log


async def test_a_picture_and_a_preview_outlive_a_kill(process, model, service):
    """The first kill comes while the download fails, and the second while the preview is shown."""
    killed = threading.Event()

    def halting(body):
        yield delta(content="The first part of a reply that takes a while, ")
        killed.wait()

    model.steps = [halting, streamed("A teal picture.")]
    process.config["models"]["providers"]["local"]["models"][0]["input"] = ["text", "image"]
    service.download_faults = 1000
    await start(process, service, streaming={"mode": "partial"})
    await service.say("ann", "What is this?", files=[picture("a.jpg", 60, 40)])
    if isinstance(service, StandIn):
        await until(lambda: service.download_faults < 1000)
        process.kill()
        service.download_faults = 0
        await process.start()
    await shown_once(service, "ann", "The first part")
    process.kill()
    killed.set()
    await process.start()
    await shown_once(service, "ann", "A teal picture.")
    await at_rest(process)
    texts = await service.replies("ann")
    assert texts[-1] == "A teal picture." and len(texts) <= (1 if service.idempotent else 2)
    assert json.dumps(model.requests[-1]).count("data:image/") == 1
