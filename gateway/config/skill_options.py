"""The `skills` keys of the config. They were once ignored, so a mistake in them is only a warning."""

from typing import Any

from gateway.config.check import check_later
from gateway.config.section import Count, Name, Secret, Section, Whole
from gateway.config.settings import Settings


class Entry(Section, frozen=True):
    enabled: bool = True
    api_key: Secret | None = None
    env: dict[str, str | int | bool] = {}
    config: dict[str, Any] = {}


class Load(Section, frozen=True):
    extra_dirs: list[Name] = []
    allow_symlink_targets: list[Name] = []
    watch: bool = True


class Limits(Section, frozen=True):
    max_skills_in_prompt: Whole = 150
    max_skills_prompt_chars: Whole = 18_000
    max_skill_file_bytes: Count = 256_000


class SkillOptions(Section, frozen=True):
    entries: dict[str, Entry] = {}
    load: Load = Load()
    limits: Limits = Limits()


def skill_options(settings: Settings) -> SkillOptions:
    if settings.config.skills is None:
        return SkillOptions()
    return check_later(SkillOptions, settings.config.skills, "skills", settings.findings, only_warn=True)


def allowed_skills(settings: Settings, agent_id: str) -> tuple[str, list[str] | None]:
    """The key of the agent's allowlist, and the names in it. None allows all, and a list that is wrong allows none."""
    path, written = f"agents.entries.{agent_id}.skills", settings.agents[agent_id].skills
    if written is None:
        path, written = "agents.defaults.skills", settings.config.agents.defaults.skills
    if written is None:
        return path, None
    if not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        settings.findings.warn(path, "Expected a list of names in [ ]. Until then, no skill is offered.")
        return path, []
    return path, [name.strip() for name in written]


def check_skill_options(settings: Settings) -> None:
    skill_options(settings)
    for agent_id in settings.agents:
        allowed_skills(settings, agent_id)
