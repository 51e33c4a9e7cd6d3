"""Which of a workspace's files a session is shown, and how much of each."""

import math
from collections.abc import Mapping

from actors.core.routing.keys import key_facts
from actors.core.rules import is_private
from actors.model.addresses import Route
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.specs import PromptPolicy
from actors.model.text import cut_middle

NOTES = "memory/"
"""It stands for all of `memory/*.md`, which share one limit."""
FILE_MAX_CHARS = 20_000
NOTES_MAX_CHARS = 20_000
USER_MAX_CHARS = 4000

_BASIC = ("AGENTS.md", "SOUL.md")
_SHARED = (*_BASIC, "IDENTITY.md")
_MEMORY = ("MEMORY.md", NOTES)
_ALL = (*_SHARED, "USER.md", "BOOTSTRAP.md", *_MEMORY)

Names = tuple[str, ...]
Parts = list[tuple[str, str]]


def all_names(policy: PromptPolicy | None) -> Names:
    return _BASIC + _MEMORY if policy is None else _ALL


def names_for(policy: PromptPolicy | None, row: SessionRow, input: Input) -> Names:
    """`USER.md` is about the owner, so it is kept from groups, and from guests who have a session of their own."""
    if policy is None:
        return _BASIC + _MEMORY if is_private(row) else _BASIC
    kind, is_guest = key_facts(row.key).kind, input.authority.role == "guest"
    if kind == "subagent":
        return ("AGENTS.md",)
    if kind == "direct" and not input.person:
        # A job or an operator has written, but the chat's person reads the reply.
        is_guest = not row.owners_chat
    if is_private(row):
        return _SHARED + _MEMORY if kind == "direct" and is_guest else _ALL
    if kind == "automation" and not is_guest and group_of(row, input) is None and _asked_in_private(input):
        return (*_SHARED, "USER.md")
    return _SHARED


def _asked_in_private(input: Input) -> bool:
    """What a job says gets back to the conversation in which it was set, even if it goes to no chat."""
    if (author := input.authority.author) is None or author.session is None:
        return True
    facts = key_facts(author.session.key)
    in_group = author.chat is not None and author.chat.kind != "direct"
    return (facts.private or facts.kind == "automation") and not in_group


def group_of(row: SessionRow, input: Input) -> Route | None:
    """The group that a turn speaks in. A group's own session is in it whoever writes, so its prompt stays the same."""
    route = None if input.kind == "heartbeat" else input.route
    if key_facts(row.key).kind == "group":
        route = row.route or route
    return route if route is not None and route.kind != "direct" else None


def fitted(policy: PromptPolicy | None, names: Names, texts: Mapping[str, str]) -> tuple[Parts, list[str]]:
    """The files within the limits, and the names of those that were cut. `texts` has the newest notes first."""
    file_max = FILE_MAX_CHARS if policy is None else policy.file_max_chars
    room = math.inf if policy is None else policy.total_max_chars
    parts, cut = Parts(), list[str]()
    for wanted in names:
        limit = int(
            min(file_max, room, {"USER.md": USER_MAX_CHARS, NOTES: NOTES_MAX_CHARS}.get(wanted, room))
        )
        for name in (name for name in texts if name.startswith(wanted)):
            if len(text := texts[name]) > limit:
                cut.append(name)
            if limit > 0:
                parts.append((name, cut_middle(text, limit)))
            used = min(len(text), limit)
            limit, room = limit - used, room - used
            if not limit:
                break
    return parts, cut
