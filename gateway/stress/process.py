"""One stressed gateway: its process, and the faults that can be injected into it."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import apsw
import msgspec
import trio

import actors
from gateway.protocol.shapes import Json
from gateway.stress.workload import Endpoint

START_WITHIN_S = 60


class Process:
    def __init__(self, endpoint: Endpoint, config: Json) -> None:
        self.endpoint, self._config = endpoint, config
        self._log = endpoint.state_dir.with_suffix(".log")
        self._popen: subprocess.Popen[bytes] | None = None

    async def start(self) -> float:
        """Start the gateway without this process's keys or tokens. Returns the seconds until a client logged in."""
        began, state, before = trio.current_time(), self.endpoint.state_dir, self.endpoint.client
        state.mkdir(0o700, exist_ok=True)
        self.save(self._config)
        kept = {
            name: os.environ[name] for name in ("PATH", "PYTHONPATH", "HOME", "TMPDIR") if name in os.environ
        }
        with self._log.open("ab") as log:
            self._popen = subprocess.Popen(  # noqa: ASYNC220 - it is killed and reaped by hand
                [sys.executable, "-m", "gateway.stress.target"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=kept | {"TRIOCLAW_STATE_DIR": str(state)},
            )
        while self.endpoint.client in (None, before):
            if self._popen.poll() is not None or trio.current_time() - began > START_WITHIN_S:
                raise actors.StateError(f"The gateway did not start. See {self._log}")
            await trio.sleep(0.02)
        return trio.current_time() - began

    def save(self, config: Json) -> None:
        """Replace the config file as an editor does. The next start has the first config again."""
        draft = self.endpoint.state_dir / "openclaw.json.new"
        draft.write_bytes(msgspec.json.encode(config))
        draft.replace(draft.with_suffix(""))

    def hang_up(self) -> None:
        assert self._popen is not None
        self._popen.send_signal(signal.SIGHUP)

    async def end(self, number: int = signal.SIGKILL) -> None:
        if self._popen is not None:
            self._popen.send_signal(number)
            with trio.CancelScope(shield=number == signal.SIGKILL):
                await trio.to_thread.run_sync(self._popen.wait, abandon_on_cancel=True)

    def bugs(self) -> list[actors.Violation]:
        """The exceptions in the gateway's log. Its supervisors catch them, so they show nowhere else."""
        lines = self._log.read_text(errors="replace").splitlines()
        return [
            actors.Violation("bug", line)
            for line in lines
            if " failed with " in line or "Traceback (" in line
        ]

    def wipe(self) -> None:
        shutil.rmtree(self.endpoint.state_dir)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        assert self._popen is not None
        self._popen.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._popen.send_signal(signal.SIGCONT)

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        """Fail the gateway's writes past the first page of any file. This needs Linux, but no privilege."""
        assert self._popen is not None
        if sys.platform == "linux":
            limits = resource.prlimit(self._popen.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(self._popen.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
            try:
                yield
            finally:
                with suppress(ProcessLookupError):
                    resource.prlimit(self._popen.pid, resource.RLIMIT_FSIZE, limits)

    @contextmanager
    def pinned_reader(self) -> Iterator[None]:
        with ExitStack() as stack:
            for path in list(self.endpoint.state_dir.glob("**/agent/openclaw-agent.sqlite")):
                with suppress(apsw.Error):
                    db = stack.enter_context(closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)))
                    db.execute("BEGIN; SELECT count(*) FROM sqlite_schema").fetchall()
            yield
