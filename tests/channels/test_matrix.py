"""Matrix's own ways."""

from tests.support.chats import keys_of, replies, serving


async def test_matrix_threads_pings_strangers_and_a_long_absence(state, synapse, caplog):
    synapse.config["matrix"]["textChunkLimit"] = 1000
    async with serving(state, synapse, dmScope="per-channel-peer") as served:
        await synapse.call("eve", "POST", "/createRoom", invite=[synapse.BOT])
        await synapse.open_rooms()
        await synapse.say("room", "not for the bot", **{"m.mentions": {}})
        await synapse.say("room", "odd", **{"m.relates_to": "nonsense"})
        root = await synapse.say("room", "tell @room")
        await replies(synapse, "room", 1)
        await synapse.say(
            "room", "Bot: /help", **{"m.relates_to": {"rel_type": "m.thread", "event_id": root}}
        )
        await replies(synapse, "room", 2)
        plain, threaded = await synapse.contents("room")
        assert "@room" not in plain["body"] and plain["m.mentions"] == {}
        assert threaded["m.relates_to"]["event_id"] == root and threaded["body"].startswith("/new")
        assert "Did not join" in caplog.text and len(await keys_of(served)) == 1
    for number in range(120):
        await synapse.say("ann", "/status" if number else "first")
    async with serving(state, synapse, dmScope="per-channel-peer") as served:
        found = await replies(synapse, "ann", 120)
        assert (
            len(found) == 120
            and "re: first" in found
            and "matrix:direct:@ann:localhost" in await keys_of(served)
        )
