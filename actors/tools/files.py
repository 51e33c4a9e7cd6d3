"""`read` and `write`, confined to the agent's workspace, and the lists of the tools that work there."""

import io
import itertools
import json
import os
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, BinaryIO

from msgspec.structs import replace

from actors.core import files
from actors.model.file_scope import scope_of
from actors.model.text import safe_text
from actors.model.tool import CallContext, ToolError
from actors.model.transcript import ToolResult
from actors.tools import media
from actors.tools.edit import edit
from actors.tools.functions import tool
from actors.tools.memory import memory_search
from actors.tools.paging import Page, is_binary, text_page
from actors.tools.saving import lock_for, replace_file
from actors.tools.workspace import locate, open_folder, open_regular, workspace_of

HEAD_BYTES = 8192
"""A file's kind is told from this much of its start."""
NOTICES_MAX_CHARS = 300
LISTED_MAX = 100_000

_ATTACHED = ContextVar[bytes | None]("attached", default=None)
"""The bytes that this call of `read` is to read, if its path is in the store and not on the disk."""


@tool(name="read", safe_to_repeat=True)
def _read(
    context: CallContext,
    path: str,
    offset: int = 1,
    limit: int = 2000,
    cursor: int = 0,
    optional: bool = False,
) -> str | ToolResult:
    """Read a text file, image or PDF, or list a folder. `offset` and `limit` count lines, or a PDF's pages."""
    scope = scope_of(context)
    room = max(scope.result_chars - NOTICES_MAX_CHARS, NOTICES_MAX_CHARS)
    page = Page(max(offset, 1), max(limit, 1), max(cursor, 0), room)
    try:
        if (data := _ATTACHED.get()) is not None:
            return _read_file(media.memory_file(data), path, page)
        workspace = workspace_of(context)
        with locate(workspace, context.host.state_dir, path, also=scope.readable_folders) as (folder, name):
            with suppress(IsADirectoryError):
                return _read_file(open_regular(folder, name), path, page, name)
            return text_page(io.StringIO(_listing(folder, name)), page)
    except (FileNotFoundError, NotADirectoryError):
        if optional:
            return f"There is no file {path}."
        raise ToolError(f"There is no file {path}. Read its folder to see what is there.") from None
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from None


async def _read_anywhere(arguments: dict[str, Any], context: CallContext) -> object:
    """The store can be read only from here, and not from the thread in which `_read` runs."""
    path, data = arguments.get("path"), None
    if isinstance(path, str) and hasattr(context, "attachments"):  # A program's own context may lack it.
        if files.id_in(path):
            data = await context.load_attachment(path)
        elif path.rstrip("/") == files.FOLDER:
            data = "\n".join(file.ref for file in await context.attachments()).encode() or b"(empty)"
    token = _ATTACHED.set(data)
    try:
        return await _read.run(arguments, context)
    finally:
        _ATTACHED.reset(token)


read = replace(_read, run=_read_anywhere)


def _read_file(file: BinaryIO, path: str, page: Page, name: str = "") -> str | ToolResult:
    with file:
        head = os.pread(file.fileno(), HEAD_BYTES, 0)
        if media_type := media.image_type(head):
            return media.read_image(file, media_type, path)
        if media.is_pdf(head, name or path):
            return media.read_pdf(file, path, page)
        if is_binary(head):
            raise ToolError(
                f"{path} is a binary file of {os.fstat(file.fileno()).st_size:,} bytes. "
                "Only text, images and PDFs can be read, so convert it to one of those."
            )
        with io.TextIOWrapper(file, json.detect_encoding(head), "replace") as lines:
            text = text_page(lines, page)
    if "\ufffd" in text:
        return f"{text}\n[Each \ufffd stands for bytes that could not be read. The file may not be in UTF-8]"
    return text


def _listing(parent: int, name: str) -> str:
    with open_folder(parent, name) as items:
        names = sorted(
            f"{item.name}/" if _is_folder(item) else item.name for item in itertools.islice(items, LISTED_MAX)
        )
    if len(names) == LISTED_MAX:
        names.append(f"[Only {LISTED_MAX:,} names are listed]")
    return safe_text("\n".join(names)) or "(empty)"


def _is_folder(item: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # A link may be a loop.
        return item.is_dir()
    return False


@tool
def write(context: CallContext, path: str, content: str) -> str:
    """Create or replace a text file in the workspace."""
    try:
        with (
            locate(workspace_of(context), context.host.state_dir, path, create_folders=True) as (
                folder,
                name,
            ),
            lock_for(folder, name),
        ):
            replace_file(folder, name, content.encode())
    except IsADirectoryError:
        raise ToolError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {len(content)} characters to {path}."


FILE_TOOLS = (read, write)
"""This never grows, or an upgrade would give a program's agents a new power."""
WORKSPACE_TOOLS = (read, write, edit, memory_search)
