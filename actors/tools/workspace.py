"""Opening what lies inside a workspace, and nothing else.

A name proves nothing: a loop of links can make it resolve wrongly, and a folder can become a link after the check.
So a resolved name is opened one folder at a time from the workspace's root, following no link.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISLNK

from actors.model.text import safe_text
from actors.model.tool import CallContext, ToolError

PATH_MAX_CHARS = 4096


@contextmanager
def locate(context: CallContext, path: str, *, create_folders: bool = False) -> Iterator[tuple[int, str]]:
    """An open folder inside the workspace, and the name of `path` in it. Open that name with `O_NOFOLLOW`.

    Raises `ToolError` for a path that leads outside, and `OSError`.
    """
    root, parts = _resolve(context, path)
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


def _resolve(context: CallContext, path: str) -> tuple[Path, tuple[str, ...]]:
    """The workspace, and the way from it to `path`. The state folder is closed even to a workspace above it."""
    if context.workspace is None:
        raise ToolError("This agent has no workspace.")
    if len(path) > PATH_MAX_CHARS:
        raise ToolError(f"A path has at most {PATH_MAX_CHARS} characters. Use a shorter one.")
    root, state = context.workspace.resolve(), context.host.state_dir.resolve()
    target = Path(os.path.realpath(root / safe_text(path)))
    in_state = state.is_relative_to(root) and target.is_relative_to(state)
    # Closing a live database as a plain file would also drop this process's locks on it.
    if not target.is_relative_to(root) or in_state or target.name.startswith("openclaw-agent.sqlite"):
        raise _outside(path)
    return root, target.relative_to(root).parts


def _refuse_link(folder: int, name: str, path: str) -> None:
    """A link that is left after resolving was not checked, and may lead anywhere."""
    with suppress(FileNotFoundError):
        if S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise _outside(path)


def _outside(path: str) -> ToolError:
    return ToolError(f"{path} is outside the workspace. Use a path inside it.")
