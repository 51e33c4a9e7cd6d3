"""The commands, as real processes."""

import json
import os
import pty
import re
import resource
import subprocess
from contextlib import suppress
from functools import partial

import pytest
import trio

from actors import Inbound, Routing
from tests.support.process import ROOT, TOKEN, TRIOCLAW, trioclaw, until, write_config
from tests.support.rig import tell
from tests.support.served import turn
from tests.support.stores import fill, pinned_reader, row


def as_json(*args):
    result = trioclaw(*args, "--json")
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)


async def test_with_no_config_it_starts_and_the_demo_model_answers(process, state):
    process.config = None
    await process.start("--port", "0", start_new_session=True)  # In an interpreter of its own.
    answer = trioclaw("chat", "-m", "hello there")
    assert answer.returncode == 0 and "demo model" in answer.stdout and "OPENAI_API_KEY" in answer.stdout
    assert "trioclaw onboard" in answer.stdout
    token = (state / "gateway-token").read_text().strip()
    assert trioclaw("chat", "--url", process.url, "--token", token, input="/status\n").stdout.startswith(
        "Session:"
    )
    assert "token mismatch" in trioclaw("chat", "--url", process.url, "--token", "x", "-m", "hi").stderr
    assert token not in process.log and "hello there" not in process.log


async def test_the_environment_names_a_model_with_no_config(process, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    process.config = None
    await process.start("--port", "0", "--token", TOKEN)
    async with process.connect() as client:
        assert await turn(client, "chat", "hi") == "re: hi"


async def test_chat_on_a_terminal_shows_history_streams_and_outlives_a_kill(process, model):
    await process.start()
    assert trioclaw("chat", "work", input="\ufeffearlier\r\n\n").stdout == "re: earlier\n"
    model.steps = [model.held]
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 4096))
        return text in screen.decode()

    chat = subprocess.Popen([*TRIOCLAW, "chat", "work"], stdin=theirs, stdout=theirs, stderr=theirs, cwd=ROOT)
    try:
        await until(lambda: shows("re: earlier"))
        os.write(ours, b"question\n")
        await until(lambda: shows("question\r\nre: "))
        process.kill()
        await until(lambda: shows("Reconnecting"))
        model.released.set()
        await process.start()
        await until(lambda: shows("re: question"))
        os.write(ours, b"\x04")
        assert await trio.to_thread.run_sync(chat.wait, 30) == 0
    finally:
        chat.kill()
        os.close(ours)
        os.close(theirs)
    assert len(as_json("sessions", "show", "work")["messages"]) == 4


@pytest.mark.parametrize("running", [True, False])
async def test_sessions_can_be_inspected_and_changed_with_the_gateway_up_or_down(process, tmp_path, running):
    await process.start()
    async with process.connect() as client:
        for key, text in (("a", "zebra \x1b[2J"), ("a", "/new second"), ("b", "hi")):
            await turn(client, key, text, text[:5])
    if not running:
        process.kill()
    status = as_json("status")
    assert (status["gateway"]["reachable"], status["sessions"]["count"]) == (running, 2)
    assert "agent:main:b" in trioclaw("status").stdout
    listed = as_json("sessions", "--limit", "1", "--active", "5")
    assert (listed["totalCount"], listed["hasMore"], listed["sessions"][0]["key"]) == (
        2,
        True,
        "agent:main:b",
    )
    found = trioclaw("sessions", "search", "ZEBRA").stdout
    assert found.count("agent:main:a") == 2 and "\x1b" not in found
    assert "re: second" in trioclaw("sessions", "show", "a").stdout
    assert trioclaw("sessions", "export", "a", "-o", tmp_path / "a.jsonl").returncode == 0
    exported = [json.loads(line)["type"] for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert exported == ["session", "message", "message"] * 2
    trioclaw("sessions", "archive", "a")
    assert [row["key"] for row in as_json("sessions", "--archived")["sessions"]] == ["agent:main:a"]
    assert all(map(os.path.exists, as_json("sessions", "delete", "b")["archived"]))
    assert trioclaw("sessions").stdout == "No sessions.\n"


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["sessions", "show", "none"], "no session agent:main:none"),
        (["sessions", "delete", "none"], "no session agent:main:none"),
        (["sessions", "--agent", "mian"], 'Did you mean "main"'),
        (["route", "--channel", "x", "--peer", " "], "blank"),
    ],
)
def test_a_mistake_is_one_line_or_one_json_error(args, told):
    result = trioclaw(*args)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and told in result.stderr
    assert told in as_json(*args)["error"]["message"]


def test_route_explains_in_words_and_answers_each_line(state):
    binding = {"agentId": "b", "match": {"channel": "slack"}, "session": {"dmScope": "per-peer"}}
    write_config(state, {"agents": {"entries": {"a": {}, "b": {}}}, "bindings": [binding]})
    words = trioclaw("route", "--channel", "slack", "--peer", "U1", "--thread", "1.2").stdout
    assert "bindings.0" in words and "agent:b:direct:u1:thread:1.2" in words
    lines = trioclaw(
        "route", "--json", "-", input='{"channel": "slack"}\r\nnonsense\n{"channel": "irc"}'
    ).stdout
    first, second, third = map(json.loads, lines.splitlines())
    assert (first["sessionKey"], list(second), third) == ("agent:b:main", ["error"], {"error": "no-agent"})
    assert [path.name for path in state.iterdir()] == ["openclaw.json"]


async def test_the_audit_finds_each_kind_of_risk(autojump_clock, rig, state):
    assert as_json("security", "audit")["findings"] == []
    async with rig.open(routing=Routing(dm_scope="main")) as host:
        for peer in ("ann", "bob"):
            await tell(host, Inbound.direct("sms", peer, "hi"))
    config = {
        "gateway": {"bind": "lan", "auth": {"token": "short"}},
        "session": {"dmScope": "per-peer"},
        "channels": {"telegram": {"botToken": "1:x", "dmPolicy": "open", "allowFrom": ["*"]}},
        "tools": {"sessions": {"visibility": "all"}},
    }
    write_config(state, config)
    (state / "openclaw.json").chmod(0o644)
    assert {finding["checkId"] for finding in as_json("security", "audit")["findings"]} >= {
        "session.dm_shared",
        "session.dm_scope_per_peer",
        "channels.telegram.dm.open",
        "gateway.token_weak",
        "gateway.bind_exposed",
        "tools.sessions.visibility_wide",
        "fs.config.perms",
    }


@pytest.mark.parametrize("running", [True, False])
async def test_cleanup_previews_defers_and_enforces_with_the_gateway_up_or_down(process, state, running):
    process.config["session"] = {"maintenance": {"mode": "warn", "maxEntries": 1, "maxDiskBytes": "1gb"}}
    fill(state, [row("cron:old", now=1000), row("notes", now=1000), row("main", now=1000)])
    await process.start()
    if not running:
        process.kill()
    preview = trioclaw("sessions", "cleanup", "--dry-run").stdout
    assert re.search(
        r"delete +age-retention +agent:main:cron:old\narchive +age-retention +agent:main:notes", preview
    )
    assert as_json("sessions", "cleanup")["afterCount"] == 3
    with pinned_reader(state):
        trioclaw("sessions", "archive", "main", "--restore")
        answer = trioclaw("sessions", "cleanup", "--enforce", "--json")
        assert json.loads(answer.stdout)["diskBudget"]["deferredReason"] == "checkpoint-incomplete"
        assert "deferred until a completed WAL checkpoint is observed" in (
            process.log if running else answer.stderr
        )
        assert ("shut" in trioclaw("status").stdout) == running
    done = as_json("sessions", "cleanup", "--enforce", "--all-agents")
    assert (done["pruned"], done["archived"], done["afterCount"], done["diskBudget"]["maxBytes"]) == (
        1,
        1,
        1,
        1 << 30,
    )
    assert re.search(r"1 of 1 .* KB of 1.0 GB .* open +just now, enforce", trioclaw("status").stdout)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="another process's limits are read on Linux")
@pytest.mark.parametrize(("most", "warned"), [(2048, False), (512, True)])
async def test_the_limit_on_open_files_is_raised_and_one_too_low_is_told(process, most, warned):
    await process.start(preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, most)))
    assert resource.prlimit(process.popen.pid, resource.RLIMIT_NOFILE) == (most, most)
    assert ("Raise ulimit -Hn" in process.log) == warned
