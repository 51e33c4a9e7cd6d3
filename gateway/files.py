"""The gateway's small private files."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

import actors

ROOM_MIN_BYTES = 256 << 10


def has_room(folder: Path) -> bool:
    """Whether the folder's disk can take a few more messages. A store learns that it is full only by writing."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    free_blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    # Some file systems report a size of zero. They are assumed to have room.
    return not disk.f_blocks or free_blocks * disk.f_frsize >= ROOM_MIN_BYTES


def write_private(
    path: Path, data: bytes, *, owner: tuple[int, int] | None = None, mode: int = 0o600
) -> None:
    """Write a file that only its owner can read, unless `mode` is wider. A crash leaves the old or the new one, whole.

    `owner` is a user and a group to give it to, if this process may.
    """
    draft = path.with_name(path.name + ".part")
    try:
        draft.unlink(missing_ok=True)  # One that a kill has left may be another user's.
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if owner is not None:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), *owner)
            if mode != 0o600:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        actors.sync_folder(path.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise actors.Unavailable(
            f"Cannot write {path}: {error.strerror}. Free disk space and check its folder's permissions."
        ) from None


def read_private(path: Path) -> bytes:
    """Return the file's content, or no bytes if the file does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise actors.StateError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None


@contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A private folder for the length of the block. Those that killed processes left in `parent` are removed first.

    Each folder is locked while it is in use, and the system frees the lock however its process ends.
    """
    for leftover in parent.glob(f"{prefix}{'?' * 8}"):
        with suppress(OSError), _locked(leftover, fcntl.LOCK_EX | fcntl.LOCK_NB):
            # A folder that was created just now is not abandoned: its creator is about to lock it.
            is_new = not any(leftover.iterdir()) and time.time() - leftover.stat().st_mtime < 0.1
            if not is_new:
                shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as name, _locked(Path(name), fcntl.LOCK_SH):
        yield Path(name)


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


class StateFiles:
    """Small named values that must last: files of the state folder, or in a cluster, rows that all nodes share."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._changing = state_dir, trio.Lock()

    async def read(self, name: str) -> bytes:
        return await trio.to_thread.run_sync(read_private, self._state_dir / name)

    async def change(self, name: str, change: Callable[[bytes], bytes]) -> bytes:
        """Replace the value with `change(value)`, which runs on a thread, and return the new value."""

        def save(path: Path) -> bytes:
            path.parent.mkdir(0o700, exist_ok=True)
            value = change(read_private(path))
            write_private(path, value)
            return value

        async with self._changing:
            return await trio.to_thread.run_sync(save, self._state_dir / name)
