"""Thinking levels and reasoning, in the config and on the protocol."""

import pytest

from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.protocol.frames import RpcError
from tests.support.process import write_config
from tests.support.served import events_so_far, serve, turn


def test_the_config_gives_each_agent_and_model_its_level(state):
    written = {
        "a": "extra-high",
        "b": False,
        "c": {"type": "enabled", "budget_tokens": 2000},
        "d": "hard",
        "e": True,
    }
    models = {f"anthropic/{name}": {"params": {"thinking": value}} for name, value in written.items()}
    defaults = {
        "model": "anthropic/a",
        "models": models,
        "thinkingDefault": "low",
        "reasoningDefault": "stream",
    }
    entries = {
        "plain": {"default": True},
        "own": {"thinkingDefault": "minimal", "reasoningDefault": "off"},
        "picky": {"models": {"anthropic/a": {"params": {"thinking": "medium"}}}, "thinkingDefault": 7},
    }
    write_config(state, {"agents": {"defaults": defaults, "entries": entries}})
    settings = load_settings(state)
    specs = agent_specs(settings)
    assert [[spec.thinking_for(spec.find_model(name)) for name in written] for spec in specs] == [
        ["xhigh", "off", None, "low", "adaptive"],
        ["minimal"] * 5,
        ["medium", "off", None, "low", "adaptive"],
    ]
    assert [spec.reasoning for spec in specs] == ["stream", "off", "stream"]
    assert {one.path for one in settings.findings.warnings if "thinking level" in one.message} == {
        "agents.defaults.models.anthropic/d.params.thinking",
        "agents.entries.picky.thinkingDefault",
    }


async def test_a_client_sets_the_level_of_a_session_or_of_one_message(state):
    async with (
        serve(state, {"agents": {"defaults": {"thinkingDefault": "low"}}}) as served,
        served.connect() as client,
    ):
        made = await client.call("sessions.create", key="chat", thinkingLevel="max", message="first")
        await client.call("agent.wait", runId=made["runId"])
        row = (await client.call("sessions.patch", key="chat", thinkingLevel="x-high"))["entry"]
        assert (row["thinkingLevel"], row["thinkingDefault"]) == ("xhigh", "low")
        await turn(client, "chat", "one", thinking="off")
        await turn(client, "chat", "two", thinking="")
        assert (await client.call("chat.history", sessionKey="chat"))["thinkingLevel"] == "xhigh"
        with pytest.raises(RpcError, match="Choose one of"):
            await turn(client, "chat", "never", thinking="hard")
        with pytest.raises(RpcError, match="Choose one of"):
            await client.call("sessions.patch", key="chat", thinkingLevel="hard")
        await client.call("sessions.patch", key="chat", thinkingLevel=None)
        await turn(client, "chat", "three")
        listed = await client.call("sessions.list")
        assert "thinkingLevel" not in listed["sessions"][0] and "max" in listed["defaults"]["thinkingOptions"]
    assert [request.thinking for request in served.backend.requests] == ["max", "off", "xhigh", "low"]


async def test_the_thinking_stream_flows_once_an_admin_turns_it_on(state):
    async with serve(state, None, "<think>SECRET</think> Lima.") as served, served.connect() as client:

        async def thoughts(text):
            assert await turn(client, "chat", text) == "Lima."
            frames = [frame for frame in await events_so_far(client) if "SECRET" in str(frame)]
            return [
                (frame["event"], frame["payload"]["stream"], frame["payload"]["data"]) for frame in frames
            ]

        assert await thoughts("one") == []
        async with served.connect(scopes=["operator.write"]) as writer:
            await writer.call("sessions.patch", key="chat", thinkingLevel="high")
            with pytest.raises(RpcError, match="missing scope"):
                await writer.call("sessions.patch", key="chat", reasoningLevel="stream")
        row = (await client.call("sessions.patch", key="chat", reasoningLevel="stream"))["entry"]
        assert row["reasoningLevel"] == "stream"
        assert await thoughts("two") == [("agent", "thinking", {"text": "SECRET", "delta": "SECRET"})]
        await turn(client, "chat", "/reasoning off")
        assert await thoughts("three") == []
