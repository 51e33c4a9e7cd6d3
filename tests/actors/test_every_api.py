"""What holds over each of the five HTTP APIs. The stand-in checks each request against the official SDK."""

import json
import re
from contextlib import aclosing

import pytest

from actors import (
    AgentSpec,
    ClientTools,
    Entry,
    Image,
    Price,
    ToolResult,
    ToolSchema,
    events,
    open_host,
)
from tests.support import apis
from tests.support.api_calls import ADD, CALLS, HI, OK, complete, failure, make, refusal, run_turn
from tests.support.apis import Answer, ApiServer
from tests.support.model import event
from tests.support.provider_streams import add
from tests.support.rig import ask, say

each_api = pytest.mark.parametrize("kind", ["chat", "responses", "anthropic", "gemini", "ollama"])
PNG = Image("image/png", b"png")


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server


def hosting(state, backend, **spec):
    return open_host(state, [AgentSpec("main", backend, "Be brief.", [add], thinking="high", **spec)])


def as_cached(body):
    """A request's text with its history last and open. Where Anthropic's cache is marked is no part of its key."""
    field = next(name for name in ("messages", "input", "contents") if name in body)
    history = body.pop(field)
    return json.dumps([body, history]).replace(', "cache_control": {"type": "ephemeral"}', "")[:-2]


@each_api
async def test_each_request_begins_with_the_last_on_the_wire_also_after_a_restart(api, state, kind):
    api.steps = [Answer("Adding.", "A sum.", CALLS), Answer("Two.", "Done."), OK]
    for text, images in (("1+1?", (PNG,)), ("Thanks", ())):
        async with hosting(state, make(kind, api)) as host:
            await ask(host, text, images=images)
    first, second, third = map(as_cached, api.requests)
    assert second.startswith(first) and third.startswith(second)


@each_api
async def test_a_senders_tool_is_called_and_its_picture_goes_back_after_a_restart(api, state, kind):
    api.steps = [Answer("Looking.", "A map.", (("locate", {}), CALLS[0])), Answer("Lima.")]
    tools = ClientTools((ToolSchema("locate", "", {}),), required=True)
    async with hosting(state, make(kind, api)) as host:
        run = await say(host, "Where?", id="r", client_tools=tools)
        async with aclosing(run.events()) as source:
            async for called in source:
                if isinstance(called, events.Parked):
                    break
    async with hosting(state, make(kind, api)) as host:
        run = host.run("main", "r")
        await run.give_results(called.waits[0].id, [ToolResult("a map", (PNG,))], tools=ClientTools())
        assert (await run.result()).text == "Lima."
    assert len(api.requests) == 2 and all(part in json.dumps(api.requests[1]) for part in ("a map", "cG5n"))


@pytest.mark.parametrize(
    ("kind", "cost"),
    [("chat", 1006), ("responses", 1006), ("anthropic", 1600), ("gemini", 1006), ("ollama", 1600)],
)
async def test_each_call_of_a_tool_loop_is_priced(api, state, kind, cost):
    api.steps, backend = [Answer(calls=CALLS), OK], make(kind, api, name="mine/m")
    async with hosting(state, backend, prices={"mine/m": Price(10, 20, cached=0.1)}) as host:
        used = (await ask(host, "1+1?")).total_usage
    assert (used.input, used.output, used.cost) == (200, 60, pytest.approx(2 * cost / 1e6))


@each_api
async def test_a_call_with_no_counts_is_estimated_and_never_free(api, state, kind):
    counts = rb'(_tokens|_count|TokenCount)": \d+'
    api.steps = [[re.sub(counts, rb'\1": 0', chunk) for chunk in getattr(apis, kind)(OK)]]
    async with hosting(state, make(kind, api, name="mine/m"), prices={"mine/m": Price(10, 20)}) as host:
        await ask(host, "hi")
        spent = (await host.usage()).total
    assert spent.estimated == 1 and spent.cost > 0


@each_api
@pytest.mark.parametrize(
    "words",
    ["does not support tools", "thinking: Make an effort.", "temperature is not supported", "must alternate"],
)
async def test_a_refusal_is_not_believed_unless_doing_without_helps(api, kind, words):
    # Anthropic's SDK has no `temperature`, which only its older models take.
    backend, api.checks = make(kind, api, params={"temperature": 0.5}), False
    asked = {"messages": [*HI.messages, *HI.messages], "tools": (ADD,), "thinking": "low"}
    api.steps = [refusal(words)]
    assert (await failure(backend, **asked)).kind == "rejected"
    api.steps = [OK]
    await complete(backend, **asked)
    assert api.requests[-1] == api.requests[0]


@each_api
async def test_a_level_is_left_out_for_a_server_that_does_not_say_what_it_refuses(api, kind):
    api.steps = [lambda body: refusal("Bad request") if '"high"' in json.dumps(body).lower() else OK]
    backend = make(kind, api)
    assert [(await complete(backend, thinking="high")).text for _ in range(2)] == ["ok", "ok"]
    assert api.requests[2] == api.requests[0]


@pytest.mark.parametrize("kind", ["chat", "anthropic"])
@pytest.mark.parametrize(
    "words",
    [
        "Invalid `signature` in `thinking` block",
        "messages.1.content.0.thinking: each thinking block must contain thinking",
    ],
)
async def test_a_refused_thinking_block_is_not_blamed_on_the_level(api, kind, words):
    api.steps, api.checks = [refusal(words), OK], False
    signed = Entry("assistant", "So.", signed=({"type": "thinking", "thinking": "", "signature": "old"},))
    error = await failure(make(kind, api), messages=[*HI.messages, signed, *HI.messages], thinking="high")
    assert (error.kind, len(api.requests)) == ("rejected", 1)


GROQS = {"type": "invalid_request_error", "code": "tool_use_failed", "failed_generation": "context window"}


@pytest.mark.parametrize(
    ("kind", "broken"),
    [
        ("chat", refusal("Failed to call a function.", **GROQS)),
        ("chat", [apis.chat(OK)[0], event({"error": GROQS})]),
        (
            "ollama",
            (500, {}, {"error": "error parsing tool call: raw='{', err=unexpected end of JSON input"}),
        ),
        ("gemini", Answer(stop="MALFORMED_FUNCTION_CALL")),
    ],
)
async def test_a_call_that_the_api_could_not_read_is_asked_for_again_and_costs_no_history(
    api, state, kind, broken
):
    api.steps = [Answer(calls=CALLS), broken, broken, OK]
    assert (await run_turn(state, make(kind, api)))[0].text == "ok" and api.requests[3] == api.requests[1]
    api.steps = [broken]
    assert "broken tool call" in (await run_turn(state, make(kind, api)))[0].error and len(api.requests) == 7
