"""One process owns a state folder. The operating system frees the lock however that process dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from actors.model.errors import StateError
from actors.model.settings import setting


@contextmanager
def own_state_dir(state_dir: Path) -> Iterator[None]:
    """Create the folder if need be, and hold its lock. Raises `StateError` if another process does."""
    lock = filelock.FileLock(state_dir / "owner.lock", mode=0o600, thread_local=False)
    pid_file = state_dir / "owner.pid"
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        owner = "another process"
        with suppress(OSError, ValueError):
            owner = f"process {int(pid_file.read_text())}"
        raise StateError(
            f"Cannot open {state_dir}: {owner} owns it. Stop it, or set {setting('state_dir')}."
        ) from None
    except OSError as error:
        raise StateError(
            f"Cannot open {state_dir}: {error.strerror}. Set {setting('state_dir')} to a folder that you can write."
        ) from None
    try:
        with suppress(OSError):  # A full disk must not keep out the command that would free it.
            pid_file.write_text(str(os.getpid()))
        yield
    finally:
        lock.release()
