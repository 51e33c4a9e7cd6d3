"""Calls to the stand-in of `apis.py` through the backends for the Responses API, Ollama and Gemini."""

import pytest
from msgspec.structs import replace

from actors import (
    AgentSpec,
    Entry,
    GeminiBackend,
    ModelError,
    OllamaBackend,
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
