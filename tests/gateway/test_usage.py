"""Usage and cost as an operator meets them: the config, the methods, the metrics and the command."""

import json

import pytest

from actors import Completion, Price, Usage
from gateway.config.settings import load_settings
from gateway.protocol.frames import RpcError
from tests.support.process import get, trioclaw, write_config
from tests.support.served import serve, turn

COST = {"input": 100, "output": 1000, "cacheRead": 10, "cacheWrite": 200}
ANSWER = Completion("done", usage=Usage(1000, 100, 600, 300, 40))


def priced(cost):
    provider = {"baseUrl": "http://127.0.0.1:9/v1", "models": [{"id": "model", "cost": cost}]}
    return {"models": {"providers": {"scripted": provider}}}


def test_the_config_gives_tiers_and_a_bad_price_is_only_a_warning(state):
    tiers = [COST | {"range": [0, 1000]}, COST | {"input": 300, "range": [1000]}]
    write_config(state, priced({"input": 1, "tieredPricing": tiers}) | {"messages": {"responseUsage": "on"}})
    settings = load_settings(state)
    tiers = ((0, Price(100, 1000, 10, 200)), (1000, Price(300, 1000, 10, 200)))
    assert settings.prices == {"scripted/model": Price(1, tiers=tiers)}
    assert settings.policy.usage_footer == {"default": "tokens"}
    for wrong in ({"input": -1}, {"inptu": 1}, "free", {"tieredPricing": [{"range": []}]}):
        write_config(state, priced(wrong) | {"messages": {"responseUsage": 3}})
        settings = load_settings(state)
        assert not settings.prices and len(settings.findings.warnings) == 2


async def test_the_methods_and_the_metrics_agree_and_the_limit_names_its_key(state):
    config = priced(COST) | {"agents": {"defaults": {"limits": {"agentCostPerDay": 0.5}}}}
    async with serve(state, config, ANSWER) as served, served.connect() as client:
        for key, text in (("a", "one"), ("b", "two"), ("b", "three")):
            assert await turn(client, key, text) == "done"
        assert "agents.defaults.limits.agentCostPerDay" in (await turn(client, "a", "four"))["error"]
        assert (await client.call("agent.wait", runId="a one"))["usage"]["cost"] == {"total": 0.176}

        cost = await client.call("usage.cost", days=7)
        expected = {"input": 300, "output": 300, "cacheRead": 1800, "cacheWrite": 900, "totalTokens": 3300}
        expected |= {"totalCost": 0.528, "inputCost": 0.03, "outputCost": 0.3, "missingCostEntries": 0}
        assert expected.items() <= cost["totals"].items() and cost["days"] == len(cost["daily"]) == 7

        listed = await client.call("sessions.usage", limit=1, range="all")
        assert [(one["key"], one["usage"]["totalCost"]) for one in listed["sessions"]] == [
            ("agent:main:b", 0.352)
        ]
        assert listed["totals"] == cost["totals"] and listed["aggregates"]["sessionCount"] == 2
        assert listed["sessions"][0]["derivedTitle"] == "two"
        [model] = listed["aggregates"]["byModel"]
        assert (model["provider"], model["model"], model["count"]) == ("scripted", "model", 3)
        assert (await client.call("sessions.usage", key="a"))["totals"]["totalCost"] == 0.176
        past = await client.call("sessions.usage", key="a", startDate="2020-01-01", endDate="2020-01-02")
        assert past["sessions"][0]["usage"]["totalTokens"] == 0

        for wrong in (
            {"startDate": "2020-01-01"},
            {"startDate": "2020-02-30", "endDate": "2020-03-01"},
            {"startDate": "2021-01-01", "endDate": "2020-01-01"},
            {"agentId": "nobody"},
            {"key": "nothing"},
            {"key": "a", "agentScope": "all"},
        ):
            with pytest.raises(RpcError) as raised:
                await client.call("sessions.usage", **wrong)
            assert raised.value.code == "INVALID_REQUEST"

        hidden = (await client.call("sessions.create", incognito=True))["key"]
        token = (await client.call("tokens.create", name="ann", scope="operator.read"))["token"]
        async with served.connect(token) as reader:
            with pytest.raises(RpcError, match="missing scope"):
                await reader.call("sessions.usage", key=hidden)

        metrics = (await get(served.url, "/metrics")).body.decode()
        assert 'trioclaw_cost_usd_total{agent="main",model="scripted/model"} 0.528' in metrics
        assert 'trioclaw_tokens_total{agent="main",kind="reasoning",model="scripted/model"} 120.0' in metrics


async def test_the_command_says_the_same_with_a_gateway_and_after_its_kill(process):
    process.config["models"]["providers"]["local"]["models"] = [{"id": "echo", "cost": COST}, {"id": "odd"}]
    await process.start()
    async with process.connect() as client:
        for text in ("hi", "/model odd", "again"):
            await turn(client, "chat", text)
    running = json.loads(trioclaw("usage", "--json").stdout)["totals"]
    assert (running["totalCost"], running["missingCostByModel"]) == (0.0041, {"local/odd": 1})
    process.kill()
    printed = trioclaw("usage").stdout
    assert "28 tokens, cost at least $0.0041" in printed and "No price was known for local/odd" in printed
    assert "agent:main:chat" in printed
