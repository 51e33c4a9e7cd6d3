"""Recognising the chat command `/approve` in a message on its way in. The host parses it, and carries it out."""

import re

_COMMAND = re.compile(r"\s*/approve\b(?:@\w+)?:?\s*(?:(?:approval-)?([0-9a-f]{12}))?", re.IGNORECASE)


def is_approve(text: str) -> bool:
    return _COMMAND.match(text) is not None


def approval_named(text: str) -> str | None:
    """The id of the approval that `text` would decide, if it is such a command."""
    found = _COMMAND.match(text)
    return f"approval-{found[1].lower()}" if found and found[1] else None
