"""Whether this machine and this config have what a skill requires, and what the config grants it."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from functools import cache

import actors
from gateway.config.settings import Settings
from gateway.config.skill_options import Entry
from gateway.config.source import is_unresolved
from gateway.skills.discovery import Found
from gateway.skills.front_matter import Requirements
from gateway.skills.watching import Watch

HasProgram = Callable[[str], bool]

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET = re.compile("KEY|TOKEN|SECRET|PASS", re.IGNORECASE)
# A skill chooses its `primaryEnv`, and a model can write a skill. These would decide what an allowed command runs.
_STEERS_PROGRAMS = re.compile(
    r"(LD_|DYLD_|GIT_|BASH|PYTHON|PERL|RUBY).*|.*(PATH|OPTIONS|PAGER|EDITOR)|ENV|HOME|SHELL|IFS"
)


def program_finder(settings: Settings, watch: Watch) -> HasProgram:
    """It remembers its answers, so it is good until a folder of `PATH` changes."""
    path = settings.environ.get("PATH", os.defpath)
    for folder in path.split(os.pathsep):
        watch(folder)
    return cache(lambda name: shutil.which(name, path=path) is not None)


def granted(settings: Settings, skill: Found, entry: Entry) -> dict[str, str]:
    """The variables that the skill's entry in the config sets."""
    found = {}
    name = skill.front.primary_env
    if not _STEERS_PROGRAMS.fullmatch(name) and (key := settings.secret(entry.api_key)):
        found[name] = key
    for name, written in entry.env.items():
        value = str(written).lower() if isinstance(written, bool) else str(written)
        if value and not is_unresolved(value):
            found[name] = value
            if _SECRET.search(name):
                actors.keep_secret(value)
    return {name: value for name, value in found.items() if _VARIABLE.fullmatch(name)}


def missing(settings: Settings, skill: Found, variables: dict[str, str], has: HasProgram) -> Requirements:
    wanted = skill.front.requires
    platforms = () if sys.platform in wanted.os else wanted.os
    if skill.front.always:
        return Requirements(os=platforms)
    return Requirements(
        bins=tuple(name for name in wanted.bins if not has(name)),
        any_bins=() if any(map(has, wanted.any_bins)) else wanted.any_bins,
        env=tuple(name for name in wanted.env if name not in variables and not settings.environ.get(name)),
        config=tuple(path for path in wanted.config if not _is_set(settings.written, path)),
        os=platforms,
    )


def reasons(skill: Found, lacking: Requirements) -> list[str]:
    """A cause and a cure for each kind of thing that is missing."""
    found = []
    if lacking.os:
        found.append(f"It is for {' or '.join(lacking.os)}, and this is {sys.platform}. Use it there.")
    if lacking.bins:
        found.append(f"The gateway's PATH has no {', '.join(lacking.bins)}. Install that.")
    if lacking.any_bins:
        found.append(f"The gateway's PATH has none of {', '.join(lacking.any_bins)}. Install one.")
    found += [f"{name} is not set. Set {key_for(skill, name)}." for name in lacking.env]
    found += [f"It needs {path} in the config. Set that, or turn it on." for path in lacking.config]
    return found


def key_for(skill: Found, variable: str) -> str:
    """The key of the config that gives the skill this variable."""
    is_primary = variable == skill.front.primary_env and not _STEERS_PROGRAMS.fullmatch(variable)
    return f"{entry_of(skill)}.{'apiKey' if is_primary else f'env.{variable}'}"


def entry_of(skill: Found) -> str:
    is_plain = re.fullmatch(r"[\w-]+", skill.key)
    return f"skills.entries.{skill.key}" if is_plain else f'skills.entries["{skill.key}"]'


def _is_set(config: object, path: str) -> bool:
    for key in filter(None, path.split(".")):
        config = config.get(key) if isinstance(config, dict) else None
    if isinstance(config, str):
        return bool(config.strip()) and not is_unresolved(config)
    return isinstance(config, dict | list) or bool(config)
