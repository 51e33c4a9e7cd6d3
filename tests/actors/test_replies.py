"""What a person sees of a model's output, and what the model is sent of its own."""

import json
import random
import re

import pytest
import trio

from actors import (
    SESSION_TOOLS,
    AgentSpec,
    Backend,
    Completion,
    Inbound,
    ModelError,
    ToolCall,
    ToolError,
    events,
    keep_secret,
)
from tests.support.chat import Chat
from tests.support.rig import StrictBackend, ask, call, echo, lines, say, settle, slow, tell, text_in


class Chunks(Backend):
    """Each chunk is published before the next."""

    def __init__(self, chunks=()):
        self.chunks = chunks

    async def complete(self, request, stream):
        for chunk in self.chunks:
            stream.text(chunk)
            await trio.sleep(1)
        return Completion("".join(self.chunks))


def dm(text):
    return Inbound.direct("chat", "ann", text)


@pytest.fixture
def chat(rig):
    rig.options["channels"] = [chat := Chat()]
    return chat


SEEN = [
    ("<think>hm</think>Lima.", "Lima."),
    ("\n<THINKING kind='x'>hm `a`\n\nhm</thinking>\n\nLima.", "Lima."),
    ("It is <thought>hm</thought> Lima.", "It is Lima."),
    ("Lima. <think>hm, and no end", "Lima."),
    ("<think>hm</think><final>Lima.</final>", "Lima."),
    ("[[reply_to_current]] Lima. [[reply_to: 17]][[audio_as_voice]]", "Lima."),
    ("Lima.<|im_end|>", "Lima."),
    ("Lima<｜end▁of▁sentence｜>Peru<end_of_turn>", "Lima Peru"),
    ('Lima.\n<tool_call>{"name": "hm"}</tool_call>', "Lima."),
    ("<think>The tag `</think>` ends hm</think>Lima.", "Lima."),
    (
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Lima.<|return|>",
        "Lima.",
    ),
    ("NO_REPLY Lima.", "Lima."),
    ("Lima. **HEARTBEAT_OK** In Peru.\n\nNO_REPLY", "Lima. In Peru."),
    ("it`s <think>hm</think>Lima.", "it`s Lima."),
    *(
        (silent, "")
        for silent in ("NO_REPLY", " **no_reply**.", "`HEARTBEAT_OK`", "<think>hm</think>NO_REPLY")
    ),
    *(
        (same, same)
        for same in (
            "Write `<think>` and ``a ` </think>`` or `NO_REPLY`.",
            "```html\n<think>kept</think>\n\nNO_REPLY\n```\nDone.",
            "1. So:\n   ~~~\n   <final>\n   ~~~",
            "No, 1 < 2, a[[0]] and <b>bold</b> <thinker> go to NO_REPLY@example.com *",
            "NO",
            "Qwen wraps calls in a <tool_call> tag, so look for that.",
        )
    ),
]


@pytest.mark.parametrize(("output", "seen"), SEEN)
async def test_reasoning_and_control_tokens_reach_nobody_however_they_are_chunked(
    autojump_clock, rig, chat, output, seen
):
    backend, deltas, chance = Chunks(), [], random.Random(output)
    async with rig.open([AgentSpec("main", backend)]) as host:
        with host.listen(lambda event: isinstance(event, events.Delta) and deltas.append(event)):
            for cuts in (range(len(output)), [0], sorted({0, *chance.sample(range(len(output)), 2)})):
                backend.chunks = [
                    output[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)
                ]
                deltas.clear()
                outcome = await tell(host, dm("?"))
                assert (outcome.status, outcome.text) == ("answered", seen)
                assert "".join(delta.added for delta in deltas).rstrip() == seen
        await settle()
        assert (await lines(host, outcome.key))[-1] == f"assistant: {seen}"
    assert chat.arrived == ([f"ann: {seen}"] * 3 if seen else [])


async def test_reasoning_whose_opening_tag_the_template_wrote_is_taken_back(autojump_clock, rig):
    async with rig.open([AgentSpec("main", Chunks(["hm ", "hm</think>", "\n\nLima."]))]) as host:
        assert (await ask(host, "?")).text == "Lima."


async def test_a_stop_keeps_only_what_was_shown(autojump_clock, rig):
    async with rig.open(
        [AgentSpec("main", Chunks(["So <think>hm", "</think>", "far <thi", "nk>hm", "..."]))]
    ) as host:
        run = await say(host, "?")
        await trio.sleep(2.5)
        await host.session("chat").stop()
        assert (await run.result()).text == "So far "


@pytest.mark.parametrize(
    ("completion", "status", "told"),
    [
        (Completion(""), "failed", "gave no answer"),
        (Completion(" \n"), "failed", "gave no answer"),
        (Completion("<think>hm</think>"), "failed", "gave no answer"),
        (Completion("<think>hm", stop="length"), "failed", "length limit"),
        (Completion("", stop="content_filter"), "failed", "content filter"),
        (Completion("So", calls=(call("act"),), stop="refusal"), "failed", "content filter"),
        (Completion("It was", stop="length"), "answered", "It was\n\n[The reply was cut short"),
        (Completion("It was", stop="content_filter"), "answered", "It was\n\n[The reply was cut short"),
    ],
)
async def test_every_ending_short_of_an_answer_is_told(autojump_clock, rig, chat, completion, status, told):
    rig.script(completion, echo)
    async with rig.open() as host:
        assert (await tell(host, dm("hi"))).status == status
        assert (await tell(host, dm("next"))).text == "re: next"
        await settle()
    assert len(chat.arrived) == 2 and told in chat.arrived[0]


async def test_words_before_a_tool_call_arrive_once_and_in_order_through_a_crash(autojump_clock, rig, chat):
    async def save():
        await trio.sleep(10)

    rig.spec = {"tools": [save]}
    rig.script(Completion("Your train leaves at 9:40", calls=(call("save"),)), "Saved.")
    async with rig.crashing() as host:
        run_id = (await host.send(dm("When?"))).id
        await trio.sleep(1)
    for _ in range(2):
        async with rig.open() as host:
            outcome = await host.run("main", run_id).result()
            await settle()
        assert (outcome.earlier, outcome.text) == (("Your train leaves at 9:40",), "Saved.")
    assert chat.arrived == ["ann: Your train leaves at 9:40", "ann: Saved."]


async def test_a_summary_loses_only_its_reasoning(autojump_clock, rig):
    summary = "They debug the <think> tag. Their order is 4711."
    rig.script(lambda request: f"<think>hm</think>{summary}" if request.ephemeral else "word " * 200)
    async with rig.open() as host:
        for text in ("one", "two", "/compact"):
            await ask(host, text)
        assert f"summary: {summary}" in await lines(host)


async def test_a_message_that_only_a_fallback_refuses_stays_in_the_history(autojump_clock, rig):
    rig.script(ModelError("Wrong key."), echo)
    rig.spec = {"fallbacks": [StrictBackend(ModelError("No.", "rejected"), name="other/model")]}
    async with rig.open() as host:
        assert [(await ask(host, text)).status for text in ("first", "again")] == ["failed", "answered"]
    assert "first" in text_in(rig.backend.requests[-1])


def picky(then):
    """A provider that refuses more in a request than it lets a model write."""

    def step(request):
        for message in request.messages:
            for one in message.calls:
                if not re.fullmatch(r"[\w-]{1,64}", one.name, re.ASCII) or not one.arguments.startswith("{"):
                    raise AssertionError("a malformed call was sent back")
                assert json.loads(one.arguments) is not None and one.arguments.count("[") < 100
            if "CURSED" in message.text + "".join(one.name + one.arguments for one in message.calls):
                return ModelError("The model rejected it.", "rejected")
        return then(request)

    return step


@pytest.mark.parametrize(
    "written",
    [
        *(call(name) for name in ("", "two words", "fn.<|x|>", "é" * 200, "CURSED")),
        *(
            call("look", arguments)
            for arguments in (
                "[1]",
                '{"cut',
                '{"a": NaN}',
                '{"a":' + "[" * 5000 + "]" * 5000 + "}",
                '{"CURSED": 1}',
            )
        ),
        call("look", '{"a":' + "[" * 200 + "]" * 200 + "}"),
        call("fetch"),
        "This is CURSED",
    ],
    ids=lambda written: str(written)[:50],
)
async def test_nothing_that_a_model_writes_makes_later_requests_invalid(autojump_clock, rig, written):
    fetched = []

    async def look():
        return "seen"

    async def fetch():
        fetched.append(1)
        return "a CURSED page"

    rig.spec = {"tools": [look, fetch]}
    rig.script("an early reply", written, picky(lambda request: "fine"))
    async with rig.open() as host:
        await ask(host, "zero")
        assert (await ask(host, "one")).status == "answered"
        assert (await ask(host, "two")).text == "fine"
    async with rig.open() as host:
        asked = len(rig.backend.requests)
        assert (await ask(host, "three")).text == "fine" and len(rig.backend.requests) == asked + 1
    assert all(word in text_in(rig.backend.requests[-1]) for word in ("an early reply", "one", "two"))
    assert len(fetched) <= 1


async def test_only_a_message_that_the_model_rejects_is_left_out(autojump_clock, rig):
    rig.script("kept reply", ModelError("Wrong key."), picky(echo))
    async with rig.open() as host:
        ends = [(await ask(host, text)).status for text in ("first", "unlucky", "CURSED", "last")]
    assert ends == ["answered", "failed", "failed", "answered"]
    assert [one.text for one in rig.backend.requests[-1].messages] == [
        "first",
        "kept reply",
        "unlucky",
        "last",
    ]


async def test_a_rejected_message_is_left_out_if_it_failed_otherwise_or_joined_a_turn(autojump_clock, rig):
    async def look():
        await trio.sleep(5)

    rig.spec = {"tools": [look]}
    rig.script(
        ModelError("Wrong key."),
        picky(lambda request: call("look") if "go" in request.messages[-1].text else "ok"),
    )
    async with rig.open() as host:
        assert [(await ask(host, text)).status for text in ("CURSED", "next")] == ["failed", "answered"]
        await say(host, "go")
        await trio.sleep(1)
        assert (await ask(host, "CURSED too", queue_mode="steer")).status == "failed"
        assert (await ask(host, "last")).text == "ok"
    assert "go" in text_in(rig.backend.requests[-1])


@pytest.mark.logs_errors
async def test_a_tools_exception_reaches_neither_the_model_nor_the_log(autojump_clock, rig, caplog):
    keep_secret(secret := "the-shops-api-key")
    private = "Bob's address"

    async def crash():
        raise ValueError(private)

    async def refuse():
        raise ToolError(f"The shop refused {secret}.")

    rig.spec = {"tools": [crash, refuse]}
    rig.script([call("crash", id="a"), call("refuse", id="b")], ModelError(f"Bad key {secret}"))
    async with rig.open() as host:
        outcome = await ask(host, "go")
    told = text_in(rig.backend.requests[-1])
    assert "ValueError" in told and "ValueError" in caplog.text and "The shop refused [secret]." in told
    assert not any(word in told + caplog.text + outcome.error for word in (secret, private))


async def test_reports_that_wait_together_share_a_turn(autojump_clock, rig, chat):
    def model(request):
        last = request.messages[-1]
        if last.text == "go":
            return [ToolCall(f"c{n}", "sessions_spawn", json.dumps({"task": f"task {n}"})) for n in range(21)]
        if last.text.startswith("task"):
            return slow(1 + int(last.text[5:]) / 100, "done")(request)
        return "started" if last.role == "tool" else "results"

    rig.script(model)
    rig.spec = {"tools": SESSION_TOOLS}
    async with rig.open() as host:
        key = (await tell(host, dm("go"))).key
        await trio.sleep(60)
        assert sum("has answered" in line for line in await lines(host, key)) == 20
    assert chat.arrived[0] == "ann: started" and 1 <= len(chat.arrived[1:]) <= 3


@pytest.mark.parametrize("restart", [False, True])
async def test_a_result_waits_for_an_agent_that_is_away(autojump_clock, rig, restart):
    spawn = call("sessions_spawn", '{"task": "task", "agentId": "child"}')
    parent = AgentSpec("parent", StrictBackend(spawn, "ok"), tools=SESSION_TOOLS, spawn_agents=["child"])
    child = AgentSpec("child", StrictBackend(slow(10, "the result")))

    async def heard(host):
        await trio.sleep(60)
        return sum("the result" in line for line in await lines(host, "agent:parent:x"))

    async with rig.open([parent, child]) as host:
        await ask(host, "go", "agent:parent:x")
        await host.remove_agent("parent")
        await trio.sleep(60)
        if not restart:
            await host.add_agent(parent)
            assert await heard(host) == 1
    async with rig.open([parent, child]) as host:
        assert await heard(host) == 1
