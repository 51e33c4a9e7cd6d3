"""A `trioclaw` process that is forked from a server which has done the imports. They are most of a command's time."""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "gateway.cli.gateway", "gateway.cli.reach", "gateway.cli.status"])


_POLLING = threading.Lock()
"""An exit code can be read only once, and a stand-in's thread may kill a process that the test is watching."""


class Forked:
    """As much of a `Popen` as the tests use. `files` are its input, output and errors, and `prelude` runs first."""

    def __init__(self, args, env, cwd, files, prelude=""):
        arguments = (list(map(str, args)), dict(env), cwd, files, prelude)
        self._process = _CONTEXT.Process(target=_run, args=arguments, daemon=True)
        with _POLLING:
            self._process.start()
        self.args, self.pid = args, self._process.pid

    def poll(self):
        with _POLLING:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, env, cwd, files, prelude):
    from gateway.cli import main

    writing = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    for number, path in enumerate(files):
        opened = os.open(path, writing if number else os.O_RDONLY, 0o600)
        os.dup2(opened, number)
        os.close(opened)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    os.chdir(cwd)
    exec(prelude, {})
    main(args, "trioclaw")
