"""Compaction, pruning and the building of requests."""

import random

import pytest
import trio

from actors import (
    AgentSpec,
    Compaction,
    Completion,
    Entry,
    Image,
    ModelError,
    OpenAIBackend,
    ResponsesBackend,
    Routing,
    events,
    open_host,
)
from actors.agent.turn.compaction import REMEMBER, SUMMARISE
from actors.core.turn import forgetting
from actors.core.turn.request import build_messages, size, visible
from tests.support.apis import message_item, response_events
from tests.support.model import delta
from tests.support.rig import (
    StrictBackend,
    ask,
    call,
    check_pairing,
    echo,
    hang,
    lines,
    say,
    settle,
    slow,
    text_in,
)


def with_summariser(summariser, otherwise=echo):
    def step(request):
        chosen = summariser if request.system.startswith(SUMMARISE) else otherwise
        return chosen(request) if callable(chosen) else chosen

    return step


async def talk(host, turns):
    return [await ask(host, f"marker-{number} " + "word " * 40) for number in range(turns)]


async def test_a_long_conversation_is_compacted_ahead_and_stays_whole_in_the_store(autojump_clock, rig):
    rig.backend.context_window = 2000
    rig.script(with_summariser("the summary"))
    async with rig.open() as host:
        assert {reply.status for reply in await talk(host, 100)} == {"answered"}
        assert sum(line.startswith("user") for line in await lines(host)) == 100
    assert max(sum(map(size, request.messages)) for request in rig.backend.requests) < 2000
    last = rig.backend.requests[-1].messages
    async with rig.open() as host:
        await ask(host, "hi")
    assert "the summary" in last[0].text and rig.backend.requests[-1].messages[: len(last)] == last


async def test_overflow_errors_compact_a_model_whose_window_is_smaller_than_configured(autojump_clock, rig):
    def small(request):
        if sum(map(size, request.messages)) > 1000:
            return ModelError("too long", "overflow")
        return with_summariser("short")(request)

    rig.script(small)
    async with rig.open() as host:
        assert {reply.status for reply in await talk(host, 60)} == {"answered"}
        assert (await host.session("chat").row()).compactions > 3


@pytest.mark.parametrize(
    "summary",
    [
        ModelError("HTTP 500"),
        "",
        hang,
        slow(60, ModelError("late")),
        "long " * 20_000,
        Completion("The user asked for", stop="length"),
        Completion("The user", stop="content_filter"),
        Completion("I cannot help.", stop="refusal"),
        Completion("", stop="length"),
        "<think>What matters is",
        "<|channel|>analysis<|message|>What matters is",
    ],
    ids=range(11),
)
async def test_a_failed_compaction_is_shown_and_moves_nothing(autojump_clock, rig, summary):
    rig.script(with_summariser(summary))
    async with rig.open() as host:
        await talk(host, 100)
        run = await say(host, "/compact")
        during = [await say(host, text) for text in "ab"]
        seen = [event async for event in run.events()]
        assert [event.phase for event in seen if isinstance(event, events.Compacting)] == ["start", "failed"]
        assert [(await one.result()).text for one in during] == ["re: a", "re: b"]
        assert "notice: Compaction failed" in "".join(await lines(host))
    assert all(f"marker-{number} " in text_in(rig.backend.requests[-1]) for number in range(100))


@pytest.mark.parametrize("kind", [OpenAIBackend, ResponsesBackend])
async def test_a_providers_refusal_is_no_summary(state, model, kind):
    refusal = message_item("", content=[{"type": "refusal", "refusal": "I will not."}])
    model.steps = [
        [delta("stop", refusal="I will not.")] if kind is OpenAIBackend else response_events([refusal])
    ]
    async with open_host(state, [AgentSpec("main", kind("m", base_url=model.url))]) as host:
        assert {reply.text for reply in await talk(host, 3)} == {"I will not."}
        assert (await ask(host, "/compact")).text == "Not compacted: the model refused."


@pytest.mark.parametrize("stop", ["length", "content_filter"])
async def test_a_model_that_never_finishes_a_summary_goes_on_answering(autojump_clock, rig, stop):
    def small(request):
        return (
            ModelError("too long", "overflow") if sum(map(size, request.messages)) > 1000 else echo(request)
        )

    rig.script(with_summariser(Completion("The user", stop=stop), small))
    async with rig.open() as host:
        assert {reply.status for reply in await talk(host, 40)} == {"answered"}
        history = (await host.session("chat").history(limit=1000)).entries
    marks = [one.role for one in history if one.role == "summary" or one.text == forgetting.NOTICE]
    assert marks[:8] == ["notice", "notice", "notice", "summary"] * 2
    texts = [text_in(request) for request in rig.backend.requests]
    assert all("marker-0 " in text for text in texts if text.startswith(SUMMARISE))
    assert any(forgetting.TOLD_THE_MODEL in text for text in texts) and "The user" not in "".join(texts)


async def test_a_summariser_that_must_think_gets_more_room_once(autojump_clock, rig):
    rig.spec = {"thinking": "max"}
    rig.script(
        with_summariser(
            lambda request: "whole" if request.max_tokens > 5000 else Completion("wh", stop="length")
        )
    )
    async with rig.open() as host:
        await talk(host, 5)
        assert (await ask(host, "/compact")).text.startswith("Compacted")
        assert "summary: whole" in await lines(host)
    assert [request.thinking for request in rig.backend.requests[-3:]] == ["max", "off", "off"]


@pytest.mark.parametrize("stop", ["length", "content_filter"])
async def test_notes_that_were_cut_short_are_not_remembered(autojump_clock, rig, tmp_path, stop):
    rig.spec, rig.options["routing"] = {"workspace": tmp_path / "w"}, Routing(dm_scope="main")
    cut = Completion("Is allergic to no", stop=stop)
    rig.script(with_summariser("short", lambda request: cut if request.system == REMEMBER else "ok"))
    async with rig.open() as host:
        await talk(host, 5)
        assert (await ask(host, "/compact")).text.startswith("Compacted")
    assert {one.thinking for one in rig.backend.requests if one.system == REMEMBER} == {"off"}
    assert not list(tmp_path.glob("w/memory/*"))


async def test_a_huge_result_and_a_useless_summariser_cannot_loop(autojump_clock, rig):
    async def dump():
        return "data " * 40_000

    def model(request):
        if sum(map(size, request.messages)) > 1000:
            return ModelError("too long", "overflow")
        if request.system.startswith(SUMMARISE):
            return request.messages[0].text
        return call("dump") if request.messages[-1].text == "go" else "done"

    rig.spec, rig.backend.context_window = {"tools": [dump]}, 8000
    rig.script(model)
    async with rig.open() as host:
        await talk(host, 3)
        assert (await ask(host, "go")).text == "done"
        assert "does not fit" in (await ask(host, "x " * 9000)).error
        assert (await ask(host, "and now?")).text == "done"
    assert len(rig.backend.requests) < 100


async def test_memory_is_flushed_once_before_compaction_even_across_a_crash(autojump_clock, rig, tmp_path):
    rig.spec, rig.options["routing"] = {"workspace": tmp_path / "w"}, Routing(dm_scope="main")

    def model(summariser):
        return with_summariser(
            summariser, lambda request: "Likes tea." if request.system == REMEMBER else "ok"
        )

    rig.script(model(hang))
    async with rig.crashing() as host:
        await talk(host, 5)
        await say(host, "/compact the drinks", id="k")
        await settle()
    rig.script(model("short"))
    async with rig.open() as host:
        assert (await host.run("main", "k").result()).text.startswith("Compacted from")
        assert "the drinks" in rig.backend.requests[-1].system
        await ask(host, "hi", "another")
    assert rig.backend.requests[-1].system.count("Likes tea.") == 1


async def test_pruning_trims_old_results_in_the_request_only_and_keeps_the_prefix(autojump_clock, rig):
    async def dump():
        return "data " * 4000

    rig.spec = {"tools": [dump], "compaction": Compaction(prune_after_s=300)}
    rig.backend.context_window = 40_000
    rig.script(lambda request: call("dump") if request.messages[-1].text == "go" else "ok")
    async with rig.open() as host:
        for text in ["go"] * 3 + ["a", "b", "c"]:
            await ask(host, text)
        await trio.sleep(301)
        for text in ("after", "go", "more"):
            await ask(host, text)
        assert sum(len(line) > 20_000 for line in await lines(host)) == 4
    before, after, *later = rig.backend.requests[-5:]
    assert len(text_in(after)) < len(text_in(before)) / 4
    assert all(request.messages[: len(after.messages)] == after.messages for request in later)


@pytest.mark.parametrize("takes_images", [True, False])
async def test_an_image_reaches_only_a_model_that_takes_it(autojump_clock, rig, takes_images):
    rig.backend.takes_images = takes_images
    async with rig.open() as host:
        await ask(host, "", images=(Image("image/png", b"\x89PNG"),))
    (message,) = rig.backend.requests[0].messages
    assert (bool(message.images), "cannot see" in message.text) == (takes_images, not takes_images)


def test_any_transcript_gives_a_valid_request():
    chance = random.Random(1)
    for _ in range(2000):
        entries = []
        for _ in range(chance.randint(0, 8)):
            role = chance.choice(
                ["user", "assistant", "assistant", "tool", "tool", "system", "notice", "summary"]
            )
            calls = tuple(
                call("t", id=one) for one in chance.sample("abc", chance.randint(0, 2)) if role == "assistant"
            )
            entries.append(
                Entry(role, chance.choice(["", " ", "x"]), calls=calls, call_id=chance.choice("abc"))
            )
        messages = build_messages(visible([*entries, Entry("user", "last")]), StrictBackend())
        check_pairing(messages)
        assert messages[-1].text == "last"
