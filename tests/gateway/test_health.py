"""Whatever is broken shows everywhere, and only what stops input makes the gateway unready."""

import json
import re
from functools import partial

import apsw
import pytest
import trio
from click.testing import CliRunner

from actors import DeliveryError, Inbound, ModelError, Route, StoreView, Unavailable
from gateway.access.scopes import READ, Caller
from gateway.cli import main
from gateway.config.settings import load_settings
from gateway.health import report as shapes
from gateway.protocol.frames import RpcError
from gateway.rpc.registry import Call, dispatch
from gateway.tools.mcp import open_mcp_tools
from tests.support.chats import serving
from tests.support.mcp_http import HttpServer
from tests.support.process import ROOT, get, until, write_config
from tests.support.rig import echo, hang, say, tell
from tests.support.served import serve, turn
from tests.support.services.bridge import Bridge
from tests.support.services.discord import Discord
from tests.support.services.slack import Slack
from tests.support.services.telegram import Telegram


@pytest.fixture(autouse=True)
def no_stale_probes(monkeypatch):
    monkeypatch.setattr("gateway.http.app.PROBE_REUSES_S", 0)
    monkeypatch.setattr("gateway.http.app.PROBE_WAITS_S", 30)
    monkeypatch.setattr("gateway.channels.supervisor.BACKOFF_S", (0.05,))


async def command(*args):
    return await trio.to_thread.run_sync(partial(CliRunner().invoke, main, args, catch_exceptions=False))


async def report_of(served):
    async with served.connect(scopes=[READ]) as client:
        return (await client.call("health"))["report"]


async def once(served, rows, state):
    """The report, once the first of its `rows` is in this state."""

    async def look():
        report = await report_of(served)
        return report if report[rows][0]["state"] == state else None

    return await until(look)


async def ready(served):
    response = await get(served.url, "/readyz")
    return response.status, json.loads(response.body)


async def metrics(served):
    return (await get(served.url, "/metrics")).body.decode().splitlines()


def revoke(service):
    """Returns what undoes it."""
    answer = service.answer
    slack = (200, {}, {"ok": False, "error": "token_revoked"})
    service.answer = lambda *_: slack if service.name == "slack" else (401, {}, {"ok": False})
    return partial(setattr, service, "answer", answer)


@pytest.mark.parametrize("kind", [Telegram, Slack, Discord])
async def test_a_token_revoked_while_connected_shows_everywhere(
    state, http_server, nursery, monkeypatch, kind
):
    await (service := kind(http_server)).start(nursery)
    name = service.name
    if name == "telegram":
        monkeypatch.setattr("gateway.channels.telegram.bot.POLL_S", 0.05)
    else:
        monkeypatch.setattr(f"gateway.channels.{name}.adapter.{kind.__name__}.check_token_every_s", 0.05)
    if name == "discord":  # Its socket, unlike the real one, would take the revoked token again.
        monkeypatch.setattr("gateway.channels.supervisor.BACKOFF_S", (60,))
    async with serving(state, service) as served:
        assert (await report_of(served))["state"] == "ok"
        assert await ready(served) == (200, {"ok": True, "ready": True})
        restore = revoke(service)
        report = await once(served, "channels", "disconnected")
        [problem] = report["problems"]
        assert report["state"] == "degraded" and report["channels"][0]["since"] <= report["ts"]
        assert problem["subject"] == f"{name}/default" and "Check its token" in problem["message"]
        assert await ready(served) == (200, {"ok": True, "ready": True, "degraded": [f"channel:{name}"]})
        assert f'trioclaw_channel_up{{account="default",channel="{name}"}} 0.0' in await metrics(served)
        status, doctor = await command("status"), await command("doctor", "--no-model")
        assert all(f"PROBLEM channel: {name}/default" in done.output for done in (status, doctor))
        assert (status.exit_code, doctor.exit_code) == (0, 1)
        if name != "discord":
            restore()
            assert not (await once(served, "channels", "connected"))["problems"]


async def test_a_token_check_that_fails_otherwise_keeps_the_connection(
    state, http_server, nursery, monkeypatch
):
    await (slack := Slack(http_server)).start(nursery)
    monkeypatch.setattr("gateway.channels.slack.adapter.Slack.check_token_every_s", 0.01)
    async with serving(state, slack) as served:
        slack.answer, before = lambda *_: (503, {}, {}), len(slack.calls)
        await until(lambda: len(slack.calls) > before + 2)
        assert (await report_of(served))["state"] == "ok"


async def test_the_doctor_tries_the_tokens_of_a_stopped_gateway(state, http_server, model):
    telegram, local = Telegram(http_server), {"baseUrl": model.url, "api": "openai-completions"}
    models = {"models": {"providers": {"local": local}}, "agents": {"defaults": {"model": "local/echo"}}}
    write_config(state, {"channels": telegram.config, "gateway": {"port": 0}} | models)
    assert "ok      channel: telegram/default" in (await command("doctor")).output
    revoke(telegram)
    assert "PROBLEM channel: telegram/default: Telegram answered HTTP 401" in (await command("doctor")).output
    await command("doctor", "--no-model")
    assert telegram.calls == ["getMe", "getMe"]
    telegram.answer = lambda *_: (503, {}, {})
    write_config(state, {"channels": telegram.config | {"slack": {}}, "gateway": {"port": 0}} | models)
    (state / "openclaw.json").chmod(0o600)
    done = await command("doctor")
    assert (done.exit_code, done.output.count("WARNING channel")) == (0, 2), done.output


async def test_accounts_that_a_mistake_keeps_off_are_named_and_disabled_ones_are_not(state, http_server):
    telegram = Telegram(http_server).config["telegram"]
    accounts = {"work": {"botToken": "has a space"}, "old": {"enabled": False}}
    channels = {"telegram": telegram | {"accounts": accounts}, "discord": {"guilds": 3}}
    async with serve(state, {"channels": channels}) as served, served.connect() as client:
        report = await once(served, "channels", "connected")
        in_openclaws_shape = (await client.call("health"))["channels"]["telegram"]["accounts"]
        assert in_openclaws_shape["work"]["healthState"] == "off"
    at_rest = json.loads((await command("status", "--json")).stdout)["report"]
    for found in (report, at_rest):
        assert [one["subject"] for one in found["problems"]] == ["telegram/work", "discord/default"]
        assert "accounts.work.botToken" in found["problems"][0]["message"]
    assert "has a space" not in json.dumps(report)


async def test_failing_replies_and_dead_letters_show_also_after_a_restart(
    state, http_server, nursery, monkeypatch
):
    monkeypatch.setattr("actors.agent.courier.BACKOFF_S", (0.05,))
    bridge, kind = Bridge(http_server, state), ["not-sent"]
    await bridge.start(nursery)

    async def refuse(adapter, message):
        raise DeliveryError("The callback is down.", kind[0])

    monkeypatch.setattr("gateway.channels.bridge.Bridge.post", refuse)
    async with serving(state, bridge) as served:
        await bridge.say("ann", "hi")
        report = await once(served, "channels", "not-sending")
        assert "callback is down" in report["problems"][0]["message"]
        kind[0] = "permanent"
        await once(served, "channels", "connected")
    async with serving(state, bridge) as served:
        report = await report_of(served)
        assert (report["state"], report["agents"][0]["deadLetters"]) == ("ok", 1)
        assert 'trioclaw_dead_letters{agent="main"} 1.0' in await metrics(served)
        assert (await ready(served))[1]["degraded"] == ["dead-letters"]
    for args in (["status"], ["doctor", "--no-model"]):
        assert "WARNING dead-letters: main" in (await command(*args)).output


async def test_an_account_whose_message_is_not_taken_is_blocked(state, http_server, monkeypatch):
    async def refuse(*_):
        raise Unavailable("The agent is away.")

    async with serving(state, telegram := Telegram(http_server)) as served:
        monkeypatch.setattr("gateway.channels.supervisor.RETRY_S", 0.02)
        served.gateway.channels.intake.admit = refuse
        await telegram.say("ann", "hi")
        assert "The agent is away." in (await once(served, "channels", "blocked"))["channels"][0]["problem"]
        del served.gateway.channels.intake.admit
        await once(served, "channels", "connected")


async def test_a_model_is_unknown_then_failing_then_ok(state):
    def refuse(request):
        raise ModelError("private words", status=401, code="invalid_api_key")

    async with serve(state, None, refuse, echo) as served, served.connect() as client:
        assert (await report_of(served))["models"][0]["state"] == "unknown"
        await turn(client, "chat", "one")
        report = await report_of(served)
        assert "HTTP 401, invalid_api_key" in report["problems"][0]["message"]
        assert "private" not in json.dumps(report) and (await ready(served))[1]["degraded"] == ["model"]
        assert any(re.fullmatch(r"trioclaw_model_up\{.*\} 0.0", line) for line in await metrics(served))
        await turn(client, "chat", "two")
        assert (await client.call("status"))["report"]["models"][0]["state"] == "ok"


@pytest.mark.logs_errors  # The SDK logs one for a stream that breaks.
async def test_an_mcp_server_is_down_then_up_then_lost(state, monkeypatch):
    monkeypatch.setattr("actors.tools.mcp_link.BACKOFF_S", (0.05,))
    monkeypatch.setattr("actors.tools.mcp_link.LIST_EVERY_S", 0.05)
    server = HttpServer("modern")
    config = {"mcp": {"servers": {"s": {"url": server.url, "transport": server.transport}}}}
    async with serve(state, config) as served, open_mcp_tools(load_settings(state)) as tools:
        served.gateway.mcp_problems = tools.problems
        assert "cannot be reached" in (await report_of(served))["problems"][0]["message"]
        async with server.running():
            await once(served, "mcpServers", "connected")
        await once(served, "mcpServers", "disconnected")
        assert 'trioclaw_mcp_server_up{server="s"} 0.0' in await metrics(served)


async def test_a_long_wait_and_a_set_aside_row_are_warnings(state, monkeypatch):
    async with serve(state) as served, served.connect() as client:
        await turn(client, "chat", "hi")
    db = apsw.Connection(str(StoreView(state, "main").path))
    db.execute("UPDATE entries SET body = '{' WHERE seq = 1")
    db.close()
    async with serve(state, None, hang) as served:
        await served.host.session("chat").history()
        await say(served.host, "anyone?")
        assert [one["kind"] for one in (await report_of(served))["problems"]] == ["set-aside"]
        monkeypatch.setattr("gateway.health.verdict.LONG_WAIT_MS", 0)
        assert (await ready(served))[1]["degraded"] == ["set-aside", "waiting"]
        assert 'trioclaw_set_aside_rows{agent="main"} 1.0' in await metrics(served)
        assert "Backlog: unanswered 1 (the oldest from just now)" in (await command("status")).output
        await served.host.drain(0)
        status, body = await ready(served)
        assert (status, body["reason"]) == (503, "draining") and "trioclaw_ready 0.0" in await metrics(served)


async def test_a_store_that_hangs_does_not_hang_the_probe_and_is_read_once(state, monkeypatch):
    monkeypatch.setattr("gateway.http.app.PROBE_WAITS_S", 0.01)
    monkeypatch.setattr("gateway.backlogs.SILENT_AFTER_S", 0)
    async with serve(state) as served:
        asked = []
        served.host.backlog = lambda agent: asked.append(agent) or trio.sleep_forever()
        await ready(served)
        await until(lambda: asked)
        assert await ready(served) == (200, {"ok": True, "ready": True, "degraded": ["agent"]})
        assert asked == ["main"]


async def test_the_alerts_use_real_metrics_and_the_manual_has_every_field(state):
    async with serve(state) as served:
        exposed = {line.split()[2] for line in await metrics(served) if line.startswith("# TYPE trioclaw_")}
    assert set(re.findall(r"trioclaw_\w+", (ROOT / "docs/examples/alerts.yml").read_text())) <= exposed
    manual = (ROOT / "docs/monitoring.md").read_text()
    rows = [kind for kind in shapes.Row.__subclasses__() if kind is not shapes.Part]
    fields = {field for kind in rows for field in kind.__struct_encode_fields__}
    names = {name.removeprefix("trioclaw_") for name in exposed if not name.endswith("_created")}
    assert [name for name in fields | names if not re.search(rf"`{name}[`{{]", manual)] == []


async def test_an_unknown_method_gets_the_answer_that_openclaw_gives(state):
    async with serve(state) as served, served.connect(scopes=[READ]) as reader, served.connect() as admin:
        for client, answer in ((reader, "missing scope: operator.admin"), (admin, "unknown method: no.such")):
            with pytest.raises(RpcError, match=answer):
                await client.call("no.such")


async def test_a_flood_of_health_calls_shares_its_reads_and_a_later_call_is_fresh(state, monkeypatch):
    async with serve(state) as served, served.connect() as client:
        reads, read = [], served.host.sessions
        monkeypatch.setattr(served.host, "sessions", lambda **wanted: reads.append(1) or read(**wanted))
        call = Call(served.gateway, Caller("", (READ,)))
        async with trio.open_nursery() as nursery:
            for name in ("health", "status") * 150:
                nursery.start_soon(dispatch, call, name, b"{}")
        assert len(reads) <= 2
        await turn(client, "main", "hi")
        assert (await client.call("health"))["sessions"]["count"] == 1


async def test_a_dismissed_dead_letter_leaves_the_report(state):
    async with serve(state) as served, served.connect() as client:
        await tell(served.host, Inbound.to("main", "hi", route=Route("gone", "42")))

        async def kinds():
            return [one["kind"] for one in (await client.call("health"))["report"]["problems"]]

        assert await until(kinds) == ["dead-letters"]
        assert (await command("deliveries", "dismiss", "reply-none")).exit_code == 1
        assert "Dismissed: 1" in (await command("deliveries", "dismiss", "--all")).stdout
        assert not await kinds()
