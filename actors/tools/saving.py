"""Replacing a file so that a crash leaves the old one or the new, whole."""

import hashlib
import os
import secrets
import threading
from contextlib import suppress
from functools import partial
from stat import S_IMODE, S_ISDIR

_LOCKS = [threading.Lock() for _ in range(64)]


def lock_for(folder: int, name: str) -> threading.Lock:
    """Hold it from reading a file until replacing it, so that no other tool's change is lost in between."""
    # Without case, since some file systems ignore that.
    return _LOCKS[hash((os.fstat(folder).st_ino, name.casefold())) % len(_LOCKS)]


def replace_file(folder: int, name: str, data: bytes, *, call_id: str = "") -> None:
    """The file keeps its mode, and its owner if we may set that. A repeated `call_id` clears away its own draft."""
    old = None
    with suppress(FileNotFoundError):
        old = os.lstat(name, dir_fd=folder)
    if old is not None and S_ISDIR(old.st_mode):
        raise IsADirectoryError
    token = hashlib.sha256(call_id.encode()).hexdigest()[:16] if call_id else secrets.token_hex(8)
    draft = f".{token}.part"
    with suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=folder)
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o666, dir_fd=folder)) as file:
            if old is not None:
                with suppress(OSError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
    # The call's result is about to be committed, and must not outlast the change in a power cut.
    with suppress(OSError):  # Some file systems cannot sync a folder.
        os.fsync(folder)
