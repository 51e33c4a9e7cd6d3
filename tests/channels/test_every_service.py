"""What people do in a chat, tried on every service."""

import io
import json
from contextlib import asynccontextmanager

import PIL.Image
import pytest
import trio
from click.testing import CliRunner

from actors import Completion, ToolCall
from gateway.cli import main
from tests.support.chats import picture, shown_once
from tests.support.process import until
from tests.support.rig import StrictBackend, echo, text_in
from tests.support.served import serve
from tests.support.services.base import File, StandIn


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    """The waits that gather a message's pieces stay, since a shorter one would race with the service."""
    monkeypatch.setattr("actors.agent.turn.preview.FIRST_LOOK_AFTER_S", 0.02)
    monkeypatch.setattr("actors.agent.turn.preview.LOOK_EVERY_S", 0.02)
    monkeypatch.setattr("actors.agent.turn.receiving.BACKOFF_S", (0.02,) * 7)


@asynccontextmanager
async def chatting(state, service, *steps, keys=None, config=None):
    own = service.config[service.name] | {"streaming": {"mode": "off"}} | (keys or {})
    whole = {"channels": {service.name: own}, "session": {"dmScope": "per-channel-peer"}, "messages": {}}
    async with serve(state, whole | (config or {}), *steps) as served:
        for adapter in served.gateway.channels.adapters.values():
            adapter.gap_s = adapter.edit_gap_s = adapter.debounce_ms = 0
        await until(lambda: all(one["connected"] for one in served.gateway.channels.health()))
        await service.ready()
        yield served


async def at_rest(served):
    async def nothing_waits():
        return not await served.host.deliveries("main")

    await until(nothing_waits)


def images_in(request):
    return [
        PIL.Image.open(io.BytesIO(image.data)) for message in request.messages for image in message.images
    ]


def stand_in_only(service):
    if not isinstance(service, StandIn):
        pytest.skip("a real server cannot be told to fail")


async def test_markdown_is_rendered_and_pings_nobody(state, service):
    reply = f"**Bold** and `a<b` in [the docs](https://example.org/a_b), ~5 to ~10. {service.pings_all} look"
    async with chatting(state, service, reply):
        await service.say("room", "hello")
        [message] = await shown_once(service, "room", "look")
    assert (message.bold, message.code, message.links) == (["Bold"], ["a<b"], ["https://example.org/a_b"])
    assert "**" not in message.text and "~5 to ~10" in message.text and not message.pings_all


async def test_a_long_reply_is_split_between_its_code_blocks_and_links(state, service):
    blocks = ["\n".join(f"line_{block}_{line} = 1 < 2" for line in range(8)) for block in range(6)]
    links = [f"https://example.org/{block}" for block in range(6)]
    pieces = [
        f"{'word ' * 30}[a link with spaces]({link})\n\n```python\n{block}\n```"
        for link, block in zip(links, blocks, strict=True)
    ]
    async with chatting(state, service, "\n\n".join([*pieces, "The end"]), keys={"textChunkLimit": 500}):
        await service.say("ann", "hello")
        messages = await shown_once(service, "ann", "The end")
    assert len(messages) > 3
    assert [code for message in messages for code in message.code] == blocks
    assert [link for message in messages for link in message.links] == links


async def test_refused_formatting_falls_back_to_plain_text_that_pings_nobody(state, service):
    if service.name not in ("telegram", "slack"):
        pytest.skip("this service takes any markup")
    service.refuses_formatting = True
    async with chatting(state, service, f"**Bold** [docs](https://example.org) {service.pings_all}"):
        await service.say("room", "hello")
        [message] = await shown_once(service, "room", "Bold")
    assert "https://example.org" in message.text and not (message.bold or message.pings_all)


async def test_an_album_is_one_turn_and_its_pictures_are_scaled(state, service):
    async with chatting(state, service, "Two pictures") as served:
        await service.say(
            "room", "Compare these", files=[picture("a.jpg", 2400, 600), picture("b.jpg", 60, 40)]
        )
        await shown_once(service, "room", "Two pictures")
    [request] = served.backend.requests
    assert [image.size for image in images_in(request)] == [(1200, 300), (60, 40)]
    assert "Compare these" in text_in(request)


async def test_a_download_that_fails_is_tried_again(state, service):
    stand_in_only(service)
    service.download_faults = 1
    async with chatting(state, service, "Seen") as served:
        await service.say("ann", "", files=[picture("a.jpg", 60, 40)])
        await shown_once(service, "ann", "Seen")
    assert len(images_in(served.backend.requests[0])) == 1


async def test_a_file_over_the_limit_gets_an_answer_or_a_reason(state, service):
    async with chatting(state, service, echo, keys={"mediaMaxMb": 0.001}) as served:
        await service.say("ann", "Here", files=[File("big.txt", "text/plain", b"secret " * 1000)])
        await shown_once(service, "ann", "")
        said = " ".join([*await service.replies("ann"), *map(text_in, served.backend.requests)])
    assert "big.txt" in said and "secret secret" not in said


async def test_a_long_paste_is_one_turn(state, service):
    paste = "\n".join(f"row {number} of the log" for number in range(500))
    async with chatting(state, service, "Read") as served:
        await service.say("room", paste)
        await shown_once(service, "room", "Read")
    [request] = served.backend.requests
    assert all(f"row {number} of" in text_in(request) for number in (0, 250, 499))


async def test_a_file_in_a_reply_is_sent(state, service):
    (state / "workspace").mkdir(parents=True)
    (state / "workspace" / "report.csv").write_bytes(b"a,b\n1,2\n")
    async with chatting(state, service, "Here it is.\nMEDIA:report.csv") as served:
        await service.say("ann", "The report, please")
        await shown_once(service, "ann", "Here it is.")
        await at_rest(served)
        messages = await service.shown("ann")
    assert [(file.name, file.data) for one in messages for file in one.files] == [
        ("report.csv", b"a,b\n1,2\n")
    ]
    assert not any("MEDIA:" in message.text for message in messages)


async def test_the_model_sees_what_a_message_answers(state, service):
    async with chatting(state, service, "Noted", keys={"historyLimit": 0}) as served:
        first = await service.say("room", "The boiler leaks", sender="bob", mention=False)
        if service.name == "slack":
            await service.say("room", "What is this about?", thread=first)
        else:
            await service.say("room", "What is this about?", reply_to=first)
        await shown_once(service, "room", "Noted")
    [request] = served.backend.requests
    assert "The boiler leaks" in text_in(request) and "The boiler leaks" not in request.system


async def test_the_model_sees_what_the_group_said_since_it_last_spoke(state, service):
    async with chatting(state, service, "First", "Second", keys={"historyLimit": 2}) as served:
        for text in ("too old", "Lunch at one?", "Two is better"):
            await service.say("room", text, sender="bob", mention=False)
        await service.say("room", "When do we meet?")
        await shown_once(service, "room", "First")
        await service.say("room", "Make it three", sender="bob", mention=False)
        await service.say("room", "And now?")
        await shown_once(service, "room", "Second")
    first, second = map(text_in, served.backend.requests)
    assert "Lunch at one?" in first and "Two is better" in first and "too old" not in first
    assert "Make it three" in second and second.count("Two is better") == 1


async def test_an_edit_starts_no_turn_and_is_known_at_the_next(state, service):
    async with chatting(state, service, "First", "Second") as served:
        sent = await service.say("ann", "Meet on Monday")
        await shown_once(service, "ann", "First")
        await service.edit("ann", sent, "Meet on Friday")
        await service.say("ann", "When?")
        await shown_once(service, "ann", "Second")
    assert len(served.backend.requests) == 2 and "Meet on Friday" in text_in(served.backend.requests[1])


async def test_replies_are_threaded_as_the_mode_says(state, service):
    async with chatting(state, service, "Yes", keys={"replyToMode": "first"}):
        sent = await service.say("room", "hello")
        [message] = await shown_once(service, "room", "Yes")
    assert message.reply_to == sent


async def test_a_groups_own_reply_mode_comes_before_the_accounts(state, service):
    if service.name == "discord":
        pytest.skip("its groups stand under guilds")
    own = service.config[service.name]
    section = next((name for name in ("channels", "rooms") if name in own), "groups")
    groups = own.get(section, {}) | {"*": {"replyToMode": "all"}}
    async with chatting(state, service, "Yes", keys={"replyToMode": "off", section: groups}):
        sent = await service.say("room", "hello")
        [message] = await shown_once(service, "room", "Yes")
    assert message.reply_to == sent


async def test_a_reply_tag_is_removed_and_obeyed_except_on_slack(state, service):
    async with chatting(state, service, "Plain", "[[reply_to_current]] Tagged"):
        await service.say("room", "one")
        await shown_once(service, "room", "Plain")
        sent = await service.say("room", "two")
        plain, tagged = await shown_once(service, "room", "Tagged")
    assert (plain.reply_to, tagged.text) == ("", "Tagged")
    assert tagged.reply_to == ("" if service.name == "slack" else sent)


class Halting(StrictBackend):
    """Streams the start of its reply, and the rest once it is let go."""

    def __init__(self, start, rest):
        super().__init__()
        self.start, self.rest, self.go_on = start, rest, trio.Event()

    async def complete(self, request, stream):
        stream.text(self.start)
        await self.go_on.wait()
        stream.text(self.rest)
        return Completion(self.start + self.rest)


async def test_a_preview_ends_as_the_one_final_message(state, service):
    backend = Halting("The first part of a reply that takes a while, ", "and **the end**.")
    async with chatting(state, service, backend, keys={"streaming": {"mode": "partial"}}) as served:
        await service.say("ann", "hello")
        [preview] = await shown_once(service, "ann", "The first part")
        backend.go_on.set()
        await shown_once(service, "ann", "the end")
        await at_rest(served)
        [final] = await service.shown("ann")
    assert (final.id, final.bold) == (preview.id, ["the end"])


async def test_the_message_tool_sends_a_file_as_a_reply(state, service):
    (workspace := state / "workspace").mkdir(parents=True)
    (workspace / "notes.txt").write_text("Tea")
    ids = []

    def send(request):
        arguments = {"message": "**Here**", "media": "notes.txt", "replyTo": ids[0], "silent": True}
        return Completion("", calls=(ToolCall("c1", "message", json.dumps(arguments)),))

    async with chatting(state, service, "First", send, "Done", config={"tools": {"enable": ["message"]}}):
        ids.append(await service.say("ann", "hello"))
        await shown_once(service, "ann", "First")
        await service.say("ann", "The notes, please")
        _, text, file, _ = await shown_once(service, "ann", "Done")
    assert (text.bold, text.reply_to) == (["Here"], ids[0])
    assert [(one.name, one.data) for one in file.files] == [("notes.txt", b"Tea")]


async def test_an_approval_is_shown_verbatim_and_only_an_owner_can_give_it(state, service):
    call = ToolCall("c1", "write", '{"path": "a_b_c.txt", "content": "**x** [a](https://example.org)"}')
    config = {
        "tools": {"requireApproval": ["write"]},
        "commands": {"ownerAllowFrom": [service.people["ann"]]},
    }
    async with chatting(state, service, call, "Written", config=config) as served:
        await service.say("room", "Write it")
        [question] = await shown_once(service, "room", "needs approval")
        assert "**x** [a](https://example.org)" in question.text
        [(_, wait)] = await served.host.waits()

        async def approve(sender):
            if service.has_buttons:
                await service.press("room", question.id, question.buttons[0], sender)
            else:
                await service.say("room", f"/approve {wait.id}", sender=sender)

        await approve("bob")
        await shown_once(service, "room", "owner")
        assert await served.host.waits()
        await approve("ann")
        await shown_once(service, "room", "Written")
    assert (state / "workspace" / "a_b_c.txt").exists()


async def test_a_stranger_is_paired_by_a_code(state, service):
    async with chatting(state, service, echo, keys={"dmPolicy": "pairing", "autoJoin": "always"}) as served:
        await service.say("eve", "Let me in")
        [offer] = await shown_once(service, "eve", "pairing approve")
        code = offer.text.partition(f"pairing approve {service.name} ")[2][:8]
        done = await trio.to_thread.run_sync(
            CliRunner().invoke, main, ["pairing", "approve", service.name, code]
        )
        assert done.exit_code == 0, done.output
        await service.say("eve", "Thanks")
        await shown_once(service, "eve", "re: Thanks")
    [request] = served.backend.requests
    assert "Let me in" not in text_in(request)


async def test_a_job_reaches_each_kind_of_target(state, service):
    async with chatting(state, service, echo) as served, served.connect() as client:
        for chat in ("ann", "room"):
            job = await client.call(
                "cron.add",
                name=chat,
                schedule={"kind": "every", "everyMs": 3_600_000},
                sessionTarget="isolated",
                payload={"kind": "agentTurn", "message": f"for {chat}"},
                delivery={"mode": "announce", "channel": service.name, "to": service.targets[chat]},
            )
            await client.call("cron.run", id=job["id"])
            await shown_once(service, chat, f"for {chat}")


async def test_another_bot_is_not_answered(state, service):
    async with chatting(state, service, echo, keys={"groupPolicy": "open"}) as served:
        await service.say("room", "I am a bot", sender="robot")
        await service.say("room", "I am not")
        await shown_once(service, "room", "I am not")
    assert len(served.backend.requests) == 1
