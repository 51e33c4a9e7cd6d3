"""What is particular to the Responses API, to Ollama or to Gemini."""

import json

import pytest
from msgspec.structs import astuple

from actors import (
    Entry,
    Image,
    ToolCall,
)
from tests.support import apis
from tests.support.api_calls import (
    ADD,
    CALLS,
    HI,
    OK,
    complete,
    failure,
    following,
    make,
    refusal,
    run_turn,
)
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


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server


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


async def test_user_messages_are_joined_for_a_template_that_wants_roles_to_alternate(api):
    api.steps = [refusal("Conversation roles must alternate user/assistant/user/assistant/..."), OK]
    await complete(make("responses", api), messages=[Entry("user", "[Context]"), *HI.messages])
    assert [item["content"] for item in api.requests[-1]["input"]] == ["Be brief.", "[Context]\n\nhi"]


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
    assert (done.text, heard.said, astuple(done.usage)) == ("Hi.", "Hi.", (9, 41, 0, 0, 0, 0.0025))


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


async def test_a_prompt_that_gemini_blocks_gets_a_reason(api, state):
    api.steps = [[event({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})]]
    reply, _ = await run_turn(state, make("gemini", api))
    assert "content filter" in reply.error
