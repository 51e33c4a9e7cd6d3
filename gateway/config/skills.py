"""Where an agent's skills are looked for."""

from pathlib import Path

from gateway.config.agents import workspace_of
from gateway.config.settings import Settings
from gateway.config.skill_options import SkillOptions, skill_options

# The sources of skills, by the names that OpenClaw's clients know.
WORKSPACE = "openclaw-workspace"
PROJECT = "agents-skills-project"
PERSONAL = "agents-skills-personal"
MANAGED = "openclaw-managed"
WORKSHOP = "openclaw-workshop"
EXTRA = "openclaw-extra"


def skill_folders(settings: Settings, agent_id: str) -> list[Path]:
    """The folders that may hold the agent's skills. Of two skills with one name, that in the earlier folder wins.

    They need not exist. A command can replace one that lies in the workspace with a link to anywhere, so a
    sandbox must not bind those: it shows them as part of the workspace.
    """
    return [path for _, path in skill_sources(settings, agent_id, skill_options(settings))]


def skill_sources(settings: Settings, agent_id: str, options: SkillOptions) -> list[tuple[str, Path]]:
    workspace, home = workspace_of(settings, agent_id), settings.environ.get("HOME")
    return [
        (WORKSPACE, workspace / "skills"),
        (PROJECT, workspace / ".agents" / "skills"),
        *([(PERSONAL, Path(home, ".agents", "skills"))] if home else []),
        (MANAGED, settings.state_dir / "skills"),
        (WORKSHOP, settings.state_dir / "agents" / agent_id / "agent" / "workshop-skills"),
        *((EXTRA, settings.path(written)) for written in options.load.extra_dirs),
    ]
