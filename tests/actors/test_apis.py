"""The backends for the Responses API, Ollama and Gemini. The stand-in checks each request against the official SDK."""

import json
from typing import get_args

import pytest
from msgspec.structs import astuple, replace

from actors import (
    Entry,
    Image,
    ToolCall,
    ToolSchema,
    Usage,
)
from actors.model.backend import Thinking
from tests.support import apis
from tests.support.api_calls import (
    ADD,
    CALLS,
    HI,
    OK,
    SHAPE,
    complete,
    failure,
    make,
    refusal,
    run_turn,
)
from tests.support.api_rules import seal
from tests.support.apis import (
    Answer,
    ApiServer,
    Heard,
    response_events,
)
from tests.support.model import event

each_api = pytest.mark.parametrize("kind", ["responses", "ollama", "gemini"])


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server


@pytest.mark.parametrize(
    ("kind", "usage", "header"),
    [
        ("responses", Usage(100, 30, 60, 10, 20), "authorization"),
        ("ollama", Usage(100, 30), "authorization"),
        ("gemini", Usage(100, 30, 60, reasoning=20), "x-goog-api-key"),
    ],
)
async def test_text_and_reasoning_stream_apart_however_the_bytes_are_cut(api, kind, usage, header):
    whole = b"".join(getattr(apis, kind)(Answer("é😀 two", "hm hm")))
    api.steps, heard = [[whole[at : at + 7] for at in range(0, len(whole), 7)]], Heard()
    done = await complete(make(kind, api), heard=heard)
    assert (done.text, heard.said, heard.thought) == ("é😀 two", "é😀 two", "hm hm")
    assert astuple(done.usage) == astuple(usage)
    path, headers, _ = api.heads[-1]
    assert headers[header].endswith("the-secret-key") and "secret" not in path


@each_api
async def test_parallel_calls_run_and_their_reasoning_and_the_image_go_back(api, state, kind):
    api.steps = [Answer("Adding.", "A sum.", CALLS), Answer("Two.")]
    reply, ran = await run_turn(state, make(kind, api), images=(Image("image/png", b"png"),))
    assert (reply.text, ran, len(api.requests)) == ("Two.", [1, 2], 2)
    sent = json.dumps(api.requests[1])
    assert sent.count("A sum." if kind == "ollama" else seal(kind)) == 1 and "cG5n" in sent


@pytest.mark.parametrize(
    ("kind", "stop"),
    [("responses", "length"), ("responses", "filter"), ("ollama", "length"), ("gemini", "length")]
    + [("gemini", reason) for reason in ("SAFETY", "RECITATION", "A_NEW_ONE", "MALFORMED_FUNCTION_CALL")],
)
async def test_no_tool_runs_from_an_answer_that_was_cut_or_filtered(api, state, kind, stop):
    api.steps = [Answer("Adding.", calls=CALLS, stop=stop)]
    reply, ran = await run_turn(state, make(kind, api))
    assert (reply.status, ran) == ("failed", [])


@each_api
async def test_a_stream_that_ends_early_is_transient(api, kind):
    api.steps = [getattr(apis, kind)(Answer("Adding.", calls=CALLS))[:-1]]
    error = await failure(make(kind, api))
    assert (error.kind, error.code) == ("transient", "stream_cut_off")


@each_api
@pytest.mark.parametrize("junk", [[b"data: {\n\n"], (200, {}, "text"), (200, {}, {}), [b"<html>\n"], []])
async def test_junk_is_a_model_error(api, kind, junk):
    api.steps = [junk]
    await failure(make(kind, api))


def failed_response(code, message="No."):
    # The request is echoed, and its words are no cause.
    error = {"code": code, "message": message}
    return response_events([], "failed", error=error, instructions="Mind the context window.")


@pytest.mark.parametrize(
    ("kind", "answer", "wanted"),
    [
        ("responses", failed_response("server_error"), {"kind": "transient"}),
        ("responses", failed_response("rate_limit_exceeded"), {"kind": "transient"}),
        ("responses", failed_response("context_length_exceeded"), {"kind": "overflow"}),
        ("responses", failed_response("insufficient_quota"), {"kind": "failed"}),
        ("responses", failed_response("bio_policy"), {"kind": "rejected", "code": "bio_policy"}),
        (
            "responses",
            [event({"type": "error", "code": "server_error", "message": "x"})],
            {"kind": "transient"},
        ),
        ("responses", [event({"type": "error", "error": {"code": "invalid_prompt"}})], {"kind": "rejected"}),
        ("responses", refusal("Item with id 'rs_1' not found.", 404), {"kind": "rejected"}),
        (
            "ollama",
            (400, {}, {"error": "the input length exceeds the context length"}),
            {"kind": "overflow", "window": 16_384},
        ),
        ("ollama", apis.ollama(OK, prompt_tokens=16_384), {"kind": "overflow", "window": 16_384}),
        ("ollama", [apis.ollama(OK)[0], b'{"error": "unexpected EOF"}\n'], {"kind": "transient"}),
        ("ollama", (503, {}, {"error": "server busy, please try again."}), {"kind": "transient"}),
        (
            "ollama",
            (500, {}, {"error": "model requires more system memory (9 GiB)"}),
            {"code": "out_of_memory"},
        ),
        (
            "ollama",
            (500, {}, {"error": "failed to process inputs: image: unknown format"}),
            {"kind": "rejected"},
        ),
        (
            "gemini",
            refusal(
                "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
            ),
            {"kind": "overflow", "window": 1_048_576},
        ),
        (
            "gemini",
            refusal("Quota exceeded.", 429, details=[{"retryDelay": "7.5s"}]),
            {"kind": "transient", "retry_after_s": 7.5},
        ),
        ("gemini", [apis.gemini(OK)[0], event({"error": {"code": 503}})], {"kind": "transient"}),
        ("gemini", refusal("API key expired.", details=[{"reason": "API_KEY_INVALID"}]), {"kind": "failed"}),
        ("gemini", (400, {}, {"error": {"status": "FAILED_PRECONDITION"}}), {"kind": "failed"}),
    ],
)
async def test_errors_are_told_apart(api, kind, answer, wanted):
    api.steps = [answer]
    error = await failure(make(kind, api))
    assert {name: getattr(error, name) for name in wanted} == wanted and len(api.requests) == 1


@each_api
async def test_a_schema_is_sent_and_one_that_is_refused_is_not_sent_again(api, kind):
    backend, api.steps = make(kind, api), [OK, refusal("Bad schema."), OK]
    for _ in range(3):
        await complete(backend, output=SHAPE)
    await complete(backend, output=SHAPE | {"title": "Another"})
    assert ['"integer"' in json.dumps(body) for body in api.requests] == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("kind", "model"), [("responses", "m"), ("ollama", "m"), ("gemini", "gemini-2.5-flash")]
)
async def test_no_format_is_forced_where_it_would_bar_tools(api, kind, model):
    await complete(make(kind, api, model), output=SHAPE, tools=(ADD,))
    assert '"required"' not in json.dumps(api.requests[0])


@each_api
async def test_awkward_tools_are_made_to_fit(api, kind):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "label": {"const": "leaf"}}}
    choices = [{"properties": {"tree": {"$ref": "#/$defs/Node"}}}, {"properties": {"anything": True}}]
    odd = ToolSchema("1st", "", {"anyOf": choices, "$defs": {"Node": node}})
    more = [replace(ADD, name=f"t{number}") for number in range(200 if kind == "responses" else 1)]
    api.steps = [Answer(calls=(("_1st" if kind == "gemini" else "1st", {}),))]
    done = await complete(make(kind, api), tools=(odd, ToolSchema("bare", "", {}), *more))
    assert done.calls[0].name == "1st"
    if kind == "ollama":
        tree = api.requests[0]["tools"][0]["function"]["parameters"]["properties"]["tree"]
        assert tree["properties"] == {"next": {"type": "object"}, "label": {"enum": ["leaf"]}}


@pytest.mark.parametrize(
    ("kind", "model", "field", "wanted"),
    [
        ("responses", "m", "effort", ["none", "minimal", "low", "medium", "high", "xhigh", "max", None]),
        ("ollama", "m", "think", [False, "low", "low", "medium", "high", "high", "high", True]),
        (
            "gemini",
            "m",
            "thinkingLevel",
            ["MINIMAL", "MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH", "XHIGH", None],
        ),
        ("gemini", "gemini-2.5-pro", "thinkingBudget", [512, 512, 2048, 8192, 16_384, 24_576, 24_576, -1]),
    ],
)
async def test_each_thinking_level_has_its_form(api, kind, model, field, wanted):
    for level in (*get_args(Thinking), None):
        await complete(make(kind, api, model), thinking=level)
    places = [
        body.get("reasoning") or body.get("generationConfig", {}).get("thinkingConfig", body)
        for body in api.requests
    ]
    assert [place.get(field) for place in places] == [*wanted, None]


@pytest.mark.parametrize(
    ("kind", "level", "complaint", "gone", "instead"),
    [
        (
            "responses",
            "off",
            "Unsupported value: 'none'. Supported values are: 'low' and 'high'.",
            "none",
            "low",
        ),
        ("responses", "max", "Invalid reasoning effort.", "max", "xhigh"),
        (
            "responses",
            "low",
            "Unsupported parameter: 'reasoning.effort' is not supported.",
            "effort",
            "summary",
        ),
        ("responses", "low", "Model grok-4 does not support parameter reasoningEffort.", "effort", "summary"),
        ("responses", "low", "You must be verified to generate reasoning summaries.", "summary", "low"),
        ("responses", None, "Encrypted content is not supported with this model.", "include", "input"),
        ("responses", "low", "Unsupported parameter: 'temperature' is not supported.", "temperature", "low"),
        ("ollama", "low", 'think value "low" is not supported for this model', "low", "think"),
        ("ollama", "low", '"m" does not support thinking', "think", "messages"),
        ("gemini", "off", "Thinking level MINIMAL is not supported for this model.", "MINIMAL", "LOW"),
        ("gemini", None, "Thinking is not enabled for models/m", "thinkingConfig", "temperature"),
        (
            "gemini",
            None,
            "Developer instruction is not enabled for models/m",
            "systemInstruction",
            "Be brief.",
        ),
    ],
)
async def test_what_a_model_refuses_is_replaced_once_and_for_all(api, kind, level, complaint, gone, instead):
    backend, api.steps = make(kind, api, params={"temperature": 0.5}), [refusal(complaint), OK]
    for _ in range(2):
        await complete(backend, thinking=level)
    first, second, third = map(json.dumps, api.requests)
    assert f'"{gone}"' in first and f'"{gone}"' not in second and f'"{instead}"' in second and second == third


@pytest.mark.parametrize(
    ("kind", "place", "wanted"),
    [
        ("responses", None, {"top_p": 0.5, "max_output_tokens": 48}),
        ("ollama", "options", {"top_p": 0.5, "num_predict": 48}),
        ("gemini", "generationConfig", {"topP": 0.5, "maxOutputTokens": 48}),
    ],
)
async def test_params_for_chat_completions_keep_their_meaning(api, kind, place, wanted):
    await complete(make(kind, api, params={"top_p": 0.5, "max_tokens": 48}))
    assert wanted.items() <= api.requests[0].get(place, api.requests[0]).items()


@each_api
async def test_blocks_that_another_api_left_under_the_same_name_are_not_sent(api, kind):
    old = ({"0": {"extra_content": "stale"}, "message": {"reasoning_content": "stale"}},)
    called = Entry("assistant", calls=(ToolCall("c", "add"),), signed=old)
    await complete(make(kind, api), messages=[*HI.messages, called, Entry("tool", "2", call_id="c")])
    assert "stale" not in json.dumps(api.requests)
