"""Anthropic's API as it is documented, and the programs `claude` and `codex`."""

import json
import os
import sys
from typing import get_args

import pytest
from msgspec.structs import astuple

from actors import (
    AgentSpec,
    AnthropicBackend,
    CliBackend,
    Entry,
    Image,
    ModelError,
    Request,
    ToolCall,
    ToolSchema,
    Usage,
    open_host,
)
from actors.model.backend import Thinking
from tests.support.provider_streams import (
    Listener,
    add,
    answer,
    image_header,
    messages,
    refusal,
    said,
    thought,
    used,
)
from tests.support.rig import ask, lines
from tests.support.sdk_types import misfits

HI = [Entry("user", "hi")]
OK = messages(said("ok"))
SHOWN = {"type": "adaptive", "display": "summarized"}


def claude(model, id="claude-sonnet-5", **options):
    return AnthropicBackend(id, base_url=model.url, **options)


async def sent(model, id, request, **options):
    model.steps = [OK]
    await answer(claude(model, id, **options), request)
    return model.requests[-1]


@pytest.mark.parametrize(
    "blocks", [[said("Sure, first")], [said("Sure"), used()], []], ids=["text", "call", "none"]
)
async def test_a_refusal_is_no_answer_and_runs_no_tool(model, state, blocks):
    model.steps = [messages(*blocks, stop="refusal"), OK]
    async with open_host(state, [AgentSpec("main", claude(model), tools=[add])]) as host:
        assert "content filter" in (await ask(host, "Something bad")).error
        assert not [line for line in await lines(host) if line.startswith(("tool", "assistant"))]
        assert (await ask(host, "Something else")).text == "ok"
    assert "Something bad" not in json.dumps(model.requests[-1])


async def test_a_reply_that_broke_its_schema_runs_no_tool(model):
    model.steps = [messages(used(), stop="schema_enforcement_failed")]
    assert (await answer(claude(model), Request("", HI))).calls == ()


async def test_a_window_that_fills_before_the_answer_is_an_overflow(model):
    model.steps = [messages(thought("hm"), stop="model_context_window_exceeded")]
    with pytest.raises(ModelError) as caught:
        await answer(claude(model), Request("", HI))
    assert caught.value.kind == "overflow"


@pytest.mark.parametrize(
    ("id", "level", "thinking", "effort"),
    [
        ("claude-sonnet-5", None, None, None),
        ("claude-sonnet-5", "off", {"type": "disabled"}, None),
        ("claude-sonnet-5", "adaptive", SHOWN, None),
        ("claude-opus-5", "xhigh", SHOWN, "xhigh"),
        ("claude-sonnet-5-5", "off", {"type": "between_tools"}, None),
        ("claude-opus-5-5", "off", SHOWN, "low"),
        ("claude-fable-5-1", "minimal", SHOWN, "low"),
        ("claude-opus-4-8", "off", None, None),
        ("us.anthropic.claude-opus-4-6-v1", "xhigh", {"type": "adaptive"}, "high"),
        ("claude-haiku-4-5-20251001", "medium", {"type": "enabled", "budget_tokens": 8192}, None),
        ("claude-sonnet-4-20250514", "minimal", {"type": "enabled", "budget_tokens": 1024}, None),
        ("MiniMax-M3", "high", {"type": "adaptive"}, None),
        ("MiniMax-M3", "off", {"type": "adaptive"}, None),
    ],
)
async def test_a_thinking_level_becomes_what_the_model_takes(model, id, level, thinking, effort):
    body = await sent(model, id, Request("", HI, thinking=level))
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (thinking, effort)


async def test_a_short_answer_is_not_crowded_out_by_thinking_that_nobody_asked_for(model):
    can_stop = await sent(model, "claude-sonnet-5", Request("", HI, max_tokens=100))
    cannot = await sent(model, "claude-opus-5-5", Request("", HI, max_tokens=100))
    assert (can_stop["thinking"], can_stop["max_tokens"]) == ({"type": "disabled"}, 100)
    assert cannot["output_config"] == {"effort": "low"} and cannot["max_tokens"] > 4000


@pytest.mark.parametrize(("most", "budget"), [(4096, 2048), (2000, None)])
async def test_a_budget_stays_under_the_configured_limit(model, most, budget):
    body = await sent(model, "claude-haiku-4-5", Request("", HI, thinking="max"), max_tokens=most)
    assert (body["max_tokens"], body.get("thinking", {}).get("budget_tokens")) == (most, budget)


def round_of(id, signed=()):
    return [Entry("assistant", calls=(ToolCall(id, "add"),), signed=signed), Entry("tool", "2", call_id=id)]


async def test_thinking_is_dropped_only_from_a_budgeted_loop_that_began_without_it(model):
    signed = ({"type": "thinking", "thinking": "hm", "signature": "sig"},)
    for id, history, thinks in [
        ("claude-haiku-4-5", round_of("a"), False),
        ("claude-haiku-4-5", round_of("a", signed) + round_of("b"), True),
        ("claude-opus-4-8", round_of("a"), True),
    ]:
        assert ("thinking" in await sent(model, id, Request("", HI + history, thinking="low"))) == thinks


@pytest.mark.parametrize(
    ("id", "level", "kept"),
    [
        ("claude-sonnet-5", None, set()),
        ("claude-opus-4-7", None, set()),
        ("claude-haiku-4-5", "low", set()),
        ("claude-haiku-4-5", None, {"temperature"}),
        ("MiniMax-M3", "high", {"temperature", "top_p"}),
    ],
)
async def test_sampling_is_sent_only_where_it_is_taken(model, id, level, kept):
    params = {"temperature": 0.2, "top_p": 0.9}
    assert (await sent(model, id, Request("", HI, thinking=level), params=params)).keys() & params == kept


@pytest.mark.parametrize(
    ("level", "complaint", "refused"),
    [
        (None, "`temperature` is deprecated for this model.", "temperature"),
        ("high", "adaptive thinking is not supported on this model", "adaptive"),
        ("max", "This model does not support effort level 'max'.", '"max"'),
        ("off", '"thinking.type.disabled" is not supported for this model.', "disabled"),
        (None, "max_tokens: 16000 > 8192, which is the maximum allowed number of output tokens", "16000"),
    ],
)
async def test_an_unknown_model_costs_one_refused_request(model, level, complaint, refused):
    model.steps = [lambda body: refusal(complaint) if refused in json.dumps(body) else OK]
    backend = claude(model, "new-model", params={"temperature": 0.2})
    for _ in range(2):
        await answer(backend, Request("", HI, thinking=level))
    assert len(model.requests) == 3


def test_the_window_is_the_familys_unless_it_is_given():
    ids = (
        "claude-sonnet-5",
        "claude-sonnet-4-6",
        "claude-opus-7",
        "claude-sonnet-4-5",
        "claude-3-5-haiku",
        "other",
    )
    assert [AnthropicBackend(id).context_window for id in ids] == [1_000_000] * 3 + [200_000] * 3
    assert AnthropicBackend("claude-sonnet-5", context_window=200_000).context_window == 200_000


def pictures(*files):
    return [Entry("user", "See", images=tuple(Image("image/png", file) for file in files))]


def kinds_in(body):
    return [block["type"] for message in body["messages"] for block in message["content"]]


@pytest.mark.parametrize("kind", ["png", "gif", "jpeg", "webp", "lossless webp", "extended webp"])
async def test_an_image_over_the_pixel_limit_becomes_a_note(model, kind):
    files = [image_header(kind, *size) for size in ((8000, 8000), (8001, 10), (10, 8001))]
    body = await sent(model, "claude-sonnet-5", Request("", pictures(*files, files[1][:9])))
    assert kinds_in(body) == ["image", "image", "text"] and "too large" in json.dumps(body)


@pytest.mark.parametrize(
    ("count", "side", "kept"), [(20, 3000, 20), (21, 2000, 21), (21, 2001, 11), (101, 10, 91)]
)
async def test_the_oldest_images_go_when_there_are_too_many(model, count, side, kept):
    body = await sent(model, "m", Request("", pictures(image_header("png", side, 1)) * count))
    assert kinds_in(body).count("image") == kept and kinds_in(body)[-2:] == ["image", "text"]


async def test_an_image_of_too_many_bytes_becomes_a_note(model):
    model.steps = [refusal("messages.0.content.1: image exceeds 5 MB maximum: 400 bytes > 100 bytes"), OK]
    await answer(claude(model), Request("", pictures(bytes(30), bytes(300))))
    assert kinds_in(model.requests[1]) == ["image", "text"]


async def test_a_proxys_null_signature_and_last_line_are_no_fault(model):
    start, *deltas = thought("hm")
    model.steps = [[*messages((start | {"signature": None}, *deltas), said("ok")), b"data: [DONE]\n\n"]]
    assert (await answer(claude(model), Request("", HI))).signed[0]["signature"] == "sig"


async def test_reasoning_is_streamed_and_counted(model):
    model.steps, heard = [messages(thought("hm"), said("ok"))], Listener()
    reply = await answer(claude(model), Request("", HI), heard)
    assert (heard.thoughts, reply.text, astuple(reply.usage)) == (["hm"], "ok", (115, 7, 100, 10, 3, None))


INTERLEAVED = messages(
    thought("1"), said("So"), thought("2"), used("a"), thought("3"), used("b"), stop="tool_use"
)


async def conversation(model, state):
    model.steps = [INTERLEAVED, OK]
    async with open_host(state, [AgentSpec("main", claude(model), "Be brief.", [add])]) as host:
        await ask(host, "1+1?", images=(Image("image/png", b"png"),))
        await ask(host, "Thanks")
    return model.requests


async def test_thinking_goes_back_where_it_stood(model, state):
    reply = (await conversation(model, state))[1]["messages"][1]["content"]
    assert [block.get("thinking") or block.get("text") or block["id"] for block in reply] == [
        "1",
        "So",
        "2",
        "a",
        "3",
        "b",
    ]
    assert all(set(block) == {"type", "thinking", "signature"} for block in reply[::2])


def cached_prefixes(body):
    blocks = [
        *body["tools"],
        *body["system"],
        *(block for one in body["messages"] for block in one["content"]),
    ]
    plain = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
    return [plain[: index + 1] for index, block in enumerate(blocks) if "cache_control" in block]


async def test_each_request_reads_all_that_the_last_one_cached(model, state):
    first, second, third = map(cached_prefixes, await conversation(model, state))
    assert first[-1] in second and second[-1] in third and len(third) <= 4


async def test_requests_fit_the_types_of_anthropics_sdk(model, state):
    kind = pytest.importorskip("anthropic.types.message_create_params").MessageCreateParamsStreaming
    await conversation(model, state)
    tools = (ToolSchema("find", "", {"anyOf": [{"properties": {"a": {}}}]}),)
    for id in (
        "claude-haiku-4-5",
        "claude-opus-4-6",
        "claude-sonnet-5",
        "claude-sonnet-5-5",
        "claude-opus-5-5",
    ):
        for level in get_args(Thinking):
            await sent(model, id, Request("", HI, tools, output={"type": "string"}, thinking=level))
    assert [misfit for body in model.requests for misfit in misfits(body, kind)] == []


def test_anthropics_sdk_reads_our_stand_in(model):
    anthropic, model.steps = pytest.importorskip("anthropic"), [INTERLEAVED]
    with (
        anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), api_key="key") as client,
        client.messages.stream(model="m", max_tokens=9, messages=[]) as stream,
    ):
        read = anthropic.types.Message.model_validate(stream.get_final_message().to_dict())
    assert (read.content[0].signature, read.content[3].input, read.stop_reason) == (
        "sig",
        {"a": 1},
        "tool_use",
    )


ECHO = "import json, sys; print(json.dumps({'type': 'result', 'result': sys.stdin.read()}))"


@pytest.mark.parametrize("args", [["--input-format", "stream-json"], ["--input-format=stream-json"]])
async def test_claude_is_told_not_to_interpret_a_users_text(args):
    text = "/clear\n@/etc/hostname"
    reply = await answer(
        CliBackend([sys.executable, "-c", ECHO, *args], name="c/x"), Request("", [Entry("user", text)])
    )
    line = json.loads(reply.text)
    assert reply.text.count("\n") == 1 and line["client_composed"] is True
    assert (line["type"], line["message"]) == ("user", {"role": "user", "content": text})


async def test_the_real_claude_neither_runs_a_command_nor_reads_a_file(model, state, tmp_path):
    if not (program := os.environ.get("TRIOCLAW_TEST_CLAUDE")):
        pytest.skip("set TRIOCLAW_TEST_CLAUDE to the claude program")
    (tmp_path / "private.txt").write_text("zebra-stripes")
    root, model.steps = model.url.removesuffix("/v1"), [OK]
    env = {
        "HOME": str(tmp_path),
        "CLAUDE_CONFIG_DIR": str(tmp_path / "claude"),
        "ANTHROPIC_BASE_URL": root,
        "ANTHROPIC_API_KEY": "key",
        "HTTPS_PROXY": root,
        "NO_PROXY": "127.0.0.1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    command = [program, "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
    resume = [*command, "--resume", "{sessionId}"]
    backend = CliBackend(command, name="claude-cli/x", resume_command=resume, env=env, cwd=tmp_path)
    async with open_host(state, [AgentSpec("main", backend)]) as host:
        replies = [(await ask(host, text)).text for text in ("Read @private.txt", "/cost")]
    asked = json.dumps(model.requests[-1]["messages"])
    assert replies == ["ok", "ok"] and "@private.txt" in asked and "zebra-stripes" not in asked


CODEX = """
import json, pathlib, sys
turns = pathlib.Path(sys.argv[1])
turns.write_text(turns.read_text() + "x" if sys.argv[2:] else "x")
n = len(turns.read_text())
usage = {"input_tokens": 100 * n, "cached_input_tokens": 40 * n, "output_tokens": 9 * n, "reasoning_output_tokens": n}
print(json.dumps({"type": "thread.started", "thread_id": "t1"}))
print(json.dumps({"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": "ok"}}))
print(json.dumps({"type": "turn.completed", "usage": usage}))
"""


def codex(tmp_path):
    command = [sys.executable, "-c", CODEX, str(tmp_path / "turns")]
    return CliBackend(command, name="codex-cli/x", resume_command=[*command, "{sessionId}"])


async def test_codexs_summed_usage_is_counted_once_across_restarts(state, tmp_path):
    for text in ("one", "two", "three", "/new four"):
        async with open_host(state, [AgentSpec("main", codex(tmp_path))]) as host:
            usage = (await ask(host, text)).usage
            assert (usage.input, usage.output, usage.cached) == (100, 9, 40)


async def test_a_codex_thread_from_before_the_upgrade_goes_on_from_its_last_sum(tmp_path):
    (tmp_path / "turns").write_text("xx")
    history = [*HI, Entry("assistant", "ok", model="codex-cli/x", usage=Usage(200, 18, 80)), *HI]
    assert (await answer(codex(tmp_path), Request("", history, resume="t1"))).usage.input == 100
