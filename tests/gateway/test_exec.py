"""Commands from their start to their end: output, time, the background, stops and kills."""

import json
import logging
import random
import tracemalloc

import pytest
import trio

from actors import Authority, Route, keep_secret
from gateway.tools.shell import output, table
from tests.support.model import delta, streamed
from tests.support.process import until
from tests.support.rig import lines
from tests.support.served import next_event, turn
from tests.support.shell import is_running, need_bubblewrap, session_id, shell, use

FREE = {"mode": "full", "unconfined": True}


@pytest.fixture(params=["confined", "unconfined"])
def either(request):
    if request.param == "unconfined":
        return FREE
    need_bubblewrap()
    return {"mode": "full"}


@pytest.fixture
def nap():
    """A length of sleep by which a test knows its own processes."""
    return f"300.{random.randrange(10**9)}"


async def test_a_command_gives_its_output_and_exit_code_and_no_secret_or_log_line(state, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    keep_secret("a-configured-secret")
    async with shell(state, **FREE) as sh:
        (sh.workspace / "sub").mkdir(parents=True, exist_ok=True)
        (sh.workspace / "sub/key").write_text("a-configured-secret\n")
        said = await sh.exec(
            'cat - key; echo "$A$SOME_API_KEY" >&2; exit 3', workdir="sub", env={"A": "QUOKKA"}
        )
        assert said == "[secret]\nQUOKKA\n(The command exited with code 3.)"
        assert await sh.exec("true", title="t", host="gateway", elevated=False, node=None) == "(no output)"
        for arguments, cause in [
            ({"elevated": True}, "elevated"),
            ({"host": "node"}, "no nodes"),
            ({"host": "sandbox"}, "must run in a sandbox"),
            ({"env": {"LD_PRELOAD": "x"}}, "cannot set LD_PRELOAD"),
            ({"env": {"PATH": "."}}, "cannot set PATH"),
            ({"env": {"A": "\0"}}, "NUL"),
            ({"workdir": "nowhere"}, "workdir"),
            ({"timeoutSeconds": -1}, "Bad arguments"),
            ({"dryRun": True}, "dryRun"),
        ]:
            assert cause in await sh.exec("touch ran", **arguments)
        assert not (sh.workspace / "ran").exists()
    assert "QUOKKA" not in caplog.text + (state / "audit/audit.jsonl").read_text()


async def test_a_flood_takes_little_memory_and_keeps_its_end(state):
    async with shell(state, **FREE) as sh:
        child = session_id(
            await sh.exec("read; head -c 12000000 /dev/zero; echo; echo y; echo END", background=True)
        )
        tracemalloc.start()
        try:
            await sh.process("submit", child)
            await sh.process("poll", child, timeout=30_000)
            assert tracemalloc.get_traced_memory()[1] < 6_000_000
        finally:
            tracemalloc.stop()
        assert (await sh.process("log", child, limit=2)).startswith("y\nEND\n[2 of ")
        assert "earlier characters were dropped" in await sh.process("log", child, offset=0, limit=1)


def test_a_cut_leaves_no_half_of_a_secret():
    keep_secret("another-long-secret")
    kept = output.Output()
    for part in ("x" * 99, "another-lo", "ng-secret", "y" * (output.KEPT_CHARS - 12)):
        kept.add(part)
    assert "ng-secret" not in kept.text()


async def test_nothing_outlives_a_command_that_ends_times_out_or_is_stopped(state, either, nap):
    escape = f"(setsid nohup sleep {nap} >/dev/null 2>&1 &)"
    async with shell(state, **either) as sh:
        assert await sh.exec(f"{escape}; sleep {nap} & echo done") == "done" and not is_running(nap)
        assert "timed out after 0.2 s" in await sh.exec(f"{escape}; sleep {nap}", timeoutSeconds=0.2)
        assert not is_running(nap)
        for background in (False, True):
            run = await sh.send(use("exec", command=f"{escape}; sleep {nap}; true", background=background))
            await until(lambda: is_running(nap))
            if background:
                await run.result()
            await sh.say("/stop")
            await until(lambda: not is_running(nap))


async def test_a_background_command_is_fed_polled_and_killed(state, nap):
    async with shell(state, **FREE) as sh:
        child = session_id(await sh.exec("sort", yieldMs=1))
        assert f"{child} is still running: sort" == await sh.process("list")
        assert "still running" in await sh.process("clear", child)
        await sh.process("write", child, data="b\na\n", eof=True)
        assert await sh.process("poll", child, timeout=30_000) == "a\nb\n(The command exited with code 0.)"
        assert "no new output" in await sh.process("poll", child)
        assert "input is closed" in await sh.process("write", child, data="c")
        await sh.process("clear", child)
        assert "no command with that" in await sh.process("log", child)
        child = session_id(await sh.exec(f"sleep {nap}", background=True))
        assert "was killed" in await sh.process("kill", child) and not is_running(nap)


async def test_a_terminal_takes_keys(state, either, nap):
    async with shell(state, **either) as sh:
        assert await sh.exec("test -t 0 && test -t 1 && echo a && echo b", pty=True) == "a\nb"
        child = session_id(await sh.exec(f"sleep {nap}", pty=True, background=True))
        await until(lambda: is_running(nap))
        await sh.process("send-keys", child, keys=["C-c"])
        assert "exited" in await sh.process("poll", child, timeout=30_000)


async def test_a_command_is_open_only_to_its_session_and_to_senders_with_its_powers(state, nap, monkeypatch):
    monkeypatch.setattr(table, "RUNNING_PER_SESSION_MAX", 1)
    async with shell(state, **FREE) as sh:
        child = session_id(await sh.exec(f"sleep {nap}", background=True))
        assert "Too many" in await sh.exec("true")
        for other in (
            {"key": "other"},
            {"authority": Authority()},
            {"authority": Authority("owner", ("write",))},
        ):
            assert "no background commands" in await sh.say(use("process", action="list"), **other)
            assert "no command with" in await sh.say(use("process", action="kill", sessionId=child), **other)
        assert "still running" in await sh.process("poll", child)
    assert not is_running(nap)


async def test_without_process_a_command_is_waited_for(state):
    async with shell(state, {"tools": {"deny": ["process"]}}, **FREE) as sh:
        assert await sh.exec("echo done", background=True) == "done"


async def test_a_background_exit_gets_a_turn_with_its_starters_powers_and_extends_no_freshness(state):
    async def told():
        return [line for line in await lines(sh.host, "main") if line.startswith("system: The background")]

    wait = "until test -e go; do sleep 0.01; done"
    async with shell(state, **FREE) as sh:
        starter = Authority("guest", ("read",))
        await sh.say(use("exec", command=f"{wait}; echo built", background=True), authority=starter)
        before = (await sh.host.session("main").row()).interacted_at
        (sh.workspace / "go").touch()
        [line] = await until(told)
        assert "exited with code 0" in line and "built" in line
        await until(lambda: len(sh.served.backend.requests) == 3)
        assert "read" not in [tool.name for tool in sh.served.backend.requests[-1].tools]
        assert (await sh.host.session("main").row()).interacted_at == before

        await sh.exec("until test -e again; do sleep 0.01; done", background=True)
        (sh.workspace / "again").touch()
        await until(lambda: (state / "exec/running-main.json").read_text() == "{}")
        assert len(await told()) == 1  # A silent success waits for the next turn.
        await sh.say("hello")
        assert len(await told()) == 2


async def test_a_background_exit_gets_no_turn_that_would_speak_in_a_group_with_a_private_prompt(state):
    async with shell(state, **FREE) as sh:
        command = use("exec", command="until test -e go; do sleep 0.01; done; echo built", background=True)
        await sh.say(command, "cron:job:run:1", kind="system", route=Route("chat", "team", kind="group"))
        (sh.workspace / "go").touch()
        await until(lambda: (state / "exec/running-main.json").read_text() == "{}")
        await sh.say("hello", "cron:job:run:1")
        told = [line for line in await lines(sh.host, "cron:job:run:1") if "The background" in line]
        assert len(told) == 1 and "NO_REPLY" not in told[0]


async def test_an_incognito_command_leaves_no_note_and_dies_with_its_thread(state, nap):
    async with shell(state, **FREE) as sh:
        thread = await sh.host.create_incognito()
        await sh.say(use("exec", command=f"sleep {nap}", background=True), thread.address.key)
        await until(lambda: is_running(nap))
        assert not (state / "exec").exists()
        await thread.delete()
        await until(lambda: not is_running(nap))


@pytest.mark.long
async def test_a_kill_takes_every_command_along_and_none_runs_again(process, model, state, either, nap):
    def answer(body):
        last = body["messages"][-1]
        if last["role"] != "user" or not last["content"].startswith("{"):
            return streamed(" ".join(str(message["content"]) for message in body["messages"][1:]))
        function = {"name": "exec", "arguments": last["content"]}
        return [delta("tool_calls", tool_calls=[{"function": function}])]

    def command(name, **more):
        script = f"(setsid sleep {nap} &); echo x >> {name}; sleep {nap}"
        return json.dumps({"command": script, "yieldMs": 120_000, "ask": "always"} | more)

    model.steps = [answer]
    process.config["tools"] = {"enable": ["exec"], "exec": either}
    await process.start()
    async with process.connect() as client:
        assert "running" in await turn(client, "back", command("back", background=True, ask="off"), "b")
        await client.call("chat.send", sessionKey="front", message=command("front"), idempotencyKey="f")
        asked = await next_event(client, "exec.approval.requested")
        await until(lambda: (state / "workspace/back").exists())
    process.kill()
    await until(lambda: not is_running(nap))

    await process.start()
    async with process.connect() as client:
        assert "gateway stopped while the background command" in await turn(client, "back", "well?")
        await client.call("exec.approval.resolve", id=asked["id"], decision="allow-once")
        await until(lambda: (state / "workspace/front").exists() and is_running(nap))
    process.kill()
    await until(lambda: not is_running(nap))

    await process.start()
    async with process.connect() as client:
        assert "outcome is unknown" in (await client.call("agent.wait", runId="f"))["terminalReply"]["text"]
        await turn(client, "back", "and now?")
        history = await client.call("chat.history", sessionKey="back")
        told = [
            one for one in history["messages"] if one["role"] != "assistant" and "gateway stopped" in str(one)
        ]
        assert len(told) == 1
    await trio.sleep(0.1)
    assert [(state / "workspace" / name).read_text() for name in ("back", "front")] == ["x\n", "x\n"]
    assert nap not in process.log
