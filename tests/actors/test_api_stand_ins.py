"""The stand-ins agree with the official SDKs, so the tests that rely on them prove more than our own reading."""

import json

import pytest
from pydantic import TypeAdapter

from tests.support import api_rules, apis
from tests.support.apis import Answer, ApiServer

ANSWER = Answer("Let me add.", "A sum.", (("add", {"a": 1}), ("add", {"a": 2})))
HI = [{"role": "user", "content": "hi"}]


@pytest.fixture
def api():
    with ApiServer() as server:
        server.steps, server.checks = [ANSWER], False
        yield server


def check_events(chunks, kind):
    """The SDKs' clients accept anything, so each event is checked against its type as well."""
    adapter = TypeAdapter(kind)
    for chunk in chunks:
        if (data := chunk.split(b"data: ", 1)[-1].strip()) != b"[DONE]":
            adapter.validate_json(data, extra="forbid")


def test_openai_reads_the_responses_stream(api):
    import openai

    client = openai.OpenAI(base_url=api.url, api_key="key")
    with client, client.responses.stream(model="m", input="hi") as stream:
        response = stream.get_final_response()
    assert [item.type for item in response.output] == [
        "reasoning",
        "message",
        "function_call",
        "function_call",
    ]
    assert response.output_text == ANSWER.text
    for answer in (ANSWER, Answer("cut", stop="length")):
        check_events(apis.responses(answer), openai.types.responses.ResponseStreamEvent)


def test_openai_reads_the_chat_stream(api):
    import openai

    client = openai.OpenAI(base_url=api.url, api_key="key")
    with client, client.chat.completions.stream(model="m", messages=HI) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, len(message.tool_calls)) == (ANSWER.text, 2)
    check_events(apis.chat(ANSWER), openai.types.chat.ChatCompletionChunk)


def test_anthropic_reads_its_stream(api):
    import anthropic

    client = anthropic.Anthropic(base_url=api.root, api_key="key")
    with client, client.messages.stream(model="m", messages=HI, max_tokens=9) as stream:
        thinking, text, _, call = stream.get_final_message().content
    assert (thinking.thinking, text.text, call.input) == (ANSWER.reasoning, ANSWER.text, {"a": 2})
    check_events(apis.anthropic(ANSWER), anthropic.types.RawMessageStreamEvent)


def test_ollama_reads_its_stream(api):
    import ollama

    client = ollama.Client(api.root)
    messages = [chunk.message for chunk in client.chat("m", HI, stream=True)]
    assert "".join(message.thinking or "" for message in messages) == ANSWER.reasoning
    assert messages[-2].tool_calls[0].function.arguments == {"a": 2}
    assert client.show("m").modelinfo["llama.context_length"] == 131_072
    check_events(apis.ollama(ANSWER), ollama.ChatResponse)


def test_google_reads_the_gemini_stream_from_the_same_path(api):
    from google import genai

    with genai.Client(
        vertexai=False, api_key="key", http_options={"base_url": api.root, "api_version": "v1beta"}
    ) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="hi"))
    assert chunks[-2].candidates[0].content.parts[0].thought_signature == b"sealed by gemini"
    assert (chunks[-1].function_calls[0].args, chunks[-1].usage_metadata.thoughts_token_count) == (
        {"a": 2},
        20,
    )
    assert api.paths == ["/v1beta/models/m:streamGenerateContent?alt=sse"]
    assert api.heads[0][1]["x-goog-api-key"] == "key"
    check_events(apis.gemini(ANSWER), genai.types.GenerateContentResponse)


@pytest.mark.parametrize(
    ("check", "body"),
    [
        (api_rules.check_responses, {"store": False, "stream": True, "input": [HI[0] | {"type": "message"}]}),
        (api_rules.check_chat, {"model": "m", "stream": True, "messages": HI}),
        (api_rules.check_ollama, {"model": "m", "options": {}, "messages": HI}),
        (api_rules.check_gemini, {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]}),
        (
            api_rules.check_anthropic,
            {"model": "m", "stream": True, "max_tokens": 9}
            | {"messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]},
        ),
    ],
)
def test_a_request_with_an_unknown_field_deep_inside_is_found_out(check, body):
    check(body)
    with pytest.raises((AssertionError, ValueError), match="odd"):
        check(json.loads(json.dumps(body).replace('"hi"', '"hi", "odd": 1')))
