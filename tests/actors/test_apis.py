"""The backends for the Responses API, Ollama and Gemini. The stand-in checks each request against the official SDK."""

import json
from typing import get_args

import pytest
from msgspec.structs import replace

from actors import (
    AgentSpec,
    Entry,
    GeminiBackend,
    Image,
    ModelError,
    OllamaBackend,
    Request,
    ResponsesBackend,
    ToolCall,
    ToolSchema,
    Usage,
    open_host,
)
from actors.model.backend import Thinking
from tests.support import apis
from tests.support.api_rules import NO_SIGNATURE, seal
from tests.support.apis import (
    Answer,
    ApiServer,
    Heard,
    call_item,
    message_item,
    reasoning_item,
    response_events,
)
from tests.support.model import event
from tests.support.rig import ask

HI = Request("Be brief.", [Entry("user", "hi")])
ADD = ToolSchema("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
SHAPE = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CALLS = (("add", {"a": 1}), ("add", {"a": 2}))
OK = Answer("ok")
each_api = pytest.mark.parametrize("kind", ["responses", "ollama", "gemini"])


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server


def make(kind, api, model="m", **options):
    backend = {"responses": ResponsesBackend, "ollama": OllamaBackend, "gemini": GeminiBackend}[kind]
    url = api.url if kind == "responses" else api.root
    return backend(model, base_url=url, api_key="the-secret-key", takes_images=True, **options)


async def complete(backend, request=HI, heard=None, **changes):
    try:
        return await backend.complete(replace(request, **changes), heard or Heard())
    finally:
        await backend.aclose()


async def failure(backend, **changes):
    with pytest.raises(ModelError) as caught:
        await complete(backend, **changes)
    return caught.value


def refusal(message, status=400, **more):
    return status, {}, {"error": {"message": message, **more}}


def following(completion, **changes):
    """The request that goes on after `completion`."""
    reply = replace(
        Entry("assistant", completion.text, calls=completion.calls, signed=completion.signed), **changes
    )
    rest = [Entry("tool", "2", call_id=call.id) for call in reply.calls] or [Entry("user", "more")]
    return replace(HI, messages=[*HI.messages, reply, *rest])


async def run_turn(state, backend, **more):
    ran = []

    async def add(a: int):
        ran.append(a)
        return a + 1

    async with open_host(state, [AgentSpec("main", backend, "Be brief.", [add])]) as host:
        return await ask(host, "1+1?", **more), sorted(ran)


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
    assert (done.text, heard.said, heard.thought, done.usage) == ("é😀 two", "é😀 two", "hm hm", usage)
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


async def test_a_refusal_is_not_believed_unless_doing_without_helps(api):
    backend, api.steps = make("responses", api), [refusal("Make an effort.")]
    assert (await failure(backend, thinking="low")).kind == "rejected"
    api.steps = [OK]
    await complete(backend, thinking="low")
    assert api.requests[-1]["reasoning"] == {"effort": "low", "summary": "auto"}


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


async def test_responses_items_go_back_in_their_order_with_ids_and_phases(api):
    items = [reasoning_item("a"), message_item("One.", phase="commentary"), call_item(*CALLS[0])]
    items += [reasoning_item("b"), message_item("Two.", phase="commentary"), call_item(*CALLS[1])]
    backend, heard, api.steps = make("responses", api), Heard(), [response_events(items), OK]
    done = await complete(backend, heard=heard)
    assert done.text == heard.said == "One.\n\nTwo."
    await complete(backend, following(done))
    assert api.requests[0]["include"] == ["reasoning.encrypted_content"]
    replayed = api.requests[1]["input"][2:8]
    assert [sent | {"status": ""} for sent in replayed] == [item | {"status": ""} for item in items]


@pytest.mark.parametrize("changes", [{"text": ""}, {"calls": ()}, {"text": "[redacted]"}])
async def test_an_answer_that_a_hook_changed_goes_back_as_it_was_stored(api, changes):
    backend, api.steps = make("responses", api), [Answer("The PIN.", "hm", CALLS), OK]
    await complete(backend, following(await complete(backend), **changes))
    assert ("The PIN." in json.dumps(api.requests[1])) == ("text" not in changes)


async def test_reasoning_that_is_unsealed_or_leads_nowhere_is_not_sent_back(api):
    unsealed = [reasoning_item("a") | {"encrypted_content": None}, message_item("One.")]
    for items in (unsealed, [message_item("One."), reasoning_item("a")]):
        api.steps = [response_events(items)]
        assert (await complete(make("responses", api))).signed == ()


async def test_a_refusal_is_shown_and_its_calls_are_not_run(api):
    refused = message_item("", content=[{"type": "refusal", "refusal": "I will not."}])
    api.steps = [response_events([refused]), response_events([refused, call_item(*CALLS[0])])]
    assert (await complete(make("responses", api))).text == "I will not."
    assert (await complete(make("responses", api))).stop == "content_filter"


async def test_a_completed_response_that_used_every_token_counts_as_cut(api):
    api.steps = [Answer(calls=CALLS)]
    stops = [(await complete(make("responses", api, max_tokens=most))).stop for most in (30, 31)]
    assert stops == ["length", "stop"]


async def test_a_response_that_is_not_streamed_is_read_with_what_xai_billed(api):
    usage = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 50, "cost_in_usd_ticks": 25_000_000}
    whole = {"object": "response", "status": "completed", "output": [message_item("Hi.")], "usage": usage}
    api.steps, heard = [(200, {}, whole)], Heard()
    done = await complete(make("responses", api), heard=heard)
    assert (done.text, heard.said, done.usage) == ("Hi.", "Hi.", Usage(9, 41, cost=0.0025))


@pytest.mark.parametrize(("kind", "path"), [("responses", "/v1/responses"), ("ollama", "/api/chat")])
@pytest.mark.parametrize(
    "answer",
    [
        (404, {}, {"detail": "Not Found"}),
        (405, {}, "Method Not Allowed"),
        refusal("not implemented", 500),
        refusal("The model m does not support the Responses API."),
        refusal("Missing scopes: api.responses.write", 401),
        (200, {}, {"error": "Unexpected endpoint or method."}),
        apis.chat(OK),
    ],
)
async def test_a_server_without_the_api_is_asked_for_chat_completions_from_then_on(api, kind, path, answer):
    backend, api.missing = make(kind, api), {path: answer, "/api/show": (404, {}, "")}
    assert [(await complete(backend)).text for _ in range(2)] == ["ok", "ok"]
    assert api.paths[-3:] == [path, "/v1/chat/completions", "/v1/chat/completions"]
    assert api.heads[-1][1]["authorization"] == "Bearer the-secret-key" and backend.context_window == 128_000


@pytest.mark.parametrize("kind", ["responses", "ollama"])
async def test_an_unknown_model_or_a_passing_404_is_no_sign_that_the_api_is_missing(api, kind):
    backend, away = make(kind, api), (404, {}, "Not Found")
    api.steps = [refusal("The model `m` does not exist.", 404), away, away, OK, away, OK]
    for _ in range(2):
        assert "does not have this model" in (await failure(backend)).reason
    await complete(backend)
    await failure(backend)
    await complete(backend)
    assert ["messages" in body and "options" not in body for body in api.requests] == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("shown", "options", "window"),
    [
        ({}, {}, 16_384),
        ({"model_info": {"bert.context_length": 2048}}, {}, 2048),
        ({"parameters": 'stop "x"\nnum_ctx     65536'}, {}, 65_536),
        ({"remote_host": "https://ollama.example"}, {}, 131_072),
        ({"parameters": "num_ctx 4096"}, {"context_window": 50_000}, 50_000),
        ({}, {"context_window": 10**6}, 131_072),
        ({}, {"context_window": 50_000, "params": {"options": {"num_ctx": 9000}}}, 9000),
    ],
)
async def test_ollamas_window_is_set_and_known(api, shown, options, window):
    backend, api.shown = make("ollama", api, **options), api.shown | shown
    for _ in range(2):
        await complete(backend)
    body = api.requests[1]
    assert (backend.context_window, body["options"]["num_ctx"]) == (window, window)
    assert (body["truncate"], body["shift"], api.paths.count("/api/show")) == (False, False, 1)


async def test_a_model_that_ollama_stops_for_repeating_itself_is_no_outage(api):
    api.steps = [apis.ollama(Answer("00"))[:1] * 32]
    done = await complete(make("ollama", api))
    assert (done.text, done.stop) == ("0" * 32, "length")


async def test_ollama_is_never_sent_a_prompt_that_an_older_server_would_cut(api):
    error = await failure(make("ollama", api, context_window=1000), system="word " * 1000)
    assert (error.kind, error.window, api.requests) == ("overflow", 1000, [])


async def test_a_reply_that_runs_into_ollamas_window_asks_for_compaction_if_that_makes_room(api):
    backend = make("ollama", api, context_window=1000)
    api.steps = [apis.ollama(Answer("Once upon", stop="length"), prompt_tokens=970)]
    assert (await complete(backend)).stop == "length"
    history = [Entry("user", "word " * 500), Entry("assistant", "ok"), *HI.messages]
    assert (await failure(backend, messages=history)).kind == "overflow"


@pytest.mark.parametrize("listed", [["completion"], None])
async def test_an_ollama_model_without_tools_is_told_of_past_calls_as_text(api, listed):
    api.shown["capabilities"] = listed
    api.steps = [OK] if listed else [(400, {}, {"error": "m does not support tools"}), OK]
    messages = [
        Entry("user", "see", images=(Image("image/gif", b"gif"),)),
        Entry("assistant", calls=(ToolCall("c", "add"),)),
        Entry("tool", "the sum", call_id="c"),
    ]
    await complete(make("ollama", api), messages=messages, tools=(ADD,))
    _, asked, called, result = api.requests[-1]["messages"]
    assert "tools" not in api.requests[-1] and "cannot see" in asked["content"] and "add" in called["content"]
    assert result == {"role": "user", "content": "[The tool add returned]\nthe sum"}


async def test_gemini_gets_its_signatures_in_place_and_a_stand_in_for_anothers_calls(api):
    backend, api.steps = make("gemini", api), [Answer("Adding.", calls=CALLS), OK]
    done = await complete(backend)
    for request in (following(done), following(done, signed=())):
        await complete(backend, request, messages=[*request.messages, Entry("user", "And hurry.")])
    await complete(backend, following(await complete(backend)))
    signatures = [
        [part.get("thoughtSignature") for part in api.requests[number]["contents"][1]["parts"]]
        for number in (1, 2, 4)
    ]
    assert signatures == [[None, seal("gemini"), None], [None, NO_SIGNATURE, None], [seal("gemini")]]
    assert api.requests[1]["contents"][2]["parts"][1]["functionResponse"]["id"] == done.calls[1].id


async def test_gemini_is_asked_once_more_after_a_broken_call(api):
    api.steps = [Answer(stop="MALFORMED_FUNCTION_CALL"), OK]
    assert (await complete(make("gemini", api))).text == "ok"


async def test_a_prompt_that_gemini_blocks_gets_a_reason(api, state):
    api.steps = [[event({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})]]
    reply, _ = await run_turn(state, make("gemini", api))
    assert "content filter" in reply.error
