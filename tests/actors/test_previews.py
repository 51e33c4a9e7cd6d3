"""A message that shows a turn at work, and ends as its reply."""

from itertools import pairwise

import pytest
import trio

from actors import (
    Auditor,
    Authority,
    Completion,
    DeliveryError,
    Inbound,
    ModelError,
    RichChannel,
    ToolContext,
    tool,
)
from actors.core.session.previews import text_of
from tests.support.rich_chat import RichChat
from tests.support.rig import HOUR, StrictBackend, call, queue, tell

WORDS = "one two three four five six"


@pytest.fixture
def chat(rig):
    rig.backend = StrictBackend(WORDS, pace_s=1)
    rig.options["channels"] = [channel := RichChat()]
    channel.preview = "partial"
    yield channel
    assert not [one for one in Auditor().check(rig.state) if one.kind == "leftover"]


def dm(text="go", **more):
    return Inbound.direct("chat", "ann", text, authority=Authority("owner"), **more)


async def talk(rig):
    async with rig.open() as host:
        await tell(host, dm())
        await trio.sleep(HOUR)
        assert await host.deliveries("main") == []


@tool
async def look(seconds: int = 5) -> str:
    await trio.sleep(seconds)
    return "found"


async def test_a_preview_grows_within_the_rate_limit_and_becomes_the_first_part(autojump_clock, rig, chat):
    chat.max_chars, seen = 300, []
    chat.after = lambda name, message: seen.append(message.text)
    rig.script(text := " ".join(f"w{number:02}" for number in range(100)))
    await talk(rig)
    assert " ".join(chat.texts) == text and len(chat.texts) == 2
    assert chat.names == ["post", *["edit"] * (len(chat.names) - 2), "post"]
    assert all(text.startswith(one) for one in seen[:-1]) and len(set(seen)) > 10
    times = [at for _, at in chat.calls[:-1]]
    assert min(later - earlier for earlier, later in pairwise(times)) >= chat.edit_gap_s
    assert sum(at < times[0] + 60 for at in times) <= 20


@pytest.mark.parametrize(("mode", "reply"), [("partial", "quick"), ("progress", WORDS), ("off", WORDS)])
async def test_a_quick_reply_has_no_preview_and_one_without_tools_no_status(
    autojump_clock, rig, chat, mode, reply
):
    chat.preview = mode
    rig.script(reply)
    await talk(rig)
    assert (chat.names, chat.texts) == (["post"], [reply])


@pytest.mark.parametrize(("seconds", "ending"), [(5, ["edit"]), (100, ["delete", "post"])])
async def test_progress_names_the_tool_and_a_late_answer_is_a_new_message(
    autojump_clock, rig, chat, seconds, ending
):
    chat.preview, rig.spec["tools"], seen = "progress", [look], []
    chat.after = lambda name, message: seen.append(message and message.text)
    rig.script(call("look", f'{{"seconds": {seconds}}}'), WORDS)
    await talk(rig)
    assert seen[:2] == ["Working… (look)", "Working…"]
    assert (chat.names[2:], chat.texts) == (ending, [WORDS])


async def test_words_before_a_tool_call_and_the_answer_each_take_their_own_preview(autojump_clock, rig, chat):
    rig.spec["tools"] = [look]
    rig.script(Completion("let me have a look", calls=(call("look"),)), WORDS)
    await talk(rig)
    assert chat.texts == ["let me have a look", WORDS] and chat.names.count("post") == 2


@pytest.mark.parametrize("ending", ["silence", "stop", "delete", "park", "failure"])
async def test_no_preview_is_left_however_the_turn_ends(autojump_clock, rig, chat, ending):
    @tool(safe_to_repeat=True)
    async def work(ctx: ToolContext) -> str:
        await trio.sleep(5)
        if ending == "park":
            await ctx.sleep(HOUR)
        return "done"

    chat.preview, rig.spec["tools"] = "progress", [work]
    rig.script(call("work"), ModelError("No credit.") if ending == "failure" else "NO_REPLY")
    async with rig.open() as host:
        run = await host.send(dm())
        await trio.sleep(3)
        assert chat.texts == ["Working… (work)"]
        if ending in ("stop", "delete"):
            await getattr(host.session((await run.status()).key), ending)()
        await trio.sleep(20)
        assert ["No credit." in text for text in chat.texts] == ([True] if ending == "failure" else [])
        if ending == "park":
            await run.result()
        await trio.sleep(20)


async def test_a_reply_stands_below_what_was_sent_while_it_streamed(autojump_clock, rig, chat):
    async with rig.open() as host:
        await host.send(dm())
        await trio.sleep(3)
        status = await tell(host, dm("/status"))
        await trio.sleep(20)
    assert chat.texts == [status.text, WORDS]


async def test_a_message_that_joins_the_turn_gets_the_reply_below_it(autojump_clock, rig, chat):
    chat.preview, rig.spec["tools"], rig.options["policy"] = "progress", [look], queue("steer")
    rig.script(call("look"), WORDS)
    async with rig.open() as host:
        await host.send(dm())
        await trio.sleep(3)
        [first] = chat.messages
        await tell(host, dm("and this"))
        await trio.sleep(20)
    assert chat.texts == [WORDS] and first not in chat.messages


@pytest.mark.parametrize("idempotent", [True, False])
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("at", ["post", "edit", "last edit", "delete"])
async def test_a_kill_at_any_call_leaves_the_one_reply(autojump_clock, rig, chat, at, moment, idempotent):
    reached = trio.Event()

    def hang(name, message):
        if at == ("last edit" if name == "edit" and message.text == reply else name):
            reached.set()
            return "hang"
        return None

    reply = f"{WORDS} seven"
    chat.idempotent = idempotent
    # A tag makes a reply of what began as none, which no edit can do.
    rig.script(f"{reply}[[reply_to_current]]" if at == "delete" else reply)
    setattr(chat, moment, hang)
    async with rig.crashing() as host:
        await host.send(dm(message_id="7"))
        with trio.fail_after(60):
            await reached.wait()
    setattr(chat, moment, lambda *_: None)
    async with rig.open():
        await trio.sleep(HOUR)
    stray = ["one two"] if (at, moment, idempotent) == ("post", "after", False) else []
    assert chat.texts == [*stray, reply]


@pytest.mark.parametrize("fault", ["not-sent", "unknown", "permanent"])
@pytest.mark.parametrize("at", ["post", "edit"])
async def test_a_service_that_fails_previews_still_gets_the_reply_once(autojump_clock, rig, chat, at, fault):
    def fail(name, message):
        is_last = message is not None and message.text == f"{WORDS}."
        return name == at and not is_last and DeliveryError("No.", fault)

    chat.before = fail
    rig.backend.complete = ending_with_a_stop(rig.backend.complete)
    await talk(rig)
    assert chat.texts == [f"{WORDS}."]


def ending_with_a_stop(complete):
    async def completed(request, stream):
        return Completion((await complete(request, stream)).text + ".")

    return completed


async def test_a_preview_that_someone_deleted_is_replaced_by_a_new_message(autojump_clock, rig, chat):
    chat.after = lambda name, message: chat.messages.clear() if len(chat.calls) == 1 else None
    await talk(rig)
    assert (chat.names, chat.texts) == (["post", "edit", "delete", "post"], [WORDS])


async def test_nothing_is_sent_while_the_service_has_asked_for_a_pause(autojump_clock, rig, chat):
    faults = [DeliveryError("Slow down.", "not-sent", 30)]
    chat.before = lambda name, message: name == "edit" and faults and faults.pop()
    await talk(rig)
    [(_, posted_at), (_, edited_at)] = chat.calls
    assert edited_at - posted_at > 30 and chat.texts == [WORDS]


async def test_chats_take_turns_where_the_service_counts_their_edits_together(autojump_clock, rig, chat):
    chat.edits_share_limit, chat.edit_gap_s = True, 2
    rig.script("word " * 30)
    async with rig.open() as host:
        for name in "abc":
            await host.send(Inbound.direct("chat", name, "go"))
        await trio.sleep(25)
        times = [at for name, at in chat.calls if name == "edit"]
        assert min(later - earlier for earlier, later in pairwise(times)) >= 2
        assert all(text.count("word") > 5 for text in chat.texts)
        await trio.sleep(HOUR)


async def test_a_channel_that_cannot_edit_is_refused_previews(rig):
    class Posting(RichChannel):
        name, preview, post = "chat", "partial", None

    with pytest.raises(ValueError, match="edit and delete"):
        async with rig.open(channels=[Posting()]):
            pass


def test_a_block_is_whole_and_no_preview_shows_a_files_path():
    assert text_of("First.\n\nSecond. And", "block") == "First."
    assert text_of("No end yet. Of", "block") == ""
    assert text_of("Long. " * 50 + "And", "block") == ("Long. " * 50).strip()
    assert text_of("Here:\nMEDIA:/srv/a.png\nand\nMED", "partial") == "Here:\nand"
