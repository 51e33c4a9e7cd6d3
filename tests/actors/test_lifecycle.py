"""Resets, generations, chat commands and settings."""

import json
import sys

import pytest
import trio

from actors import (
    AgentSpec,
    Authority,
    Inbound,
    NotFound,
    Refused,
    ResetRule,
    Routing,
    SessionFilter,
    SessionPolicy,
)
from tests.support.rig import HOUR, MINUTE, StrictBackend, ask, hang, lines, say, settle, slow, tell, text_in

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@pytest.mark.parametrize(
    "rule", [ResetRule(mode="idle", idle_minutes=60), ResetRule(at_hour=9, timezone="UTC")]
)
async def test_heartbeats_do_not_keep_a_session_fresh(autojump_clock, rig, rule):
    async with rig.open(policy=SessionPolicy(reset=rule)) as host:
        first = await ask(host, "hi")
        for _ in range(9):
            await trio.sleep(10 * MINUTE)
            assert (await ask(host, "beat", kind="system")).session_id == first.session_id
        await host.session("chat").notify("an old event")
        assert (await ask(host, "later")).session_id != first.session_id
        assert await lines(host) == ["user: later", "assistant: re: later"]
        await ask(host, "more")
        assert "an old event" not in text_in(rig.backend.requests[-1])


async def test_the_daily_reset_follows_its_own_time_zone(autojump_clock, rig):
    ids = []
    async with rig.open(policy=SessionPolicy(reset=ResetRule(at_hour=4, timezone="Asia/Shanghai"))) as host:
        for pause in (12 * HOUR - MINUTE, 2 * MINUTE, 8 * HOUR):  # From 16:00 there.
            await trio.sleep(pause)
            ids.append((await ask(host, "hi")).session_id)
        assert ids[0] != ids[1] == ids[2]
        assert await lines(host, session_id=ids[0]) == ["user: hi", "assistant: re: hi"]


async def test_new_switches_the_model_and_the_rest_is_the_first_message(autojump_clock, rig):
    rig.spec = {"models": {"fast": StrictBackend("quick", name="other/fast")}}
    async with rig.open(policy=SessionPolicy(reset_triggers=["!fresh"])) as host:
        replies = [
            await ask(host, text) for text in ("hi", "/reset about cats", "!FRESH dogs", "/new fast go")
        ]
        assert [reply.text for reply in replies] == ["re: hi", "re: about cats", "re: dogs", "quick"]
        assert len({reply.session_id for reply in replies}) == 4
        assert "other/fast" in (await ask(host, "/status")).text
        assert "not configured" in (await ask(host, "/model nonsense")).text
        assert (await ask(host, "/newsletter")).text == "quick"


async def test_resume_brings_back_the_senders_own_earlier_conversation(autojump_clock, rig):
    async def dm(peer, text):
        await trio.sleep(1)
        return (await tell(host, Inbound.direct("sms", peer, text))).text

    async with rig.open() as host:
        for peer in ("ann", "bob"):
            await dm(peer, f"I am {peer}")
            await dm(peer, "/new second topic")
        listed = await dm("ann", "/sessions")
        assert "1. I am ann" in listed and "bob" not in listed
        assert await dm("ann", "/resume 1") == "Resumed: I am ann"
        await dm("ann", "who am I?")
        assert [m.text for m in rig.backend.requests[-1].messages] == [
            "I am ann",
            "re: I am ann",
            "who am I?",
        ]
        assert "no such" in await dm("ann", "/resume 7")


@pytest.mark.parametrize(
    "command", ["/new", "/reset", "/stop", "/model default", "/queue collect", "/resume 1", "/compact"]
)
async def test_a_guest_cannot_change_a_shared_session(autojump_clock, rig, command):
    async with rig.open() as host:
        await tell(host, Inbound.group("irc", "#a", "ann", "hi"))
        before = await host.session("irc:group:#a").row()
        assert "not authorised" in (await tell(host, Inbound.group("irc", "#a", "eve", command))).text
        assert await host.session("irc:group:#a").row() == before
        by_owner = await tell(host, Inbound.group("irc", "#a", "ann", command, authority=Authority("owner")))
        assert "not authorised" not in by_owner.text


async def test_commands_that_look_bypass_the_queue_and_stay_out_of_the_transcript(
    autojump_clock, rig, tmp_path
):
    (tmp_path / "SOUL.md").write_text("Be kind.")
    rig.spec = {"workspace": tmp_path}
    rig.script(hang)
    async with rig.open() as host:
        await say(host, "hi")
        await say(host, "queued")
        status = (await ask(host, "/status")).text
        assert "Turn: running" in status and "1 waiting" in status
        assert "SOUL.md: 8 characters" in (await ask(host, "/context list")).text
        assert "/resume <number>" in (await ask(host, "/help@mybot")).text
        assert await lines(host) == ["user: hi"] and trio.current_time() == 0


@pytest.mark.parametrize("delay", [0, 0.999, 1, 1.001])
async def test_a_reset_that_races_the_end_of_a_turn_leaves_the_new_generation_clean(
    autojump_clock, rig, delay
):
    rig.script(slow(1))
    async with rig.open() as host:
        run = await say(host, "hi")
        await trio.sleep(delay)
        await host.session("chat").reset()
        assert (await run.result()).status in ("answered", "cancelled")
        await trio.sleep(5)
        assert await lines(host) == []


@pytest.mark.parametrize("action", ["stop", "reset", "archive", "delete"])
async def test_two_agents_global_sessions_stay_apart(autojump_clock, rig, action):
    rig.script(slow(5))
    agents = [AgentSpec(name, rig.backend) for name in "ab"]
    async with rig.open(agents, routing=Routing(scope="global")) as host:
        runs = [await say(host, name, "main", agent=name, id="same") for name in "ab"]
        assert {run.session.key for run in runs} == {"global"}
        await settle()
        session = host.session("global", "a")
        await (session.patch(archived=True) if action == "archive" else getattr(session, action)())
        assert [(await run.result()).status for run in runs] == ["cancelled", "answered"]
        assert await lines(host, "global", "b") == ["user: b", "assistant: re: b"]
        assert ("b", "global") in [(agent, row.key) for agent, row in (await host.sessions()).rows]


async def test_an_archived_session_is_hidden_until_its_channel_speaks(autojump_clock, rig):
    async with rig.open() as host:
        key = (await tell(host, Inbound.direct("sms", "ann", "hi"))).key
        await host.session(key).patch(pinned=True)
        assert (await host.session(key).patch(archived=True)).pinned_at is None
        assert [(await host.sessions(SessionFilter(archived=flag))).total for flag in (False, True)] == [0, 1]
        with pytest.raises(Refused, match="archived"):
            await say(host, "hi", key)
        await tell(host, Inbound.direct("sms", "ann", "back"))
        assert len(await lines(host, key)) == 4 and (await host.sessions()).total == 1


async def test_only_roots_and_children_of_the_main_session_can_be_pinned(autojump_clock, rig):
    async with rig.open() as host:
        await host.session("a").create(parent_key="agent:main:main")
        await host.session("b").create(parent_key="agent:main:a")
        assert (await host.session("a").patch(pinned=True)).pinned_at
        with pytest.raises(Refused, match="child"):
            await host.session("b").patch(pinned=True)
        with pytest.raises(NotFound):
            await host.session("unknown").patch(pinned=True)


async def test_delete_leaves_an_archive_file_of_each_generation(autojump_clock, rig):
    async with rig.open() as host:
        ids = [(await ask(host, text)).session_id for text in ("walrus", "/new narwhal")]
        files = await host.session("chat").delete()
        assert await host.session("chat").delete() is None and await host.search("walrus") == []
        with pytest.raises(Refused, match="main session"):
            await host.session("main").delete()
    by_id = {
        path.name.split(".jsonl.deleted.")[0]: zstd.decompress(path.read_bytes()).splitlines()
        for path in files
    }
    assert [[json.loads(line)["text"] for line in by_id[one][1:]] for one in ids] == [
        ["walrus", "re: walrus"],
        ["narwhal", "re: narwhal"],
    ]


async def test_a_channels_reset_rule_wins_over_its_types_on_a_live_session(rig, autojump_clock):
    idle, never = ResetRule(mode="idle", idle_minutes=1), ResetRule(mode="none")
    policy = SessionPolicy(reset_by_type={"direct": idle}, reset_by_channel={"sms": never})
    async with rig.open(policy=policy) as host:
        for channel, generations in (("irc", 2), ("sms", 1)):
            ids = set()
            for _ in range(2):
                ids.add((await (await host.send(Inbound.direct(channel, "ann", "hi"))).result()).session_id)
                await trio.sleep(120)
            assert len(ids) == generations
