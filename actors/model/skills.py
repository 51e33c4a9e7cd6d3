"""Skills: instructions in files, which a model reads when a task calls for them and a person can call by name."""

import re
from collections.abc import Iterable

from actors.model.text import one_line, safe_text
from actors.model.validation import checked
from actors.model.value import Value

COMMAND_MAX_CHARS = 32

HEAD = (
    "# Skills\n\nWhen a task fits a skill's description, first open the skill's location with `read`, and follow it. "
    "In a skill, {baseDir} means the folder of that file, and relative paths start there.\n\n<available_skills>\n"
)
TAIL = "</available_skills>"
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_DESCRIPTION_CHARS = (100_000, 500, 250, 120, 60, 0)
"""The lengths to which descriptions are cut, one after another, until the list fits."""


class Skill(Value, frozen=True):
    """One skill. `location` is the absolute path of its file."""

    name: str
    description: str
    location: str
    instructions: str = ""
    """What the model is given when a person calls the skill. Without them, it is told to read the file."""
    listed: bool = True
    """Whether the system prompt names it."""
    user_invocable: bool = True
    tool: str = ""
    """With this, its command calls that tool and asks no model."""

    @property
    def command(self) -> str:
        """Its chat command, without the slash."""
        return _as_command(self.name) or self.name


class SkillSet:
    """An agent's skills at one moment, the most important first. Raises `Refused` for one that is no `Skill`.

    `prompt` names those that are `listed`. If they do not fit, descriptions are cut, and then the last skills go.
    """

    def __init__(
        self, skills: Iterable[Skill] = (), *, max_listed: int = 150, max_chars: int = 18_000
    ) -> None:
        self.skills = checked(tuple(skills), tuple[Skill, ...], "SkillSet.skills")
        wanted = [skill for skill in self.skills if skill.listed][:max_listed]
        entries = _entries(wanted, max_chars - len(HEAD) - len(TAIL))
        self.listed = tuple(wanted[: len(entries)])
        # Each entry begins with its name, so the bytes do not depend on the order in which they were found.
        self.prompt = HEAD + "".join(sorted(entries)) + TAIL if entries else ""

    def find(self, name: str) -> Skill | None:
        """The skill that a person may call by this name. Case does not matter, nor does `-` for `_`."""
        offered = [skill for skill in self.skills if skill.user_invocable]
        command = _as_command(name)
        exact = [skill for skill in offered if skill.name.lower() == name.lower()]
        is_word = re.fullmatch(r"[\w-]+", name) is not None
        return next(iter(exact + [skill for skill in offered if is_word and skill.command == command]), None)


class SkillUse(Value, frozen=True):
    """What a skill's command came to. It is stored with the input, so a later change to the skill does not touch it."""

    instructions: str = ""
    tool: str = ""
    arguments: dict[str, str] = {}


def _as_command(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")[:COMMAND_MAX_CHARS].rstrip("_")


def _entries(skills: list[Skill], room: int) -> list[str]:
    for limit in _DESCRIPTION_CHARS:
        entries = [_entry(skill, limit) for skill in skills]
        if (excess := sum(map(len, entries)) - room) <= 0:
            break
    while entries and excess > 0:
        excess -= len(entries.pop())
    return entries


def _entry(skill: Skill, description_chars: int) -> str:
    fields = {"name": skill.name}
    if description_chars:
        fields["description"] = one_line(skill.description, description_chars)
    fields["location"] = skill.location
    lines = [f"<{tag}>{safe_text(text).translate(_ESCAPES)}</{tag}>\n" for tag, text in fields.items()]
    return f"<skill>\n{''.join(lines)}</skill>\n"
