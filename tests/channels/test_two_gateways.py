"""Two gateways whose bots share a room on a real Matrix server, where neither sees the other's mark as a bot."""

import trio
from msgspec.structs import replace

from gateway.channels.matrix import events
from tests.support.chats import serving
from tests.support.process import until


async def test_one_greeting_does_not_keep_two_bots_talking(state, tmp_path, synapse, monkeypatch):
    read = events.read
    monkeypatch.setattr(events, "read", lambda event: (one := read(event)) and replace(one, from_bot=False))
    room = synapse.room("room")
    keys = {"groups": {room: {"requireMention": False}}, "botLoopProtection": {"maxEventsPerWindow": 4}}
    own = synapse.config["matrix"] | keys
    other_state = tmp_path / "other"
    synapse.config = {"matrix": own}
    async with serving(state, synapse, "Hello to you") as one:
        synapse.config = {"matrix": own | {"accessToken": synapse.token("bob")}}
        async with serving(other_state, synapse, "And to you") as other:
            await synapse.ready()
            await until(lambda: list(other_state.glob("channels/matrix-*.json")))
            await synapse.say("room", "Hello", mention=False)

            async def has_stopped():
                before = len(one.backend.requests), len(other.backend.requests)
                await trio.sleep(1.5)
                return min(before) and before == (len(one.backend.requests), len(other.backend.requests))

            await until(has_stopped)
    assert 4 <= max(len(one.backend.requests), len(other.backend.requests)) <= 12
