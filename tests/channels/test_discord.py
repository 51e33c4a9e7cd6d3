"""Discord's own ways: its sessions, its guilds and its limits."""

import pytest
import trio

import actors
from gateway.channels.adapter import Heard
from gateway.channels.catalog import make_adapters
from gateway.channels.discord import connection, identifies, listener, position
from gateway.channels.gatekeeper import Turned, judge
from gateway.channels.standing import Standing
from gateway.config.agents import agent_specs
from gateway.config.channels import accounts
from gateway.files import StateFiles
from gateway.security.strangers import open_doors
from tests.support.chats import keys_of, replies, serving
from tests.support.discord_adapter import adapter_of, outgoing, settings_with, texts
from tests.support.process import until
from tests.support.rig import text_in
from tests.support.served import serve
from tests.support.services import discord_objects as objects
from tests.support.services.base import File
from tests.support.services.discord import Discord

ROOM = actors.Route("discord", "400", "default", kind="channel", guild="500", name="general")


@pytest.fixture
async def discord(http_server, nursery, monkeypatch):
    monkeypatch.setattr(identifies, "GAP_S", 0)
    monkeypatch.setattr(position, "SAVE_EVERY_S", 0.01)
    await (service := Discord(http_server)).start(nursery)
    return service


async def test_a_restart_resumes_and_gets_what_came_meanwhile(state, discord):
    discord.config["discord"]["guilds"] = {"500": {"channels": {"general": {}}}}
    async with serving(state, discord):
        await discord.say("ann", "one")
        await replies(discord, "ann", 1)
    await discord.say("ann", "two")
    start = await discord.say("room", "A topic", mention=False)
    await discord.say("room", "three", thread=start)
    async with serving(state, discord) as served:
        assert await replies(discord, "ann", 2) == ["re: one", "re: two"]
        await replies(discord, start, 1)
        assert f"discord:channel:{start}" in await keys_of(served)
    assert any("A topic" in text_in(request) for request in served.backend.requests)
    assert [one["intents"] for one in discord.gateway.identifies] == [37377]


async def test_what_came_without_a_session_is_fetched_in_order_and_nothing_older(state, discord, monkeypatch):
    monkeypatch.setattr(listener, "PAGE", 2)
    guilds = {"500": {"roles": ["7"], "channels": {"400": {}}}}
    discord.channels["401"] = objects.text_channel("401", "unlisted")
    discord.roles["201"] = ["7"]
    await discord.say("room", "before the first start")
    await trio.sleep(0.005)
    async with adapter_of(state, discord, guilds=guilds) as adapter:
        await discord.say("eve", "known")
        start = await discord.say("room", "start")
        await discord.say("room", "in a thread", thread=start)
        await texts(adapter, 3)
    discord.gateway.session = None
    missed = {
        "eve": ["e1"],
        "bob": ["a first message"],
        "room": ["r1", "r2", "r3"],
        start: ["archived since"],
    }
    for chat, said in (missed | {"401": ["not read"]}).items():
        for text in said:
            await discord.say(chat, text)
    discord.channels[start]["thread_metadata"]["archived"] = True
    async with adapter_of(state, discord, guilds=guilds) as adapter:
        await texts(adapter, 6)
        await discord.say("room", "live")
        assert await texts(adapter, 7) == [*(text for said in missed.values() for text in said), "live"]
    assert (adapter.heard[2].route, adapter.heard[2].origin.member_role_ids) == (ROOM, ("7",))


async def test_a_message_that_waits_for_its_commit_comes_again_and_heartbeats_go_on(state, discord):
    gateway = discord.gateway
    gateway.heartbeat_ms = 100
    async with adapter_of(state, discord) as adapter:
        await adapter.gate.acquire()
        await discord.say("ann", "held")
        await until(lambda: len(gateway.heartbeats) >= 3)
    async with adapter_of(state, discord) as adapter:
        assert await texts(adapter, 1) == ["held"]
    assert len(gateway.identifies) == 1


@pytest.mark.parametrize(
    ("ending", "sessions"),
    [((7,), 1), ((9, True), 1), ((9, False), 2), (4000, 1), (4009, 2), ("silence", 1)],
)
async def test_a_connection_that_ends_is_resumed_if_it_can_be(state, discord, ending, sessions):
    gateway = discord.gateway
    gateway.answers_heartbeats = ending != "silence"
    gateway.heartbeat_ms = 50 if ending == "silence" else 40_000
    async with adapter_of(state, discord) as adapter:
        gateway.heartbeat_ms = 40_000
        if ending != "silence":
            await (gateway.send(*ending) if isinstance(ending, tuple) else gateway.close(ending))
        await until(lambda: len(adapter.connects) == 2)
        await discord.say("ann", "after")
        assert await texts(adapter, 1) == ["after"]
    assert len(gateway.identifies) == sessions


async def test_a_session_whose_server_is_gone_is_resumed_elsewhere(state, discord):
    async with adapter_of(state, discord) as adapter:
        pass
    await adapter.remember(await adapter.recall() | {"resume_url": discord.url.replace("http", "ws")})
    async with adapter_of(state, discord) as adapter:
        await until(lambda: adapter.connects)
    assert (len(adapter.failures), len(discord.gateway.identifies)) == (connection.FAILED_RESUMES_MAX, 1)


async def test_a_refused_intent_says_its_cure_and_is_not_tried_in_a_loop(state, discord):
    discord.gateway.grants_content = False
    async with adapter_of(state, discord) as adapter:
        [error] = adapter.failures
        assert "intents.messageContent" in str(error) and error.retry_after_s >= 60
    async with adapter_of(state, discord, intents={"messageContent": False}) as adapter:
        assert adapter.connects


def test_no_day_has_enough_identifies_to_reset_the_token():
    times, now = [], 0
    while now < 3 * identifies.DAY_S:
        times = [at for at in times if at > now - identifies.DAY_S]
        times.append(now := now + (wait_s := identifies.wait_s(times, now)))
        assert len(times) < 600 and wait_s <= 180 and (len(times) == 1 or wait_s >= 5)


async def test_identifies_are_counted_across_restarts_and_discords_count_is_obeyed(
    state, discord, monkeypatch
):
    monkeypatch.setattr(identifies, "QUICK_A_DAY", 2)
    discord.gateway.starts_a_day = 3
    async with adapter_of(state, discord) as adapter:
        assert adapter.failures[0].retry_after_s == 14_400
    discord.gateway.starts_a_day = 1000
    for _ in range(3):
        discord.gateway.session = None
        async with adapter_of(state, discord) as adapter:
            pass
    assert len(discord.gateway.identifies) == 2 and "waits 180 s" in str(adapter.failures[0])


async def test_an_identify_that_cannot_be_counted_is_not_made(state, discord, monkeypatch):
    async def full(files, name, change):
        if "identifies" in name:
            raise actors.Unavailable("The disk is full.")

    monkeypatch.setattr(StateFiles, "change", full)
    [adapter] = make_adapters(settings_with(state, discord.config["discord"]))
    with pytest.raises(actors.Unavailable):
        await adapter.listen(None, None)
    await adapter.aclose()
    assert not discord.gateway.identifies


async def test_all_that_a_message_holds_is_heard(state, discord):
    async with adapter_of(state, discord) as adapter:
        discord.gateway.dispatch("MESSAGE_CREATE", {"id": ["unreadable"]})
        await discord.say("room", "pinned a message", type=6)
        await discord.say("room", "<@&501> ask <@202> <:party:9>", mention=False)
        own = await adapter.post(outgoing())
        answer = await discord.say("room", "why?", mention=False, reply_to=own)
        discord.gateway.dispatch("MESSAGE_UPDATE", discord.messages[answer])
        await discord.say("room", "")
        await discord.say("ann", "", message_snapshots=[{"message": {"content": "/stop"}}])
        poll = {"question": {"text": "Lunch?"}, "answers": [{"poll_media": {"text": one}} for one in "AB"]}
        await discord.say("ann", "", sticker_items=[{"name": "Wave"}], poll=poll)
        await discord.say("ann", "", files=[File("voice-message.ogg", "audio/ogg", b"OggS")])
        await discord.say("room", "hook", mention=False, webhook_id="9")
        said = await texts(adapter, 7)
    assert said == [
        "ask @Bob :party:",
        "why?",
        "@Bot",
        "",
        "[Sticker: Wave]\n[Poll: Lunch? (A / B)]",
        "",
        "hook",
    ]
    by_role, reply, _, forward, _, voice, hook = adapter.heard
    assert by_role.mentioned and by_role.mentions_others and reply.mentioned and not hook.mentioned
    assert [(one.kind, one.text) for one in reply.quoted + forward.quoted] == [
        ("reply", "hi"),
        ("forward", "/stop"),
    ]
    assert voice.attachments[0].kind == "voice" and hook.from_bot


async def test_an_odd_frame_or_channel_costs_no_message(state, discord):
    async with adapter_of(state, discord) as adapter:
        await discord.gateway.socket.send_message('{"op": 0, "t": 7}')
        await discord.say("room", "one")
        assert await texts(adapter, 1) == ["one"] and not adapter.failures
    discord.gateway.session = None
    discord.channels["401"] = objects.text_channel("401", ["no name"])
    await discord.say("room", "missed")
    await discord.say("401", "in the odd one")
    async with adapter_of(state, discord) as adapter:
        await discord.say("401", "live")
        assert await texts(adapter, 2) == ["missed", "live"]


@pytest.mark.parametrize(("visibility", "files"), [("all", [b"a"]), ("allowlist", [])])
async def test_a_reply_brings_the_picture_that_it_asks_about(state, discord, visibility, files):
    async with adapter_of(state, discord, contextVisibility=visibility) as adapter:
        photo = await discord.say("room", "", sender="bob", files=[File("a.png", "image/png", b"a")])
        await discord.say("room", "What is this?", reply_to=photo)
        await texts(adapter, 2)
        assert [await adapter.fetch(file) for file in adapter.heard[1].attachments] == files


async def test_a_command_from_the_menu_is_acknowledged_once_it_is_taken(state, discord):
    async with adapter_of(state, discord) as adapter:
        await until(lambda: discord.menu)
        await adapter.gate.acquire()
        command = await discord.command("room", "think", "high")
        await until(lambda: adapter.gate.statistics().tasks_waiting)
        assert not discord.acknowledged
        adapter.gate.release()
        await until(lambda: command in discord.acknowledged)
    assert [(one.text, one.route, one.mentioned) for one in adapter.heard] == [("/think high", ROOM, True)]


async def test_a_file_is_fetched_after_its_url_has_expired_and_only_from_discord(state, discord):
    async with adapter_of(state, discord) as adapter:
        await discord.say("ann", "", files=[File("a b.txt", "text/plain", b"x" * 100)])
        await texts(adapter, 1)
        [file] = adapter.heard[0].attachments
        discord.signature = "2"
        assert await adapter.fetch(file) == b"x" * 100
        adapter.media_max_bytes = 99
        elsewhere = actors.Attachment(ref=file.ref.replace("127.0.0.1", "localhost"))
        for bad, why in ((file, "larger"), (elsewhere, "not on Discord's servers")):
            with pytest.raises(actors.DeliveryError, match=why) as raised:
                await adapter.fetch(bad)
            assert raised.value.kind == "permanent"


async def test_a_send_is_made_once_and_finds_its_way(state, discord):
    async with adapter_of(state, discord) as adapter:
        twice = outgoing("user:203", silent=True)
        assert await adapter.post(twice) == await adapter.post(twice)
        await adapter.post(outgoing("201"))
        asked = await discord.say("room", "Spawn one")
        await adapter.post(outgoing(thread=asked))
        discord.may_read_history = False
        sent = await adapter.post(outgoing("channel:400", reply_to=asked))
        await adapter.delete(ROOM, sent)
        await adapter.delete(ROOM, sent)
        large = outgoing(text="", file=actors.Attachment(name="a", data=bytes((10 << 20) + 1)))
        for bad, cure in ((outgoing("999"), "user:<id>"), (large, "10 MiB")):
            with pytest.raises(actors.DeliveryError, match=cure) as raised:
                await adapter.post(bad)
            assert raised.value.kind == "permanent"
    sends = [(body["channel"], body["flags"]) for body in discord.sent]
    assert sends == [("303", 4100), ("301", 4), (asked, 4), ("400", 4)]


async def test_sends_keep_within_the_rate_limit(state, discord):
    discord.sends_a_window, discord.window_s = 1, 0.1
    async with adapter_of(state, discord) as adapter:
        for _ in range(3):
            await adapter.post(outgoing())
        assert not discord.rate_limited
        discord.faults.append((429, {}, {"retry_after": 60.5, "global": True}))
        for to in ("400", "301"):
            with pytest.raises(actors.DeliveryError) as raised:
                await adapter.post(outgoing(to))
            assert raised.value.kind == "not-sent" and 50 < raised.value.retry_after_s <= 60.5
    assert len(discord.sent) == 3


def test_a_tall_reply_is_split_but_not_its_code_and_escapes_count(state):
    [adapter] = make_adapters(settings_with(state, {}))
    assert [part.count("\n") + 1 for part in adapter.split("line\n" * 34)] == [17, 17]
    assert len(adapter.split("```\n" + "line\n" * 34 + "```")) == 1
    assert len(adapter.split("*" * 1500, verbatim=True)) == 2


@pytest.mark.parametrize(
    ("keys", "admitted"),
    [
        ({}, ""),
        ({"groupPolicy": "open"}, "ann bob thread"),
        ({"guilds": {"500": {}}}, "ann bob thread"),
        ({"guilds": {"500": {}}, "groupPolicy": "disabled"}, ""),
        ({"guilds": {"500": {}}, "groupAllowFrom": ["202"]}, "bob"),
        ({"guilds": {"501": {}, "general": {}}}, ""),
        ({"guilds": {"*": {"users": ["<@202>"]}}}, "bob"),
        ({"guilds": {"500": {"roles": [7]}}}, "ann thread"),
        ({"guilds": {"500": {"roles": ["7"], "users": ["202"]}}}, "ann bob thread"),
        ({"guilds": {"500": {"channels": {"other": {}}}}}, ""),
        ({"guilds": {"500": {"channels": {"9": {}}}}}, "thread"),
        ({"guilds": {"500": {"channels": {"#General": {}, "9": {"enabled": False}}}}}, "ann bob"),
        ({"guilds": {"500": {"channels": {"400": {"enabled": False}, "*": {}}}}}, ""),
        ({"guilds": {"500": {"users": ["202"], "channels": {"400": {"users": ["*"]}}}}}, "ann bob thread"),
        ({"guilds": {"500": {"users": ["202"], "channels": {"400": {}, "*": {"users": ["*"]}}}}}, "bob"),
    ],
)
def test_guilds_admit_whom_they_list(state, keys, admitted):
    [account] = accounts(settings_with(state, keys).config.channels)
    thread = actors.Route("discord", "400", "default", "9", "channel", "500", "general")
    cases = {"ann": ("201", ("7",), ROOM), "bob": ("202", (), ROOM), "thread": ("201", ("7",), thread)}

    def admits(sender, roles, route):
        origin = actors.Origin("discord", member_role_ids=roles)
        heard = Heard(id="1", text="hi", origin=origin, route=route, sender=sender, mentioned=True)
        return not isinstance(judge(account, heard, (), listed_admits_members=True, attached=False), Turned)

    assert [name for name, case in cases.items() if admits(*case)] == admitted.split()


async def test_a_role_picks_the_agent_and_a_channels_name_the_prompt(state, discord):
    discord.roles["202"] = ["7"]
    discord.config["discord"]["guilds"] = {"500": {"channels": {"general": {"systemPrompt": "Be brief."}}}}
    config = {
        "channels": discord.config,
        "agents": {"entries": {"main": {"default": True}, "staff": {}}},
        "bindings": [{"agentId": "staff", "match": {"channel": "discord", "guildId": "500", "roles": ["7"]}}],
    }
    async with serve(state, config) as served:
        await until(lambda: served.gateway.channels.health()[0]["connected"])
        for sender in ("ann", "bob"):
            await discord.say("room", "hi", sender=sender)
        await replies(discord, "room", 2)
        assert await keys_of(served) == {"discord:channel:400", "agent:staff:discord:channel:400"}
    assert all("Be brief." in request.system for request in served.backend.requests)


def test_a_jobs_author_is_judged_by_todays_guilds(state):
    author = actors.Authority("guest", author=actors.Author("discord:202", chat=ROOM, roles=("7",)))
    for roles, stands in ((["7"], True), (["8"], False)):
        settings = settings_with(state, {"guilds": {"500": {"roles": roles}}})
        assert (
            Standing(settings, make_adapters(settings), in_cluster=False).of(author) is not None
        ) == stands


def test_any_guild_is_an_open_door_and_a_mistake_in_guilds_opens_none(state):
    for guild, is_open in (
        ({"*": {"channels": {"general": {}}}}, True),
        ({"*": {"users": [1]}, "500": {}}, False),
    ):
        settings = settings_with(state, {"guilds": guild})
        assert bool(open_doors(settings, agent_specs(settings))) == is_open
    settings = settings_with(state, {"groupPolicy": "open", "guilds": {"500": {"users": "201"}}})
    assert not make_adapters(settings) and "guilds.500.users" in str(settings.findings.warnings)
