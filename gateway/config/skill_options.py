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
