"""Each agent's skills: of those in its folders, the ones that come first, are allowed and have what they require."""

import os
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path

import msgspec

import actors
from gateway.config import tools
from gateway.config.agents import workspace_of
from gateway.config.settings import Settings
from gateway.config.skill_options import Entry, Limits, allowed_skills, skill_options
from gateway.config.skills import MANAGED, PERSONAL, PROJECT, WORKSPACE, skill_sources
from gateway.logs import log
from gateway.skills import gates
from gateway.skills.discovery import Found, Root, scan
from gateway.skills.front_matter import Requirements
from gateway.skills.watching import Watch, Watched

PROBLEMS_LOGGED_MAX = 100


class Verdict(msgspec.Struct, frozen=True):
    """What one agent makes of one skill. It is offered unless there are `reasons`, each a cause and a cure."""

    skill: Found
    source: str
    reasons: Sequence[str]
    missing: Requirements = Requirements()
    disabled: bool = False
    not_allowed: bool = False
    variables: dict[str, str] = {}
    hides: list[Path] = []
    """The later skills of the same name."""


class Library:
    """What the agents share, so that a thousand of them read and check a common folder once."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.options = settings, skill_options(settings)
        self.programs = Watched(partial(gates.program_finder, settings), once=not self.options.load.watch)
        self._folders: dict[Path, Watched[list[Found]]] = {}
        self._logged: set[Found] = set()

    def folder(self, source: str, path: Path) -> Watched[list[Found]]:
        watched = Watched(partial(self._scan, source, path), once=not self.options.load.watch)
        return self._folders.setdefault(path, watched)

    def log_once(self, broken: Found) -> None:
        if broken not in self._logged and len(self._logged) < PROBLEMS_LOGGED_MAX:
            self._logged.add(broken)
            log.warning("The skill in %s is left out. %s", broken.path, broken.problem)

    def _scan(self, source: str, path: Path, watch: Watch) -> list[Found]:
        watch(str(path))
        if not os.path.lexists(path):
            return []
        settings, options = self.settings, self.options
        trusted = tuple(map(settings.path, options.load.allow_symlink_targets))
        if source in (WORKSPACE, PROJECT):
            trusted += (path.parent if source == WORKSPACE else path.parents[1],)
        root = Root(
            path,
            settings.state_dir,
            options.limits.max_skill_file_bytes,
            link_targets=None if source in (PERSONAL, MANAGED) else trusted,
            confined_to=self._shell_workspace_around(path),
            shell_workspaces=tuple(self._shell_workspaces),
        )
        return scan(root, watch)

    def _shell_workspace_around(self, path: Path) -> Path | None:
        """The outermost counts, since whatever lies below it may have been planted."""
        state = Path(os.path.realpath(self.settings.state_dir))
        for above in reversed([path, *path.parents] if self._shell_workspaces else []):
            real = Path(os.path.realpath(above))
            # Commands do not see the state folder, even from a workspace above it.
            is_hidden = state.is_relative_to(real) and path.is_relative_to(self.settings.state_dir)
            if real in self._shell_workspaces and not is_hidden:
                return real
        return None

    @cached_property
    def _shell_workspaces(self) -> set[Path]:
        settings = self.settings
        agents = [agent for agent in settings.agents if "exec" in tools.optional_tools(settings, agent)]
        return {Path(os.path.realpath(workspace_of(settings, agent))) for agent in agents}


class AgentSkills:
    """An agent's `AgentSpec.skills`. It does nothing until it is first called, and threads may share it."""

    def __init__(self, library: Library, agent_id: str) -> None:
        self._library, self._agent_id = library, agent_id
        self._last: tuple[object, actors.SkillSet] | None = None

    def __call__(self, fresh: bool) -> actors.SkillSet:
        found = [folder.get(fresh) for _, folder in self._folders]
        # With no skill, there is no need to look at PATH.
        made_of = (found, self._library.programs.get(fresh) if any(found) else None)
        if (last := self._last) is None or last[0] != made_of:
            verdicts = self.verdicts(fresh=False)
            for verdict in verdicts:
                if verdict.skill.problem:
                    self._library.log_once(verdict.skill)
            last = self._last = (made_of, self.offered(verdicts))
        return last[1]

    def readable_folders(self) -> list[Path]:
        """Those of the skills that it is offered, and no more of the folders that hold them."""
        return [Path(skill.location).parent for skill in self(True).skills]

    def verdicts(self, *, fresh: bool) -> list[Verdict]:
        """For everything in the agent's folders, in order of precedence."""
        verdicts, first = [], dict[str, Verdict]()
        for source, folder in self._folders:
            for skill in folder.get(fresh):
                if skill.problem:
                    verdicts.append(Verdict(skill, source, [skill.problem]))
                elif (winner := first.get(skill.name)) is None:
                    first[skill.name] = self._judge(skill, source)
                    verdicts.append(first[skill.name])
                elif skill.path not in (winner.skill.path, *winner.hides):
                    winner.hides.append(skill.path)
        return verdicts

    def offered(self, verdicts: Sequence[Verdict]) -> actors.SkillSet:
        skills = tuple(verdict.skill for verdict in verdicts if not verdict.reasons)
        return _skill_set(skills, self._library.options.limits)

    @cached_property
    def _folders(self) -> list[tuple[str, Watched[list[Found]]]]:
        library = self._library
        sources = skill_sources(library.settings, self._agent_id, library.options)
        return [(source, library.folder(source, path)) for source, path in sources]

    def _judge(self, skill: Found, source: str) -> Verdict:
        settings = self._library.settings
        entry = self._library.options.entries.get(skill.key, Entry())
        path, allowed = allowed_skills(settings, self._agent_id)
        variables = gates.granted(settings, skill, entry)
        lacking = gates.missing(settings, skill, variables, self._library.programs.get(False))
        reasons = gates.reasons(skill, lacking)
        if not entry.enabled:
            reasons.insert(0, f"It is turned off. Set {gates.entry_of(skill)}.enabled to true.")
        needed = [skill.name]
        if variables and skill.key != skill.name and source in (WORKSPACE, PROJECT):
            needed.append(skill.key)  # Or a model could claim any skill's secrets, by writing its `skillKey`.
        unlisted = [name for name in needed if allowed is not None and name not in allowed]
        reasons += [f'The agent is not allowed it. Add "{name}" to {path}.' for name in unlisted]
        return Verdict(skill, source, reasons, lacking, not entry.enabled, bool(unlisted), variables)


def with_skills(settings: Settings, specs: Sequence[actors.AgentSpec]) -> list[actors.AgentSpec]:
    """It reads no file."""
    library = Library(settings)
    own = [AgentSkills(library, spec.id) for spec in specs]
    return [
        msgspec.structs.replace(spec, skills=skills, readable_folders=skills.readable_folders)
        for spec, skills in zip(specs, own, strict=True)
    ]


def skill_environment(settings: Settings, agent_id: str) -> dict[str, str]:
    """The variables that `skills.entries` grants to the skills which the agent is offered now. Call it in a thread."""
    library = Library(settings)
    if not any(entry.env or entry.api_key for entry in library.options.entries.values()):
        return {}
    variables: dict[str, str] = {}
    for verdict in AgentSkills(library, agent_id).verdicts(fresh=True):
        if not verdict.reasons:
            variables = verdict.variables | variables
    return variables


@lru_cache(256)
def _skill_set(found: tuple[Found, ...], limits: Limits) -> actors.SkillSet:
    """Cached, so that agents with the same skills share one text."""
    skills = [
        actors.Skill(
            skill.name,
            skill.front.description,
            str(skill.path),
            instructions=skill.instructions,
            listed=skill.front.model_invocable,
            user_invocable=skill.front.user_invocable,
            tool={"bash": "exec", "cron": "automations"}.get(skill.front.tool, skill.front.tool),
        )
        for skill in found
    ]
    return actors.SkillSet(
        skills, max_listed=limits.max_skills_in_prompt, max_chars=limits.max_skills_prompt_chars
    )
