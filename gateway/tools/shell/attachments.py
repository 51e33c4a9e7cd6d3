"""Handing a command the files that its conversation has received, without putting them on the disk."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack

import actors

FOLDER = "/attachments"
FILES_MAX = 32
NAMED_MAX_BYTES = 256 << 20
OTHERS_MAX_BYTES = 16 << 20
"""Each command gets its own copies. So those that it does not name, as a script may, are only the newest few."""


async def wanted_by(command: str, ctx: actors.ToolContext, *, only_named: bool) -> dict[str, bytes]:
    """The files' bytes, by path."""
    if only_named and FOLDER not in command:
        return {}
    files, chosen = await ctx.attachments(), dict[str, bytes]()
    named = [file for file in files if os.path.dirname(file.ref) in command]
    others = [] if only_named else [file for file in files if file not in named]
    for candidates, room in ((named, NAMED_MAX_BYTES), (others, OTHERS_MAX_BYTES)):
        for file in candidates:
            if file.size <= room and len(chosen) < FILES_MAX:
                chosen[file.ref], room = await ctx.load_attachment(file.ref), room - file.size
    return chosen


def opened_in_memory(files: Mapping[str, bytes], opened: ExitStack) -> dict[str, int]:
    """A descriptor for each, which stays open as long as `opened`. Blocking."""
    descriptors = {}
    for path, data in files.items():
        if hasattr(os, "memfd_create"):
            file = opened.enter_context(open(os.memfd_create("attachment"), "w+b"))  # noqa: SIM115
        else:
            file = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.write(data)
        file.flush()
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        descriptors[path] = file.fileno()
    return descriptors


def with_descriptors(script: str, descriptors: Mapping[str, int]) -> str:
    """For a command with no sandbox, in which the folder cannot be mounted."""
    for path in sorted(descriptors, key=len, reverse=True):
        script = script.replace(path, f"/dev/fd/{descriptors[path]}")
    return script
