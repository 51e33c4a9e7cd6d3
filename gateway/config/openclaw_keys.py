"""Which keys OpenClaw has, so that a real one is never taken for a typo, or for a limit on access."""

import functools
import re
from pathlib import Path

_PLACES = {
    "agents.entries.*": r"agents\.(?:entries|list)\.[^.]+",
    "channels.*": r"channels\.[^.]+(?:\.accounts\.[^.]+)?",
    "AGENT": r"agents\.(?:defaults|(?:entries|list)\.[^.]+)",
    "GROUP": r"channels\.[^.]+(?:\.accounts\.[^.]+)?\.(?:groups|rooms|channels|guilds)\..+",
    "*": ".+",  # A model's name and a room's id hold dots.
    ".": r"\.",
}
_LOOKS_LIKE_A_LIMIT = re.compile(
    r"allow|deny|sandbox|policy|role|scope|elevated|permission|readonly|sharing", re.IGNORECASE
)
_LIMITS = re.compile(
    r"(^|\.)(accessGroups|allowFrom|allowlistOnly|directPolicy|elevated|identityScopes|roles|sessionToolsVisibility"
    r"|sharing|toolsBySender|tools\.allow|groupChannels)$|^channels\..+\.direct$"
)


def keys_at(section: str) -> set[str]:
    """The keys that OpenClaw has, or once had, in the section at this path."""
    return {key for pattern, keys in _table() if _matches(pattern, section) for key in keys}


def is_limit(path: str) -> bool:
    """Whether an ignored key restricts access. That is known for OpenClaw's keys, and guessed for any other."""
    section, _, key = path.rpartition(".")
    is_listed = _LIMITS.search(path) is not None
    return is_listed or (_LOOKS_LIKE_A_LIMIT.search(key) is not None and key not in keys_at(section))


def _matches(pattern: str, section: str) -> bool:
    if pattern == "." or not section:
        return pattern == "." and not section
    if pattern[0].islower() and not section.startswith(pattern.partition(".")[0]):
        return False  # This spares the start from compiling most of the patterns.
    regex = re.sub("|".join(map(re.escape, _PLACES)), lambda match: _PLACES[match[0]], pattern)
    return re.fullmatch(regex, section) is not None


@functools.cache
def _table() -> list[tuple[str, list[str]]]:
    text = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").replace("\n ", " ")
    rows = [line.partition(": ") for line in text.splitlines() if line and not line.startswith("#")]
    return [(pattern, keys.split()) for pattern, _, keys in rows]
