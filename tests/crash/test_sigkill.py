"""A real gateway process, killed and stopped."""

import os
import random
import resource
import signal
import sys
from contextlib import suppress

import pytest
import trio

from actors.core.turn.envelopes import ENVELOPE_HEAD
from gateway.protocol.client import Disconnected
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import text_of
from tests.support.model import streamed
from tests.support.process import trioclaw, until
from tests.support.served import next_event, transcript, turn


async def send(client, key, text):
    return await client.call("chat.send", sessionKey=key, message=text, idempotencyKey=text)


@pytest.mark.parametrize("mode", ["followup", "steer", "collect"])
async def test_kills_at_random_moments_lose_and_double_nothing(process, model, mode):
    def answer_all_open(body):
        roles = [message["role"] for message in body["messages"]]
        since = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        texts = [message["content"] for message in body["messages"][since:] if message["role"] == "user"]
        return streamed(*(f"{text} " for text in texts if not text.startswith(ENVELOPE_HEAD)))

    async def chatter(client, key):
        with suppress(Disconnected):
            for _ in range(8):
                await send(client, key, f"{key}-{acknowledged[key]}")
                acknowledged[key] += 1
                if sum(acknowledged.values()) == kill_at:
                    process.kill()

    chance, acknowledged = random.Random(mode), dict.fromkeys("abcdefghij", 0)
    model.steps = [answer_all_open]
    process.config |= {"messages": {"queue": {"mode": mode, "cap": 1000}}, "session": {"dmScope": "per-peer"}}
    for _ in range(5):
        await process.start()
        kill_at = sum(acknowledged.values()) + chance.randint(1, 60)
        async with process.connect() as client:
            # A kill before a recovery has started would make the next one back off for real seconds.
            while any(row["hasActiveRun"] for row in (await client.call("sessions.list"))["sessions"]):
                await trio.sleep(0.01)
            async with trio.open_nursery() as nursery:
                for key in acknowledged:
                    nursery.start_soon(chatter, client, key)
    await process.start()
    async with process.connect() as client:
        for key, count in acknowledged.items():
            # The last may or may not have been stored.
            sent = [f"{key}-{number}" for number in range(count + 1)]
            await turn(client, key, sent[-1], sent[-1])
            found = [line.split() for line in await transcript(client, key)]
            for role in ("user:", "assistant:"):
                assert [word for who, *words in found if who == role for word in words] == sent


async def test_a_reply_cut_by_a_kill_ends_under_its_own_run_id(process, model):
    model.steps = [model.held]
    await process.start()
    async with process.connect() as client:
        await send(client, "chat", "hi")
        await next_event(client, "chat", state="delta")
    process.kill()
    await process.start()
    async with process.connect() as client:
        model.released.set()
        assert text_of((await next_event(client, "chat", runId="hi", state="final"))["message"]) == "re: hi"
        assert await transcript(client, "chat") == ["user: hi", "assistant: re: hi"]


@pytest.mark.parametrize("second_signal", [False, True])
async def test_sigterm_refuses_input_drains_and_loses_nothing(process, model, second_signal):
    model.steps = [model.held]
    await process.start()
    async with process.connect() as client:
        for text in ("one", "two"):
            await send(client, "chat", text)
        process.popen.send_signal(signal.SIGTERM)
        await until(lambda: "Stopping" in process.log)
        with pytest.raises(RpcError) as refused:
            await send(client, "chat", "three")
        assert refused.value.fields["retryable"]
        if second_signal:
            process.popen.send_signal(signal.SIGTERM)
            assert await process.exit_code() == 128 + signal.SIGTERM
        model.released.set()
        if not second_signal:
            await next_event(client, "chat", runId="one", state="final")
            await next_event(client, "shutdown")
            assert await process.exit_code() == 0 and client.socket.closed.code == 1012
    await process.start()
    async with process.connect() as client:
        await turn(client, "chat", "three", "three")
        assert await transcript(client, "chat") == [
            line for text in ("one", "two", "three") for line in (f"user: {text}", f"assistant: re: {text}")
        ]


async def test_a_second_gateway_names_the_first(process):
    await process.start()
    second = trioclaw("gateway")
    assert second.returncode == 1 and f"process {process.popen.pid} owns it" in second.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit is Linux's")
async def test_a_process_that_may_not_grow_its_files_refuses_input_and_then_recovers(process):
    await process.start()
    async with process.connect() as client:
        await turn(client, "chat", "before")
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (40_000, resource.RLIM_INFINITY))
        with pytest.raises(RpcError) as refused:
            await send(client, "chat", "during")
        assert refused.value.fields["retryable"]
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        while not (await process_is_ready(client)):
            await trio.sleep(0.05)
        assert await turn(client, "chat", "during", "during") == "re: during"


async def process_is_ready(client):
    with suppress(RpcError):
        return (await client.call("health"))["ok"]


REAL_MODEL = os.environ.get("TRIOCLAW_TEST_BASE_URL")
real_model = pytest.mark.skipif(
    not REAL_MODEL, reason="set TRIOCLAW_TEST_BASE_URL to an OpenAI-compatible server"
)


@pytest.fixture
def on_real_model(process, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", REAL_MODEL)
    params = {"openai/default": {"params": {"temperature": 0, "extra_body": {"max_tokens": 48}}}}
    process.config |= {"models": {}, "agents": {"defaults": {"models": params}}, "tools": {"deny": ["*"]}}
    return process


@real_model
async def test_a_real_model_survives_a_kill_in_mid_reply(on_real_model):
    process = on_real_model
    await process.start()
    async with process.connect() as client:
        await send(client, "chat", "What is the capital of France? Describe it at length.")
        run_id = (await next_event(client, "chat", state="delta"))["runId"]
        process.kill()
    await process.start()
    async with process.connect() as client:
        final = await next_event(client, "chat", runId=run_id, state="final")
        assert "Paris" in text_of(final["message"]) and len(await transcript(client, "chat")) == 2


@real_model
async def test_sixty_turns_go_on_through_a_real_models_overflow_errors(on_real_model):
    """For a server with a window of 2,048 tokens, which the gateway is not told of."""
    await on_real_model.start()
    async with on_real_model.connect() as client:
        for number in range(60):
            text = f"Fact {number}: the box on shelf {number} holds {number * 7} red apples. Say something about it."
            assert isinstance(reply := await turn(client, "chat", text), str), reply["error"]
        assert (await client.call("sessions.describe", key="chat"))["session"]["compactionCount"] > 0
