"""`read` and `write`, confined to the agent's workspace."""

import os
import secrets
from contextlib import suppress
from functools import partial
from stat import S_ISDIR, S_ISREG
from typing import TextIO

from actors.model.file_scope import scope_of
from actors.model.tool import CallContext, ToolError
from actors.tools.functions import tool
from actors.tools.workspace import locate, workspace_of

READ_MAX_CHARS = 100_000


@tool(safe_to_repeat=True)
def read(context: CallContext, path: str, offset: int = 1, limit: int = 2000) -> str:
    """Read a text file in the workspace, `limit` lines from line `offset`, or list a folder."""
    missing = ToolError(f"There is no file {path}. Read its folder to see what is there.")
    try:
        with locate(
            workspace_of(context), context.host.state_dir, path, also=scope_of(context).readable_folders
        ) as (folder, name):
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            mode = os.fstat(opened).st_mode
            if S_ISDIR(mode):
                return _listing(opened)
            if not S_ISREG(mode):
                raise missing
            with open(opened, encoding="utf-8-sig", errors="replace", closefd=False) as file:
                return _lines(file, max(offset, 1), limit)
        finally:
            os.close(opened)
    except (FileNotFoundError, NotADirectoryError):
        raise missing from None
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from None


def _listing(folder: int) -> str:
    with os.scandir(folder) as items:
        names = sorted(f"{item.name}/" if _is_folder(item) else item.name for item in items)
    return "\n".join(names) or "(empty)"


def _is_folder(item: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # A link may be a loop.
        return item.is_dir()
    return False


def _lines(file: TextIO, first: int, limit: int) -> str:
    text = ""
    for number, line in enumerate(iter(partial(file.readline, READ_MAX_CHARS), ""), 1):
        if number < first:
            continue
        if number >= first + limit or (text and len(text) + len(line) > READ_MAX_CHARS):
            return f"{text}[More follows. Read on with offset={number}]"
        text += line
    return text


@tool
def write(context: CallContext, path: str, content: str) -> str:
    """Create or replace a text file in the workspace."""
    try:
        with locate(workspace_of(context), context.host.state_dir, path, create_folders=True) as (
            folder,
            name,
        ):
            _replace(folder, name, content)
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {len(content)} characters to {path}."


def _replace(folder: int, name: str, content: str) -> None:
    """A crash leaves the old file or the new, whole."""
    mode = None
    with suppress(FileNotFoundError):
        mode = os.lstat(name, dir_fd=folder).st_mode
    if mode is not None and S_ISDIR(mode):
        raise IsADirectoryError
    draft = f".{secrets.token_hex(8)}.part"
    try:
        with open(draft, "x", encoding="utf-8", opener=partial(os.open, mode=0o666, dir_fd=folder)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


FILE_TOOLS = (read, write)
