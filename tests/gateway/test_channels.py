"""Each service's own ways, and who is let in."""

import json
from contextlib import asynccontextmanager

import msgspec
import pytest
import trio

from actors import Authority, Origin, Route
from gateway.channels.adapter import Heard
from gateway.channels.gatekeeper import Turned, judge
from gateway.config.channels import Channels, accounts
from tests.support.process import trioclaw, until
from tests.support.rig import echo, lines, slow
from tests.support.served import serve
from tests.support.services import Bridge, Slack, Telegram, signed


async def keys_of(served):
    return {row.key.removeprefix("agent:main:") for _, row in (await served.host.sessions()).rows}


async def replies(service, chat, count):
    async def enough():
        return found if len(found := await service.replies(chat)) >= count else None

    return await until(enough)


@asynccontextmanager
async def serving(state, service, *steps, **session):
    async with serve(state, {"channels": service.config, "session": session}, *steps) as served:
        for adapter in served.gateway.channels.adapters.values():
            adapter.gap_s = 0
        await until(lambda: all(one["connected"] for one in served.gateway.channels.health()))
        yield served


OPEN_GROUP = {"groups": {"g": {"requireMention": False}}}


@pytest.mark.parametrize(
    ("keys", "kind", "mentioned", "verdict"),
    [
        ({}, "direct", False, "allowFrom"),
        ({"dmPolicy": "pairing", "allowFrom": ["slack:ann"]}, "direct", False, "owner"),
        ({"dmPolicy": "open", "allowFrom": ["*"]}, "direct", False, "guest"),
        ({"dmPolicy": "open", "allowFrom": ["bob"]}, "direct", False, "allowFrom"),
        ({"allowFrom": ["ann"], "dm": {"enabled": False}}, "direct", False, "allowFrom"),
        ({"allowFrom": ["ann"], "accounts": {"work": {"allowFrom": ["bob"]}}}, "direct", False, "allowFrom"),
        ({}, "group", True, "groupAllowFrom"),
        ({}, "group", False, ""),
        ({"allowFrom": ["ann"]}, "group", True, "owner"),
        ({"allowFrom": ["ann"], "groupPolicy": "disabled"}, "group", True, ""),
        ({"allowFrom": ["ann"], "groups": {"other": {}}}, "group", True, ".groups"),
        ({"groupPolicy": "open"}, "group", True, "guest"),
        (OPEN_GROUP, "group", False, "guest"),
        (OPEN_GROUP | {"groupAllowFrom": ["bob"]}, "group", False, "groupAllowFrom"),
        ({"groupPolicy": "open", "channels": {"*": {"users": ["bob"]}}}, "group", True, "groupAllowFrom"),
    ],
)
def test_who_is_let_in(keys, kind, mentioned, verdict):
    (account,) = accounts(msgspec.convert({"slack": keys}, Channels))
    heard = Heard(
        id="1",
        text="hi",
        origin=Origin("slack"),
        route=Route("slack", "g", kind=kind),
        sender="ann",
        mentioned=mentioned,
    )
    found = judge(account, heard, [], listed_admits_members=True, attached=False)
    if verdict in ("owner", "guest"):
        assert found == Authority(verdict)
    else:
        assert isinstance(found, Turned) and verdict in found.cure and bool(verdict) == bool(found.cure)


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


async def test_slack_threads_and_text_that_stays_text(state, http_server, nursery):
    await (slack := Slack(http_server)).start(nursery)
    async with serving(state, slack) as served:
        root = await slack.say("room", "&lt;!channel&gt; &amp;")
        assert (
            await replies(slack, "room", 1) == ["re: [UANN] &lt;!channel&gt; &amp;"]
            and not slack.sent[0]["mrkdwn"]
        )
        await slack.socket.send_message(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        await slack.say("room", "in a thread", thread_ts=root)
        await slack.say("ann", "from a bot", bot_id="B1")
        await slack.say("ann", "an edit", subtype="message_changed")
        await slack.say("ann", "an ordinary thread", thread_ts="1.1")
        await until(lambda: len(slack.sent) == 3 and not slack.unacknowledged)
        assert {body.get("thread_ts") for body in slack.sent} == {None, root, "1.1"}
        assert await keys_of(served) == {"main", "slack:channel:croom", f"slack:channel:croom:thread:{root}"}


async def test_slack_is_asked_again_what_a_chat_is_after_it_failed_to_say(state, http_server, nursery):
    await (slack := Slack(http_server)).start(nursery)
    answers = [{"ok": False, "error": "ratelimited"}, {"ok": True, "channel": {"is_mpim": True}}]
    mention = {"type": "app_mention", "channel": "GTRIO", "user": "UANN", "text": "<@UBOT> hi"}
    async with serving(state, slack) as served:
        for number, answer in enumerate(answers):
            http_server.pages["/conversations.info?channel=GTRIO"] = answer
            await slack.emit(mention | {"ts": f"1.{number}"})
            await until(lambda: not slack.unacknowledged)
        assert "slack:group:gtrio" in await keys_of(served)


@pytest.mark.parametrize("order", [1, -1])
async def test_a_slack_group_dm_has_one_session_whichever_event_comes_first(
    state, http_server, nursery, order
):
    await (slack := Slack(http_server)).start(nursery)
    http_server.pages["/conversations.info?channel=GTRIO"] = {"ok": True, "channel": {"is_mpim": True}}
    said = {"channel": "GTRIO", "user": "UANN", "text": "<@UBOT> hi", "ts": "1.1"}
    for event in [{"type": "message", "channel_type": "mpim"}, {"type": "app_mention"}][::order]:
        await slack.emit(said | event)
    async with serving(state, slack) as served:
        await until(lambda: slack.sent and not slack.unacknowledged)
        assert await keys_of(served) == {"slack:group:gtrio"} and len(slack.sent) == 1


async def test_in_slacks_agent_view_each_root_is_a_session_also_after_a_restart(state, http_server, nursery):
    await (slack := Slack(http_server)).start(nursery)
    async with serving(state, slack):
        first = await slack.say("ann", "one", app_context={})
        await replies(slack, "ann", 1)
    async with serving(state, slack) as served:
        second = await slack.say("ann", "two")
        await slack.say("ann", "three", thread_ts=first)
        await replies(slack, "ann", 3)
        assert await keys_of(served) == {f"main:thread:{first}", f"main:thread:{second}"}
    assert {body["text"]: body["thread_ts"] for body in slack.sent} == {
        "re: one": first,
        "re: two": second,
        "re: three": first,
    }


async def test_nothing_is_acknowledged_until_it_is_committed(state, http_server, nursery, monkeypatch):
    await (slack := Slack(http_server)).start(nursery)
    async with serving(state, slack) as served:
        tries, gate, send = [], trio.Event(), served.host.send

        async def held(inbound):
            tries.append(inbound)
            await gate.wait()
            return await send(inbound)

        monkeypatch.setattr(served.host, "send", held)
        await slack.say("ann", "hi")
        await until(lambda: tries)
        await slack.socket.ping()
        assert len(slack.unacknowledged) == 1
        gate.set()
        await until(lambda: not slack.unacknowledged)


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


async def test_the_bridge_checks_signatures_and_keeps_its_accounts_apart(state, http_server):
    bridge = Bridge(http_server, state)
    bridge.config["bridge"]["accounts"] = {"shop": {}}
    body = json.dumps({"id": 1, "chat": "ann", "sender": "ann", "text": "hi"}).encode()
    async with serving(state, bridge, dmScope="per-channel-peer") as served:

        async def post(data, path="", **signing):
            return await served.http("POST", f"/channels/bridge{path}", data, **signed(data, **signing))

        refused = [
            post(body, secret="wrong"),
            post(body, age_s=400),
            post(b"{}"),
            post(body.replace(b"ann", b"eve")),
            post(body, "/x"),
        ]
        assert [(await one).status for one in refused] == [401, 401, 400, 403, 404]
        assert (await post(body)).body == (await post(body)).body != (await post(body, "/shop")).body
        await replies(bridge, "ann", 2)
        assert await keys_of(served) == {"bridge:direct:ann", "bridge-shop:direct:ann"}
