"""The gateway's small private files."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

import actors


def write_private(path: Path, data: bytes) -> None:
    """Only the owner can read it, and a crash leaves the old file or the new, whole."""
    draft = path.with_name(path.name + ".part")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        actors.sync_folder(path.parent)
    except OSError as error:
        raise actors.Unavailable(
            f"Cannot write {path}: {error.strerror}. Free disk space and check its permissions."
        ) from None


def read_private(path: Path) -> bytes:
    """Empty if there is no such file."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise actors.StateError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


class Shelf:
    """Small named values that must last: files of the state folder, or in a cluster, rows that all nodes share."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._changing = state_dir, trio.Lock()

    async def read(self, name: str) -> bytes:
        return await trio.to_thread.run_sync(read_private, self._state_dir / name)

    async def change(self, name: str, change: Callable[[bytes], bytes]) -> bytes:
        """Replace the value with `change` of it, which runs on a thread. Returns the new one."""

        def save(path: Path) -> bytes:
            path.parent.mkdir(0o700, exist_ok=True)
            write_private(path, value := change(read_private(path)))
            return value

        async with self._changing:
            return await trio.to_thread.run_sync(save, self._state_dir / name)
