"""A cleanup that SIGKILLs itself at its Nth durable step: python -m tests.crash.dying_sweep STATE N."""

import itertools
import os
import signal
import sys

import trio

from actors import AgentSpec, ScriptedBackend, open_host
from actors.agent.maintenance import sweep
from actors.store.writer import Writer

steps = itertools.count()


def fatal(function):
    def step(*args):
        if next(steps) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args)

    return step


async def main():
    async with open_host(sys.argv[1], [AgentSpec("main", ScriptedBackend())], paused=True) as host:
        await host.cleanup("main")


sweep.SLICE_STEPS = 2
os.fsync, os.rename, Writer._on_thread = map(fatal, (os.fsync, os.rename, Writer._on_thread))
trio.run(main)
