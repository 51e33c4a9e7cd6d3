"""What input does while a turn runs."""

import pytest
import trio

from actors import Authority, Inbound, Routing, SendRule, SessionPolicy
from tests.support.rig import ask, call, echo, lines, queue, say, settle, slow, tell, text_in

SHARED = Routing(dm_scope="main")


async def during_a_turn(host, *texts):
    runs = [await say(host, "first")]
    await settle()
    runs += [await say(host, text) for text in texts]
    return [await run.result() for run in runs]


async def test_corrections_join_the_next_request_once_each_and_in_order(autojump_clock, rig):
    async def work():
        await trio.sleep(5)
        return "worked"

    rig.spec = {"tools": [work]}
    rig.script(*[call("work")] * 4, "done")
    async with rig.open(policy=queue("steer")) as host:
        replies = await during_a_turn(host, "fix one", "fix two")
    assert [reply.text for reply in replies] == ["done"] * 3
    assert [m.text for m in rig.backend.requests[1].messages] == ["first", "", "worked", "fix one", "fix two"]
    assert text_in(rig.backend.requests[-1]).count("fix one") == 1


async def test_steering_skips_the_tools_that_have_not_started(autojump_clock, rig):
    ran = []
    rig.spec = {"tools": [recording_tool(ran)]}
    rig.script(slow(5, call("act")), echo)
    async with rig.open(policy=queue("steer")) as host:
        await during_a_turn(host, "do not")
    assert not ran and rig.backend.requests[1].messages[2].text.startswith("Skipped")


def recording_tool(ran):
    async def act():
        ran.append(1)

    return act


async def test_a_steer_that_comes_too_late_is_a_follow_up(autojump_clock, rig):
    rig.script(slow(5))
    async with rig.open(policy=queue("steer")) as host:
        assert [reply.text for reply in await during_a_turn(host, "late")] == ["re: first", "re: late"]


async def test_collect_waits_for_quiet_then_answers_all_in_one_turn(autojump_clock, rig):
    rig.script(slow(1), echo)
    async with rig.open(policy=queue("collect")) as host:
        runs = [await say(host, "first")]
        await settle()
        assert len(rig.backend.requests) == 1
        for text in "abcd":
            await trio.sleep(0.4)
            runs.append(await say(host, text))
        assert [(await run.result()).text for run in runs] == ["re: first", *["re: d"] * 4]
        assert trio.current_time() == pytest.approx(2.1, abs=0.01)
        assert (await lines(host))[2:] == ["user: a", "user: b", "user: c", "user: d", "assistant: re: d"]


async def test_interrupt_aborts_and_runs_the_newest(autojump_clock, rig):
    rig.script(slow(5))
    async with rig.open(policy=queue("interrupt")) as host:
        replies = await during_a_turn(host, "second", "third")
    assert [reply.status for reply in replies] == ["cancelled", "cancelled", "answered"]


@pytest.mark.parametrize(("drop", "dropped"), [("old", "a"), ("summarize", "a"), ("new", "c")])
async def test_a_full_queue_drops_visibly(autojump_clock, rig, drop, dropped):
    rig.script(slow(5))
    async with rig.open(policy=queue("followup", cap=2, drop=drop)) as host:
        replies = await during_a_turn(host, *"abc")
    assert [text for text, reply in zip("-abc", replies, strict=True) if reply.status == "dropped"] == [
        dropped
    ]
    assert ("- a" in text_in(rig.backend.requests[1])) == (drop == "summarize")


@pytest.mark.parametrize("mode", ["steer", "collect"])
async def test_each_reply_goes_where_its_own_message_came_from(autojump_clock, rig, mode):
    rig.script(slow(5))
    async with rig.open(policy=queue(mode), routing=SHARED) as host:
        runs = [await host.send(Inbound.direct(channel, "XyZ=", channel)) for channel in ("A", "b", "A")]
        runs.append(await say(host, "web", "main"))
        replies = [await run.result() for run in runs]
    assert [(r.text, r.route and (r.route.channel, r.route.to)) for r in replies] == [
        ("re: A", ("A", "XyZ=")),
        ("re: b", ("b", "XyZ=")),
        ("re: A", ("A", "XyZ=")),
        ("re: web", None),
    ]


async def test_inputs_with_different_authority_are_never_merged(autojump_clock, rig):
    rig.script(slow(5))
    async with rig.open(policy=queue("collect")) as host:
        runs = [await say(host, role, authority=Authority(role)) for role in ("owner", "owner", "guest")]
        assert [(await run.result()).text for run in runs] == ["re: owner", "re: owner", "re: guest"]


async def test_the_sessions_setting_beats_the_channels_which_beats_the_default(autojump_clock, rig):
    async with rig.open(policy=queue("steer", by_channel={"slack": "collect"})) as host:
        texts = ["/queue", "/queue followup cap:3 debounce:2s", "/queue nonsense", "/queue default"]
        replies = [(await tell(host, Inbound.direct("Slack", "ann", text))).text for text in texts]
        assert "steer" in (await ask(host, "/queue")).text
    assert "collect" in replies[0] and "collect" in replies[3] and replies[2].startswith("Usage")
    assert replies[1] == "Queue: followup, 0 waiting (cap 3, drop summarize, debounce 2000 ms)"


async def test_notices_wait_for_the_next_turn_coalesced_bounded_and_without_content(autojump_clock, rig):
    async with rig.crashing() as host:
        for _ in range(3):
            await tell(host, Inbound.group("irc", "#room", "ann", "private words"))
        for number in range(50):
            await trio.sleep(1)
            await host.session("other").notify(f"event {number}.")
    async with rig.open() as host:
        await ask(host, "hi", "main")
        told = text_in(rig.backend.requests[-1])
        assert "activity in agent:main:irc:group:#room (3 times)" in told and "private words" not in told
        assert "A new session began: agent:main:irc:group:#room" in told
        await ask(host, "again", "main")
        assert text_in(rig.backend.requests[-1]).count("activity in") == 1
        await ask(host, "hi", "other")
        told = text_in(rig.backend.requests[-1])
        assert told.count("event ") == 20 and "event 49." in told


async def test_the_send_policy_denies_delivery_and_not_the_turn(autojump_clock, rig):
    rules = [
        SendRule(allow=False, channel="irc", chat_type="group"),
        SendRule(allow=False, key_prefix="sms:"),
    ]
    async with rig.open(policy=SessionPolicy(send_rules=rules)) as host:
        sources = [
            Inbound.group("irc", "#a", "x", "hi"),
            Inbound.direct("sms", "x", "hi"),
            Inbound.direct("irc", "x", "hi"),
        ]
        replies = [await tell(host, source) for source in sources]
    assert [(reply.status, bool(reply.route)) for reply in replies] == [("answered", False)] * 2 + [
        ("answered", True)
    ]
