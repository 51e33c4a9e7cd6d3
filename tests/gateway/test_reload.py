"""Reloading the config."""

import json
import os
import signal
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
from click.testing import CliRunner

from actors import Inbound, setting_names
from gateway.cli import main
from gateway.config.names import SETTING_NAMES
from gateway.config.settings import load_settings
from gateway.reload import watching
from gateway.reload.parts import Workshop
from gateway.reload.reloader import Reloader, Trigger
from gateway.service import listening
from gateway.state import open_gateway
from gateway.tasks import background
from tests.gateway.test_automation import HOOKS, post
from tests.support import model as wire
from tests.support.mcp_http import HttpServer
from tests.support.process import PATIENCE_S, TOKEN, get, until, write_config
from tests.support.rig import ask
from tests.support.served import Served, turn
from tests.support.services.bridge import Bridge
from tests.support.services.telegram import Telegram
from tests.support.shell import session_id, use


@pytest.fixture(autouse=True)
def quick_watcher(monkeypatch):
    monkeypatch.setattr(watching, "LOOK_EVERY_S", 0.01)
    monkeypatch.setattr(watching, "SETTLE_S", 0.02)


def local(model, name="old", **keys):
    return {"models": {"providers": {"local": {"baseUrl": model.url, "models": [{"id": name}], **keys}}}}


def uses_tools(body):
    last = body["messages"][-1]
    if last["role"] == "user" and last["content"].startswith("use "):
        name, arguments = last["content"].split(maxsplit=2)[1:]
        return [wire.delta("tool_calls", tool_calls=[{"function": {"name": name, "arguments": arguments}}])]
    return wire.streamed(last["content"])


class Reloading(Served):
    async def after(self, action, *arguments):
        """How the reload went that `action` causes."""
        before = self.gateway.last_reload
        action(*arguments)
        await until(lambda: self.gateway.last_reload is not before)
        return self.gateway.last_reload

    async def save(self, config):
        return await self.after(write_config, self.gateway.settings.state_dir, config)

    async def hang_up(self):
        return await self.after(self.trigger.pull)

    async def say(self, text):
        return (await ask(self.host, text, "main")).text

    @property
    def model(self):
        return self.host.spec("main").backend.name


@asynccontextmanager
async def reloading(state, config):
    write_config(state, config)
    settings = load_settings(state)
    watcher = watching.Watcher(settings)
    with trio.fail_after(PATIENCE_S), setting_names(SETTING_NAMES):
        async with background() as lasting:
            parts = await (workshop := Workshop(lasting)).make(settings)
            async with (
                open_gateway(settings, parts.specs, parts.adapters) as gateway,
                listening(gateway, 0, TOKEN) as location,
                background() as upkeep,
            ):
                await workshop.put_to_use(parts, gateway, upkeep)
                served = Reloading(gateway, location.url, None)
                served.trigger = Trigger()
                upkeep.start_soon(
                    Reloader(gateway, workshop, parts, watcher, upkeep, os.environ).run, served.trigger
                )
                yield served


async def test_an_edit_applies_to_the_next_turn_while_the_running_one_and_its_socket_go_on(state, model):
    model.steps = [model.held, wire.echo]
    hooks = {"hooks": {"enabled": True, "token": "a-token-for-hooks"}}
    async with reloading(state, local(model)) as served, served.connect() as client:
        await client.call("chat.send", sessionKey="a", message="first", idempotencyKey="r")
        await until(lambda: model.requests)
        assert (await served.http("POST", "/hooks/wake")).status == 404
        agents = {"agents": {"entries": {"main": {"default": True}, "new": {}}}}
        assert (await served.save(local(model, "new") | agents | hooks)).status == "applied"
        assert (
            await turn(client, "agent:new:b", "second") == "re: second" and (state / "workspace-new").is_dir()
        )
        assert (await served.http("POST", "/hooks/wake")).status == 401
        model.released.set()
        assert (await client.call("agent.wait", runId="r"))["terminalReply"]["text"] == "re: first"
        assert await turn(client, "a", "third") == "re: third"
        await served.save(local(model))
        assert [one["id"] for one in (await client.call("agents.list"))["agents"]] == ["main"]
    assert [request["model"] for request in model.requests] == ["old", "new", "new"]


@pytest.mark.logs_errors
async def test_a_bad_edit_changes_nothing_and_says_why(state, model, caplog, monkeypatch):
    monkeypatch.setattr(watching, "SETTLE_IF_EMPTIED_S", 0.02)
    bridge = {"secret": "a-secret", "callbackUrl": model.url}
    good, file = local(model) | {"channels": {"bridge": bridge}}, state / "openclaw.json"
    edited = good | local(model, "new")
    async with reloading(state, good) as served:
        for config, why in (
            ('{"models": ', "not valid JSON5"),
            ("", "gone or empty"),
            (edited | {"bindings": [{"agentId": "nobody", "match": {"channel": "x"}}]}, "bindings.0.agentId"),
            (edited | {"tools": {"python": ["absent.py"]}}, "tools.python.0"),
            (edited | {"channels": {"bridge": bridge | {"secret": "${UNSET}"}}}, "channels.bridge.secret"),
            (edited | {"$include": "absent.json5"}, "absent.json5"),
        ):
            last = await served.save(config)
            assert last.status == "refused" and why in str(last.problems) and why in caplog.text
            assert served.model == "local/old" and served.gateway.channels.adapters
        for flags in ([], ["--json"]):
            shown = await trio.to_thread.run_sync(CliRunner().invoke, main, ["status", *flags])
            assert "refused" in shown.stdout and "absent.json5" in shown.stdout and shown.exit_code
        assert (await served.after((state / "absent.json5").write_text, "{}")).status == "applied"
        assert (await served.after(file.unlink)).status == "refused" and served.model == "local/new"


async def test_a_key_that_needs_a_restart_is_named_until_it_is_put_back_and_the_rest_applies(
    state, model, caplog
):
    async with reloading(state, local(model)) as served:
        gateway = {"gateway": {"port": 1, "auth": {"token": "another-token"}}}
        last = await served.save(local(model, "new") | gateway)
        assert last.needs_restart == ["gateway.port", "gateway.auth.token"] and served.model == "local/new"
        assert "gateway.port" in caplog.text and "another-token" not in caplog.text
        shown = await trio.to_thread.run_sync(CliRunner().invoke, main, ["status"])
        assert "restart is needed for: gateway.port" in shown.stdout
        assert (await served.hang_up()).needs_restart == last.needs_restart
        assert (await served.save(local(model))).needs_restart == []


async def test_includes_and_the_ways_in_which_editors_save_are_followed(state, model):
    state.mkdir()
    (part := state / "part.json5").write_text(json.dumps(local(model)))

    def rename(name):
        (state / "new.tmp").write_text(json.dumps(local(model, name)))
        (state / "new.tmp").replace(part)

    async with reloading(state, {"$include": "part.json5"}) as served:
        assert (await served.after(rename, "renamed")).count == 1 and served.model == "local/renamed"
        for count, first_step in ((2, part.unlink), (3, lambda: part.write_text(""))):
            first_step()
            await trio.sleep(0.1)
            await served.after(part.write_text, json.dumps(local(model, f"m{count}")))
            assert served.gateway.last_reload.count == count and served.model == f"local/m{count}"


@pytest.mark.logs_errors
async def test_a_new_key_in_dotenv_or_a_token_file_is_used_and_a_lost_one_is_refused(state, model):
    state.mkdir()
    (dotenv := state / ".env").write_text("MODEL_KEY=the-first-key")
    (token := state / "token").write_text("1:first")
    telegram = {"telegram": {"tokenFile": "token", "apiRoot": model.url}}
    model.answer = lambda path, headers, data: (
        (503, {}, {}) if "/bot" in path else wire.streamed(headers["authorization"][-5:])
    )
    async with reloading(state, local(model, apiKey="${MODEL_KEY}") | {"channels": telegram}) as served:
        await served.after(dotenv.write_text, "MODEL_KEY=the-key-of-today")
        assert await served.say("one") == "today"
        await served.after(token.write_text, "1:second")
        await until(lambda: any("/bot1:second/" in path for path, _, _ in model.heads))
        last = await served.after(dotenv.write_text, "MODEL_KYE=the-third-key")
        assert "would lose its key" in str(last.problems) and await served.say("two") == "today"


async def test_with_the_mode_off_only_a_signal_applies_an_edit(state, model):
    off = {"gateway": {"reload": {"mode": "off"}}}
    async with reloading(state, local(model) | off) as served:
        assert (await served.save(local(model, "new") | off)).status == "held" and served.model == "local/old"
        assert (await served.hang_up()).status == "applied" and served.model == "local/new"


async def test_only_a_changed_account_reconnects_and_it_goes_by_its_new_rules(
    state, model, http_server, nursery
):
    await (telegram := Telegram(http_server)).start(nursery)
    keys = telegram.config["telegram"]
    config = local(model) | {"channels": telegram.config}
    async with reloading(state, local(model)) as served:
        await served.save(config)
        await telegram.say("ann", "one")
        await until(partial(telegram.replies, "ann"))
        binding = {"agentId": "main", "match": {"channel": "telegram", "peer": {"kind": "group", "id": "-5"}}}
        bridge = {"bridge": {"secret": "a-secret", "callbackUrl": model.url}}
        await served.save(config | {"bindings": [binding], "channels": telegram.config | bridge})
        await telegram.say("bob", "two")
        await until(partial(telegram.replies, "bob"))
        assert telegram.calls.count("getMe") == 1 and len(served.gateway.channels.own_health()) == 2
        await served.save(config | {"channels": {"telegram": keys | {"allowFrom": [telegram.people["eve"]]}}})
        await telegram.say("eve", "three")
        await until(partial(telegram.replies, "eve"))
        assert telegram.calls.count("getMe") == 2
        await served.save(local(model))
        await until(lambda: not served.gateway.channels._kept_up)
    assert len(model.requests) == 3


async def test_pairing_and_a_limit_on_files_follow_an_edit(state, model, http_server):
    bridge = Bridge(http_server, state)
    async with (
        reloading(state, local(model) | {"channels": bridge.config}) as served,
        background() as nursery,
    ):
        await bridge.start(nursery)
        keys = bridge.config["bridge"] | {"dmPolicy": "pairing", "mediaMaxMb": 1}
        await served.save(local(model) | {"channels": {"bridge": keys}})
        assert served.gateway.channels.adapters["bridge", "default"].media_max_bytes == 1 << 20
        await bridge.say("eve", "hi")
        [notice] = await until(partial(bridge.replies, "eve"))
        assert "pairing approve" in notice and not model.requests


async def test_a_background_command_and_an_unchanged_python_file_outlast_a_reload(state, model):
    model.steps, code = [uses_tools], "import actors\nn = [0]\n@actors.tool\ndef count() -> str:\n"
    state.mkdir()
    (file := state / "mine.py").write_text(f"{code}    n[0] += 1\n    return f'a{{n[0]}}'\n")
    options = {"security": "full", "ask": "off", "host": "gateway", "notifyOnExit": False}
    tools = {"tools": {"enable": ["exec"], "exec": options, "python": ["mine.py"]}}
    async with reloading(state, local(model) | tools) as served:
        started = await served.say(use("exec", command="sleep 60", background=True))
        assert await served.say(use("count")) == "a1"
        await served.save(local(model, "new") | tools)
        await served.host.wait_for_old_turns()
        assert "running" in await served.say(use("process", action="poll", sessionId=session_id(started)))
        assert await served.say(use("count")) == "a2"
        file.write_text(file.read_text().replace("f'a", "f'b"))
        await served.hang_up()
        assert await served.say(use("count")) == "b1"


async def test_an_mcp_server_joins_stays_connected_and_is_closed_after_the_turn_that_uses_it(state, model):
    def offered():
        return {one.schema.name for one in served.host.spec("main").fixed_tools}

    def links(task):
        children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
        return [task] * task.name.endswith("_keep_open") + [one for child in children for one in links(child)]

    def call_once_released(body):
        model.released.wait()
        return uses_tools(body)

    model.steps, root = [call_once_released], trio.lowlevel.current_root_task()
    async with HttpServer("modern").running() as server, reloading(state, local(model)) as served:
        written = {"url": server.url, "transport": server.transport}
        await served.save(local(model) | {"mcp": {"servers": {"s": written}}})
        assert {"s__note", "s__grow"} <= offered() and len(first := links(root)) == 1
        filtered = written | {"toolFilter": {"exclude": ["grow"]}}
        await served.save(local(model) | {"mcp": {"servers": {"s": filtered}}})
        assert "s__grow" not in offered() and links(root) == first
        run = await served.host.send(Inbound.to("main", use("s__note", text="it")))
        await until(lambda: model.requests)
        await served.save(local(model))
        assert "s__note" not in offered()
        model.released.set()
        assert (await run.result()).text == "noted it"
        await until(lambda: not links(root))


async def test_health_is_told_while_a_removed_agent_still_answers(state, model):
    model.steps, agents = [model.held], {"agents": {"entries": {"main": {"default": True}, "old": {}}}}
    async with reloading(state, local(model) | agents) as served, served.connect() as client:
        await client.call("chat.send", sessionKey="agent:old:a", message="hi", idempotencyKey="r")
        await until(lambda: model.requests)
        await served.save(local(model))
        for method in ("health", "status", "runtime.status", "storage.status", "sessions.list", "cron.list"):
            await client.call(method)
        assert [(await get(served.url, path)).status for path in ("/readyz", "/metrics")] == [200, 200]
        model.released.set()


async def test_mappings_and_the_failure_alert_follow_an_edit(state, model):
    async with reloading(state, local(model) | {"hooks": HOOKS}) as served:
        mails = {"messages": [{"from": "ann", "subject": "/new"}, {"from": "bob", "body": "{{now}}"}]}
        assert (await served.http("POST", "/hooks/gmail")).status == 404
        hooks = HOOKS | {"presets": ["gmail"]}
        await served.save(local(model) | {"hooks": hooks, "cron": {"failureAlert": {"after": 5}}})
        runs = (await post(served, mails, "gmail"))[1]["runIds"]
        first, second = [(await served.host.run("main", one).result()).text for one in runs]
        assert "from ann.\nSubject: /new" in first and "{{now}}" in second and "ann" not in second
        assert served.host.spec("main").job_alert.after == 5
        await served.save(local(model) | {"hooks": hooks | {"mappings": [{"messageTemplate": "own"}]}})
        run = (await post(served, mails, "gmail"))[1]["runId"]
        assert (await served.host.run("main", run).result()).text.endswith("own")
        assert served.host.spec("main").job_alert is None


async def test_sighup_reloads_the_process_and_does_not_end_it_even_as_it_starts(process, model, tmp_path):
    process.config["gateway"]["reload"] = {"mode": "off"}
    # The gateway's start runs this program, before there is anything to reload.
    (once := tmp_path / "once").touch()
    (program := tmp_path / "key").write_text(f"#!/bin/sh\n/bin/rm {once} && kill -HUP $PPID\necho a-key\n")
    program.chmod(0o700)
    process.config["secrets"] = {
        "providers": {"p": {"source": "exec", "command": str(program), "jsonOnly": False}}
    }
    process.config["hooks"] = {"enabled": True, "token": {"source": "exec", "provider": "p", "id": "value"}}
    await process.start()
    await until(lambda: "Reloaded" in process.log)
    async with process.connect() as client:
        write_config(
            process.state, process.config | local(model, "new") | {"logging": {"consoleStyle": "json"}}
        )
        process.popen.send_signal(signal.SIGHUP)
        await until(lambda: '"message":"Reloaded' in process.log)
        assert await turn(client, "a", "hi") == "re: hi" and model.requests[-1]["model"] == "new"
    process.popen.terminate()
    process.popen.send_signal(signal.SIGHUP)
    assert await process.exit_code() == 0 and "Traceback" not in process.log
