"""The OpenAI-compatible endpoint, through the official client, and the metrics."""

import openai
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from actors import Completion, ModelError
from gateway.protocol.frames import RpcError
from tests.support.process import TOKEN, until
from tests.support.rig import call, echo
from tests.support.served import serve, turn

ENABLED = {
    "gateway": {"http": {"endpoints": {"chatCompletions": {"enabled": True}}}},
    "agents": {"entries": {"main": {"default": True}, "ops": {}}},
}


async def using_openai(served, work, key=TOKEN):
    def run():
        with openai.OpenAI(base_url=f"http://127.0.0.1:{served.port}/v1", api_key=key) as client:
            return work(client)

    return await trio.to_thread.run_sync(run)


def completing(*texts, **options):
    roles = ["user", "assistant"] * len(texts)
    messages = [
        *options.pop("before", []),
        *({"role": r, "content": t} for r, t in zip(roles, texts, strict=False)),
    ]
    return lambda client: client.chat.completions.create(
        **{"model": "openclaw", "messages": messages} | options
    )


async def test_the_official_client_lists_completes_and_streams(state):
    async with serve(state, ENABLED, "one two", call("session_status"), "three four") as served:
        listed = await using_openai(served, lambda client: [one.id for one in client.models.list()])
        assert "openclaw/ops" in listed
        assert (
            await using_openai(served, lambda client: client.models.retrieve("openclaw/ops"))
        ).id == "openclaw/ops"
        whole = await using_openai(served, completing("hi"))
        assert whole.choices[0].message.content == "one two" and whole.usage.total_tokens > 0
        streaming = completing("hi", stream=True, stream_options={"include_usage": True})
        *chunks, last = await using_openai(served, lambda client: list(streaming(client)))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "three four"
        assert chunks[-1].choices[0].finish_reason == "stop" and last.usage.prompt_tokens > 0


async def test_the_session_is_new_or_the_users_or_the_headers(state):
    async with serve(state, ENABLED) as served:
        for options in (
            {},
            {},
            {"user": "Alice"},
            {"user": "alice"},
            {"user": "direct:x"},
            {"model": "openclaw/ops", "user": "a"},
            {"user": "Alice", "extra_headers": {"x-openclaw-session-key": "demo"}},
        ):
            await using_openai(served, completing("hi", **options))
        keys = sorted(row.key for _, row in (await served.host.sessions()).rows)
    assert [key for key in keys if ":openai:" not in key] == [
        "agent:main:demo",
        "agent:main:openai-user:%41lice",
        "agent:main:openai-user:alice",
        "agent:main:openai-user:direct%3ax",
        "agent:ops:openai-user:a",
    ]
    assert len(keys) == 7


async def test_the_model_hears_each_message_and_the_instructions_once(state):
    options = {"before": [{"role": "system", "content": "Be brief."}], "user": "ann"}
    async with serve(state, ENABLED, "ok") as served:
        for _ in range(2):
            await using_openai(
                served,
                completing(
                    "first", "earlier reply", "second", extra_headers={"Idempotency-Key": "k"}, **options
                ),
            )
        await using_openai(served, completing("first", "earlier reply", "second", "ok", "third", **options))
    told = "\n".join(message.text for message in served.backend.requests[-1].messages)
    assert [told.count(text) for text in ("Be brief.", "first", "earlier reply", "second", "third")] == [
        1
    ] * 5
    assert len(served.backend.requests) == 2


async def test_a_repeat_is_the_first_run_whatever_became_of_its_session(state):
    def asking(key, *texts):
        before = [{"role": "system", "content": "Be brief."}]
        return completing(*texts, before=before, user="ann", extra_headers={"Idempotency-Key": key})

    requests = [
        asking("1", "first", "earlier", "second"),
        asking("2", "first", "earlier", "second", "ok", "third"),
    ]
    async with serve(state, ENABLED, "ok") as served:
        session = served.host.session("openai-user:ann")
        for change in (session.create, session.create, session.reset, session.delete):
            await change()
            assert [(await using_openai(served, one)).id for one in requests] == ["1", "2"]
        with pytest.raises(openai.ConflictError):
            await using_openai(served, asking("1", "another"))
    assert len(served.backend.requests) == 2


@pytest.mark.parametrize(
    ("request_made", "key", "status"),
    [
        (completing("hi"), "wrong", 401),
        (completing("hi", model="gpt-5"), TOKEN, 400),
        (completing("hi", model="openclaw/nobody"), TOKEN, 404),
        (completing("hi", extra_headers={"x-openclaw-session-key": "cron:x"}), TOKEN, 400),
        (completing("hi", "the assistant's"), TOKEN, 400),
        (
            completing([{"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}]),
            TOKEN,
            400,
        ),
        (completing("fail"), TOKEN, 502),
    ],
    ids=range(7),
)
async def test_errors_are_in_openais_shape_and_are_not_retried(state, request_made, key, status):
    async with serve(state, ENABLED, ModelError("No credit."), echo) as served:
        with pytest.raises(openai.APIStatusError) as caught:
            await using_openai(served, request_made, key)
    assert caught.value.status_code == status and caught.value.body["message"]
    assert len(served.backend.requests) == (status == 502)


@pytest.mark.parametrize("stream", [False, True])
async def test_words_before_a_call_come_once_and_no_thought_comes_also_in_a_repeat(state, stream):
    before = Completion("<think>hm</think>It leaves at 9:40. ", calls=(call("session_status"),))

    def ask(client):
        message, key = {"role": "user", "content": "When?"}, {"idempotency-key": "k"}
        got = client.chat.completions.create(
            model="openclaw", messages=[message], stream=stream, extra_headers=key
        )
        choices = [chunk.choices[0] for chunk in got] if stream else got.choices
        text = "".join((one.delta if stream else one.message).content or "" for one in choices)
        return [part.strip() for part in text.split("\n\n")][:-1], choices[-1].finish_reason

    async with serve(state, ENABLED, before, Completion("Saved, and ", stop="length")) as served:
        for _ in range(2):
            assert await using_openai(served, ask) == (["It leaves at 9:40.", "Saved, and"], "length")


async def test_a_field_that_is_far_too_long_is_refused_by_its_name(state):
    long = "Ü" * 100_000
    async with serve(state, ENABLED) as served, served.connect() as client:
        with pytest.raises(openai.BadRequestError, match=r"\$\.user"):
            await using_openai(served, completing("hi", user=long))
        for field in ("label", "model", "key", "agentId"):
            with pytest.raises(RpcError, match=f"`{field}` has more than"):
                await client.call("sessions.create", **{field: long})


async def test_it_is_off_by_default_and_needs_the_write_scope(state):
    async with serve(state) as served:
        assert (await served.http("GET", "/v1/models", authorization=f"Bearer {TOKEN}")).status == 404
    async with serve(state, ENABLED) as served:
        reader = await served.gateway.tokens.create("r", ("operator.read",), 0)
        with pytest.raises(openai.PermissionDeniedError):
            await using_openai(served, completing("hi"), reader)


async def test_metrics_count_turns_and_need_a_token(state):
    async with serve(state) as served, served.connect() as client:
        await turn(client, "chat", "hi")
        await until(lambda: served.gateway.metrics.recent)
        assert (await served.http("GET", "/metrics")).status == 401
        text = (await served.http("GET", "/metrics", authorization=f"Bearer {TOKEN}")).body.decode()
    values = {
        sample.name: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert [
        values[f"trioclaw_{name}"]
        for name in ("turns_total", "runs_total", "queue_depth", "commit_seconds_count")
    ] == [1, 1, 0, 2]
    assert values["trioclaw_wal_bytes"] > 0 and values["trioclaw_loop_lag_seconds_count"] > 0
