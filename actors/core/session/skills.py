"""Skills as chat commands: `/skill <name> [input]` and `/<name> [input]`.

The message is queued as it was typed, so a resend is the same message. What the skill says is stored beside it.
"""

import re
from collections.abc import Collection

from msgspec.structs import replace

from actors.core.session import queue
from actors.core.session.draft import Draft
from actors.model.errors import Refused
from actors.model.inputs import Input
from actors.model.skills import Skill, SkillSet, SkillUse
from actors.model.specs import SessionPolicy
from actors.model.text import one_line, safe_text
from actors.model.value import Value

NAMED_MAX = 50
"""How many skills a reply names, so that it stays a message or two."""

_CALL = re.compile(r"\s*/([^\s/@]{1,100}?)(?:@\w+)?:?(?:\s+|$)")


class Offer(Value, frozen=True):
    """An agent's skills, and the names of its tools. Those are None if it chooses them for each turn."""

    skills: SkillSet | None = None
    tools: Collection[str] | None = None

    def usable(self, input: Input) -> list[Skill]:
        skills = self.skills.skills if self.skills else ()
        return [skill for skill in skills if skill.user_invocable and self.allows(skill, input)]

    def allows(self, skill: Skill, input: Input) -> bool:
        tool = skill.tool or "read"
        has_tool = input.authority.allows(tool) and (self.tools is None or tool in self.tools)
        return has_tool and input.authority.offers(skill.name)


def may_call(input: Input, policy: SessionPolicy) -> bool:
    """Whether it takes a look at the agent's skills to tell what this input is."""
    return input.kind == "user" and policy.chat_commands and _CALL.match(input.text) is not None


def called(input: Input, offer: Offer) -> str | None:
    """If the input is `/<name> [input]` for a skill, the same as the argument of `/skill`."""
    if offer.skills and (match := _CALL.match(input.text)) and offer.skills.find(match[1]):
        return f"{match[1]} {input.text[match.end() :]}"
    return None


def run(draft: Draft, input: Input, argument: str, offer: Offer) -> None:
    """Raises `Refused`, with the words to reply with."""
    name, *rest = argument.split(maxsplit=1) or [""]
    skill = offer.skills.find(name) if offer.skills and name else None
    if skill is None or not input.authority.offers(skill.name):
        names = sorted(one.command for one in offer.usable(input))
        known = f"Send /skill <name> [input], with one of: {', '.join(names[:NAMED_MAX])}."
        unknown = f'There is no skill "{one_line(name, 100)}" to call. ' if name else ""
        raise Refused(safe_text(unknown + (known if names else "This agent has no skills for you to call.")))
    if not offer.allows(skill, input):
        reason = (
            f"This skill needs the tool {skill.tool or 'read'}, which is not available here. Ask the owner."
        )
        raise Refused(safe_text(reason))
    queue.admit(draft, replace(input, skill=_use(skill, "".join(rest).strip())))


def help_lines(input: Input, offer: Offer, taken: Collection[str]) -> list[str]:
    """`taken` are the names of the built-in commands, which come first."""
    skills = sorted(offer.usable(input), key=lambda skill: skill.command)
    lines = [
        f"/{'skill ' if skill.command in taken else ''}{skill.command} [input]: {one_line(skill.description, 80)}"
        for skill in skills[:NAMED_MAX]
    ]
    if len(skills) > NAMED_MAX:
        lines.append(f"And {len(skills) - NAMED_MAX} more skills.")
    return [safe_text(line) for line in lines]


def _use(skill: Skill, words: str) -> SkillUse:
    name = safe_text(skill.name)
    if skill.tool:
        arguments = {"command": words, "commandName": safe_text(skill.command), "skillName": name}
        return SkillUse(tool=safe_text(skill.tool), arguments=arguments)
    head = f'The user now calls the skill "{name}", and what follows its command is the input. '
    if skill.instructions:
        head += f"Follow these instructions, from {skill.location}:\n\n{skill.instructions}"
    else:
        head += f"Read {skill.location} and follow it. In it, {{baseDir}} means the folder of that file."
    return SkillUse(instructions=safe_text(head))
