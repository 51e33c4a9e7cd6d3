"""Calls to the stand-in of `apis.py` through the backend for each API."""

import pytest
from msgspec.structs import replace

from actors import (
    AgentSpec,
    AnthropicBackend,
    Entry,
    GeminiBackend,
    ModelError,
    OllamaBackend,
    OpenAIBackend,
    Request,
    ResponsesBackend,
    ToolSchema,
    open_host,
)
from tests.support.apis import (
    Answer,
    Heard,
)
from tests.support.rig import ask

HI = Request("Be brief.", [Entry("user", "hi")])
ADD = ToolSchema("add", "Adds.", {"type": "object", "properties": {"a": {"type": "integer"}}})
SHAPE = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CALLS = (("add", {"a": 1}), ("add", {"a": 2}))
OK = Answer("ok")
BACKENDS = {
    "chat": OpenAIBackend,
    "responses": ResponsesBackend,
    "anthropic": AnthropicBackend,
    "gemini": GeminiBackend,
    "ollama": OllamaBackend,
}


def make(kind, api, model="m", **options):
    url = api.url if kind in ("chat", "responses") else api.root
    return BACKENDS[kind](model, base_url=url, api_key="the-secret-key", takes_images=True, **options)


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
