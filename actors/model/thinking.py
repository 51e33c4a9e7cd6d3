"""How hard a model thinks and whether clients see it, in the words that people type."""

import re
from typing import Literal, TypeVar, get_args

from actors.model.backend import Thinking
from actors.model.errors import Refused

Level = TypeVar("Level", bound=str)

ReasoningLevel = Literal["off", "on", "stream"]

THINKING_LEVELS: tuple[Thinking, ...] = get_args(Thinking)
"""The values of `Request.thinking`, by their proper names."""

WORD_MAX_CHARS = 40

_DEFAULT = ("", "default", "inherit", "inherited", "clear", "reset", "unpin")
# Spaces, hyphens and underscores do not count, so these have none.
_THINKING: dict[Thinking, tuple[str, ...]] = {
    "off": ("none", "disabled"),
    "minimal": ("min", "think"),
    "low": ("on", "enable", "enabled", "thinkhard"),
    "medium": ("mid", "med", "harder", "thinkharder"),
    "high": ("highest", "ultrathink", "thinkhardest"),
    "xhigh": ("extrahigh",),
    "max": ("ultra",),
    "adaptive": ("auto",),
}
_REASONING: dict[ReasoningLevel, tuple[str, ...]] = {
    "off": ("false", "no", "0", "hide", "hidden", "disable", "disabled"),
    "on": ("true", "yes", "1", "show", "visible", "enable", "enabled"),
    "stream": ("streaming", "draft", "live"),
}


def thinking_level(word: str | None) -> Thinking | None:
    """The level that a person means, such as `xhigh` by `extra-high`. None for `default`. Raises `Refused`."""
    return _level(word, "thinking", _THINKING)


def reasoning_level(word: str | None) -> ReasoningLevel | None:
    return _level(word, "reasoning", _REASONING)


def _level(word: str | None, kind: str, levels: dict[Level, tuple[str, ...]]) -> Level | None:
    if (plain := _plain(word)) in _DEFAULT:
        return None
    for level, aliases in levels.items():
        if plain == level or plain in aliases:
            return level
    raise Refused(f"That is no {kind} level. Choose one of: {', '.join(levels)}, default.")


def _plain(word: str | None) -> str:
    if word and len(word) > WORD_MAX_CHARS:
        return word
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", (word or "").strip().lower())
