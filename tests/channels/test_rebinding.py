"""A message that its service sends again, after its chat has been bound to another agent."""

import pytest
import trio
from msgspec.structs import replace

from gateway.channels.bridge_posts import Posted
from gateway.channels.catalog import make_adapters
from gateway.channels.gatekeeper import Turned
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from tests.support.process import write_config
from tests.support.served import serve


@pytest.fixture
def bound_to(model):
    def config(agent, agents=("a", "b")):
        return {
            "agents": {"entries": {name: {} for name in agents}},
            "bindings": [{"agentId": agent, "match": {"channel": "bridge"}}],
            "channels": {"bridge": {"secret": "a-secret", "callbackUrl": model.url, "allowFrom": ["ann"]}},
            "session": {"sendPolicy": {"default": "deny"}},
        }

    return config


async def post(served, id):
    [bridge] = served.gateway.channels.adapters.values()
    heard = bridge.heard(Posted(id=id, chat="ann", sender="ann", text="Hello"))
    return await served.gateway.channels.admit(bridge, heard)


async def answerer(served, id):
    await (run := await post(served, id)).result()
    return run.agent


async def reload(served, state, config):
    write_config(state, config)
    settings = load_settings(state)
    specs = [replace(spec, backend=served.backend) for spec in agent_specs(settings)]
    await served.gateway.change(settings, specs, make_adapters(settings))


async def test_it_is_answered_once_across_a_reload_a_restart_and_its_agents_removal(state, bound_to):
    async with serve(state, bound_to("a")) as served:
        assert await answerer(served, 1) == "a"
        await reload(served, state, bound_to("b"))
        assert [await answerer(served, id) for id in (1, 2)] == ["a", "b"]
        assert len(served.backend.requests) == 2
    async with serve(state, bound_to("a")) as served:
        assert [await answerer(served, id) for id in (2, 3)] == ["b", "a"]
    async with serve(state, bound_to("b", ["b"])) as served:
        assert await post(served, 3) == Turned() and await answerer(served, 4) == "b"
        assert len(served.backend.requests) == 1


async def test_a_try_whose_end_is_unknown_is_repeated_with_the_same_agent(state, bound_to, monkeypatch):
    async def cut_short(inbound):
        scope.cancel()
        await trio.sleep_forever()

    async with serve(state, bound_to("a")) as served:
        with monkeypatch.context() as patch, trio.CancelScope() as scope:
            patch.setattr(served.host, "send", cut_short)
            await post(served, 1)
        await reload(served, state, bound_to("b"))
        assert [await answerer(served, id) for id in (1, 1, 2)] == ["a", "a", "b"]
