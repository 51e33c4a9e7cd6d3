"""Real processes beside a provider that fails, a damaged store, a full disk and too few files."""

import json
import resource
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial

import apsw
import pytest
import trio

from actors import StoreView
from gateway.protocol.frames import RpcError
from tests.support.model import delta, echo, event
from tests.support.process import ROOT, TRIOCLAW, get, is_ready, trioclaw, until, write_config
from tests.support.served import next_event, transcript, turn
from tests.support.stores import fill, row

linux = pytest.mark.skipif(sys.platform != "linux", reason="prlimit and /dev/full are Linux's")
KEY = "sk-the-providers-key"


async def test_a_message_sent_into_an_outage_is_answered_once_after_a_kill(process, model):
    model.steps = [(503, {}, {"error": {"code": "overloaded"}})]
    await process.start()
    async with process.connect() as client:
        await client.call("chat.send", sessionKey="chat", message="hi", idempotencyKey="k")
        assert "is kept" in (await next_event(client, "agent", stream="run_status"))["data"]["message"]
    assert b'trioclaw_waiting_for_model{agent="main"} 1' in (await get(process.url, "/metrics")).body
    process.kill()
    await process.start()
    asked = len(model.requests)
    await until(lambda: len(model.requests) > asked)
    model.steps = [echo]
    async with process.connect() as client:
        assert await turn(client, "chat", "hi", "k") == "re: hi"
        assert [line.partition(":")[0] for line in await transcript(client, "chat")] == [
            "user",
            "system",
            "assistant",
        ]


async def test_the_sender_gets_a_reason_and_the_operator_the_facts(process, model):
    body = {"error": {"message": f"Bad key {KEY} for: my-private-words. " * 50, "code": "invalid_api_key"}}
    model.steps = [(401, {}, body)]
    process.config["models"]["providers"]["local"]["apiKey"] = KEY
    await process.start()
    async with process.connect() as client:
        reason = (await turn(client, "chat", "hi"))["error"]
        history = json.dumps(await client.call("chat.history", sessionKey="chat"))
    status, metrics = trioclaw("status").stdout, (await get(process.url, "/metrics")).body.decode()
    assert "refused the gateway's key" in reason and len(model.requests) == 1
    for shown in (process.log, status, metrics):
        assert any(
            all(fact in line for fact in ("local", "echo", "401", "invalid_api_key"))
            for line in shown.splitlines()
        )
    everything = reason + history + process.log + status + metrics
    assert KEY not in everything + trioclaw("doctor").stdout and "my-private-words" not in everything


@pytest.mark.parametrize(
    "ping", [b": ping\n\n", delta(content=""), delta(content=" "), event({"choices": []})]
)
async def test_a_stream_that_only_pings_is_given_up_and_tried_again(process, model, ping):
    def pinging(body):
        while not model.released.wait(0.05):
            yield ping

    model.steps = [pinging, echo]
    process.config["models"]["providers"]["local"]["timeoutSeconds"] = 0.5
    await process.start()
    async with process.connect() as client:
        assert await turn(client, "chat", "hi") == "re: hi"


@linux
async def test_too_few_files_make_turns_wait_and_fail_none(process, model):
    model.steps = [model.held]
    process.config["agents"] = {"defaults": {"outageWaitSeconds": 0}}
    await process.start(preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, 64)))
    async with process.connect() as client:
        for number in range(100):
            await client.call("chat.send", sessionKey=f"s{number}", message="hi", idempotencyKey=f"k{number}")
        await until(lambda: len(model.requests) >= 10)
        await trio.sleep(3)  # Past the quick retries.
        assert len(model.requests) < 64 and await is_ready(process.url)
        model.released.set()
        for number in range(100):
            assert (await client.call("agent.wait", runId=f"k{number}", timeoutMs=50_000))["status"] == "ok"
    async with process.connect() as client:
        assert await turn(client, "later", "hi") == "re: hi" and len(model.requests) == 101


@linux
async def test_a_store_that_cannot_be_written_is_not_ready_until_it_can(process):
    await process.start()
    async with process.connect() as client:
        await turn(client, "chat", "before")
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (40_000, resource.RLIM_INFINITY))
        with pytest.raises(RpcError):
            await turn(client, "chat", "during")

        async def restarted():
            return "error" not in (await client.call("health"))["sessions"]

        await until(restarted)
        assert not await is_ready(process.url)
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await until(partial(is_ready, process.url))


async def test_one_damaged_store_is_named_and_the_others_serve_and_are_backed_up(process, tmp_path):
    process.config["agents"] = {"entries": {"a": {"default": True}, "b": {}, "c": {}}}
    await process.start()
    async with process.connect() as client:
        for agent in "abc":
            await turn(client, f"agent:{agent}:x", "hi")
    process.popen.terminate()
    await process.exit_code()
    path = StoreView(process.state, "b").path
    path.write_bytes(half := path.read_bytes()[: path.stat().st_size // 2])
    offline = trioclaw("status")
    await process.start()
    async with process.connect() as client:
        assert [await turn(client, f"agent:{agent}:x", "more") for agent in "ac"] == ["re: more"] * 2
        assert (await client.call("sessions.list"))["totalCount"] == 2
        with pytest.raises(RpcError, match="agent b is damaged"):
            await turn(client, "agent:b:x", "more")
    assert json.loads((await get(process.url, "/readyz")).body) == {
        "ok": True,
        "ready": True,
        "failing": ["b"],
    }
    for done in (offline, trioclaw("status"), trioclaw("backup", "create", tmp_path / "saved.tar.gz")):
        assert done.returncode == 0 and "agent b" in done.stdout
    assert "agent b does not run" in process.log and path.read_bytes() == half
    assert trioclaw("backup", "restore", tmp_path / "saved.tar.gz", state=tmp_path / "new").returncode == 0
    assert [StoreView(tmp_path / "new", agent).row(f"agent:{agent}:x").last_seq for agent in "ac"] == [4, 4]


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(b""), lambda path: path.unlink()])
async def test_an_emptied_store_is_refused_and_its_wal_is_kept(process, harm):
    await process.start()
    async with process.connect() as client:
        await turn(client, "chat", "hi")
    process.kill()
    path = StoreView(process.state, "main").path
    harm(path)
    kept = (wal := path.with_name(f"{path.name}-wal")).read_bytes()
    for command in ("gateway", "sessions"):
        done = trioclaw(command)
        assert done.returncode == 1 and "its WAL holds data" in done.stderr and "Traceback" not in done.stderr
    assert kept and wal.read_bytes() == kept


def test_the_doctor_names_a_bad_row_and_mends_it(state):
    fill(state, [row("a"), row("b")])
    with closing(apsw.Connection(str(StoreView(state, "main").path))) as db:
        route = json.dumps({"channel": "shop", "to": 12345})
        db.execute(
            "UPDATE sessions SET body = json_set(body, '$.route', json(?)) WHERE key GLOB '*a'", [route]
        )
    assert json.loads(trioclaw("sessions", "--json").stdout)["count"] == 2
    inspect = ("doctor", "--session-sqlite", "inspect")
    found = trioclaw(*inspect)
    assert found.returncode == 1 and "sessions agent:main:a: its field route.to is wrong" in found.stdout
    assert trioclaw(*inspect, "--fix").returncode == 0
    assert StoreView(state, "main").row("agent:main:a").route.to == "12345"


def test_escape_codes_stay_text_on_a_terminal(state):
    text = "a\x1b]0;x\x07b\u009b2Jc\x7f"
    fill(state, [row("a", title=text)], lambda one: [text])
    commands = ("export a", "export a --format markdown", "show a --json", "--json", "show a", f"show {text}")
    for command in commands:
        done = trioclaw("sessions", *command.split())
        assert (shown := done.stdout + done.stderr) and not set(shown) & set("\x1b\x07\u009b\x7f"), command
    assert (
        json.loads(trioclaw("sessions", "export", "a").stdout.splitlines()[1])["message"]["content"] == text
    )


@linux
def test_an_export_to_a_full_disk_says_so_and_leaves_no_part(state, tmp_path):
    fill(state, [row("a")], lambda one: ["x" * 200_000])
    export = partial(subprocess.run, cwd=ROOT, stderr=subprocess.PIPE, text=True)
    command, limit = [*TRIOCLAW, "sessions", "export", "a"], (100_000, 100_000)
    to_file = export(
        [*command, "-o", tmp_path / "out"],
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, limit),
    )
    with open("/dev/full", "w") as full:
        to_output = export(command, stdout=full)
    for done in (to_file, to_output):
        assert done.returncode == 1 and done.stderr.startswith("Cannot ") and done.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_the_next_backup_clears_what_a_killed_one_left(state, tmp_path):
    write_config(state, {})
    fill(state, [row("a")])
    die = "import os, tarfile; tarfile.TarFile.add = lambda *_: os.kill(os.getpid(), 9)"
    code = f"{die}; from gateway.cli import main; main(['backup', 'create'])"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == -9
    assert [path.name[:8] for path in (state / "backups").iterdir()] == [".backup-"]
    assert trioclaw("backup", "create").returncode == 0
    assert [path.suffix for path in (state / "backups").iterdir()] == [".gz"]


async def test_status_tells_a_frozen_gateway_from_a_dead_one(process):
    await process.start()
    process.popen.send_signal(signal.SIGSTOP)
    frozen = trioclaw("status")
    process.kill()
    dead = trioclaw("status")
    assert (frozen.returncode, dead.returncode) == (1, 0)
    assert "not answering" in frozen.stdout and "not running" in dead.stdout
