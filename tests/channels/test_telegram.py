"""Telegram's own ways."""

import inspect
import re
import time
from contextlib import suppress

import pytest
import telegram as sdk
import trio

from actors import Attachment, Button, DeliveryError, Inbound, Outgoing, Quoted, Route
from tests.support.chats import keys_of, picture, replies, serving
from tests.support.process import trioclaw, until
from tests.support.rig import echo, lines, slow
from tests.support.services.base import File
from tests.support.services.telegram import Telegram
from tests.support.telegram_adapter import adapters_for, listening

ANN, ROOM = Route("telegram", "11"), Route("telegram", "-100", kind="group")


def out(route, text="", **fields):
    return Outgoing(route=route, key="0" * 32, text=text, **fields)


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
        await telegram.say("bob", "", location={"latitude": 48.5, "longitude": 2.25})
        assert "[Location: 48.5, 2.25]" in (await replies(telegram, "bob", 1))[0]
        await replies(telegram, "room", 3)
        groups = {f"telegram:group:-100{topic}" for topic in ("", ":topic:7", ":topic:1")}
        assert await keys_of(served) == {"telegram:direct:11", "telegram:direct:12", *groups}
    threads = {
        re.search("answering|in a topic|in General", body["text"])[0]: body.get("message_thread_id")
        for body in telegram.sent
        if body["chat_id"] == "-100"
    }
    assert threads == {"answering": None, "in a topic": "7", "in General": None}
    assert caplog.text.count('add "99" to channels.telegram.allowFrom') == 1 and "secret" not in caplog.text


async def test_a_group_in_the_main_session_still_needs_a_mention_and_gets_its_own_reply(state, http_server):
    telegram = Telegram(http_server)
    telegram.config["telegram"]["historyLimit"] = 0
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


async def test_a_new_bots_messages_are_no_repeats_and_those_under_the_old_key_still_are(state, http_server):
    telegram = Telegram(http_server)
    async with serving(state, telegram, echo) as served:
        # As a gateway stored it that had no bot's id in its keys, and died before it could confirm the update.
        await served.host.send(Inbound.direct("telegram", "11", "hello", id="1"))
        await replies(telegram, "ann", 1)
        await telegram.say("ann", "hello", message_id=1)
        await telegram.say("ann", "again")
        assert await replies(telegram, "ann", 2) == ["re: hello", "re: again"]
        await until(lambda: not telegram.updates)
    telegram.become(2)
    async with serving(state, telegram, echo):
        assert await telegram.say("ann", "hello") == "1"
        assert await replies(telegram, "ann", 1) == ["re: hello"]


async def test_the_first_bots_keys_get_its_id_once_no_message_can_be_stored_without(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram) as (_, news):
        await telegram.say("ann", "now")
        await telegram.say("ann", "tomorrow", date=int(time.time()) + 86400)
        assert [(one.id, one.message_id) for one in await news()] == [("1", "1"), ("1:2", "2")]


async def test_a_group_that_becomes_a_supergroup_keeps_its_session_its_entry_and_its_replies(
    state, http_server
):
    telegram = Telegram(http_server)
    telegram.config["telegram"] |= {"groups": {"-100": {}}}
    async with serving(state, telegram, echo):
        for count in (1, 2):
            await telegram.say("room", "hello")
            await replies(telegram, "room", count)
        telegram.upgrade("room", -1009)
        await until(lambda: not telegram.updates)
    async with serving(state, telegram, echo) as served:
        await telegram.say("room", "noise", mention=False)
        asked = await telegram.say("room", "hello")
        assert (
            -100,
            int(asked),
        ) in telegram.messages  # The same number and text as a message of the old group.
        await replies(telegram, "room", 1)
        assert await keys_of(served) == {"telegram:group:-100"}


async def test_a_message_of_the_old_group_is_never_mistaken_for_one_of_the_supergroup(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram, groups={"-1009": {}}) as (adapter, news):
        await telegram.say("room", "one")
        old = await adapter.post(out(ROOM, "Old"))
        telegram.upgrade("room", -1009)
        new = await adapter.post(out(ROOM, "New", reply_to="1"))
        assert (old, new) == ("2", "-1009:2")
        await adapter.delete(ROOM, old)
        await adapter.edit(new, out(ROOM, "Newer"))
        assert [(one.text, one.reply_to) for one in await telegram.shown("room")] == [("Newer", "")]
        await telegram.say("room", "two")
        await adapter.post(out(ROOM, "Answer", reply_to=new))
        assert (await telegram.shown("room"))[-1].reply_to == "2"
        assert (await news())[-1].route.to == "-1009"  # The config names the new id.


async def test_an_anonymous_admin_is_the_group_and_no_bot(state, http_server):
    telegram = Telegram(http_server)
    placeholder = {"from": {"id": 1087968824, "is_bot": True, "first_name": "Group"}}
    async with listening(state, telegram) as (_, news):
        for chat in (-100, -200):
            group = {"id": chat, "type": "supergroup", "title": "Club"}
            telegram.post(chat, 0, "hi", sender_chat=group, author_signature="Chair", **placeholder)
        assert [(one.sender, one.sender_name, one.from_bot) for one in await news()] == [
            ("-100", "Club, Chair", False),
            ("-200", "Club, Chair", False),
        ]


def paragraph(text):
    return {"type": "paragraph", "text": text}


RICH = {
    "blocks": [
        {"type": "heading", "size": 2, "text": "Plan"},
        paragraph(
            [
                "@claw_bot see ",
                {"type": "url", "url": "https://example.org", "text": {"type": "bold", "text": "this"}},
            ]
        ),
        {"type": "list", "items": [{"label": "1.", "has_checkbox": True, "blocks": [paragraph("Pack")]}]},
        {"type": "table", "cells": [[{"align": "left", "valign": "top", "text": text} for text in "ab"]]},
        {"type": "pre", "language": "sh", "text": "ls"},
        {
            "type": "collage",
            "caption": {"text": "Views"},
            "blocks": [
                {"type": "photo", "photo": [{"file_id": "p", "file_unique_id": "u", "width": 1, "height": 1}]}
            ],
        },
    ]
}


async def test_a_rich_message_is_read_with_its_pictures(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram) as (_, news):
        telegram.post(-100, 11, "", rich_message=RICH)
        [heard] = await news()
    assert (
        heard.text
        == "## Plan\n\n see this (https://example.org)\n\n1. [ ] Pack\n\n| a | b |\n\n```sh\nls\n```\n\nViews"
    )
    assert heard.mentioned and [(file.kind, file.ref) for file in heard.attachments] == [("image", "p")]


async def test_others_words_are_quoted_and_hold_no_command_or_mention(state, http_server):
    telegram = Telegram(http_server)
    origin = {"type": "hidden_user", "date": 5, "sender_user_name": "Zed"}
    async with listening(state, telegram) as (_, news):
        telegram.post(-100, 11, "/reset @claw_bot", forward_origin=origin)
        photo = await telegram.say(
            "room", "The boiler leaks", "bob", mention=False, files=[picture("a.jpg", 60, 40)]
        )
        await telegram.say("room", "What?", reply_to=photo, quote={"text": "boiler", "position": 4})
        voice = await telegram.say("room", "", "bob", mention=False, files=[File("v", "audio/ogg", b"OggS")])
        await telegram.say("room", "And this?", reply_to=voice)
        forward, original, reply, spoken, to_voice = await news()
    assert (forward.text, forward.mentioned) == ("", False)
    assert forward.quoted == (Quoted("forward", "/reset @claw_bot", "Zed", 5000),)
    assert reply.quoted == (Quoted("reply", "boiler", "Bob", original.sent_at, photo),)
    assert reply.attachments == original.attachments != ()
    assert spoken.attachments[0].kind == "voice" and not to_voice.attachments


async def test_a_reply_brings_no_file_of_a_member_whose_words_are_hidden(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram, contextVisibility="allowlist") as (_, news):
        for sender in ("eve", "ann"):
            photo = await telegram.say("room", "", sender, mention=False, files=[picture("a.jpg", 60, 40)])
            await telegram.say("room", "What is this?", reply_to=photo)
        assert [len(one.attachments) for one in await news()] == [1, 0, 1, 1]


async def test_links_mentions_and_odd_updates_are_read_or_passed_over(state, http_server, caplog):
    telegram = Telegram(http_server)
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://example.org"}
    async with listening(state, telegram) as (_, news):
        telegram.push(message={"text": "private words", "from": {"id": 11}})
        telegram.post(-100, 11, "", new_chat_title="Club")
        telegram.push(edited_message={"location": {"latitude": 1, "longitude": 2}})
        telegram.post(-100, 11, "😀 this one", entities=[link])
        for text in ("/status@Claw_Bot now", "😀 @someone, write to me@claw_bot", "你好@claw_bot"):
            telegram.post(-100, 11, text)
        telegram.post(-100, 11, "", sticker={"emoji": "👍"})
        assert [(one.text, one.mentioned, one.mentions_others) for one in await news()] == [
            ("😀 this (https://example.org) one", False, False),
            ("/status now", True, False),
            ("😀 @someone, write to me@claw_bot", False, True),
            ("你好", True, False),
            ("[Sticker: 👍]", False, False),
        ]
    assert caplog.text.count("Skipped an event") == 1 and "private words" not in caplog.text


async def test_what_telegram_would_refuse_or_drop_is_sent_in_a_form_that_it_takes(state, http_server):
    telegram = Telegram(http_server)
    links = [f"https://e.org/{number}" for number in range(130)]
    async with listening(state, telegram) as (adapter, _):
        for part in adapter.split(" ".join(f"[a]({link})" for link in links)):
            await adapter.post(out(Route("telegram", "-100:topic:1"), part, reply_to="made up"))
        assert [link for one in await telegram.shown("room") for link in one.links] == links
        await adapter.post(out(Route("telegram", "-100:topic:5"), "Hi", reply_to="999", silent=True))
        assert (telegram.sent[-1]["message_thread_id"], telegram.sent[-1]["disable_notification"]) == (
            "5",
            True,
        )
        strip = picture('a "strip".jpg', 600, 10)
        await adapter.post(
            out(ANN, file=Attachment(name=strip.name, media_type=strip.media_type, data=strip.data))
        )
        assert telegram.sent[-1]["document"] == File("a _strip_.jpg", "image/jpeg", strip.data)
        sent = await adapter.post(out(ANN, "Same"))
        await adapter.edit(sent, out(ANN, "Same"))
        for _ in range(2):
            await adapter.delete(ANN, sent)
        with pytest.raises(DeliveryError) as gone:
            await adapter.edit(sent, out(ANN, "Other"))
        telegram.gap_s = 60
        with pytest.raises(DeliveryError) as hurried:
            await adapter.post(out(ANN, "Too soon"))
    assert (gone.value.kind, hurried.value.kind, hurried.value.retry_after_s) == ("permanent", "not-sent", 1)


async def test_a_groups_edits_come_a_third_as_often(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram) as (adapter, _):
        adapter.edit_gap_s, sent, began = 0.05, await adapter.post(out(ROOM, "a")), trio.current_time()
        for text in "bc":
            await adapter.edit(sent, out(ROOM, text))
        assert trio.current_time() - began >= 0.15


async def test_a_download_is_bounded_whatever_size_is_claimed(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram, mediaMaxMb=0.001) as (adapter, news):
        await telegram.say("ann", "", files=[File("big.txt", "text/plain", b"x" * 5000)])
        [heard] = await news()
        [file] = heard.attachments
        for path, reason in ((f"files/{file.ref}", "mediaMaxMb"), ("/var/lib/file", "--local")):
            telegram._getFile = lambda params, path=path: {"file_path": path, "file_size": 1}
            with pytest.raises(DeliveryError, match=reason) as refused:
                await adapter.fetch(file)
            assert refused.value.kind == "permanent" and "SECRET" not in str(refused.value)


async def test_the_menu_is_optional(state, http_server):
    telegram = Telegram(http_server)
    async with listening(state, telegram, {"commands": {"native": False}}):
        assert "setMyCommands" not in telegram.calls
    telegram.unknown_methods = {"setMyCommands"}
    async with listening(state, telegram):
        assert "setMyCommands" in telegram.calls and not telegram.menu


async def test_a_token_file_beats_the_token_but_not_an_accounts_own(state, http_server):
    telegram = Telegram(http_server)
    state.mkdir(exist_ok=True)
    (state / "token").write_text("7:FILE\n")
    (state / "link").symlink_to(state / "token")
    adapters, _ = adapters_for(state, telegram, tokenFile="token", accounts={"second": {"botToken": "8:OWN"}})
    fallback, settings = adapters_for(state, telegram, tokenFile="link")
    for adapter in (*adapters, *fallback):
        with suppress(DeliveryError):
            await adapter.typing(ANN, True)
        await adapter.aclose()
    assert [path.split("/")[1] for path, *_ in http_server.heads] == ["bot7:FILE", "bot8:OWN", "bot1:SECRET"]
    assert "not a link" in str(settings.findings.warnings)


def check_all_known(value):
    """The library keeps the fields that it does not know in `api_kwargs`."""
    if isinstance(value, sdk.TelegramObject):
        assert not value.api_kwargs, value
        value = tuple(getattr(value, name, None) for name in inspect.signature(type(value)).parameters)
    for item in value if isinstance(value, tuple) else ():
        check_all_known(item)


@pytest.mark.filterwarnings("ignore::telegram.warnings.PTBDeprecationWarning")
async def test_both_directions_fit_the_types_of_python_telegram_bot(state, http_server):
    telegram = Telegram(http_server)
    photo, buttons = picture("a.jpg", 60, 40), (Button("Allow", "/approve 1"),)
    files = [photo, File("v.ogg", "audio/ogg", b"OggS"), File("é.txt", "text/plain", b"a\r\nb\n")]
    async with listening(state, telegram) as (adapter, news):
        first = await telegram.say("room", "Look", files=files)
        await telegram.edit("room", await telegram.say("room", "Hm", reply_to=first), "Hm?")
        asked = await adapter.post(out(ROOM, "**May I?**", buttons=buttons, reply_to=first, silent=True))
        await telegram.press("room", asked, "Allow", "bob")
        *album, _, edit, press = await news()
        assert (edit.edited, press.text, press.sender, press.message_id) == (True, "/approve 1", "12", "")
        assert [await adapter.fetch(one.attachments[0]) for one in album] == [file.data for file in files]
        files += [File("a.mp3", "audio/mpeg", b"ID3"), File("a.mp4", "video/mp4", b"ftyp")]
        for file, kind in zip(files, ("image", "voice", "document", "audio", "video"), strict=True):
            sent = Attachment(kind=kind, name=file.name, media_type=file.media_type, data=file.data)
            await adapter.post(out(ANN, file=sent, reply_to="1", silent=True))
        assert [one.files[0] for one in await telegram.shown("ann")] == files
        await adapter.typing(ROOM, True)
        await adapter.edit(asked, out(ROOM, "Allowed"))
        await adapter.delete(ROOM, asked)
        telegram.upgrade("room", -1009)
        await news()
    objects = {
        "reply_parameters": sdk.ReplyParameters,
        "reply_markup": sdk.InlineKeyboardMarkup,
        "link_preview_options": sdk.LinkPreviewOptions,
        "commands": sdk.BotCommand,
    }
    results = {"getMe": sdk.User, "getUpdates": sdk.Update, "getFile": sdk.File}
    assert len({method for method, *_ in telegram.exchanges}) == 15 and "approve" in telegram.menu
    for method, params, answer in telegram.exchanges:
        inspect.signature(getattr(sdk.Bot, method)).bind(None, **params)
        typed = [(objects[name], params[name]) for name in params.keys() & objects.keys()]
        if answer["result"] is not True:
            typed.append((results.get(method, sdk.Message), answer["result"]))
        for kind, value in typed:
            for one in value if isinstance(value, list) else [value]:
                check_all_known(kind.de_json(one, None))
