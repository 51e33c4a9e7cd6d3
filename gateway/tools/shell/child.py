"""One command's process, from its start until nothing is left of it."""

import codecs
import os
import secrets
import subprocess
import sys
import termios
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio

import actors
from gateway.tools.shell.keeper import PASS_ON
from gateway.tools.shell.output import Output

KEEPER = str(Path(__file__).with_name("keeper.py"))
EXIT_WITHIN_S = 10
LAST_OUTPUT_WITHIN_S = 2
WRITE_WITHIN_S = 10
BYTES_PER_S = 32 << 20
"""A command that prints faster is held back, so that it cannot take the loop from the turns."""
TERMINAL_SIZE = (40, 120)


@dataclass(frozen=True)
class Launch:
    """What to start. `descriptors` are open, and are passed on under their numbers."""

    argv: list[str]
    cwd: Path = Path("/")
    descriptors: list[int] = field(default_factory=list)
    granted: dict[str, str] = field(default_factory=dict)
    """Variables that may be secrets. They go by the environment, since any user can read a process's arguments."""


class Child:
    def __init__(self, command: str, *, pty: bool, takes_input: bool) -> None:
        self.id, self.command, self.pty = secrets.token_hex(4), command, pty
        self.output, self._unread = Output(), Output()
        self.ended = trio.Event()
        self.code: int | None = None
        self.stopped = ""
        """Why we killed it, if we did."""
        self._takes_input = takes_input or pty
        self._input: trio.lowlevel.FdStream | None = None
        self._life, self._writing = trio.CancelScope(), trio.Lock()

    @property
    def status(self) -> str:
        if not self.ended.is_set():
            return "is still running"
        return f"was killed: {self.stopped}" if self.stopped else f"exited with code {self.code}"

    def take_unread(self) -> str:
        unread, self._unread = self._unread, Output()
        return unread.text()

    def kill(self, why: str) -> None:
        if self.code is None and not self._life.cancel_called:
            self.stopped = why
            self._life.cancel()

    async def write(self, data: bytes, *, eof: bool) -> None:
        with trio.move_on_after(WRITE_WITHIN_S):
            async with self._writing:
                await self._write(data, eof)
            return
        raise actors.ToolError("The command does not read its input. Part of it may have been written.")

    async def _write(self, data: bytes, eof: bool) -> None:
        if self._input is None:
            raise actors.ToolError("The command takes no input. Start it with background or pty for that.")
        try:
            await self._input.send_all(data + b"\x04" if eof and self.pty else data)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            raise actors.ToolError("The command's input is closed.") from None
        if eof and not self.pty:
            self._input.close()

    async def run(self, launch: Launch, timeout_s: float, task_status: trio.TaskStatus[None]) -> None:
        """Raises `OSError` if it cannot start. Cancelling it kills the command, and waits for that."""
        with ExitStack() as ours:
            ours.callback(self.ended.set)
            keeper, lifeline, output = await self._start(launch, ours)
            task_status.started()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read, output)
                try:
                    with self._life, trio.move_on_after(timeout_s) as limit:
                        self.code = await keeper.wait()
                    if limit.cancelled_caught:
                        self.kill(f"it timed out after {timeout_s:g} s")
                finally:
                    lifeline.close()
                    with trio.move_on_after(EXIT_WITHIN_S, shield=True):
                        await keeper.wait()
                # A process that has become another user's cannot be killed, and may hold the pipe open.
                nursery.cancel_scope.deadline = trio.current_time() + LAST_OUTPUT_WITHIN_S

    async def _start(
        self, launch: Launch, ours: ExitStack
    ) -> tuple[trio.Process, trio.lowlevel.FdStream, trio.lowlevel.FdStream]:
        def stream(descriptor: int) -> trio.lowlevel.FdStream:
            made = trio.lowlevel.FdStream(descriptor)
            ours.callback(made.close)
            return made

        with ExitStack() as theirs:
            watched, held = os.pipe()
            theirs.callback(os.close, watched)
            lifeline = stream(held)
            read, stdout = os.openpty() if self.pty else os.pipe()
            theirs.callback(os.close, stdout)
            output, stdin = stream(read), subprocess.DEVNULL
            if self.pty:
                termios.tcsetwinsize(stdout, TERMINAL_SIZE)
                stdin, self._input = stdout, stream(os.dup(read))
            elif self._takes_input:
                stdin, written = os.pipe()
                theirs.callback(os.close, stdin)
                self._input = stream(written)
            keeper = await trio.lowlevel.open_process(
                [sys.executable, "-I", "-S", KEEPER, str(watched), *launch.argv],
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                cwd=launch.cwd,
                env=_keepers_environment(launch.granted),
                pass_fds=[watched, *launch.descriptors],
                start_new_session=True,  # A signal to the gateway's process group must leave it to clean up.
            )
        return keeper, lifeline, output

    async def _read(self, output: trio.lowlevel.FdStream) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with suppress(trio.BrokenResourceError):  # That is how a terminal ends.
            async for data in output:
                self._add(decoder.decode(data))
                await trio.sleep(len(data) / BYTES_PER_S)
        self._add(decoder.decode(b"", final=True))

    def _add(self, text: str) -> None:
        self.output.add(text)
        self._unread.add(text)


def _keepers_environment(granted: dict[str, str]) -> dict[str, str]:
    """What Python may need in order to start, and what the keeper is to pass on."""
    own = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return own | {PASS_ON + name: value for name, value in granted.items()}
