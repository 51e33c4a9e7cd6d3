"""Slack's own ways."""

import json

import pytest
import trio

from tests.support.chats import keys_of, replies, serving
from tests.support.process import until
from tests.support.services.slack import Slack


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
