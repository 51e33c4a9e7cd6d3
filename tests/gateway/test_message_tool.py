"""The `message` tool, and `ToolContext.deliver` under it."""

import json

import pytest
import trio

from actors import Completion, DeliveryError, SendRule, SessionPolicy, ToolContext, tool
from actors.testing import simulate
from tests.support.assistant import Assistant, add, inbound, obey, order, reminder, use
from tests.support.chat import Chat
from tests.support.rig import HOUR, call, settle, tell, text_in


@pytest.fixture
def bot(rig):
    return Assistant(rig)


def send(host, arguments, **who):
    return use(host, "message", {"action": "send", "message": "hi"} | arguments, **who)


def ending_with(answer):
    return lambda request: answer if request.messages[-1].role == "tool" else obey(request)


def test_a_message_goes_once_to_each_chat_wherever_the_host_dies(rig):
    bot = Assistant(rig)
    bot.backend.steps = [ending_with("Hi!")]

    async def scenario(client):
        bot.telegram.arrived, bot.telegram.keys = [], []
        await client.send(inbound(order("message", message="hi", targets=["1", "2"]), role="owner"))

    def check(client):
        assert sorted(bot.telegram.arrived) == ["1: hi", "2: hi"]

    assert simulate(bot.agents(), scenario, check=check, options=bot.options) > 10


async def test_it_keeps_its_place_among_the_replies_while_the_service_is_away(autojump_clock, bot):
    bot.backend.steps = [
        Completion("first", calls=(call("message", json.dumps({"text": "second"})),)),
        "third",
    ]
    bot.telegram.before = lambda route, text: trio.current_time() < 20 and DeliveryError("Away.", "not-sent")
    async with bot.open() as host:
        await tell(host, inbound("go", group="-5", thread="7"))
        await trio.sleep(60)
    assert bot.telegram.arrived == ["-5/7: first", "-5/7: second", "-5/7: third"]
    assert '"status":"queued"' in bot.backend.requests[-1].messages[-1].text


@pytest.mark.parametrize(
    ("target", "arrived"), [("", ["1: hi", "1: hi"]), ("2", ["2: hi", "1: hi", "2: hi", "1: hi"])]
)
async def test_a_reply_that_repeats_the_message_is_left_out_only_in_that_chat_and_turn(
    autojump_clock, bot, target, arrived
):
    bot.backend.steps = [ending_with("hi")]
    async with bot.open() as host:
        for _ in range(2):
            await tell(host, inbound(order("message", message="hi", target=target), role="owner"))
            await settle()
    assert bot.telegram.arrived == arrived


async def test_a_dead_letter_is_not_reported_as_sent(autojump_clock, bot):
    bot.telegram.before = lambda route, text: route.to == "2" and DeliveryError("No such chat.", "permanent")
    async with bot.open() as host:
        assert await send(host, {"target": 2}, role="owner") == "The delivery failed. No such chat."
        both = await send(host, {"targets": ["2", "3"]}, role="owner")
        assert [one["status"] for one in both["results"]] == ["failed", "sent"]
        assert [one.dead for one in await host.deliveries("main")] == [True, True]


async def test_targets_are_read_as_openclaw_writes_them(autojump_clock, bot):
    async with bot.open() as host:
        await send(host, {"to": "telegram:-100:topic:5"}, role="owner")
        await send(host, {"channel": "Slack", "target": "channel:C1", "threadId": "1.5"}, role="owner")
        assert "quoteText" in (await send(host, {"replyTo": 9, "quoteText": "hi", "media": ""}))["note"]
        assert (await send(host, {"target": "2", "dryRun": True}, role="owner"))["status"] == "dry-run"
    assert (bot.telegram.heard(), bot.slack.arrived) == (["-100/5: hi", "1: hi"], ["C1/1.5: hi"])


async def test_what_may_not_or_cannot_be_sent_is_refused_at_once(autojump_clock, bot):
    bot.config = {"tools": {"message": {"crossContext": {"allowAcrossProviders": False}}}}
    owner = {"role": "owner"}
    rules = [SendRule(allow=False, chat_type="group"), SendRule(allow=False, key_prefix="telegram:direct:9")]
    async with bot.open(policy=SessionPolicy(send_rules=rules)) as host:
        for arguments, who, cure in [
            ({"target": "2"}, {}, "Only an owner"),
            ({"targets": ["1", "2"]}, {}, "Only an owner"),
            ({"threadId": "5"}, {}, "Only an owner"),
            ({"target": "telegram:2"}, {"channel": "webchat", "role": "operator"}, "Only an owner"),
            (
                {"target": "telegram:2"},
                {"channel": "webchat", "group": "openai-user:x"} | owner,
                "Only an owner",
            ),
            ({}, {"channel": "webchat"} | owner, "Just reply"),
            ({"channel": "slack", "target": "C1"}, owner, "allowAcrossProviders"),
            ({"channel": "discord", "target": "2"}, owner, "There are: telegram"),
            ({"accountId": "work", "target": "2"}, owner, "There are: telegram"),
            ({"target": "-5"}, owner, "send policy"),
            ({"target": "9", "dryRun": True}, owner, "send policy"),
            ({"media": "cat.png"}, {}, "only text"),
            ({"action": "react"}, {}, "only action"),
            ({"message": " "}, {}, "Give the text"),
            ({"message": "x" * 60_000}, {}, "50,000"),
        ]:
            assert cure in await send(host, arguments, **who), arguments
        assert not bot.telegram.heard() and not bot.slack.arrived and not await host.deliveries("main")


async def test_a_job_that_sends_its_own_message_sends_no_second_and_its_conversation_knows(
    autojump_clock, bot
):
    async with bot.open() as host:
        await add(host, reminder(order("message", message="tea"), sessionTarget="isolated"))
        bot.backend.steps = [ending_with("NO_REPLY")]
        await trio.sleep(HOUR)
        assert bot.telegram.heard() == ["1: tea"]
        await tell(host, inbound("thanks"))
    assert "It has sent its message" in text_in(bot.backend.requests[-1])


async def test_a_call_that_runs_again_sends_nothing_where_the_service_would_show_a_repeat(
    autojump_clock, bot
):
    @tool(safe_to_repeat=True)
    async def announce(ctx: ToolContext):
        delivery = await ctx.deliver("news", wait_s=5)
        await trio.sleep(60)
        return delivery.sent == delivery.parts

    bot.more_tools, chat = [announce], Chat()
    async with bot.crashing(channels=[chat]) as host:
        await host.send(inbound(order("announce"), channel="chat"))
        await trio.sleep(10)
        assert chat.arrived == ["1: news"]
    async with bot.open(channels=[chat]):
        await trio.sleep(HOUR)
    assert chat.arrived == ["1: news", "1: done true"]
