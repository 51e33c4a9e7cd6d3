"""Opening what lies inside a workspace, and nothing else.

A name proves nothing: a loop of links can make it resolve wrongly, and a folder can become a link after the check.
So a resolved name is opened one folder at a time from the workspace's root, following no link.

Everything here waits for the disk, so call it in a thread.
"""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import BinaryIO

from actors.model.file_scope import Folders
from actors.model.text import safe_text
from actors.model.tool import CallContext, ToolError

PATH_MAX_CHARS = 4096


def read_inside(workspace: Path, state_dir: Path, path: str, max_bytes: int, *, also: Folders = ()) -> bytes:
    """The first `max_bytes` of a regular file in the workspace, checked as the tool `read` checks. Call it in a thread.

    It may `also` lie in one of those folders.

    Raises `ToolError` if `path` leads outside or into the state folder. Raises `IsADirectoryError` for a folder,
    `FileNotFoundError` for a pipe or device as for a missing file, and any other `OSError` as it comes.
    """
    with locate(workspace, state_dir, path, also=also) as (folder, name), open_regular(folder, name) as file:
        # A read sets aside all the memory that it asks for.
        return file.read(min(max_bytes, os.fstat(file.fileno()).st_size))


def decode_text(data: bytes) -> str:
    """A text file in UTF-8, UTF-16 or UTF-32, without its BOM and with `\\n` to end lines. Bad bytes become U+FFFD."""
    text = safe_text(data.decode(json.detect_encoding(data), "replace"))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def workspace_of(context: CallContext) -> Path:
    if context.workspace is None:
        raise ToolError("This agent has no workspace.")
    return context.workspace


@contextmanager
def locate(
    workspace: Path, state_dir: Path, path: str, *, create_folders: bool = False, also: Folders = ()
) -> Iterator[tuple[int, str]]:
    """An open folder inside the workspace, and the name of `path` in it. Open that name with `O_NOFOLLOW`.

    It may `also` lie in one of these folders. Raises `ToolError` for a path that leads outside, and `OSError`.
    """
    root, parts = _resolve(workspace, state_dir, path, also)
    *folders, name = parts or (".",)
    if create_folders:
        root.mkdir(parents=True, exist_ok=True)
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in folders:
            _refuse_link(folder, part, path)
            if create_folders:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        _refuse_link(folder, name, path)
        yield folder, name
    finally:
        os.close(folder)


def open_regular(folder: int, name: str) -> BinaryIO:
    """Open what `locate` found, for reading, if it is a regular file."""
    _require_regular(os.lstat(name, dir_fd=folder).st_mode, name)
    # It may have been swapped since. Without O_NONBLOCK, opening a named pipe would wait for a writer.
    opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        _require_regular(os.fstat(opened).st_mode, name)
    except OSError:
        os.close(opened)
        raise
    return open(opened, "rb")


@contextmanager
def open_folder(folder: int, name: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """The entries of what `locate` found, if it is a folder."""
    opened = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        with os.scandir(opened) as items:
            yield items
    finally:
        os.close(opened)


def _require_regular(mode: int, name: str) -> None:
    if S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "Is a directory", name)
    if not S_ISREG(mode):
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", name)


def _resolve(workspace: Path, state_dir: Path, path: str, also: Folders) -> tuple[Path, tuple[str, ...]]:
    """The folder that holds `path`, and the way from it to `path`."""
    if len(path) > PATH_MAX_CHARS:
        raise ToolError(f"A path has at most {PATH_MAX_CHARS} characters. Use a shorter one.")
    root, state, written = _real(workspace), _real(state_dir), safe_text(path)
    if written.startswith("~/") and not os.path.lexists(root / "~"):
        written = os.path.expanduser(written)
    target = _real(root / written)
    if _holds(root, state, target):
        return root, target.relative_to(root).parts
    refusal = _outside(path)
    for folder in also() if callable(also) else also:
        # Whoever can write to the workspace could replace a folder in it with a link to anywhere.
        movable = any(_holds(root, state, _real(above)) for above in Path(folder).absolute().parents)
        if movable and not _is_closed(Path(folder), root, state):
            continue
        if _holds(other := _real(folder), state, target):
            parts = target.relative_to(other).parts
            # A skill's folder may hold keys in `.env` or `.git`, and nobody put it there to be read by a chat.
            if not any(part.startswith(".") for part in parts):
                return other, parts
            refusal = ToolError(f"{path} is hidden and outside the workspace. Ask the owner to copy it in.")
    raise refusal


def _holds(root: Path, state: Path, target: Path) -> bool:
    """The state folder is closed even to a root above it."""
    in_state = state.is_relative_to(root) and target.is_relative_to(state)
    # Closing a live database as a plain file would also drop this process's locks on it.
    return (
        target.is_relative_to(root) and not in_state and not target.name.startswith("openclaw-agent.sqlite")
    )


def _is_closed(folder: Path, root: Path, state: Path) -> bool:
    """Whether it lies in a state folder that lies in the workspace, and so is out of the workspace's reach."""
    return state.is_relative_to(root) and folder.absolute().is_relative_to(state)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _refuse_link(folder: int, name: str, path: str) -> None:
    """A link that is left after resolving was not checked, and may lead anywhere."""
    with suppress(FileNotFoundError):
        if S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise _outside(path)


def _outside(path: str) -> ToolError:
    return ToolError(f"{path} is outside the workspace. Use a path inside it.")
