"""Telegram's own ways."""

from tests.support.chats import keys_of, replies, serving
from tests.support.process import trioclaw, until
from tests.support.rig import echo, lines, slow
from tests.support.services.telegram import Telegram


async def test_telegram_topics_mentions_strangers_and_long_replies(state, http_server, caplog):
    telegram = Telegram(http_server)
    async with serving(
        state, telegram, slow(0.5, "*😀* " * 1500), echo, dmScope="per-channel-peer"
    ) as served:
        await telegram.say("ann", "long")
        assert len(await replies(telegram, "ann", 2)) == 2 and "sendChatAction" in telegram.calls
        for _ in range(2):
            telegram.post(99, 99, "a stranger's secret")
        telegram.post(-100, 11, "not for the bot")
        telegram.post(-100, 11, "/status@other_bot")
        telegram.post(-100, 11, "answering", reply_to_message={"from": {"id": 1}}, message_thread_id=5)
        await telegram.say("room", "in a topic", forum=True, is_topic_message=True, message_thread_id=7)
        await telegram.say("room", "in General", forum=True)
        await telegram.say("bob", "", photo=[{}])
        assert "not passed on" in (await replies(telegram, "bob", 1))[0]
        await replies(telegram, "room", 3)
        groups = {f"telegram:group:-100{topic}" for topic in ("", ":topic:7", ":topic:1")}
        assert await keys_of(served) == {"telegram:direct:11", "telegram:direct:12", *groups}
    threads = {
        body["text"].partition("] ")[2]: body.get("message_thread_id")
        for body in telegram.sent
        if body["chat_id"] == "-100"
    }
    assert threads == {"answering": None, "in a topic": "7", "in General": None}
    assert not any("parse_mode" in body for body in telegram.sent)
    assert caplog.text.count('add "99" to channels.telegram.allowFrom') == 1 and "secret" not in caplog.text


async def test_a_group_in_the_main_session_still_needs_a_mention_and_gets_its_own_reply(state, http_server):
    telegram = Telegram(http_server)
    async with serving(state, telegram, echo, groupScope="main") as served:
        await telegram.say("ann", "private")
        await replies(telegram, "ann", 1)
        telegram.post(-100, 11, "not for the bot")
        await telegram.say("room", "public")
        (in_room,) = await replies(telegram, "room", 1)
        assert in_room.endswith("public") and await telegram.replies("ann") == ["re: private"]
        assert await keys_of(served) == {"main"}
        said = await lines(served.host, "main")
        assert len(said) == 4 and "not for the bot" not in "".join(said)


async def test_telegrams_errors_are_retried_or_buried_and_shown_by_the_commands(process, http_server):
    telegram = Telegram(http_server)
    telegram.faults = [
        (429, {}, {"ok": False, "parameters": {"retry_after": 1}}),
        (403, {}, {"ok": False, "description": "Forbidden: bot was blocked by the user"}),
    ]
    process.config["channels"] = telegram.config | {"slack": {}}
    process.config["channels"]["telegram"]["accounts"] = {"second": {"botToken": "2:WRONG"}}
    await process.start()
    await telegram.say("ann", "hi")
    await until(lambda: "dead letter" in process.log)
    status = trioclaw("channels", "status").stdout
    assert "connected" in status and "Check its token" in status and "channels.slack.botToken" in status
    assert "blocked by the user" in trioclaw("deliveries", "list").stdout
    assert "no such dead letter" in trioclaw("deliveries", "retry", "nonsense").stderr
    trioclaw("deliveries", "retry", "--all")
    assert await replies(telegram, "ann", 1) == ["re: hi"] and "WRONG" not in process.log + status
