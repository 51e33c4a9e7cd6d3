"""`read` and `write`, confined to the agent's workspace."""

import os
import secrets
from contextlib import suppress
from itertools import islice
from pathlib import Path

from actors.text import safe_text
from actors.tools.base import ToolContext, ToolError, tool

READ_MAX_CHARS = 100_000


@tool(safe_to_repeat=True)
def read(context: ToolContext, path: str, offset: int = 1, limit: int = 2000) -> str:
    """Read a text file in the workspace, `limit` lines from line `offset`, or list a folder."""
    target = _inside(context, path)
    try:
        if target.is_dir():
            return (
                "\n".join(sorted(item.name + "/" * item.is_dir() for item in target.iterdir())) or "(empty)"
            )
        if not target.is_file():
            raise ToolError(f"There is no file {path}. Read its folder to see what is there.")
        with target.open(encoding="utf-8-sig", errors="replace") as file:
            first, text = max(offset, 1), ""
            lines = islice(iter(lambda: file.readline(READ_MAX_CHARS), ""), first - 1, None)
            for number, line in enumerate(lines, first):
                if number >= first + limit or (text and len(text) + len(line) > READ_MAX_CHARS):
                    return f"{text}[More follows. Read on with offset={number}]"
                text += line
            return text
    except OSError as error:
        raise ToolError(f"Cannot read {path}: {error.strerror}.") from None


@tool
def write(context: ToolContext, path: str, content: str) -> str:
    """Create or replace a text file in the workspace."""
    target = _inside(context, path)
    if target.is_dir():
        raise ToolError(f"{path} is a folder. Name a file.")
    # A crash leaves the old file or the new, whole.
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                os.fchmod(file.fileno(), target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {len(content)} characters to {path}."


def _inside(context: ToolContext, path: str) -> Path:
    """Links are followed before the check. The state folder's own files are closed even to a workspace above it."""
    if context.workspace is None:
        raise ToolError("This agent has no workspace.")
    root, state = context.workspace.resolve(), context.host.state_dir.resolve()
    target = (root / safe_text(path)).resolve()
    in_state = state.is_relative_to(root) and target.is_relative_to(state)
    # Closing a live database as a plain file would also drop this process's locks on it.
    if not target.is_relative_to(root) or in_state or target.name.startswith("openclaw-agent.sqlite"):
        raise ToolError(f"{path} is outside the workspace. Use a path inside it.")
    return target


FILE_TOOLS = (read, write)
