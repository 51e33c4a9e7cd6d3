"""An agent's skills, as they were last seen."""

from collections.abc import Callable
from functools import lru_cache

from actors.model.errors import Refused
from actors.model.skills import SkillSet
from actors.runtime.supervision import report_failure

NO_SKILLS = SkillSet()


class SkillCache:
    """It is refreshed on the workspace's trip to a thread, so skills cost a turn no trip of their own."""

    __slots__ = ("_asked", "_look_up", "_served", "current")

    def __init__(self, look_up: Callable[[bool], SkillSet] | None) -> None:
        self.current, self._look_up = NO_SKILLS, look_up
        self._asked = self._served = 0

    def listing(self, window: int, only: tuple[str, ...] | None = None) -> str:
        """Their part of the system prompt. No compaction can shorten that, so it gets about a quarter of the window."""
        skills = self.current if only is None else _among(self.current, only)
        return skills.prompt if len(skills.prompt) <= window else _shortened(skills, window)

    def want_fresh(self) -> None:
        """Have the next refresh look at the files, however lately they were checked."""
        self._asked += 1

    def refresh(self) -> None:
        """Call it in a thread. If it fails, turns go on with the skills that they had."""
        if self._look_up is None:
            return
        served, self._served = self._served, self._asked
        try:
            if not isinstance(found := self._look_up(served != self._served), SkillSet):
                raise Refused("It returned something else than a SkillSet. Correct it.")
            self.current = found
        except Exception as error:  # noqa: BLE001 - a broken skill never fails a turn
            report_failure("AgentSpec.skills", error)


@lru_cache(64)
def _among(skills: SkillSet, names: tuple[str, ...]) -> SkillSet:
    return SkillSet(skill for skill in skills.skills if skill.name in names)


@lru_cache(64)
def _shortened(skills: SkillSet, max_chars: int) -> str:
    return SkillSet(skills.listed, max_listed=len(skills.listed), max_chars=max_chars).prompt
