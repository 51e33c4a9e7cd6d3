"""Thinking levels, and reasoning for those who ask."""

import logging

import pytest
import trio

from actors import AgentSpec, Authority, Completion, Hooks, Inbound, ModelError, Refused, Routing, events
from actors.agent.turn import reasoning
from tests.support.rig import (
    StrictBackend,
    ask,
    call,
    echo,
    hang,
    lines,
    queue,
    say,
    settle,
    slow,
    tell,
    text_in,
)
from tests.support.stores import is_on_disk


async def level_of(host, rig, text="hi", **more):
    await ask(host, text, **more)
    return rig.backend.requests[-1].thinking


async def test_a_message_beats_its_session_which_beats_its_model_which_beats_its_agent(autojump_clock, rig):
    other = StrictBackend(echo, name="other/model")
    rig.spec = {"thinking": "low", "models": {"other": other}, "thinking_by_model": {"other/model": "max"}}
    async with rig.open() as host:
        assert await level_of(host, rig) == "low"
        assert (await ask(host, "/think high")).text == "Thinking level set to high."
        assert await level_of(host, rig, thinking="off") == "off"
        assert await level_of(host, rig, "/think extra high why?") == "xhigh"
        assert rig.backend.requests[-1].messages[-1].text == "why?"
        assert await level_of(host, rig, "/new hi") == "high"
        assert "Thinking: high." in (await ask(host, "/status")).text
        assert (await (await host.session("chat").fork("copy")).row()).thinking == "high"
        await host.session("chat").patch(thinking=None, model="other")
        assert "Thinking: max (default)" in (await ask(host, "/think")).text
        await ask(host, "hi")
        assert other.requests[-1].thinking == "max"


async def test_a_fallback_thinks_at_its_own_level(autojump_clock, rig):
    spare = StrictBackend(echo, name="spare/model")
    rig.spec = {"thinking": "low", "fallbacks": [spare], "thinking_by_model": {"spare/model": None}}
    rig.script(ModelError("no"))
    async with rig.open() as host:
        assert await level_of(host, rig) == "low" and spare.requests[-1].thinking is None


@pytest.mark.parametrize(
    ("typed", "level"),
    [
        ("/t high", "high"),
        ("/think:medium", "medium"),
        ("/THINKING: X-High", "xhigh"),
        ("/think extra high", "xhigh"),
        ("/think@bot on", "low"),
        ("/think highest", "high"),
        ("/think auto", "adaptive"),
        ("/think ultra", "max"),
        ("/think none", "off"),
        ("/think inherit", None),
        ("/think big", "minimal"),
        ("/think about it", "minimal"),
        ("/think:", "minimal"),
    ],
)
async def test_think_takes_the_usual_spellings_and_changes_nothing_on_others(
    autojump_clock, rig, typed, level
):
    async with rig.open() as host:
        await ask(host, "/think min")
        await ask(host, typed)
        assert await level_of(host, rig) == level and await lines(host) == ["user: hi", "assistant: re: hi"]


async def test_a_guest_may_set_no_level_in_a_shared_session(autojump_clock, rig):
    async with rig.open() as host:

        async def in_group(text, role="guest"):
            return (await tell(host, Inbound.group("irc", "#a", "x", text, authority=Authority(role)))).text

        for text in ("/think max", "/think max why?", "/reasoning on"):
            assert "not authorised" in await in_group(text)
        assert "Levels:" in await in_group("/think") and not rig.backend.requests
        assert "set to max" in await in_group("/think max", "operator")
        assert "not authorised" in await in_group("/reasoning on", "operator")


async def test_a_bad_level_is_refused_where_it_enters(autojump_clock, rig):
    with pytest.raises(ValueError, match=r"AgentSpec\.thinking"):
        async with rig.open([AgentSpec("main", rig.backend, thinking="hard")]):
            pass
    async with rig.open() as host:
        await ask(host, "hi")
        with pytest.raises(Refused, match="thinking"):
            await say(host, "hi", thinking="hard")
        for wrong in ({"thinking": "hard"}, {"thinking": 3}, {"reasoning": "loud"}):
            with pytest.raises(Refused, match=next(iter(wrong))):
                await host.session("chat").patch(**wrong)


async def test_levels_survive_a_kill_and_a_message_with_its_own_gets_its_own_turn(autojump_clock, rig):
    rig.options["policy"] = queue("steer")
    rig.script(hang)
    async with rig.crashing() as host:
        await ask(host, "/think low")
        await say(host, "/think max first", id="a")
        await say(host, "second", id="b")
    rig.script(echo)
    async with rig.open() as host:
        assert [(await host.run("main", id).result()).text for id in "ab"] == ["re: first", "re: second"]
    assert [request.thinking for request in rig.backend.requests] == ["max", "max", "low"]


async def test_a_new_level_waits_for_the_next_turn(autojump_clock, rig):
    rig.script(slow(5, call("nothing")), "done")
    async with rig.open() as host:
        run = await say(host, "go")
        await settle()
        await ask(host, "/think high")
        await run.result()
        await ask(host, "again")
    assert [request.thinking for request in rig.backend.requests] == [None, None, "high"]


class Thinker(StrictBackend):
    """It reasons in `thoughts`, one every `gap_s`, before each step."""

    thoughts, gap_s = ("SECRET ", "thought"), 0.01

    async def complete(self, request, stream):
        for piece in self.thoughts:
            stream.reasoning(piece)
            await trio.sleep(self.gap_s)
        return await super().complete(request, stream)


@pytest.fixture
def thinker(rig):
    rig.backend, rig.spec = Thinker("Lima."), {"reasoning": "stream"}
    return rig.backend


def thoughts_in(seen):
    return [event for event in seen if isinstance(event, events.Reasoning)]


async def test_reasoning_goes_only_to_those_who_ask_and_is_kept_nowhere(autojump_clock, rig, thinker, caplog):
    caplog.set_level(logging.DEBUG)
    plain, asking = [], []
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        with host.listen(plain.append), host.listen(asking.append, reasoning=True):
            run = await say(host, "Capital of Peru?")
            seen = [event async for event in run.events(reasoning=True)]
        assert [type(event).__name__ for event in seen][-3:] == ["Reasoning", "Delta", "Ended"]
        for reader in (seen, asking):
            assert "".join(event.added for event in thoughts_in(reader)) == "SECRET thought"
        assert not thoughts_in(plain) and not thoughts_in([event async for event in run.events()])
        await ask(host, "any secret thought on Peru?", "other")
        assert "SECRET" not in text_in(thinker.requests[-1]) + caplog.text
    assert is_on_disk(b"Lima.", rig.state) and not is_on_disk(b"SECRET", rig.state)


class Reviewer(Hooks):
    async def after_model(self, ctx, request, completion):
        return None


@pytest.mark.parametrize("case", ["by default", "turned off", "reviewed", "heartbeat", "summary"])
async def test_no_work_is_done_on_reasoning_that_nobody_is_to_see(
    autojump_clock, rig, thinker, monkeypatch, case
):
    rig.spec = {} if case == "by default" else rig.spec | {"hooks": [Reviewer()] * (case == "reviewed")}
    async with rig.open() as host:
        for text in ("one " * 50, "two", "/reason off" if case == "turned off" else "three"):
            await ask(host, text)
        monkeypatch.delattr(reasoning.ReasoningDeltas, "add")
        kind = {"heartbeat": "heartbeat", "summary": "compact"}.get(case, "user")
        assert (await ask(host, "hi", kind=kind)).status == "answered"


async def test_reasoning_is_paced_and_bounded(autojump_clock, rig, thinker):
    thinker.thoughts, thinker.gap_s, seen = ["x" * 100] * 3000, 0.001, []
    async with rig.open() as host:
        with host.listen(seen.append, reasoning=True):
            await ask(host, "hi")
    sent = thoughts_in(seen)
    assert 3 < len(sent) < 20 and len(sent[-1].text) == reasoning.MAX_CHARS
    assert "".join(event.added for event in sent) == sent[-1].text


async def test_each_call_starts_its_reasoning_over_and_none_follows_a_stop(autojump_clock, rig, thinker):
    thinker.thoughts, seen = ["hm "] * 50, []
    rig.script(call("nothing"), "done")
    async with rig.open() as host:
        with host.listen(seen.append, reasoning=True):
            run = await say(host, "hi")
            await trio.sleep(0.75)
            await host.session("chat").stop()
            await trio.sleep(5)
        assert [event.replace for event in thoughts_in(seen) if event.text == "hm "] == [False, True]
        assert isinstance([event for event in seen if isinstance(event, events.RunEvent)][-1], events.Ended)
        assert (await run.result()).text == ""


@pytest.mark.parametrize("size", [1, 3, 100])
async def test_reasoning_in_tags_is_streamed_as_reasoning(autojump_clock, rig, size):
    output, seen = "\n<think>is a<b? hm</think>\n\nLima.", []

    class Tagged(StrictBackend):
        async def complete(self, request, stream):
            for start in range(0, len(output), size):
                stream.text(output[start : start + size])
            return Completion(output)

    async with rig.open([AgentSpec("main", Tagged(), reasoning="on")]) as host:
        with host.listen(seen.append, reasoning=True):
            assert (await ask(host, "hi")).text == "Lima."
    assert thoughts_in(seen)[-1].text == "is a<b? hm"
