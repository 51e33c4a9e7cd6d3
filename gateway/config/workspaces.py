"""The workspaces in which a command can plant links."""

import os
from collections.abc import Mapping
from pathlib import Path

from gateway.config import tools
from gateway.config.settings import Settings


def untrusted_workspaces(settings: Settings, workspaces: Mapping[str, Path]) -> set[str]:
    """The agents that have `exec`, and those whose workspace overlaps that of one that has."""
    runners = [agent for agent in workspaces if "exec" in tools.optional_tools(settings, agent)]
    found = set[str]()
    # The written names count too, since a link that was planted on the way would hide an overlap.
    for spelled in (os.path.abspath, os.path.realpath) if runners else ():
        paths = {agent: Path(spelled(path)) for agent, path in workspaces.items()}
        reached = {paths[agent] for agent in runners}
        above = {folder for path in reached for folder in path.parents}
        for agent, path in paths.items():
            if path in reached or path in above or not reached.isdisjoint(path.parents):
                found.add(agent)
        writers = {paths[agent]: agent for agent in runners if tools.permits(settings, agent, "write")}
        _refuse_nested(settings, paths, writers, Path(spelled(settings.state_dir)))
    return found


def _refuse_nested(
    settings: Settings, paths: Mapping[str, Path], writers: Mapping[Path, str], state_dir: Path
) -> None:
    """A command could put a link in the place of such a workspace, and so open any folder to its agent's tools."""
    for agent, path in paths.items():
        for outer in writers.keys() & path.parents:
            is_hidden = path.is_relative_to(state_dir) and state_dir.is_relative_to(outer)
            if not is_hidden:
                settings.findings.error(
                    f"agents.entries.{agent}.workspace",
                    f"It lies inside the workspace of {writers[outer]}, whose commands could replace it with a "
                    "link. Move it out, or give both agents the same folder.",
                )
