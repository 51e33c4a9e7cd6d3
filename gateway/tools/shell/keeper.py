"""The parent of one command: a program of its own, which sees to it that nothing of the command is left behind.

Its arguments are the number of a pipe from the gateway, and the command. When that pipe closes, as it does however the
gateway dies, or when the command ends, it kills every descendant. The kernel's signal at a parent's death cannot do
this: it follows the thread that started the child, and reaches no grandchild.

It is started for each command, so it imports little, and nothing of the gateway.
"""

import os
import select
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36
CANNOT_RUN = 127
PASS_ON = "PASS_ON_"
"""The command gets only the variables whose names begin with this, and gets them without it."""


def main(lifeline: int, argv: list[str]) -> int:
    """Returns the command's exit code, in the shell's way: a signal's number is added to 128."""
    _adopt_orphans()
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if select.select([lifeline], [], [], 0)[0]:
        return 128 + signal.SIGKILL
    env = {name.removeprefix(PASS_ON): os.environ[name] for name in os.environ if name.startswith(PASS_ON)}
    try:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawn(argv[0], argv, env, setsid=True, setsigdef=ignored_by_python)
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}.", file=sys.stderr)
        return CANNOT_RUN
    try:
        return _wait(child, lifeline, signals)
    finally:
        _kill_all(child)


def _adopt_orphans() -> None:
    """A descendant whose parent dies then becomes our child, even if it has left the process group."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _wait(child: int, lifeline: int, signals: int) -> int:
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not ended:
            ready = select.select([lifeline, signals], [], [])[0]
            if lifeline in ready or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                return 128 + signal.SIGKILL


def _kill_all(group: int) -> None:
    _kill(-group)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                killed = [child for child in _children() if _kill(child)]
                if not killed:
                    return
                for child in killed:
                    os.waitpid(child, 0)
    except ChildProcessError:
        return


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:  # It is gone, or has become another user's.
        return False
    return True


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = file.read().rpartition(b")")[2].split()[1]
        except (OSError, IndexError):
            continue
        if int(parent) == os.getpid():
            found.append(int(name))
    return found


if __name__ == "__main__":
    # A busy gateway's descriptors have numbers that are too high for select. A copy gets a low one.
    inherited = int(sys.argv[1])
    copy = os.dup(inherited)
    os.close(inherited)
    sys.exit(main(copy, sys.argv[2:]))
