"""The gateway and its commands as real processes."""

import inspect
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import trio

from actors import HttpClient
from gateway import locator
from gateway.protocol.client import connect
from tests.support.forked import Forked

ROOT = Path(__file__).parents[2]
_OURS = (sys.executable, "-m", "gateway")
TRIOCLAW = list(_OURS)
"""The command. Whoever makes a release's fixtures puts that release's here."""
TOKEN = "a-token-for-tests-0123456789"
PATIENCE_S = 60


def write_config(state, config):
    state.mkdir(0o700, exist_ok=True)
    (state / "openclaw.json").write_text(config if isinstance(config, str) else json.dumps(config))


def _launch(args, state, files, prelude="", **options):
    """It is forked, unless it is another release's or has options for `Popen`."""
    env = os.environ | ({"TRIOCLAW_STATE_DIR": str(state)} if state else {})
    if tuple(TRIOCLAW) == _OURS and not options:
        return Forked(args, env, ROOT, files, prelude)
    with open(files[0]) as stdin, open(files[1], "a") as stdout, open(files[2], "a") as stderr:
        return subprocess.Popen(
            [*TRIOCLAW, *args], stdin=stdin, stdout=stdout, stderr=stderr, cwd=ROOT, env=env, **options
        )


def trioclaw(*args, input=None, patience_s=PATIENCE_S, state=None):
    with tempfile.TemporaryDirectory() as folder:
        files = stdin, stdout, stderr = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_text(input or "")
        command = _launch(args, state, files)
        try:
            code = command.wait(patience_s)
        finally:
            command.kill()
        return subprocess.CompletedProcess(args, code, stdout.read_text(), stderr.read_text())


def run_module(name, *args):
    """Run a program of the tests in a forked process, and return its exit code."""
    program = f"import sys; sys.argv[1:] = {list(map(str, args))}; import {name}; sys.exit()"
    return Forked([], os.environ, ROOT, [os.devnull] * 3, program).wait(PATIENCE_S)


async def until(condition):
    """Another process or thread has no virtual clock, so it is polled."""
    with trio.fail_after(PATIENCE_S):
        while not (found := await result if inspect.isawaitable(result := condition()) else result):
            await trio.sleep(0.01)
    return found


async def get(url, path):
    """From the gateway whose socket is at `url`."""
    client = HttpClient(url.replace("ws:", "http:"), {"authorization": f"Bearer {TOKEN}"})
    try:
        return await client.request("GET", path)
    finally:
        await client.aclose()


async def is_ready(url):
    return (await get(url, "/readyz")).status == 200


class GatewayProcess:
    def __init__(self, state, model_url):
        self.state, self.popen, self.url = state, None, None
        self.config = {
            "gateway": {"port": 0, "auth": {"token": TOKEN}},
            "messages": {"queue": {"mode": "followup", "cap": 1000}},
            "models": {"providers": {"local": {"baseUrl": model_url, "models": [{"id": "echo"}]}}},
        }
        self.prelude = ""
        """Python that runs in the process before the gateway does."""
        self._log = state.parent / "gateway.log"

    @property
    def log(self):
        return self._log.read_text()

    async def start(self, *args, **options):
        if self.config is not None:
            write_config(self.state, self.config)
        locator.withdraw(self.state)
        self._log.touch()
        files = (os.devnull, self._log, self._log)
        self.popen = _launch(["gateway", *args], self.state, files, self.prelude, **options)
        await until(lambda: locator.find(self.state) or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.log
        self.url = locator.find(self.state).url

    def connect(self, **options):
        return connect(self.url, TOKEN, **{"caps": ()} | options)

    def kill(self):
        if self.popen is not None:
            self.popen.kill()
            self.popen.wait()

    async def exit_code(self):
        await until(lambda: self.popen.poll() is not None)
        return self.popen.returncode


def held_by_the_process():
    files = []
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            files.append(os.readlink(f"/proc/self/fd/{number}"))
    return files, [thread.name for thread in threading.enumerate()]
