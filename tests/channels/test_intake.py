"""What the gateway makes of what an adapter hears, in virtual time."""

import itertools
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

from actors import DeliveryError, Origin, Peer, Quoted, Route
from gateway.access.authors import Authors
from gateway.channels.adapter import Adapter, Heard
from gateway.channels.gatekeeper import Turned
from gateway.channels.intake import Intake
from gateway.channels.pairing.desk import Pairing
from gateway.channels.rebinding import Rebinding
from gateway.config.channels import accounts
from gateway.config.settings import load_settings
from tests.support.process import write_config
from tests.support.rig import slow, text_in

CHATTY = {"groups": {"g": {"requireMention": False}}}


class Chat(Adapter):
    """An adapter with no service behind it."""

    gap_s = 0

    def __init__(self, settings):
        super().__init__(next(accounts(settings.config.channels)), settings)
        self.posted, self.asked, self.ids, self.thread_fails = [], [], itertools.count(), False
        self._posts, self.replies = trio.open_memory_channel(1000)

    async def listen(self, take, connected): ...

    async def typing(self, route, on): ...

    async def post(self, message):
        self.posted.append(message.text)
        self._posts.send_nowait(message.text)
        return ""

    async def earlier(self, heard, limit):
        self.asked.append(limit)
        if self.thread_fails:
            raise DeliveryError("It is down.", "unknown")
        return (Quoted("thread_start", "The start", id="t"), Quoted("history", "Itself", id=heard.message_id))

    async def say(self, sender, text, chat="g", thread="", **more):
        kind, number = "direct" if chat == sender else "group", str(next(self.ids))
        origin = Origin(self.name, Peer(kind, chat), thread_id=thread or None)
        route = Route(self.name, chat, "default", thread, kind)
        fields = {"id": number, "message_id": number, "origin": origin, "route": route} | more
        return await self.intake.admit(self, Heard(text=text, sender=sender, **fields))

    async def ask(self, sender, text, **more):
        return await (await self.say(sender, text, mentioned=True, **more)).result()

    async def answer_each_reply(self, sender, after_s, rounds, **more):
        """Returns what became of the last message."""
        for _ in range(rounds):
            result = await self.say(sender, "Thanks", **more)
            with trio.move_on_after(600) as silence:
                await self.replies.receive()
            if silence.cancelled_caught:
                break
            await trio.sleep(after_s)
        return result


@asynccontextmanager
async def chatting(rig, keys, service="slack", messages=None):
    write_config(rig.state, {"channels": {service: keys}, "messages": messages or {}})
    settings = load_settings(rig.state)
    chat = Chat(settings)
    async with rig.open(channels=[chat]) as host:
        audit = SimpleNamespace(admitted=lambda *_, **__: None)
        pairing = Pairing(settings, chat.files, rig.clock, in_cluster=False)
        chat.intake = Intake(host, [], audit, Authors(settings), pairing, Rebinding(host, chat.files))
        yield chat


@pytest.mark.parametrize(
    ("keys", "messages", "seen"),
    [
        ({}, {}, ["by bob", "by eve"]),
        ({"allowBots": "mentions"}, {}, ["by bob", "by eve", "by robot"]),
        ({"contextVisibility": "allowlsit"}, {}, ["by bob"]),
        ({}, {"groupChat": {"historyLimit": 1}}, ["by eve"]),
        ({"historyLimit": 0}, {"groupChat": {"historyLimit": 5}}, []),
        ({"historyLimit": "many"}, {"groupChat": [], "inbound": 3}, ["by bob", "by eve"]),
    ],
)
async def test_whose_words_are_history(autojump_clock, rig, keys, messages, seen):
    async with chatting(rig, {"allowFrom": ["ann", "bob"]} | keys, messages=messages) as chat:
        for sender in ("bob", "eve", "robot"):
            assert await chat.say(sender, f"by {sender}", from_bot=sender == "robot") == Turned()
        assert (await chat.say("eve", "refused", mentioned=True)).cure
        await chat.ask("ann", "Well?")
    assert [line[2:] for line in text_in(rig.backend.requests[0]).splitlines() if line[:1] == ">"] == seen


async def test_nothing_is_stored_of_a_group_that_is_not_allowed(autojump_clock, rig):
    async with chatting(rig, {"groups": {"off": {"enabled": False}}, "allowFrom": ["ann"]}) as chat:
        for group in ("off", "unlisted"):
            assert await chat.say("ann", "private", group) == Turned()
        assert await chat.say("eve", "private", "eve", edited=True) == Turned()
    assert not any(b"private" in file.read_bytes() for file in rig.state.rglob("*.sqlite*"))


async def test_both_lists_of_groups_count_and_a_message_to_someone_else_is_only_history(autojump_clock, rig):
    keys = CHATTY | {"channels": {"g": {"ignoreOtherMentions": True, "requireMention": True}, "h": {}}}
    async with chatting(rig, keys) as chat:
        assert await chat.say("ann", "For Bob", mentions_others=True) == Turned()
        await (await chat.say("ann", "For anyone")).result()
        await chat.ask("ann", "For both", mentions_others=True)
        await chat.ask("ann", "There", chat="h")
    assert len(rig.backend.requests) == 3 and "> For Bob" in text_in(rig.backend.requests[0])


async def test_a_threads_start_is_fetched_once_and_a_failure_costs_only_that(autojump_clock, rig):
    for text in ("one", "two"):
        async with chatting(rig, CHATTY) as chat:
            await chat.ask("ann", text, thread="t", id=text)
            assert chat.asked == ([50] if text == "one" else [])
    async with chatting(rig, CHATTY) as chat:
        chat.thread_fails = True
        assert (await chat.ask("ann", "three", thread="u")).status == "answered"
    second = text_in(rig.backend.requests[1])
    assert second.count("> The start") == 1 and "Itself" not in second


@pytest.mark.parametrize(
    ("inbound", "turns"), [({}, 2), ({"byChannel": {"slack": 0}}, 2), ({"debounceMs": 2000}, 1)]
)
async def test_the_debounce_follows_the_config(autojump_clock, rig, inbound, turns):
    async with chatting(rig, CHATTY, messages={"inbound": {"debounceMs": 900} | inbound}) as chat:
        await chat.say("ann", "one")
        await trio.sleep(0.5 if "byChannel" in inbound else 1)
        await chat.ask("ann", "two")
    assert len(rig.backend.requests) == turns


@pytest.mark.parametrize(
    ("after_s", "more", "replies"),
    [(0.5, {}, 20), (30, {"from_bot": True}, 20), (30, {}, 101), (0.5, {"chat": "x"}, 60)],
)
async def test_a_loop_is_broken_with_one_reason(autojump_clock, rig, after_s, more, replies):
    async with chatting(rig, CHATTY | {"allowBots": True, "allowFrom": ["x"]}) as chat:
        last = await chat.answer_each_reply("x", after_s, 200, **more)
        assert "two bots" in last.reason and "60 seconds" in chat.posted[-1]
        assert replies - 1 <= len(chat.posted) - 1 <= replies
        assert (await (await chat.say("x", "A person after all", **more)).result()).status == "answered"


async def test_a_loop_with_several_messages_in_flight_is_broken(autojump_clock, rig):
    rig.script(slow(1))
    async with chatting(rig, CHATTY) as chat:
        for _ in range(4):
            await chat.say("x", "Hello")
        await chat.answer_each_reply("x", 0.2, 200)
    assert len(chat.posted) < 30


async def test_a_pause_spares_others_and_commands(autojump_clock, rig):
    async with chatting(rig, CHATTY | {"botLoopProtection": {"maxEventsPerWindow": 2}}) as chat:
        assert (await chat.answer_each_reply("x", 0.5, 3)).reason
        assert "Model" in (await (await chat.say("x", "/model")).result()).text
        await chat.ask("ann", "What happened?")
    assert "> Thanks" in text_in(rig.backend.requests[-1])


async def test_a_person_who_writes_on_in_a_pause_is_told_again_and_read_afterwards(autojump_clock, rig):
    keys = CHATTY | {"historyLimit": 0, "botLoopProtection": {"maxEventsPerWindow": 2}}
    async with chatting(rig, keys) as chat:
        await chat.answer_each_reply("x", 0.5, 3)
        for text in ("I am a person", "Really"):
            await chat.say("x", text)
        await trio.sleep(60)
        assert sum("two bots" in text for text in chat.posted) == 2
        await chat.ask("x", "Now?")
    assert "> I am a person" in text_in(rig.backend.requests[-1])


async def test_a_backlog_a_slow_talker_and_a_busy_bridge_client_are_not_loops(autojump_clock, rig):
    async with chatting(rig, CHATTY | {"botLoopProtection": {"maxEventsPerWindow": 3}}) as chat:
        assert not isinstance(await chat.answer_each_reply("ann", 90, 20), Turned)
        assert not isinstance(
            await chat.answer_each_reply("bob", 0.5, 10, sent_at=rig.clock() - 60_000), Turned
        )
        assert not isinstance(await chat.answer_each_reply("cy", 0, 10), Turned)
    async with chatting(rig, {"allowFrom": ["app"]}, "bridge") as chat:
        assert not isinstance(await chat.answer_each_reply("app", 0.5, 65, chat="app"), Turned)
