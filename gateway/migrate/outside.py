"""Workspaces that lie outside the state folder. A backup holds each as `outside/<agent>`."""

import os
import shutil
from pathlib import Path

from gateway.config.agents import workspace_of
from gateway.config.settings import read_settings
from gateway.files import scratch_folder

FOLDER = "outside"


def workspaces(state_dir: Path) -> dict[str, Path]:
    """Their real paths, each by the first agent that has it. Raises `ConfigError` if the config cannot be read."""
    settings, state = read_settings(state_dir), state_dir.resolve()
    found: dict[Path, str] = {}
    for agent in settings.agents:
        real = Path(os.path.realpath(workspace_of(settings, agent)))
        # A restored copy that was put to use where it lies counts too, since `outside/` is not packed as state.
        if not real.is_relative_to(state) or real.is_relative_to(state / FOLDER):
            found.setdefault(real, agent)
    return {agent: real for real, agent in found.items()}


def put_back(state_dir: Path) -> list[str]:
    """Move each restored copy to where the config wants it, unless something is there. Returns what happened."""
    settings, told = read_settings(state_dir), []
    for copy in sorted((state_dir / FOLDER).iterdir()):
        if copy.name not in settings.agents or (place := workspace_of(settings, copy.name)) == copy:
            continue
        if os.path.lexists(place):
            told.append(
                f"{place} exists, and is left as it is. The backup's copy of that workspace is in {copy}."
            )
            continue
        try:
            place.parent.mkdir(0o700, parents=True, exist_ok=True)
            with scratch_folder(place.parent, ".restoring-") as scratch:
                shutil.copytree(copy, scratch / "workspace").rename(place)
        except OSError:
            told.append(f"Cannot create {place}. Set the agent's workspace to {copy}, or move that there.")
        else:
            os.sync()
            shutil.rmtree(copy)
            told.append(f"The workspace of {copy.name} is back in {place}.")
    return told
