"""What the file tools need to know about a call, beyond its public context."""

from collections.abc import Callable, Sequence
from pathlib import Path

from actors.model.value import Value

Folders = Sequence[Path] | Callable[[], Sequence[Path]]


class FileScope(Value, frozen=True):
    readable_folders: Folders = ()
    private: bool = False
    """Whether the session may see the workspace's memory."""
    result_chars: int = 100_000
    """A longer result loses its middle."""
    stopped: bool = False
    """Whether the turn has been ended, so that the call will never run again."""


def scope_of(context: object) -> FileScope:
    """A program may call a tool with a context of its own making, which has no scope."""
    return getattr(context, "file_scope", FileScope())
