"""Slack's own ways."""

import inspect
import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
import yaml
from msgspec.structs import replace

from actors import Attachment, Button, DeliveryError, Outgoing, Route
from gateway.channels.catalog import make_adapters
from gateway.channels.menu import MENU
from gateway.channels.slack.content import command_text
from gateway.config.settings import load_settings
from tests.support.chats import keys_of, replies, serving
from tests.support.process import PATIENCE_S, until, write_config
from tests.support.rig import text_in
from tests.support.services.base import File
from tests.support.services.slack import SCOPES, Slack

ROOM = Route("slack", "CROOM", kind="channel")
NOTES = Attachment(name="notes.txt", data=b"notes")
BUTTONS = (Button("Allow", "/approve 1 allow-once"), Button("Deny", "/approve 1 deny"))


@pytest.fixture
async def slack(http_server, nursery):
    await (service := Slack(http_server)).start(nursery)
    return service


@asynccontextmanager
async def listening(state, slack):
    """The adapter alone, and a function that returns what it has heard since the last call."""
    write_config(state, {"channels": slack.config})
    [adapter], taken = make_adapters(load_settings(state)), []

    async def take(heard):
        taken.append(heard)

    async def heard():
        await until(lambda: not slack.unacknowledged)
        found, taken[:] = taken[:], []
        return found

    with trio.fail_after(PATIENCE_S):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(adapter.listen, take, (connected := trio.Event()).set)
            await connected.wait()
            yield adapter, heard
            nursery.cancel_scope.cancel()
    await adapter.aclose()


def outgoing(text="", route=ROOM, **fields):
    return Outgoing(route=route, key="0" * 32, text=text, **fields)


async def failure_of(call):
    with pytest.raises(DeliveryError) as caught:
        await call
    return caught.value


async def test_slack_threads_and_text_that_stays_text(state, slack):
    async with serving(state, slack) as served:
        root = await slack.say("room", "<!channel> &")
        assert await replies(slack, "room", 1) == ["re: [Ann (UANN)] <!channel> &"]
        assert slack.sent[0]["text"].endswith("&lt;!channel&gt; &amp;")
        await slack.socket.send_message(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        await slack.say("room", "in a thread", thread=root)
        await slack.say("ann", "from a bot", bot_id="B1")
        await slack.say("ann", "an ordinary thread", thread_ts="1.1")
        await until(lambda: len(slack.sent) == 3 and not slack.unacknowledged)
        assert {body.get("thread_ts") for body in slack.sent} == {None, root, "1.1"}
        assert await keys_of(served) == {"main", "slack:channel:croom", f"slack:channel:croom:thread:{root}"}


async def test_slack_is_asked_again_what_a_chat_is_after_it_failed_to_say(state, slack):
    answers = [{"ok": False, "error": "ratelimited"}, {"ok": True, "channel": {"is_mpim": True}}]
    mention = {"type": "app_mention", "channel": "GTRIO", "user": "UANN", "text": "<@UBOT> hi"}
    async with serving(state, slack) as served:
        for number, answer in enumerate(answers):
            slack.server.pages["/conversations.info?channel=GTRIO"] = answer
            await slack.emit(mention | {"ts": f"1.{number}"})
            await until(lambda: not slack.unacknowledged)
        assert "slack:group:gtrio" in await keys_of(served)


@pytest.mark.parametrize("order", [1, -1])
async def test_a_slack_group_dm_has_one_session_whichever_event_comes_first(state, slack, order):
    slack.server.pages["/conversations.info?channel=GTRIO"] = {"ok": True, "channel": {"is_mpim": True}}
    said = {"channel": "GTRIO", "user": "UANN", "text": "<@UBOT> hi", "ts": "1.1"}
    for event in [{"type": "message", "channel_type": "mpim"}, {"type": "app_mention"}][::order]:
        await slack.emit(said | event)
    async with serving(state, slack) as served:
        await until(lambda: slack.sent and not slack.unacknowledged)
        assert await keys_of(served) == {"slack:group:gtrio"} and len(slack.sent) == 1


async def test_in_slacks_agent_view_each_root_is_a_session_also_after_a_restart(state, slack):
    async with serving(state, slack):
        first = await slack.say("ann", "one", app_context={})
        await replies(slack, "ann", 1)
    async with serving(state, slack) as served:
        second = await slack.say("ann", "two")
        await slack.say("ann", "three", thread=first)
        await replies(slack, "ann", 3)
        assert await keys_of(served) == {f"main:thread:{first}", f"main:thread:{second}"}
    assert {body["text"].rpartition(" ")[2]: body["thread_ts"] for body in slack.sent} == {
        "one": first,
        "two": second,
        "three": first,
    }


async def test_nothing_is_acknowledged_until_it_is_committed(state, slack, monkeypatch):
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


async def test_an_app_with_too_many_sockets_waits_longer_each_time(state, slack):
    slack.greeting.append({"type": "disconnect", "reason": "too_many_websockets"})
    write_config(state, {"channels": slack.config})
    [adapter] = make_adapters(load_settings(state))
    errors = [await failure_of(adapter.listen(None, lambda: None)) for _ in range(3)]
    await adapter.aclose()
    assert [error.retry_after_s for error in errors] == [5, 10, 20]
    assert "Stop the other programs" in str(errors[0])


async def test_slacks_escapes_forwards_clips_and_alerts_are_read(state, slack):
    event = {"type": "message", "channel": "CROOM", "channel_type": "channel", "user": "UANN", "ts": "5.1"}
    text = (
        "<@UBOT> <@UBOB> <#C7|ops> <!here> <https://a.example/?b&amp;c|it> <http://b.example|b.example> &lt;"
    )
    shared = {"is_share": True, "text": "Ship it", "author_name": "Bob", "ts": "4.0"}
    clip = {"id": "F1", "subtype": "slack_audio", "mimetype": "video/mp4", "file_access": "check_file_info"}
    sheet = {"id": "F2", "mode": "external", "title": "Plan", "url_private": "https://a.example/plan"}
    alert = {"subtype": "bot_message", "bot_id": "B7", "user": None, "username": "Pager", "text": None}
    async with listening(state, slack) as (_, heard):
        await slack.emit(event | {"text": text, "attachments": [shared, {"text": "A link's preview"}]})
        await slack.emit(event | {"text": "<@UBOT>", "subtype": "file_share", "files": [clip, sheet]})
        await slack.emit(event | alert | {"attachments": [{"title": "Disk full", "text": "on db1"}]})
        await slack.emit(event | {"text": "mine", "user": "UBOT"})
        await slack.emit(event | {"text": "joined", "subtype": "channel_join"})
        await slack.emit({"type": "message", "files": 7})
        words, files, bot = await heard()
    assert words.text == "@Bob (UBOB) #ops (C7) @here it (https://a.example/?b&c) b.example <"
    assert (words.mentioned, words.mentions_others, words.sender_name, words.sent_at) == (
        True,
        True,
        "Ann",
        5100,
    )
    assert [(one.kind, one.text, one.sender) for one in words.quoted] == [("forward", "Ship it", "Bob")]
    assert [(one.kind, one.media_type, one.ref) for one in files.attachments] == [
        ("voice", "audio/mp4", "F1")
    ]
    assert files.text == "[A file that Slack does not hold: Plan]"
    assert (bot.text, bot.sender, bot.sender_name, bot.from_bot) == ("Disk full\non db1", "B7", "Pager", True)


async def test_an_edit_stays_in_its_place_and_a_links_preview_is_no_edit(state, slack):
    async with listening(state, slack) as (_, heard):
        root = await slack.say("room", "Monday", mention=False)
        slack.messages[root]["thread_ts"] = root  # It has got replies.
        await slack.unfurl(root)
        await slack.edit("room", root, "Friday")
        first, edit = await heard()
    assert (edit.id, edit.text, edit.edited, edit.origin) == (root, "Friday", True, first.origin)


async def test_an_app_without_the_newer_scopes_still_talks_and_is_told_which_it_lacks(state, slack):
    slack.lacks_scopes = {"users:read", "files:read", "files:write", "im:write"}
    to_ann = Route("slack", "user:UANN")
    async with listening(state, slack) as (adapter, heard):
        await slack.say("ann", "one")
        await slack.say("ann", "two", files=[File("a.txt", "text/plain", b"a")])
        _, second = await heard()
        errors = {
            "files:read": await failure_of(adapter.fetch(second.attachments[0])),
            "files:write": await failure_of(adapter.post(outgoing(file=NOTES))),
        }
        await adapter.edit(await adapter.post(outgoing("draft", to_ann)), outgoing("final", to_ann))
    assert all(scope in str(error) and error.kind == "permanent" for scope, error in errors.items())
    assert [method for method, _ in slack.asked].count("users.info") == 1
    assert await slack.replies("ann") == ["final"]


async def test_a_download_is_bounded_and_the_token_stays_with_slack(state, slack, model):
    slack.config["slack"]["mediaMaxMb"] = 0.001
    slack.stored_files |= {"FA": File("a", "text/plain", b"a"), "FB": File("b", "text/plain", bytes(2000))}
    answer = slack.server.answer
    slack.server.answer = lambda path, *more: (
        (302, {"location": model.url}, b"") if path == "/moved" else answer(path, *more)
    )
    async with listening(state, slack) as (adapter, _):
        assert await adapter.fetch(Attachment(ref="FA")) == b"a"
        for ref in ("FB", model.url, f"{slack.url}/moved", f"{slack.url}/files-pri/GONE"):
            assert (await failure_of(adapter.fetch(Attachment(ref=ref)))).kind == "permanent"
    assert not model.closed_one.is_set()


async def test_an_upload_that_breaks_off_shows_nothing_and_is_safe_to_repeat(state, slack):
    answer, faults = slack.server.answer, [(500, {}, b"")]
    slack.server.answer = lambda path, *more: (
        faults.pop() if faults and path.startswith("/upload/") else answer(path, *more)
    )
    async with listening(state, slack) as (adapter, _):
        assert (await failure_of(adapter.post(outgoing(file=NOTES)))).kind == "not-sent"
        await adapter.post(outgoing(file=NOTES))
    assert [file.data for message in await slack.shown("room") for file in message.files] == [b"notes"]


async def test_a_threads_start_and_latest_messages_are_fetched(state, slack):
    async with listening(state, slack) as (adapter, heard):
        root = await slack.say("room", "start", sender="bob", mention=False)
        for number in range(8):
            await slack.say("room", str(number), thread=root, mention=False)
        asking = (await heard())[-2]
        slack.page_max = 2
        found = await adapter.earlier(asking, 3)
        assert [(one.kind, one.text, one.sender) for one in found[:2]] == [
            ("thread_start", "start", "Bob"),
            ("history", "3", "Ann"),
        ]
        assert [one.text for one in found[2:]] == ["4", "5"]
        slack.page_max = 1  # Now its end is out of reach, and old messages must not pass for the latest.
        assert await adapter.earlier(asking, 3) == await adapter.earlier(asking, 0) == found[:1]


async def test_a_thread_in_a_direct_chat_quotes_its_start_once(state, slack):
    async with serving(state, slack, "Yes") as served:
        [adapter] = served.gateway.channels.adapters.values()
        root = await adapter.post(outgoing("Rent is due", Route("slack", "DANN")))
        for count, text in enumerate(["Today?", "All of it?"], 2):
            await slack.say("ann", text, thread=root)
            await replies(slack, "ann", count)
    assert [text_in(request).count("Rent is due") for request in served.backend.requests] == [1, 1]


async def test_a_press_goes_to_the_conversation_that_asked_though_the_question_is_in_a_thread(state, slack):
    async with listening(state, slack) as (adapter, heard):
        root = await slack.say("room", "Do it", mention=False)
        for message in (outgoing(reply_to=root), outgoing(route=replace(ROOM, thread=root))):
            question = await adapter.post(replace(message, text="*May* I?", verbatim=True, buttons=BUTTONS))
            await slack.press("room", question, "Deny")
        asked, outside, inside = await heard()
    assert (outside.text, outside.origin, inside.origin.thread_id) == ("/approve 1 deny", asked.origin, root)
    assert outside.id != inside.id and await slack.replies("room") == ["*May* I?"] * 2


async def test_slash_commands_are_heard_and_answered_where_the_bot_may_write(state, slack):
    async with listening(state, slack) as (_, heard):
        await slack.slash("CROOM", "/agentstatus")
        await slack.slash("DANN", "/trioclaw", "stop")
        await slack.slash("DANN", "/trioclaw", "new ideas & plans")
        await slack.slash("DOTHERS", "/model", "small")
        found = await heard()
    assert [(one.text, one.route.to) for one in found] == [
        ("/status", "CROOM"),
        ("/stop", "DANN"),
        ("new ideas & plans", "DANN"),
        ("/model small", "UANN"),
    ]


def test_the_manuals_manifest_has_every_command_and_scope():
    page = (Path(__file__).parents[2] / "docs" / "slack.md").read_text()
    manifest = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    commands = {command_text(one["command"], "") for one in manifest["features"]["slash_commands"]}
    assert commands == {f"/{name}" for name in MENU}
    assert set(SCOPES.values()) <= set(manifest["oauth_config"]["scopes"]["bot"])


async def test_slack_never_has_to_cut_or_refuse_a_part(state, slack):
    async with listening(state, slack) as (adapter, _):
        for verbatim in (False, True):
            for part in adapter.split("a & b " * 1000, verbatim=verbatim):
                await adapter.post(outgoing(part, verbatim=verbatim))
        assert len(await slack.shown("room")) == len(slack.sent)
        sent = await adapter.post(outgoing("Working", buttons=BUTTONS))
        await adapter.edit(sent, outgoing("**да** " + "слово " * 600))
        final = (await slack.shown("room"))[-1]
        assert (final.bold, final.text.count("слово"), final.buttons) == (["да"], 600, [])
        await adapter.edit(sent, outgoing("*as typed* @here", verbatim=True))
        final = (await slack.shown("room"))[-1]
        assert (final.text, final.pings_all) == ("*as typed* @here", False)


async def test_a_limit_of_8000_is_kept_in_blocks(state, slack):
    slack.config["slack"]["textChunkLimit"] = 8000
    async with listening(state, slack) as (adapter, _):
        for verbatim in (False, True):
            [part] = adapter.split("word " * 1500 + "<!channel>", verbatim=verbatim)
            await adapter.edit(await adapter.post(outgoing(part, verbatim=verbatim)), outgoing(part))
    assert [(one.text.count("word"), one.pings_all) for one in await slack.shown("room")] == [
        (1500, False)
    ] * 2


async def test_a_forwards_file_is_asked_for_by_its_id_and_never_by_a_url_of_the_senders(state, slack):
    files = [
        {"id": name, "url_private": f"{slack.url}/chat.delete"} for name in ("F1", f"{slack.url}/chat.delete")
    ]
    async with listening(state, slack) as (_, heard):
        await slack.say("ann", "look", attachments=[{"is_share": True, "files": files}])
        [message] = await heard()
    assert [file.ref for file in message.attachments] == ["F1"]


async def test_a_stored_target_is_read_when_it_is_sent_to(state, slack):
    async with listening(state, slack) as (adapter, _):
        for to in ("channel:CROOM", "#room", "room"):
            await adapter.post(outgoing(to, Route("slack", to)))
    assert await slack.replies("room") == ["channel:CROOM", "#room", "room"]


async def test_what_is_gone_and_a_rate_limit_are_told_apart(state, slack):
    async with listening(state, slack) as (adapter, _):
        slack.faults.append((200, {}, {"ok": False, "error": "thread_not_found"}))
        sent = await adapter.post(outgoing("hi", reply_to="1.1"))
        await adapter.delete(ROOM, sent)
        await adapter.delete(ROOM, sent)
        assert (await failure_of(adapter.edit(sent, outgoing("hi")))).kind == "permanent"
        slack.min_gap_s = 100
        limited = await failure_of(adapter.post(outgoing("hi")))
    assert limited.kind == "not-sent" and limited.retry_after_s > 50


async def test_calls_blocks_and_envelopes_fit_slacks_own_sdk(state, slack):
    from slack_sdk import WebClient
    from slack_sdk.models.blocks import Block
    from slack_sdk.socket_mode.request import SocketModeRequest

    await slack.say("room", "hi", thread=await slack.say("room", "start"))
    envelopes = [json.loads(frame) for frame in slack.unacknowledged.values()]
    assert [SocketModeRequest.from_dict(one).to_dict() for one in envelopes] == envelopes
    async with listening(state, slack) as (adapter, heard):
        last = (await heard())[-1]
        await adapter.earlier(last, 5)
        await adapter.typing(last.route, True)
        sent = await adapter.post(outgoing("**a** " * 600, last.route, buttons=BUTTONS))
        await adapter.edit(sent, outgoing("b", verbatim=True, buttons=BUTTONS))
        await adapter.delete(ROOM, sent)
        file_id = await adapter.post(outgoing(route=Route("slack", "UANN", thread="1.1"), file=NOTES))
        await adapter.fetch(Attachment(ref=file_id))
    for method, params in slack.asked:
        declared = inspect.signature(getattr(WebClient, method.replace(".", "_"))).parameters
        required = {name for name, one in declared.items() if one.default is one.empty}
        assert required - {"self", "kwargs", "app_token"} <= set(params) <= set(declared), method
        blocks = params.get("blocks", [])
        assert [block.to_dict() for block in Block.parse_all(blocks)] == blocks

    def use_the_sdk():
        client = WebClient("xoxb-SECRET", base_url=f"{slack.url}/")
        ts = client.chat_postMessage(channel="DBOB", text="draft")["ts"]
        client.chat_update(channel="DBOB", ts=ts, text="final")
        client.files_upload_v2(channel="DBOB", thread_ts=ts, filename="a.txt", content="a")
        return [len(page["messages"]) for page in client.conversations_replies(channel="DBOB", ts=ts)]

    assert await trio.to_thread.run_sync(use_the_sdk) == [2]
    text, file = await slack.shown("bob")
    assert (text.text, file.files[0].data) == ("final", b"a")
