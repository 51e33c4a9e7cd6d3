"""Two users and a room talk to a gateway that is killed ten times."""

import random
from itertools import groupby

import pytest

from tests.support.model import streamed
from tests.support.process import until
from tests.support.services.bridge import Bridge
from tests.support.services.slack import Slack
from tests.support.services.telegram import Telegram

CHATS = ("ann", "bob", "room")


async def talk_through_kills(process, model, service):
    """Each chat's replies, and what they should be. A kill comes in a model call, in a send, or as messages arrive."""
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

    async def settled():
        async with process.connect() as client:
            await until(all_answered)
            await until(lambda: nothing_waits(client))

    async def nothing_waits(client):
        return not (await client.call("deliveries.list"))["deliveries"]

    model.steps, service.on_send = [answer], lambda: reach("send")
    process.config |= {"channels": service.config, "session": {"dmScope": "per-channel-peer"}}
    await process.start()
    if hasattr(service, "open_rooms"):
        await service.open_rooms()
    for number in range(10):
        point = ("model", "send", "arrival")[number % 3]
        countdown = {point: chance.randint(1, 5)}
        for chat in CHATS * 2:
            await say(chat)
            reach("arrival")
        if point == "send" and hasattr(service, "open_rooms"):
            # Synapse has no hook, so a reply is waited for.
            await until(lambda: some_reply_to(service, said["ann"][-2]))
            process.kill()
        await process.exit_code()
        countdown = {}
        await say(chance.choice(CHATS))
        await process.start()
        await settled()
    return {chat: await service.replies(chat) for chat in CHATS}, said


async def some_reply_to(service, text):
    return text in await service.replies("ann")


async def test_on_a_real_matrix_server_each_message_gets_exactly_one_reply(process, model, synapse):
    replies, said = await talk_through_kills(process, model, synapse)
    assert replies == said


async def test_on_the_bridge_each_message_gets_exactly_one_reply(process, model, http_server, state, nursery):
    await (bridge := Bridge(http_server, state)).start(nursery)
    replies, said = await talk_through_kills(process, model, bridge)
    assert replies == said


@pytest.mark.parametrize("kind", [Telegram, Slack])
@pytest.mark.long
async def test_with_no_idempotency_key_a_reply_is_repeated_once_at_most(
    process, model, http_server, nursery, kind
):
    service = kind(http_server)
    if kind is Slack:
        await service.start(nursery)
    replies, said = await talk_through_kills(process, model, service)
    runs = {chat: [list(same) for _, same in groupby(texts)] for chat, texts in replies.items()}
    assert {chat: [same[0] for same in found] for chat, found in runs.items()} == said
    assert max(len(same) for found in runs.values() for same in found) == 2 and "SECRET" not in process.log
