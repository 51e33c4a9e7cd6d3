"""The backends against real Ollama and llama.cpp servers. `docs/testing.md` says how to start them."""

import json
import os

import pytest
from msgspec.structs import replace

from actors import (
    AgentSpec,
    Entry,
    Image,
    ModelError,
    OllamaBackend,
    Request,
    ResponsesBackend,
    ToolCall,
    ToolSchema,
    open_host,
)
from tests.support.apis import Heard
from tests.support.rig import ask

QUESTION = Request("", [Entry("user", "What is the capital of France?")])
TREE = ToolSchema(
    "plant",
    "Plants a tree.",
    {
        "anyOf": [{"properties": {"tree": {"$ref": "#/$defs/Tree"}}}, {"properties": {"anything": True}}],
        "$defs": {"Tree": {"type": "object", "properties": {"age": {"type": ["integer", "null"]}}}},
    },
)


def url_in(variable):
    return os.environ.get(variable) or pytest.skip(f"set {variable} to a running server")


def ollama(model="smol", **options):
    options = {"max_tokens": 16, "context_window": 1024, "params": {"temperature": 0}} | options
    return OllamaBackend(model, base_url=url_in("TRIOCLAW_TEST_OLLAMA_URL"), **options)


def responses_on_ollama(model="smol"):
    url = url_in("TRIOCLAW_TEST_OLLAMA_URL") + "/v1"
    return ResponsesBackend(model, base_url=url, max_tokens=16, params={"temperature": 0})


def responses_on_llama_cpp():
    return ResponsesBackend(
        base_url=url_in("TRIOCLAW_TEST_BASE_URL"), max_tokens=16, params={"temperature": 0}
    )


async def complete(backend, heard=None, **changes):
    try:
        return await backend.complete(replace(QUESTION, **changes), heard or Heard())
    finally:
        await backend.aclose()


@pytest.mark.parametrize("make", [ollama, responses_on_ollama, responses_on_llama_cpp])
async def test_a_model_that_cannot_think_answers_at_any_thinking_level(make, caplog):
    heard = Heard()
    done = await complete(make(), heard, thinking="high")
    assert "Paris" in done.text and done.text == heard.said and done.usage.input > 5
    assert "chat completions" not in caplog.text


@pytest.mark.parametrize("make", [ollama, lambda: ollama("smol-tools"), responses_on_llama_cpp])
async def test_tools_and_anothers_past_calls_are_accepted(make):
    past = [
        Entry("user", "Plant one."),
        Entry("assistant", "Planting.", calls=(ToolCall("call_1", "plant", '{"anything": 1}'),)),
        Entry("tool", "Planted.", call_id="call_1"),
    ]
    assert (await complete(make(), messages=past + QUESTION.messages, tools=(TREE,))).usage


@pytest.mark.parametrize("make", [ollama, responses_on_llama_cpp])
async def test_an_overflow_is_reported_with_the_window(make):
    # Each digit is a token, so this passes the backend's own estimate and the server must refuse it.
    with pytest.raises(ModelError) as caught:
        await complete(make(), messages=[Entry("user", "7" * 3000)])
    assert caught.value.kind == "overflow" and caught.value.window in (1024, 2048)


@pytest.mark.parametrize("make", [ollama, responses_on_ollama])
async def test_an_unknown_model_is_named_as_the_cause(make):
    with pytest.raises(ModelError) as caught:
        await complete(make("not-pulled"))
    assert "does not have this model" in caught.value.reason


@pytest.mark.parametrize("make", [ollama, responses_on_ollama, responses_on_llama_cpp])
async def test_a_reply_that_the_limit_cuts_is_known_as_cut(make):
    done = await complete(make(), messages=[Entry("user", "Write a long story about a fox.")])
    assert done.stop == "length"


async def test_ollama_tells_its_first_models_window_and_that_it_is_blind():
    backend = ollama(None, context_window=None)
    await complete(backend, messages=[Entry("user", "Look.", images=(Image("image/png", b"png"),))])
    assert (backend.context_window, backend.takes_images) == (8192, False)


async def test_ollama_holds_the_answer_to_a_schema():
    shape = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    assert json.loads((await complete(ollama(), output=shape)).text) == {"city": "Paris"}


async def test_a_conversation_that_outgrows_ollamas_window_goes_on_and_is_never_cut_in_silence(state):
    async with open_host(state, [AgentSpec("main", ollama(max_tokens=8))]) as host:
        for number in range(7):
            reply = await ask(host, f"The code of box {number} is {str(number) * 150}. Say hello.")
            assert reply.status == "answered", reply.error
        history = await host.session("chat").history(limit=100)
    # Whether so small a model finishes its summary is chance.
    assert any(entry.role == "summary" or "its oldest messages" in entry.text for entry in history.entries)
