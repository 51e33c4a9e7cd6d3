"""Providers that speak chat completions, each as it documents itself."""

import importlib
import json
from typing import get_args

import jsonschema
import openai
import pytest
from msgspec.structs import astuple
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from actors import (
    AgentSpec,
    Entry,
    Image,
    ModelError,
    OpenAIBackend,
    Request,
    ToolCall,
    ToolSchema,
    Usage,
    open_host,
)
from actors.backends.tool_schemas import as_object
from actors.model.backend import Thinking
from tests.support.model import event
from tests.support.provider_streams import Listener, add, answer, chat, chat_call, chunk, refusal
from tests.support.rig import ask
from tests.support.sdk_types import misfits

HI = [Entry("user", "hi")]
ADD = ToolSchema("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
AFTER_A_FALLBACK = [
    *HI,
    Entry("assistant", calls=(ToolCall("toolu_01A", "add"), ToolCall("toolu_01B", "add"))),
    Entry("tool", "1", call_id="toolu_01A"),
    Entry("tool", "2", call_id="toolu_01B"),
]


def backend(model, name="mine/m", **options):
    return OpenAIBackend(name.partition("/")[2], base_url=model.url, name=name, **options)


async def error_of(model, step):
    model.steps = [step]
    with pytest.raises(ModelError) as caught:
        await answer(backend(model), Request("", HI))
    return caught.value


@pytest.mark.parametrize(("header", "seconds"), [("1500", 1.5), ("0", 0), ("soon", 9), ("-5", 9), ("nan", 9)])
async def test_retry_after_ms_is_obeyed_before_retry_after(model, header, seconds):
    error = await error_of(model, (429, {"retry-after-ms": header, "retry-after": "9"}, {}))
    assert error.retry_after_s == seconds


def at_most_128(body):
    too_long = "Invalid 'tools': array too long. Expected an array with maximum length 128."
    return refusal(too_long) if len(body["tools"]) > 128 else chat()


@pytest.mark.parametrize(("name", "sent"), [("openai/gpt-4.1", [128, 128]), ("mine/m", [130, 128, 128])])
async def test_tools_beyond_the_limit_are_left_out_with_one_warning(model, caplog, name, sent):
    model.steps, made = [at_most_128], backend(model, name)
    for _ in range(2):
        await answer(made, Request("", HI, tuple(ToolSchema(f"t{n}", "", {}) for n in range(130))))
    assert [len(body["tools"]) for body in model.requests] == sent
    assert caplog.text.count("t128, t129") == 1


async def test_an_mcp_servers_tools_give_way_to_those_that_a_sender_brings(model):
    tools = (ADD, *(ToolSchema(f"s__t{n}", "", {}) for n in range(127)), ToolSchema("locate", "", {}))
    await answer(backend(model, "openai/gpt-4.1"), Request("", HI, tools))
    offered = {tool["function"]["name"] for tool in model.requests[0]["tools"]}
    assert {tool.name for tool in tools} - offered == {"s__t126"}


async def test_a_server_with_no_limit_gets_every_tool(model):
    await answer(backend(model, "openai/qwen3"), Request("", HI, (ADD,) * 130))
    assert len(model.requests[0]["tools"]) == 130


BY_ID = {
    "type": "object",
    "properties": {"by": {"const": "id"}, "id": {"type": "integer"}},
    "required": ["by", "id"],
}
BY_NAME = {
    "type": "object",
    "properties": {"by": {"const": "name"}, "name": {"type": "string"}},
    "required": ["by"],
}


@pytest.mark.parametrize(
    ("schema", "names"),
    [
        ({"anyOf": [BY_ID, BY_NAME]}, {"by", "id", "name"}),
        ({"oneOf": [{"$ref": "#/$defs/I"}, BY_NAME], "$defs": {"I": BY_ID}}, {"by", "id", "name"}),
        ({"allOf": [BY_ID, {"properties": {"more": {}}}]}, {"by", "id", "more"}),
        ({"$ref": "#/$defs/I", "$defs": {"I": BY_ID}}, {"by", "id"}),
        (BY_ID | {"anyOf": [{"required": ["id"]}, {"required": ["other"]}]}, {"by", "id"}),
    ],
)
def test_a_choice_at_a_schemas_top_becomes_an_object_with_the_same_arguments(schema, names):
    fitted = as_object(ToolSchema("find", "Finds.", schema)).parameters
    assert fitted["type"] == "object" and not fitted.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    assert set(fitted["properties"]) == names
    jsonschema.validate({"by": "id", "id": 7}, fitted)
    assert not jsonschema.Draft202012Validator(fitted).is_valid({"id": 7})


@pytest.mark.parametrize(
    "schema", [{}, {"anyOf": 5}, {"allOf": [True, {"$ref": "#/allOf"}]}, {"$ref": "#/no/such"}]
)
def test_an_odd_schema_is_still_an_object(schema):
    assert as_object(ToolSchema("odd", "", schema)).parameters == {"type": "object", "properties": {}}


def detail(**fields):
    return chunk(reasoning=fields.get("text"), reasoning_details=[{"format": "f", "index": 0, **fields}])


OPENROUTER_LOOP = chat_call(
    detail(type="reasoning.text", text="One ", signature=None),
    detail(type="reasoning.text", text="more."),
    detail(type="reasoning.text", signature="sig"),
    detail(type="reasoning.encrypted", data="AA", id="1"),
    detail(type="reasoning.encrypted", data="BB", id="2"),
)


async def test_openrouter_gets_its_reasoning_details_back_whole_after_a_restart(model, state):
    model.steps = [OPENROUTER_LOOP, chat()]
    for _ in range(2):
        async with open_host(
            state, [AgentSpec("main", backend(model, "openrouter/a/b"), tools=[add])]
        ) as host:
            await ask(host, "1+1?")
    for body in model.requests[1:]:
        assert next(message for message in body["messages"] if "tool_calls" in message)[
            "reasoning_details"
        ] == [
            {"type": "reasoning.text", "text": "One more.", "signature": "sig", "format": "f", "index": 0},
            {"type": "reasoning.encrypted", "data": "AA", "id": "1", "format": "f", "index": 0},
            {"type": "reasoning.encrypted", "data": "BB", "id": "2", "format": "f", "index": 0},
        ]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("deepseek/v4", "reasoning_content"),
        ("moonshot/kimi-k3", "reasoning_content"),
        ("groq/m", "reasoning"),
    ],
)
async def test_the_reasoning_of_a_tool_loop_goes_back_in_the_field_that_it_came_in(model, state, name, field):
    model.steps = [
        chat_call(chunk(**{field: "Add"}), chunk(**{field: " it."})),
        chat("2", chunk(**{field: "Done."})),
    ]
    async with open_host(state, [AgentSpec("main", backend(model, name), tools=[add])]) as host:
        await ask(host, "1+1?")
        await ask(host, "Thanks")
    replies = [message for message in model.requests[-1]["messages"] if message["role"] == "assistant"]
    assert [reply[field] for reply in replies] == ["Add it.", "Done."]


def wants(check, complaint):
    return lambda body: chat() if check(body["messages"][1]) else refusal(complaint)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("name", "server"),
    [
        (
            "deepseek/m",
            wants(
                lambda reply: "reasoning_content" in reply,
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            ),
        ),
        (
            "moonshot/m",
            wants(
                lambda reply: reply.get("reasoning_content"),
                "thinking is enabled but reasoning_content is missing in assistant tool call message at index 1",
            ),
        ),
        (
            "google/m",
            wants(
                lambda reply: "skip_thought_signature_validator" in str(reply["tool_calls"][0]),
                "Function call is missing a thought_signature in functionCall parts.",
            ),
        ),
        (
            "mistral/m",
            wants(
                lambda reply: {len(call["id"]) for call in reply["tool_calls"]} == {9},
                "Tool call id was toolu_01 but must be a-z, A-Z, 0-9, with a length of 9.",
            ),
        ),
    ],
    ids=["deepseek", "moonshot", "gemini", "mistral"],
)
async def test_another_models_calls_are_sent_as_each_provider_wants_them(model, name, server, known):
    history = [*AFTER_A_FALLBACK[:1], Entry("assistant", calls=(ToolCall("toolu_01", "add"),))]
    model.steps = [server]
    await answer(
        backend(model, name if known else "mine/m"),
        Request("", [*history, Entry("tool", call_id="toolu_01")]),
    )
    _, reply, result = model.requests[-1]["messages"]
    assert len(model.requests) == 2 - known and reply["tool_calls"][0]["id"] == result["tool_call_id"]


async def test_geminis_own_signature_is_kept_and_only_a_first_call_gets_one(model):
    own = {"extra_content": {"google": {"thought_signature": "real"}}}
    signed = Entry("assistant", calls=AFTER_A_FALLBACK[1].calls, signed=({"0": own},))
    await answer(
        backend(model, "mine/gemini-3.5-flash"), Request("", [*HI, signed, *AFTER_A_FALLBACK[2:], *HI])
    )
    calls = model.requests[0]["messages"][1]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [own["extra_content"], None]


UPSTREAM = {"code": 400, "message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        ((200, {}, {"error": {"code": 429, "message": "Slow down"}}), "transient", "Slow down"),
        ((200, {}, {"error": {"code": 402, "message": "Pay up"}}), "failed", "Pay up"),
        ((200, {}, {"error": UPSTREAM}), "overflow", "too long"),
        ([b": PROCESSING\n\n", event({"error": {"code": "502", "message": "Gone"}})], "transient", "Gone"),
        (chat("so", chunk(choice={"error": {"code": 502, "message": "Gone"}})), "transient", "Gone"),
        ([chunk(content="so"), chunk("error"), event("[DONE]")], "transient", "no reason"),
    ],
    ids=range(6),
)
async def test_an_error_in_a_200_is_no_answer(model, step, kind, words):
    error = await error_of(model, step)
    assert error.kind == kind and words in str(error)


async def test_a_refusal_that_is_passed_on_is_no_answer(model):
    model.steps = [
        [chunk(content="Well"), chunk("content_filter", choice={"native_finish_reason": "refusal"})]
    ]
    reply = await answer(backend(model), Request("", HI))
    assert (reply.text, reply.stop) == ("", "content_filter")


OVERFLOWS = {
    "Your input exceeds the context window of this model.": None,
    "Input tokens exceed the configured limit of 272,000 tokens.": 272_000,
    "prompt is too long: 213462 tokens > 200000 maximum": 200_000,
    "input length and `max_tokens` exceed context limit: 198000 + 16000 > 200000": 200_000,
    "Input is too long for requested model.": None,
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).": 1_048_575,
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens.": 131_072,
    "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192": 8192,
    "Prompt contains 40000 tokens, too large for model with 32768 maximum context length": 32_768,
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).": 8192,
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 5000": 4097,
    "Invalid request: Your request exceeded model token limit: 262144 (requested: 291351)": 262_144,
    "invalid params, context window exceeds limit (2013)": None,
    "prompt token count of 140000 exceeds the limit of 128000": 128_000,
    "Range of input length should be [1, 129024]": 129_024,
    "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.": 8192,
    "Prompt exceeds max length": None,
    "Total tokens of image and text exceed max message tokens.": None,
    "too many tokens: size limit exceeded by 11326 tokens": None,
    "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it": 4096,
    "The model is loaded with context length of only 4096 tokens, which is not enough.": 4096,
    "the input length exceeds the context length": None,
    "The decoder prompt (length 5000) is longer than the maximum model length of 4096.": 4096,
}


@pytest.mark.parametrize(("words", "window"), OVERFLOWS.items(), ids=range(len(OVERFLOWS)))
async def test_each_wording_of_an_overflow_is_known(model, words, window):
    error = await error_of(model, refusal(words))
    assert (error.kind, error.window) == ("overflow", window)


@pytest.mark.parametrize(
    "step",
    [
        refusal("Too many tokens, please wait before trying again."),
        refusal("Input tokens exceed your limit per minute", 429),
        refusal("max_tokens exceeds the maximum of 8192"),
        refusal("image exceeds 5 MB maximum: 6291456 bytes > 5242880 bytes"),
    ],
    ids=range(4),
)
async def test_what_a_shorter_history_would_not_cure_is_no_overflow(model, step):
    assert (await error_of(model, step)).kind != "overflow"


@pytest.mark.parametrize(
    ("name", "level", "fields"),
    [
        ("openai/gpt-5.4", None, {}),
        ("openai/gpt-5.4", "off", {"reasoning_effort": "none"}),
        ("openai/gpt-5.4", "xhigh", {"reasoning_effort": "xhigh"}),
        ("openrouter/openai/gpt-5.4", "low", {"reasoning": {"effort": "low"}}),
        ("deepseek/v4", "off", {"thinking": {"type": "disabled"}}),
        ("deepseek/v4", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("moonshot/kimi-k2.6", "high", {"thinking": {"type": "enabled"}}),
        ("moonshot/kimi-k2.7-code", "off", {}),
        ("moonshot/kimi-k3", "off", {"reasoning_effort": "low"}),
        ("google/gemini-3.5-flash", "adaptive", {}),
        ("vllm/qwen3", "off", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
async def test_a_thinking_level_becomes_the_providers_own_parameter(model, name, level, fields):
    await answer(backend(model, name), Request("", HI, thinking=level))
    usual = ("model", "stream", "messages", "stream_options")
    assert {key: value for key, value in model.requests[0].items() if key not in usual} == fields


@pytest.mark.parametrize(
    ("taken", "complaint", "sent"),
    [
        ("low", "'reasoning_effort' does not support that value", ["none", "minimal", "low", "low"]),
        (None, "Unrecognized request argument: reasoning_effort", ["none", "minimal", "low", None, None]),
        (None, "Bad request", ["none", None, "none", None]),
    ],
)
async def test_a_refused_level_gives_way_to_the_nearest(model, taken, complaint, sent):
    model.steps = [
        lambda body: chat() if body.get("reasoning_effort") in (taken, None) else refusal(complaint)
    ]
    made = backend(model, "mine/thinking-model")
    for _ in range(2):
        await answer(made, Request("", HI, thinking="off"))
    assert [body.get("reasoning_effort") for body in model.requests] == sent


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("mine/m", refusal("This model does not support successive user or assistant messages")),
        ("mine/m", refusal("roles must be 'system', then 'user' and alternating (u/a/u/a/u...)", 500)),
        ("mine/mlx-community/Gemma-3-12b-it", refusal("Internal Server Error", 500)),
    ],
)
async def test_a_server_that_wants_roles_to_alternate_gets_an_envelope_with_its_message(model, name, step):
    model.steps = [lambda body: step if len(body["messages"]) > 1 else chat()]
    await answer(backend(model, name), Request("", [Entry("user", "[Context]"), *HI]))
    assert model.requests[-1]["messages"] == [{"role": "user", "content": "[Context]\n\nhi"}]


async def test_a_temperature_that_the_model_refuses_is_given_up(model):
    model.steps = [refusal("Unsupported value: 'temperature' does not support 0.2 with this model."), chat()]
    await answer(backend(model, params={"temperature": 0.2}), Request("", HI))
    assert ["temperature" in body for body in model.requests] == [True, False]


@pytest.mark.parametrize(
    "piece",
    [
        chunk(reasoning_content="hm"),
        chunk(reasoning="hm"),
        detail(type="reasoning.text", text="hm"),
        detail(type="reasoning.summary", summary="hm"),
        chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]),
    ],
    ids=range(5),
)
async def test_reasoning_is_streamed_once_and_is_not_in_the_answer(model, piece):
    model.steps, heard = [chat("ok", piece)], Listener()
    assert (await answer(backend(model), Request("", HI), heard)).text == "ok" and heard.thoughts == ["hm"]


COUNTS = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
    "completion_tokens_details": {"reasoning_tokens": 5},
}


@pytest.mark.parametrize(
    ("more", "usage"),
    [
        (DETAILS | {"cost": 0.25}, Usage(100, 20, 60, 30, 5, 0.25)),
        (
            {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}},
            Usage(100, 20, cost=1.25),
        ),
        ({"prompt_cache_hit_tokens": 64}, Usage(100, 20, 64)),
        ({"total_tokens": 150, "cost_in_usd_ticks": 5 * 10**9}, Usage(100, 50, reasoning=30, cost=0.5)),
        ({"cost": {"total": 1}, "prompt_tokens_details": "none"}, Usage(100, 20)),
    ],
)
async def test_usage_has_its_kinds_and_what_was_billed(model, more, usage):
    model.steps = [chat("ok", chunk(usage=COUNTS | more))]
    assert astuple((await answer(backend(model), Request("", HI))).usage) == astuple(usage)


async def requests_at_every_level(model, name):
    model.steps = [chat()]
    history = [Entry("user", "See", images=(Image("image/png", b"png"),)), *AFTER_A_FALLBACK[1:], *HI]
    for level in (None, *get_args(Thinking)):
        await answer(backend(model, name), Request("Be brief.", history, (ADD,), 99, thinking=level))
    return model.requests


@pytest.mark.parametrize(
    ("name", "module", "kind"),
    [
        ("openai/gpt-5.4", "openai", "CompletionCreateParamsStreaming"),
        ("groq/m", "groq", "CompletionCreateParams"),
        ("together/m", "together", "CompletionCreateParamsStreaming"),
        ("cerebras/m", "cerebras.cloud.sdk", "CompletionCreateParams"),
    ],
)
async def test_requests_fit_the_types_of_the_providers_sdk(model, name, module, kind):
    pytest.importorskip(module)
    params = getattr(importlib.import_module(f"{module}.types.chat.completion_create_params"), kind)
    # Groq's and Together's SDKs lack it. A server that refuses it is not sent it again.
    allowed = ["body.stream_options is unknown"] if module in ("groq", "together") else []
    for body in await requests_at_every_level(model, name):
        assert misfits(body, params) == allowed


@pytest.mark.parametrize(
    ("name", "module", "kind"),
    [
        ("mistral/m", "mistralai.client.models", "ChatCompletionStreamRequest"),
        ("openrouter/a/b", "openrouter.components", "ChatRequest"),
    ],
)
async def test_requests_pass_whole_through_the_models_of_the_providers_sdk(model, name, module, kind):
    request = getattr(pytest.importorskip(module), kind)
    for body in await requests_at_every_level(model, name):
        assert body.keys() <= request.model_validate(body).model_dump(exclude_unset=True).keys()


def test_the_check_of_types_finds_a_mistake():
    body = {"model": "m", "stream": True, "messages": [{"role": "user"}], "reasoning_effort": "off", "x": 1}
    assert len(misfits(body, CompletionCreateParamsStreaming)) == 3


def test_openais_sdk_reads_our_stand_in(model):
    model.steps = [chat_call(chunk(usage=COUNTS | DETAILS))]
    with openai.OpenAI(base_url=model.url, api_key="key") as client:
        read = client.chat.completions.create(model="m", messages=[], stream=True)
        chunks = [ChatCompletionChunk.model_validate(one.to_dict()) for one in read]
    assert chunks[0].usage.prompt_tokens_details.cache_write_tokens == 30
    assert chunks[1].choices[0].delta.tool_calls[0].function.name == "add"


def test_openrouters_sdk_reads_our_stand_in():
    kind = pytest.importorskip("openrouter.components").ChatStreamChunk
    chunks = [kind.model_validate(json.loads(one[5:])) for one in OPENROUTER_LOOP[:-1]]
    assert chunks[2].choices[0].delta.reasoning_details[0].signature == "sig"
