"""A preview whose node dies."""

import pytest

from tests.support.chats import shown_once
from tests.support.model import delta, streamed
from tests.support.process import until
from tests.support.services.telegram import Telegram


@pytest.mark.long
async def test_the_next_owner_makes_the_preview_the_reply(nodes, model, http_server):
    def halting(body):
        yield delta(content="The first part, ")
        while not model.released.wait(0.2):
            yield delta(content="and more, ")

    telegram = Telegram(http_server)
    nodes.config["channels"] = {"telegram": telegram.config["telegram"] | {"streaming": {"mode": "partial"}}}
    model.steps = [halting, streamed("The reply.")]
    await nodes.start(2)
    await telegram.say("ann", "hello")
    [preview] = await shown_once(telegram, "ann", "The first part")
    await until(lambda: "editMessageText" in telegram.calls)  # So its id is stored.
    nodes.owner("main").kill()
    [final] = await shown_once(telegram, "ann", "The reply.")
    assert final.id == preview.id
