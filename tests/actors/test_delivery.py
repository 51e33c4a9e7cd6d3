"""Replies on their way to a chat."""

import random

import pytest
import trio

from actors import (
    SESSION_TOOLS,
    Authority,
    DeliveryError,
    Inbound,
    ModelError,
    Origin,
    Peer,
    SessionPolicy,
)
from actors.model.text import split
from tests.support.chat import Chat
from tests.support.disk import Disk
from tests.support.rig import DAY, HOUR, call, echo, queue, settle, slow, tell, text_in


@pytest.fixture
def chat(rig):
    rig.options["channels"] = [channel := Chat()]
    return channel


def dm(text, peer="a"):
    return Inbound.direct("chat", peer, text)


async def test_replies_wait_out_an_outage_and_a_restart_and_arrive_in_order(autojump_clock, rig, chat):
    chat.before = lambda *_: trio.current_time() < 60 and DeliveryError("Refused.", "not-sent")
    async with rig.crashing() as host:
        for text in ("one", "two"):
            await tell(host, dm(text))
    async with rig.open() as host:
        assert [(one.dead, one.sent) for one in await host.deliveries("main")] == [(False, 0)] * 2
        await trio.sleep(95)
        assert chat.arrived == ["a: re: one", "a: re: two"] and await host.deliveries("main") == []


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_crash_after_part_two_repeats_only_that_part_under_its_key(
    autojump_clock, rig, chat, idempotent
):
    chat.max_chars, chat.idempotent = 6, idempotent
    chat.after = lambda route, text: text == "two" and "hang"
    rig.script("one\n\ntwo\n\nthree")
    async with rig.crashing() as host:
        await tell(host, dm("go"))
    chat.after = lambda *_: None
    for _ in range(2):
        async with rig.crashing():
            pass
    assert chat.arrived == ["a: one", "a: two", "a: two", "a: three"] and len(rig.backend.requests) == 1
    assert chat.keys[1] == chat.keys[2] and len(set(chat.keys)) == 3


@pytest.mark.parametrize("how", ["crashes", "silence"])
async def test_a_send_in_doubt_is_repeated_once_then_waits_as_a_dead_letter(autojump_clock, rig, chat, how):
    chat.after = lambda route, text: "doubt" in text and "hang"
    for number in range(4):
        async with rig.crashing() as host:
            if number == 0:
                await tell(host, dm("doubt"))
                await tell(host, dm("next"))
            await trio.sleep(HOUR if how == "silence" else 0)
    assert chat.arrived == ["a: re: doubt", "a: re: doubt", "a: re: next"]
    chat.after = lambda *_: None
    async with rig.open() as host:
        (letter,) = await host.deliveries("main")
        assert letter.dead and "may have arrived" in letter.error
        assert await host.retry_delivery("main", letter.id) == 1
        await settle()
        assert len(chat.arrived) == 4 and await host.deliveries("main") == []


async def test_a_chat_that_is_gone_or_slow_blocks_no_other(autojump_clock, rig, chat, caplog):
    faults = {"gone": DeliveryError("Not found.", "permanent"), "slow": DeliveryError("429.", "not-sent", 40)}
    chat.before = lambda route, text: faults.pop(route.to, None)
    async with rig.open() as host:
        for peer in ("gone", "slow", "fine"):
            await tell(host, dm("secret", peer))
        await trio.sleep(39)
        assert chat.arrived == ["fine: re: secret"]
        await trio.sleep(2)
        assert [(one.route.to, one.dead, one.error) for one in await host.deliveries("main")] == [
            ("gone", True, "Not found.")
        ]
    assert len(chat.arrived) == 2 and "dead letter" in caplog.text and "secret" not in caplog.text


async def test_a_channel_that_is_away_for_a_day_or_removed_leaves_dead_letters(autojump_clock, rig, chat):
    chat.before = lambda *_: DeliveryError("Refused.", "not-sent")
    async with rig.open() as host:
        await tell(host, dm("first"))
        await trio.sleep(DAY + 60)
        await tell(host, dm("second"))
    async with rig.open(channels=[]) as host:
        await settle()
        assert [(one.dead, one.error) for one in await host.deliveries("main")] == [
            (True, "Refused."),
            (True, "Its channel is not configured."),
        ]


@pytest.mark.logs_errors
async def test_a_full_disk_after_a_send_does_not_send_it_again(autojump_clock, rig, chat):
    with Disk() as disk:
        chat.after = lambda *_: setattr(disk, "full", True)
        async with rig.open() as host:
            await tell(host, dm("hi"))
            await trio.sleep(600)
            disk.full = False
            await trio.sleep(600)
            assert len(chat.arrived) == 1 and await host.deliveries("main") == []


async def test_a_clean_stop_lets_a_send_finish(autojump_clock, rig, chat):
    send = chat.send

    async def slowly(*args):
        await send(*args)
        await trio.sleep(0.5)

    chat.send = slowly
    for text in ("one", "two"):
        async with rig.open() as host:
            await tell(host, dm(text))
            await settle()
    assert chat.arrived == ["a: re: one", "a: re: two"]


async def test_what_is_delivered_for_each_kind_of_end(autojump_clock, rig, chat):
    rig.script(slow(1, "first"), "merged", ModelError("No credit."), "NO_REPLY", slow(9))
    async with rig.open(policy=queue("collect")) as host:
        runs = [await host.send(dm(text)) for text in "abc"]
        await runs[-1].result()
        for text in ("fails", "silent"):
            await tell(host, dm(text))
        await host.send(dm("stopped"))
        await tell(host, dm("/stop"))
        await tell(host, Inbound.direct("elsewhere", "a", "/help"))
        await settle()
    assert chat.arrived == ["a: first", "a: merged", "a: No credit.", "a: Stopped."]


def test_parts_fit_and_lose_no_word():
    chance = random.Random(1)
    for _ in range(500):
        text, limit = (
            "".join(chance.choices(["word", "😀", " ", "\n", "\n\n", "x" * 30], k=60)),
            chance.randint(2, 50),
        )
        parts = split(text, limit)
        assert all(0 < len(part.encode("utf-16-le")) <= 2 * limit for part in parts)
        assert "".join("".join(parts).split()) == "".join(text.split())
    assert split("One two.\n\nThree four five.", 16) == ("One two.", "Three four five.")


def in_room(text, thread=None, id=None, **more):
    origin = Origin("chat", Peer("group", "room"), thread_id=thread)
    return Inbound(
        text=text, id=id or text, origin=origin, new_thread=id or text, authority=Authority("owner"), **more
    )


@pytest.mark.parametrize("end", ["/unfocus", "idle"])
async def test_a_thread_stays_attached_to_its_subagent_across_a_restart_until_it_is_let_go(
    autojump_clock, rig, chat, end
):
    rig.spec = {"tools": SESSION_TOOLS}
    spawn = call("sessions_spawn", '{"task": "the task", "thread": true}')
    rig.script(
        lambda r: (
            spawn if r.messages[-1].text == "go" else "started" if r.messages[-1].role == "tool" else echo(r)
        )
    )
    async with rig.crashing() as host:
        await tell(host, in_room("go", id="m1"))
    async with rig.open() as host:
        assert sorted(chat.arrived) == ["room/m1: re: the task", "room: started"]
        assert ":subagent:" in (await tell(host, in_room("more", "m1", id="m3"))).key
        assert "the task" in text_in(rig.backend.requests[-1])
        assert (await tell(host, in_room("beside", "m2"))).key.endswith(":room:thread:m2")
        await (trio.sleep(DAY + 1) if end == "idle" else tell(host, in_room(end, "m1")))
        assert (await tell(host, in_room("after", "m1"))).key.endswith(":room:thread:m1")
        assert (await host.send(in_room("more", "m1", id="m3"))).repeat
    assert "room/m1: re: more" in chat.arrived


@pytest.mark.parametrize(
    ("policy", "source"), [(SessionPolicy(bind_threads=False), in_room("go")), (SessionPolicy(), dm("go"))]
)
async def test_a_thread_is_refused_where_there_can_be_none(autojump_clock, rig, chat, policy, source):
    rig.spec = {"tools": SESSION_TOOLS}
    rig.script(call("sessions_spawn", '{"task": "x", "thread": true}'), echo)
    async with rig.open(policy=policy) as host:
        assert "thread" in (await tell(host, source)).text and (await host.sessions()).total == 1


async def test_a_reply_whose_channel_is_off_after_a_restart_is_kept(rig, chat, autojump_clock):
    rig.script(slow(5))
    async with rig.crashing() as host:
        await host.send(dm("hi"))
    async with rig.open(channels=[], deliver_all=True) as host:
        await trio.sleep(60)
        assert [one.dead for one in await host.deliveries("main")] == [True]
    async with rig.open() as host:
        assert await host.retry_delivery("main") == 1
        await trio.sleep(60)
        assert await host.deliveries("main") == [] and len(chat.arrived) == 1


async def test_a_chat_is_told_when_an_automatic_compaction_fails(rig, chat, autojump_clock):
    rig.backend.context_window = 1000
    rig.script(lambda request: ModelError("No.") if request.ephemeral else "word " * 200)
    async with rig.open() as host:
        for _ in range(6):
            await tell(host, dm("word " * 100))
        await trio.sleep(60)
    assert "Compaction failed" in str(chat.arrived)
