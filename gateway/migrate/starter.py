"""The files that a new workspace starts with. Every request carries them, so they are short."""

import os
from pathlib import Path

from gateway.config.agents import workspace_of
from gateway.config.prompt import starting
from gateway.config.settings import Settings
from gateway.files import scratch_folder
from gateway.logs import log

STARTER_FILES = {
    "AGENTS.md": (
        "You are a personal assistant. Keep lasting facts about your owner in MEMORY.md, and leave that file "
        "alone in groups and with other people. Ask before you do what cannot be undone.\n"
    ),
    "SOUL.md": "Be direct, friendly and brief. Say so when you do not know.\n",
    "IDENTITY.md": "You have no name yet. If you are given one, write it here.\n",
    "USER.md": "Nothing is known of your user yet. Write their name and preferences here as you learn them.\n",
}
_SCRATCH = ".new-workspace-"


def create_workspaces(settings: Settings) -> None:
    """Create those that do not exist. A folder that does is left alone, so a deleted file stays deleted."""
    wanted = starting(settings)
    if wanted.skip_bootstrap:
        return
    skipped = set(wanted.skip_optional_bootstrap_files) - {"AGENTS.md"}
    for agent_id in settings.agents:
        if not os.path.lexists(workspace := workspace_of(settings, agent_id)):
            try:
                settings.state_dir.mkdir(0o700, parents=True, exist_ok=True)
                _create(workspace, [name for name in STARTER_FILES if name not in skipped])
            except OSError as error:
                log.warning(
                    "Cannot create the workspace %s: %s. Create it yourself.", workspace, error.strerror
                )


def _create(workspace: Path, names: list[str]) -> None:
    """A kill leaves all of it or no folder, in which case the next start tries again."""
    workspace.parent.mkdir(0o700, parents=True, exist_ok=True)
    with scratch_folder(workspace.parent, _SCRATCH) as scratch:
        (draft := scratch / "workspace").mkdir(0o700)
        for name in names:
            (draft / name).write_text(STARTER_FILES[name], encoding="utf-8")
        draft.rename(workspace)


def is_unused(workspace: Path) -> bool:
    """Whether the folder holds nothing but starter files as they were written."""
    return all(map(_is_starter, workspace.iterdir()))


def _is_starter(path: Path) -> bool:
    text = STARTER_FILES.get(path.name, "").encode()
    is_plain = bool(text) and path.is_file() and not path.is_symlink()
    return is_plain and path.stat().st_size == len(text) and path.read_bytes() == text
