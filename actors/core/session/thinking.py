"""The chat commands `/think` and `/reasoning`."""

import re
from contextlib import suppress

from actors.core.session.draft import Draft
from actors.model.backend import Thinking
from actors.model.errors import Refused
from actors.model.thinking import THINKING_LEVELS, thinking_level

_LEVEL = re.compile(r"(extra[ \t]+high(?!\S)|\S*)\s*", re.IGNORECASE)


def level_and_message(argument: str) -> tuple[Thinking | None, str]:
    """Split what follows `/think`. Raises `Refused` if it does not begin with a level."""
    with suppress(Refused):  # Some levels are two words.
        return thinking_level(argument), ""
    first = _LEVEL.match(argument)
    assert first is not None
    return thinking_level(first[1]), argument[first.end() :]


def thinking_line(draft: Draft) -> str:
    row, spec = draft.maybe_row, draft.rules.spec
    if row is not None and row.thinking is not None:
        return f"Thinking: {row.thinking}"
    level = spec.thinking_for(spec.backend_for(row.model if row else None))
    return f"Thinking: {level} (default)" if level else "Thinking: the provider's default"


def reasoning_line(draft: Draft) -> str:
    row = draft.maybe_row
    return f"Reasoning: {(row and row.reasoning) or draft.rules.spec.reasoning}"


def thinking_help(draft: Draft) -> str:
    levels = ", ".join(THINKING_LEVELS)
    return f"{thinking_line(draft)}\nLevels: {levels}\nSet it with /think <level> or /think default."


def thinking_set(draft: Draft) -> str:
    if draft.row.thinking is None:
        return f"The session's own level is cleared. {thinking_line(draft)}."
    return (
        "Thinking disabled."
        if draft.row.thinking == "off"
        else f"Thinking level set to {draft.row.thinking}."
    )
