"""How an agent's own parts open its workspace's files. Everything here waits for the disk, so call it in a thread.

Only regular files are opened, so a pipe holds nothing up. A link is followed anywhere, as to a repository of dotfiles,
unless the workspace is untrusted: then it is checked as the tool `read` checks it.
"""

import codecs
import errno
import logging
import os
from pathlib import Path
from stat import S_ISREG

from actors.model.tool import ToolError
from actors.tools.workspace import decode_text, locate, read_inside

READ_MAX_BYTES = 1 << 20
WARNINGS_MAX = 100

_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}

log = logging.getLogger("trioclaw")


class WorkspaceFiles:
    def __init__(self, root: Path, state_dir: Path, *, untrusted: bool) -> None:
        self._root, self._state_dir, self._untrusted = root, state_dir, untrusted
        self._warned_of: set[str] = set()

    def version(self, name: str) -> tuple[int, ...] | None:
        """A value that changes with the file, or None if there is no such file. It is empty if only a read can tell."""
        try:
            stat = os.stat(f"{self._root}/{name}")
        except OSError as error:
            return None if error.errno in _NO_FILE else ()
        return (
            (stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino) if S_ISREG(stat.st_mode) else None
        )

    def read(self, name: str, max_bytes: int = READ_MAX_BYTES) -> str | None:
        """None if there is no such file that may be read. Raises `OSError` if there is one, and reading it fails."""
        try:
            if self._untrusted:
                return decode_text(read_inside(self._root, self._state_dir, name, max_bytes))
            if self.version(name) is None:
                return None
            with open(self._root / name, "rb", opener=_open_regular) as file:
                return decode_text(file.read(min(max_bytes, os.fstat(file.fileno()).st_size)))
        except ToolError:
            self._warn_of_link(name)
        except OSError as error:
            if error.errno not in _NO_FILE:
                raise
        return None

    def names_in(self, folder: str) -> list[str]:
        try:
            if not self._untrusted:
                return os.listdir(f"{self._root}/{folder}")
            with locate(self._root, self._state_dir, folder) as (parent, name):
                opened = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                return os.listdir(opened)
            finally:
                os.close(opened)
        except ToolError:
            self._warn_of_link(folder)
        except OSError as error:
            if error.errno not in _NO_FILE:
                raise
        return []

    def append(self, name: str, text: str) -> None:
        """Add to a file in its own encoding, and create it if need be. Raises `OSError` and `ToolError`."""
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT
        if self._untrusted:
            with locate(self._root, self._state_dir, name, create_folders=True) as (folder, last):
                opened = _open_regular(last, flags | os.O_NOFOLLOW, folder)
        else:
            (self._root / name).parent.mkdir(0o700, parents=True, exist_ok=True)
            opened = _open_regular(self._root / name, flags)
        with open(opened, "ab") as file:
            file.write(text.encode(_ENCODINGS.get(os.pread(opened, 2, 0), "utf-8")))

    def _warn_of_link(self, name: str) -> None:
        if name not in self._warned_of and len(self._warned_of) < WARNINGS_MAX:
            self._warned_of.add(name)
            log.warning(
                "%r is not read: it leads out of a workspace in which commands run. Put a copy in its place.",
                f"{self._root}/{name}",
            )


def _open_regular(path: str | Path, flags: int, folder: int | None = None) -> int:
    # Without O_NONBLOCK, opening a named pipe would wait for its other end.
    opened = os.open(path, flags | os.O_NONBLOCK, 0o666, dir_fd=folder)
    if not S_ISREG(os.fstat(opened).st_mode):
        os.close(opened)
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", os.fspath(path))
    return opened
