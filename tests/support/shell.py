"""A gateway whose model runs the commands that it is sent."""

import itertools
import json
import re
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from actors import Inbound
from tests.support.process import until
from tests.support.rig import call
from tests.support.served import serve

_ids = itertools.count()


@cache
def _why_no_sandbox():
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    tried = ["bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return subprocess.run(tried, capture_output=True, text=True).stderr


def need_bubblewrap():
    if why := _why_no_sandbox():
        pytest.skip(f"There is no sandbox here: {why}")


def use(tool, **arguments):
    return f"use {tool} {json.dumps(arguments)}"


def uses_tools(request):
    last = request.messages[-1]
    if last.role == "user" and last.text.startswith("use "):
        return call(*last.text.split(maxsplit=2)[1:], id=f"c{next(_ids)}")
    return last.text


def session_id(result):
    return re.search(r'"sessionId": "(\w+)"', result)[1]


def is_running(marker):
    """Whether any process has this word among its arguments."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes().split(b"\0"):
                return True
    return False


class Shell:
    def __init__(self, served, state):
        self.served, self.host, self.workspace = served, served.host, state / "workspace"

    def send(self, text, key="main", **more):
        return self.host.send(Inbound.to(key, text, **more))

    async def say(self, text, key="main", **more):
        return (await (await self.send(text, key, **more)).result()).text

    def exec(self, command, **arguments):
        return self.say(use("exec", command=command, **arguments))

    def process(self, action, sessionId=None, **arguments):
        return self.say(use("process", action=action, sessionId=sessionId, **arguments))

    async def asked(self, text, key="main", **more):
        """The run, and the approval that it waits for."""
        run = await self.send(text, key, **more)

        async def settled():
            status = await run.status()
            return status if status.waits or status.ended else None

        status = await until(settled)
        assert status.waits, f"Nobody was asked: {status.text}"
        return run, status.waits[0]

    async def approved(self, text, value=True, **more):
        run, wait = await self.asked(text, **more)
        await run.resolve(wait.id, value)
        return (await run.result()).text


@asynccontextmanager
async def shell(state, config=None, **options):
    config = config or {}
    config = config | {"tools": {"enable": ["exec"], "exec": options} | config.get("tools", {})}
    async with serve(state, config, uses_tools) as served:
        yield Shell(served, state)
