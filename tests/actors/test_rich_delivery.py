"""What a `RichChannel` is given besides text."""

import asyncio
import threading

import pytest
import trio

from actors import (
    AgentSpec,
    Authority,
    Completion,
    DeliveryError,
    Inbound,
    ModelError,
    RichChannel,
    ScriptedBackend,
    ToolContext,
    open_host,
    tool,
)
from tests.support.chat import Chat
from tests.support.process import until
from tests.support.rich_chat import RichChat
from tests.support.rig import call, queue, settle, slow, tell


@pytest.fixture
def chat(rig):
    rig.options["channels"] = [channel := RichChat()]
    return channel


def dm(text="go", message_id="7", **more):
    return Inbound.direct("chat", "ann", text, authority=Authority("owner"), message_id=message_id, **more)


async def sent_for(rig, chat, *inbounds):
    async with rig.open() as host:
        for run in [await host.send(inbound) for inbound in inbounds]:
            await run.result()
        await settle()
    return list(chat.messages.values())


@tool
async def look() -> str:
    return "found"


@pytest.mark.parametrize(
    ("mode", "own", "targets"),
    [
        ("off", None, ["", "", ""]),
        ("first", None, ["7", "", ""]),
        ("all", None, ["7", "7", "7"]),
        ("batched", None, ["", "", ""]),
        ("all", "off", ["", "", ""]),
        ("off", "first", ["7", "", ""]),
    ],
)
async def test_the_mode_says_which_of_a_turns_messages_are_replies(
    autojump_clock, rig, chat, mode, own, targets
):
    chat.reply_to_mode, chat.max_chars, rig.spec["tools"] = mode, 6, [look]
    rig.script(Completion("wait", calls=(call("look"),)), "one\n\ntwo!")
    assert [one.reply_to for one in await sent_for(rig, chat, dm(reply_to_mode=own))] == targets


async def test_messages_that_share_a_turn_get_one_reply_to_the_last(autojump_clock, rig, chat):
    chat.reply_to_mode, rig.options["policy"] = "batched", queue("collect")
    rig.script(slow(5, "first"), "both")
    sent = await sent_for(rig, chat, *(dm(message_id=name) for name in "123"))
    assert [(one.text, one.reply_to) for one in sent] == [("first", ""), ("both", "3")]


@pytest.mark.parametrize(
    ("output", "obeys", "target"),
    [
        ("[[reply_to_current]] Hi", True, "7"),
        ("Hi [[ reply_to: 42 ]]", True, "42"),
        ("[[reply_to_current]] Hi", False, ""),
        ("<think>[[reply_to_current]]</think>Hi", True, ""),
        ("`[[reply_to_current]]`", True, ""),
        ("[[reply_to:made up]] Hi", True, ""),
    ],
)
async def test_a_reply_tag_counts_outside_code_and_reasoning_and_cannot_lose_the_reply(
    autojump_clock, rig, chat, output, obeys, target
):
    chat.obeys_reply_tags = obeys
    chat.before = lambda name, message: " " in message.reply_to and DeliveryError("No such id.", "permanent")
    rig.script(output)
    [sent] = await sent_for(rig, chat, dm())
    assert (sent.text, sent.reply_to) == (output if "`" in output else "Hi", target)


async def test_only_the_models_words_are_markdown(autojump_clock, rig, chat):
    rig.script("**Hi**", ModelError("No *credit*."))
    async with rig.open() as host:
        for text in ("one", "two", "/status"):
            await tell(host, dm(text))
        await settle()
    assert [one.verbatim for one in chat.messages.values()] == [False, True, True]


@pytest.mark.parametrize(("pressed", "runs"), [(0, 1), (1, 0)])
async def test_an_approval_has_buttons_under_its_last_part_that_decide_it(
    autojump_clock, rig, chat, pressed, runs
):
    ran = []

    @tool(needs_approval=True)
    async def refund() -> str:
        ran.append(1)
        return "done"

    chat.max_chars, rig.spec["tools"] = 60, [refund]
    rig.script(call("refund"), "Over")
    async with rig.open() as host:
        run = await host.send(dm())
        await settle()
        *earlier, last = chat.messages.values()
        assert last.verbatim and earlier and not any(one.buttons for one in earlier)
        assert all(len(button.command.encode()) <= 64 for button in last.buttons)
        await tell(host, dm(last.buttons[pressed].command))
        await run.result()
    assert len(ran) == runs


async def test_a_tool_can_send_a_silent_reply(autojump_clock, rig, chat):
    @tool
    async def note(ctx: ToolContext) -> str:
        await ctx.deliver("Psst", reply_to="3", silent=True)
        return "sent"

    rig.spec["tools"] = [note]
    rig.script(call("note"), "Done")
    sent = await sent_for(rig, chat, dm())
    assert [(one.text, one.reply_to, one.silent) for one in sent] == [
        ("Psst", "3", True),
        ("Done", "", False),
    ]


@pytest.mark.parametrize(
    ("mode", "text", "targets"),
    [
        ("all", "Psst", ["7", "7"]),
        ("first", "Psst", ["7", ""]),
        ("off", "[[reply_to_current]] Psst", ["7", ""]),
    ],
)
async def test_a_tools_message_obeys_the_mode_and_a_tag(autojump_clock, rig, chat, mode, text, targets):
    @tool
    async def note(ctx: ToolContext) -> None:
        await ctx.deliver(text)

    chat.reply_to_mode, rig.spec["tools"] = mode, [note]
    rig.script(call("note"), "Done")
    assert [one.reply_to for one in await sent_for(rig, chat, dm())] == targets
    assert chat.texts == ["Psst", "Done"]


async def test_a_long_reply_is_split_while_other_chats_go_on(state):
    chat, begun, other_is_answered = RichChat(), threading.Event(), threading.Event()

    def split(text, *, verbatim):
        if len(text) > 2000:
            begun.set()
            return (f"waited: {other_is_answered.wait(5)}",)
        return (text,)

    chat.split, chat.after = split, lambda *_: other_is_answered.set()
    agents = [AgentSpec("main", ScriptedBackend("word " * 500, "short"))]
    async with open_host(state, agents, channels=[chat]) as host:
        await host.send(dm())
        await until(begun.is_set)
        await host.send(Inbound.direct("chat", "bob", "go"))
        await until(lambda: len(chat.texts) == 2)
    assert chat.texts == ["short", "waited: True"]


@pytest.mark.logs_errors
async def test_a_split_that_fails_loses_no_reply(autojump_clock, rig, chat):
    chat.split = lambda text, verbatim: 1 / 0
    assert [one.text for one in await sent_for(rig, chat, dm())] == ["re: go"]


@pytest.mark.parametrize("first_is_rich", [True, False])
async def test_a_waiting_reply_goes_out_after_its_channel_has_changed_its_kind(
    autojump_clock, rig, chat, first_is_rich
):
    plain = Chat()
    first, second = (chat, plain) if first_is_rich else (plain, chat)
    first.before = lambda *_: DeliveryError("Away.", "not-sent")
    async with rig.crashing(channels=[first]) as host:
        await tell(host, dm())
    async with rig.open(channels=[second]):
        await trio.sleep(1)
    assert plain.arrived + chat.texts == ["ann: re: go" if first_is_rich else "re: go"]
    assert all(one.verbatim for one in chat.messages.values())


def test_a_rich_channel_may_be_written_in_asyncio(tmp_path):
    class Mine(RichChannel):
        name, reply_to_mode = "chat", "first"

        def split(self, text, *, verbatim=False):
            return tuple(text.split())

        async def post(self, message):
            await asyncio.sleep(0)
            sent.put_nowait((message.text, message.reply_to))
            return "1"

    async def main():
        agents = [AgentSpec("main", ScriptedBackend("one two"))]
        async with open_host(tmp_path, agents, channels=[Mine()]) as host:
            await host.send(dm())
            return [await sent.get(), await sent.get()]

    sent = asyncio.Queue()
    assert asyncio.run(main()) == [("one", "7"), ("two", "")]
