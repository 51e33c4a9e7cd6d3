"""People's jobs when they are due: where they run, and how far they reach."""

import pytest
import trio
from msgspec.structs import replace

from actors import Author, Authority, Inbound, Job, Route, Routing, SendRule, SessionPolicy
from tests.support.assistant import Assistant, add, inbound, obey, order, pay, reminder, use
from tests.support.rig import HOUR, MINUTE, lines, tell


@pytest.fixture
def bot(rig):
    bot = Assistant(rig)
    bot.more_tools = [pay]
    return bot


@pytest.mark.parametrize(
    ("words", "takes_s", "has_history"),
    [("chat", 10, True), ("chat", 200, False), (order("pay"), 10, False)],
    ids=["ends", "lasts", "parks"],
)
async def test_a_reminder_waits_only_a_little_for_a_turn_that_has_just_begun(
    autojump_clock, bot, words, takes_s, has_history
):
    async def slowly(request):
        await trio.sleep(takes_s if request.messages[-1].text == words else 0)
        return obey(request)

    bot.backend.steps = [slowly]
    async with bot.open() as host:
        await add(host, reminder())
        await trio.sleep(10 * MINUTE - 5)
        await host.send(inbound(words))
        await trio.sleep(40)
        assert "1: due: tea" in bot.telegram.heard()
        await trio.sleep(HOUR)
    [asked] = [request for request in bot.backend.requests if " is due now" in request.messages[-1].text]
    assert (len(asked.messages) > 1) == has_history and bot.telegram.heard().count("1: due: tea") == 1


async def test_a_reminder_is_not_held_by_a_job_that_is_due_with_it_and_parks(autojump_clock, bot):
    async with bot.open() as host:
        for text in (order("pay"), "tea"):
            await add(host, reminder(text, at="09:10"))
        await trio.sleep(10 * MINUTE + 5)
        assert "1: due: tea" in bot.telegram.heard() and len(await host.waits()) == 1


async def test_a_reminder_with_no_chat_is_shown_though_its_conversation_is_gone(autojump_clock, bot):
    async with bot.open() as host:
        authority = Authority(author=Author("webchat:ann"))
        job = Job(message="tea", at=host.now() + 1000, event=True, show_in="evicted", authority=authority)
        await host.schedule("main").add(job)
        await trio.sleep(2)
        assert (await lines(host, "evicted"))[-1] == "assistant: due: tea"


async def test_openclaws_ways_to_ask_for_this_chat_reach_it(autojump_clock, bot):
    older = {"message": "older", "deliver": True, "provider": "telegram", "to": 1, "bestEffortDeliver": True}
    async with bot.open() as host:
        await add(host, reminder("event", delivery={"mode": "none"}))
        await add(host, reminder(at="20m", payload=older))
        await add(host, reminder(at="30m", payload={"message": "quiet", "deliver": False}))
        await trio.sleep(HOUR)
    assert bot.telegram.heard() == ["1: due: event", "1: due: older"]


async def test_a_job_whose_reply_could_never_arrive_is_refused_when_it_is_set(autojump_clock, bot):
    async with bot.open(policy=SessionPolicy(send_rules=[SendRule(allow=False, key_prefix="cron:")])) as host:
        assert "send policy" in await add(host, reminder(sessionTarget="isolated"))
        assert "by its number" in await add(host, reminder(delivery={"to": "ann"}), role="owner")
        job = await add(host, reminder())
        isolate = {"action": "update", "jobId": job["id"], "job": {"sessionTarget": "isolated"}}
        assert "send policy" in await use(host, "automations", isolate)
        await trio.sleep(HOUR)
    assert bot.telegram.heard() == ["1: due: tea"]


@pytest.mark.parametrize(
    ("policy", "open_to"),
    [
        ({}, (True, True)),
        ({"deny": ["group:messaging", "sessions_send"]}, (False, False)),
        ({"requireApproval": ["message", "sessions_send"]}, (False, False)),
        ({"message": {"actions": {"allow": ["react"]}}}, (False, True)),
    ],
    ids=["open", "denied", "guarded", "no-send"],
)
async def test_a_job_is_no_way_around_the_tool_policy(autojump_clock, bot, policy, open_to):
    bot.config = {"tools": policy}
    async with bot.open(routing=Routing(dm_scope="main")) as host:
        to_chat = await add(host, reminder(delivery={"to": "2"}), role="owner")
        in_session = await add(host, reminder(sessionTarget="session:notes"), role="owner")
    assert (isinstance(to_chat, dict), isinstance(in_session, dict)) == open_to


async def test_an_applications_user_is_a_stranger_whatever_their_session_is_called(autojump_clock, bot):
    authority = Authority("owner", author=Author("api:agent:main:support"))
    async with bot.open() as host:
        for more, refusal in [
            ({"sessionTarget": "session:main"}, "not open"),
            ({"delivery": {"to": "telegram:2"}}, "Only an owner"),
        ]:
            words = order("automations", action="add", job=reminder(**more))
            assert refusal in (await tell(host, Inbound.to("support", words, authority=authority))).text


async def test_a_groups_job_does_not_move_to_main_when_it_is_changed_in_private(autojump_clock, bot):
    async with bot.open(routing=Routing(dm_scope="main")) as host:
        job = await add(host, reminder(), group="-5", role="owner")
        patch = {"action": "update", "jobId": job["id"], "job": reminder(at="20m", sessionTarget="main")}
        changed = await use(host, "automations", patch, role="owner")
    assert changed["sessionTarget"] == "session:agent:main:telegram:group:-5"


async def test_a_demoted_owners_job_reaches_only_their_own_chat(autojump_clock, bot):
    agents = [replace(bot.agents()[0], authority_now=lambda authority: replace(authority, role="guest"))]
    async with bot.rig.open(agents, **bot.options) as host:
        await add(host, reminder(), role="owner")
        job = await add(host, reminder(delivery={"to": "2"}), role="owner")
        await trio.sleep(HOUR)
        [run] = await host.schedule("main").runs(job["id"])
    assert bot.telegram.heard() == ["1: due: tea"] and "lost the role" in run.error


async def test_an_operators_job_cannot_breed_either(autojump_clock, bot):
    words = order("automations", action="add", job=reminder(schedule={"expr": "@daily"}))
    async with bot.open() as host:
        await host.schedule("main").add(
            Job(message=words, at=host.now() + 1000, route=Route("telegram", "1"))
        )
        await trio.sleep(2)
    assert "only a job that runs once" in bot.telegram.arrived[-1]
