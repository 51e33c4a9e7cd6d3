"""Where an agent's skills are looked for."""

from pathlib import Path

from gateway.config.agents import workspace_of
from gateway.config.settings import Settings
from gateway.config.skill_options import skill_options


def skill_folders(settings: Settings, agent_id: str) -> list[Path]:
    """The folders that may hold the agent's skills. Of two skills with one name, that in the earlier folder wins.

    They need not exist. A command can replace one that lies in the workspace with a link to anywhere, so a
    sandbox must not bind those: it shows them as part of the workspace.
    """
    workspace, home = workspace_of(settings, agent_id), settings.environ.get("HOME")
    return [
        workspace / "skills",
        workspace / ".agents" / "skills",
        *([Path(home, ".agents", "skills")] if home else []),
        settings.state_dir / "skills",
        settings.state_dir / "agents" / agent_id / "agent" / "workshop-skills",
        *(settings.path(written) for written in skill_options(settings).load.extra_dirs),
    ]
