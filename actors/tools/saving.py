"""Replacing a file so that a crash leaves the old one or the new, whole."""

import os
import secrets
import threading
from contextlib import suppress
from stat import S_IMODE, S_ISDIR

_LOCKS = [threading.Lock() for _ in range(64)]


def lock_for(folder: int, name: str) -> threading.Lock:
    """Hold it from reading a file until replacing it, so that no other tool's change is lost in between."""
    # Without case, since some file systems ignore that.
    return _LOCKS[hash((os.fstat(folder).st_ino, name.casefold())) % len(_LOCKS)]


def create_draft(folder: int, draft: str) -> None:
    """An empty file, which `replace_file` can later fill."""
    os.close(_open_draft(folder, draft))
    _sync(folder)


def replace_file(folder: int, name: str, data: bytes, draft: str | None = None) -> None:
    """The file keeps its mode, and its owner if we may set that. After a failure, a given `draft` is left."""
    old = None
    with suppress(FileNotFoundError):
        old = os.lstat(name, dir_fd=folder)
    if old is not None and S_ISDIR(old.st_mode):
        raise IsADirectoryError
    part = draft or f".{secrets.token_hex(8)}.part"
    try:
        with open(_open_draft(folder, part), "wb") as file:
            if old is not None:
                with suppress(OSError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(part, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        if draft is None:
            with suppress(OSError):
                os.unlink(part, dir_fd=folder)
        raise
    _sync(folder)


def _open_draft(folder: int, draft: str) -> int:
    """A command may have put a link or a pipe in its place."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    return os.open(draft, flags, 0o666, dir_fd=folder)


def _sync(folder: int) -> None:
    """The store is about to record the change, and that record must not outlast it in a power cut."""
    with suppress(OSError):  # Some file systems cannot sync a folder.
        os.fsync(folder)
