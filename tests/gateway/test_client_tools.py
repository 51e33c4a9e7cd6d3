"""A client's own tools on both OpenAI APIs, through the official client with its strict validation."""

import base64
import json
from contextlib import asynccontextmanager

import openai
import pytest
import trio

from actors import Completion, Image, ModelError, Usage
from tests.support import model as wire
from tests.support.openai_client import CITY, ENDPOINTS, WEATHER, Chat, Items, Linked, client_for
from tests.support.process import until
from tests.support.rig import call, echo, text_in, without_envelopes
from tests.support.served import serve

ENABLED = {"gateway": {"http": ENDPOINTS}}
LIMA, OSLO = call("weather", '{"city":"Lima"}', "a"), call("weather", '{"city":"Oslo"}', "b")


@asynccontextmanager
async def serving(state, *steps, config=None):
    async with serve(state, ENABLED | (config or {}), *steps) as served, client_for(served.port) as client:
        yield served, client


def picture(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def results(request):
    return [message.text for message in request.messages if message.role == "tool"]


EACH_API = pytest.mark.parametrize("api", [Chat, Items, Linked])


@EACH_API
@pytest.mark.parametrize(
    ("stream", "options"),
    [
        (False, {}),
        (True, {}),
        (False, {"user": "ann"}),
        (True, {"extra_headers": {"x-openclaw-session-key": "k"}}),
    ],
)
async def test_the_tool_loop_is_one_turn_and_each_request_can_be_repeated(state, api, stream, options):
    steps = [
        Completion("Let me see.", (call("session_status"),)),
        Completion("Asking.", (LIMA, call("session_status", id="s"), OSLO)),
        call("weather", '{"city":"Rome"}'),
        "All mild.",
    ]
    first = {"extra_headers": {"idempotency-key": "1", **options.get("extra_headers", {})}}
    async with serving(state, *steps) as (served, client):
        talk = api(client, stream, **options).say("Weather?")
        asked = first | {"input" if api is not Chat else "messages": list(talk.history)}
        text, calls = one = await talk.ask(**first)
        assert text == "Let me see.\n\nAsking." and [c[2] for c in calls] == [LIMA.arguments, OSLO.arguments]
        assert await talk.ask(**first) == one and all(len(c[0]) <= 40 for c in calls)
        text, more = two = await talk.keep().give(calls[::-1], "cold", "").ask()
        assert (text, len(more)) == ("", 1) and await talk.ask() == two
        assert await talk.keep().give(more, "warm").ask() == ("All mild.", []) == await talk.ask()
        talk.options.pop("previous_response_id", None)
        assert await talk.ask(**asked) == one
        assert len((await served.host.sessions()).rows) == 1 and not await served.host.waits()
    last = served.backend.requests[-1]
    assert len(served.backend.requests) == 4 and last.tools[-1].parameters == CITY
    assert [results(last)[n] for n in (1, 3, 4)] == ["", "cold", "warm"]


@pytest.mark.parametrize("api", [Chat, Items])
async def test_a_clients_tool_takes_the_place_of_the_agents_of_that_name(state, api):
    write = call("write", '{"path": "a.txt", "content": "x"}')
    async with serving(state, write, write, echo) as (served, client):
        talk = api(client, functions=[{"name": "write", "parameters": CITY}]).say("Save it")
        _, calls = await talk.ask()
        text, _ = await talk.keep().give(calls, "saved").ask(tool_choice="none")
        await api(client).say("hi").ask()
    assert calls[0][1] == "write" and "no tool called write" in text and not list(state.rglob("a.txt"))
    offered = [
        [t.parameters == CITY for t in one.tools if t.name == "write"] for one in served.backend.requests
    ]
    assert offered == [[True], [], [], [False]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [Chat, Items])
async def test_usage_is_that_of_all_the_model_calls_of_a_request(state, api, stream):
    own = call("session_status")
    answers = [("", (own,)), ("", (LIMA,)), ("", (own,)), ("Mild.", ()), ("", (own,)), ("Hi.", ())]
    steps = [Completion(*answer, Usage(10**number)) for number, answer in enumerate(answers)]
    async with serving(state, *steps) as (_, client):
        talk, plain = api(client, stream).say("Weather?"), api(client, stream, functions=()).say("hi")
        _, calls = await talk.ask()
        assert talk.last.usage.total_tokens == 11
        await talk.keep().give(calls, "mild").ask()
        await plain.ask()
    assert (talk.last.usage.total_tokens, plain.last.usage.total_tokens) == (1100, 110_000)


async def test_a_requests_effort_is_its_thinking_level(state):
    async with serving(state, "ok") as (served, client):
        for effort in ("none", "xhigh", "unheard of", 7):
            await Chat(client).say("hi").ask(reasoning_effort=effort)
        await Items(client).say("hi").ask(reasoning={"effort": "low"})
    assert [one.thinking for one in served.backend.requests] == ["off", "xhigh", None, None, "low"]


@EACH_API
async def test_a_retry_with_no_key_is_the_same_turn_and_a_new_message_ends_it(state, api):
    async with serving(state, LIMA, echo) as (served, client):
        talk = api(client, user="ann").say("Weather?")
        first = await talk.ask()
        assert await talk.ask() == first and len(served.backend.requests) == 1
        assert await talk.keep().say("Never mind.").ask() == ("re: Never mind.", [])
        assert not await served.host.waits()


@EACH_API
async def test_results_that_come_too_late_go_on_once_as_a_message(state, api):
    async with serving(state, LIMA, echo) as (served, client):
        talk = api(client).say("Weather?")
        _, calls = await talk.ask()
        ((agent, wait),) = await served.host.waits(kind="client")
        await served.host.session(wait.key, agent).stop()
        talk.keep().give(calls, "mild")
        if api is Linked:
            talk.history = talk.history[-1:]
        text, _ = await talk.ask()
        assert "mild" in text and (await talk.ask())[0] == text
    assert len(served.backend.requests) == 2 and "Weather?" in text_in(served.backend.requests[-1])


async def test_a_stream_that_reads_the_store_again_in_each_silence_repeats_nothing(state, monkeypatch):
    monkeypatch.setattr("gateway.http.legs.LOOK_AGAIN_S", 0.05)
    steps = [Completion("One two.", (call("session_status"),)), Completion("Three.", (LIMA,)), "Four five."]
    async with serving(state, *steps) as (served, client):
        served.backend.pace_s = 0.12
        talk = Chat(client, True).say("Weather?")
        text, calls = await talk.ask()
        assert text == "One two.\n\nThree."
        assert await talk.keep().give(calls, "mild").ask() == ("Four five.", [])


async def test_another_token_or_user_cannot_reach_the_turn(state):
    async with serving(state, LIMA, echo) as (served, client):
        talk = Chat(client, user="ann").say("secret")
        _, calls = await talk.ask()
        given = [talk.last.choices[0].message, talk.result(calls[0][0], "forged")]
        key = await served.gateway.tokens.create("other", ("operator.admin",), 0)
        async with client_for(served.port, key) as other:
            for stranger in (Chat(other), Chat(client, user="bob"), Chat(client)):
                await stranger.ask(messages=given)
                assert "secret" not in text_in(served.backend.requests[-1])
            with pytest.raises(openai.BadRequestError, match="names no call"):
                await Chat(other, user="ann").ask(messages=given[1:])
            earlier = await client.responses.create(model="openclaw", input="hi")
            with pytest.raises(openai.BadRequestError) as caught:
                await other.responses.create(model="openclaw", input="hi", previous_response_id=earlier.id)
            assert caught.value.code == "previous_response_not_found"
        assert (await talk.keep().give(calls, "mild").ask())[0] == "re: mild"


async def test_results_never_approve_and_an_approver_gives_no_results(state):
    write = call("write", '{"path": "a.txt", "content": "x"}')
    config = {"tools": {"requireApproval": ["write"]}}
    async with (
        serving(state, [write, LIMA], "Done.", config=config) as (served, client),
        served.connect() as admin,
    ):
        talk = Chat(client).say("Go")
        _, calls = await talk.ask()
        ((_, own),), ((_, approval),) = [
            await served.host.waits(kind=kind) for kind in ("client", "approval")
        ]
        with pytest.raises(Exception, match="Only that client"):
            await admin.call("waits.resolve", id=own.id, runId=own.run_id, value="forged")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(talk.keep().give(calls, "true").ask)
            await until(lambda: only_open(served, approval))
            await admin.call("waits.resolve", id=approval.id, value=False)
    assert results(served.backend.requests[-1]) == ["The call was denied, and was not run.", "true"]


async def only_open(served, wait):
    return [one for _, one in await served.host.waits()] == [wait]


@pytest.mark.parametrize("api", [Chat, Items])
async def test_bad_tools_and_results_are_refused_and_the_turn_still_waits(state, api):
    async with serving(state, [LIMA, OSLO], echo) as (served, client):
        for functions, more, cause in [
            ([{"name": "a b"}], {}, "name must be"),
            ([WEATHER, WEATHER], {}, "one name"),
            ([{"name": f"f{n}"} for n in range(129)], {}, "at most 128"),
            ([], {"tools": [{"type": "web_search"}]}, "not supported"),
            ([WEATHER], {"tool_choice": {"type": "function", "name": "other"}}, "not in `tools`"),
        ]:
            with pytest.raises(openai.BadRequestError, match=cause):
                await api(client, functions=functions).say("hi").ask(**more)
        talk = api(client).say("Weather?")
        _, calls = await talk.ask()
        kept = list(talk.keep().history)
        for some in (calls[:1], calls[1:]):
            with pytest.raises(openai.BadRequestError, match="one for each call"):
                await talk.give(some, "x").ask()
            talk.history = list(kept)
        assert (await talk.give(calls, "1", "2").ask())[0] == "re: 2"
        talk.history = kept
        with pytest.raises(openai.ConflictError):
            await talk.give(calls, "1", "other").ask()
    assert len(served.backend.requests) == 2


@pytest.mark.parametrize("api", [Chat, Items])
async def test_tool_choice_holds_for_each_request_of_a_turn(state, api):
    named = api(None).declared({"name": "weather"})
    async with serving(state, "I would rather not.", [LIMA, OSLO], "Mild.") as (served, client):
        talk = api(client, True, [WEATHER, {"name": "clock"}]).say("Weather?")
        text, calls = await talk.ask(tool_choice=named, parallel_tool_calls=False)
        assert (text, len(calls)) == ("", 1)
        assert await talk.keep().give(calls, "mild").ask(tool_choice="none") == ("Mild.", [])
        offered = [
            {tool.name for tool in one.tools} & {"weather", "clock"} for one in served.backend.requests
        ]
        assert offered == [{"weather"}, {"weather"}, set()]
        with pytest.raises(openai.InternalServerError, match="required call"):
            await api(client).say("Weather?").ask(tool_choice="required")


async def test_a_new_session_gets_the_earlier_images_calls_and_results(state):
    def shown(text, url):
        parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
        return {"role": "user", "content": parts}

    function = {"name": "weather", "arguments": LIMA.arguments}
    history = [
        shown("first", picture(b"one")),
        shown("linked", "https://example.invalid/a.png"),
        {"role": "assistant", "tool_calls": [{"id": "x", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "x", "content": "19 degrees"},
        {"role": "assistant", "content": "Mild."},
        shown("second", picture(b"two")),
    ]
    later = [*history, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "third"}]
    async with serving(state, "ok") as (served, client):
        for messages, more in ((history, {}), (history, {"user": "a"}), (later, {"user": "a"})):
            for _ in range(2):
                key = {"idempotency-key": f"{len(messages)} {more}"}
                await Chat(client).ask(messages=messages, extra_headers=key, **more)
            request = served.backend.requests[-1]
            assert [image.data for one in request.messages for image in one.images] == [b"one", b"two"]
            assert text_in(request).count("19 degrees") == 1 and "Lima" in text_in(request)
        await Chat(client).ask(messages=history[:4])
        assert "19 degrees" in text_in(served.backend.requests[-1]) and len(served.backend.requests) == 4


async def test_responses_take_instructions_and_images_also_in_a_result(state):
    def image(data):
        return {"type": "input_image", "image_url": picture(data), "detail": "auto"}

    async with serving(state, LIMA, "ok") as (served, client):
        talk = Linked(client, instructions="Be brief.").say(
            [{"type": "input_text", "text": "See"}, image(b"1")]
        )
        _, calls = await talk.ask()
        await talk.keep().give(calls, [{"type": "input_text", "text": "a map"}, image(b"2")]).ask()
        await talk.keep().say("Thanks").ask()
        with pytest.raises(openai.BadRequestError, match="input_file"):
            await Items(client).say([{"type": "input_file", "file_id": "f"}]).ask()
    last = served.backend.requests[-1]
    assert text_in(last).count("Be brief.") == 1 and results(last) == ["a map"]
    assert [one.images for one in last.messages if one.images] == [
        (Image("image/png", n),) for n in (b"1", b"2")
    ]


async def test_going_on_from_an_older_response_forks_the_conversation(state):
    async with serving(state, "ok") as (served, client):
        root = await client.responses.create(model="openclaw", input="root")
        for text in ("left", "left", "right", "right"):
            await client.responses.create(
                model="openclaw",
                input=text,
                previous_response_id=root.id,
                extra_headers={"idempotency-key": text},
            )
    said = [
        [one.text for one in without_envelopes(request) if one.role == "user"]
        for request in served.backend.requests
    ]
    assert said == [["root"], ["root", "left"], ["root", "right"]]


async def test_a_responses_stream_has_the_events_of_the_real_one_in_order(state):
    message = ["output_item.added", "content_part.added", "output_text.delta", "output_text.done"]
    message += ["content_part.done", "output_item.done"]
    function = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done"]
    steps = {
        "completed": (Completion("Hm.", (LIMA,), Usage(7, 3, 2)), [*message, *function, "output_item.done"]),
        "incomplete": (Completion("Half", stop="length"), message),
        "failed": (ModelError("No credit."), []),
    }
    async with serving(state, *(step for step, _ in steps.values())) as (_, client):
        for status, (_, middle) in steps.items():
            stream = await client.responses.create(input="hi", stream=True, **Items(client).options)
            got = [event async for event in stream]
            assert [event.sequence_number for event in got] == list(range(len(got)))
            kinds = [event.type.removeprefix("response.") for event in got]
            kinds = [kind for kind, after in zip(kinds, [*kinds[1:], ""], strict=True) if kind != after]
            assert kinds == ["created", "in_progress", *middle, status] and got[-1].response.status == status
            if status == "completed":
                usage = got[-1].response.usage
                assert (usage.total_tokens, usage.input_tokens_details.cached_tokens) == (10, 2)
        assert got[-1].response.error.message == "No credit."


async def test_each_endpoint_has_its_own_switch(state):
    config = {"gateway": {"http": {"endpoints": {"responses": {"enabled": True}}}}}
    async with serving(state, config=config) as (_, client):
        assert (await client.models.retrieve("openclaw")).id == "openclaw"
        with pytest.raises(openai.NotFoundError):
            await Chat(client).say("hi").ask()


async def test_the_turn_survives_a_kill_between_the_two_requests(process, model):
    function = {"name": "weather", "arguments": json.dumps({"city": "Lima"})}
    calling = [wire.delta("tool_calls", tool_calls=[{"index": 0, "id": "a", "function": function}])]
    model.steps = [calling, calling, wire.echo]
    process.config["gateway"]["http"] = ENDPOINTS
    await process.start()
    async with client_for(process.url.rpartition(":")[2]) as client:
        talks = [Chat(client, True).say("Weather?"), Linked(client).say("Weather?")]
        calls = [(await talk.ask())[1] for talk in talks]
        process.kill()
        await process.start()
        client.base_url = f"http{process.url[2:]}/v1"
        for talk, own in zip(talks, calls, strict=True):
            assert await talk.keep().give(own, "mild").ask() == ("re: mild", [])
    assert len(model.requests) == 4 and model.requests[-1]["messages"][-1]["tool_call_id"] == "a"
