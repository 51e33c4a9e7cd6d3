"""Where the keys that older releases of OpenClaw read belong today.

Only an import moves them. In a config that trioclaw has been serving, that could turn on a bot or change the model.
"""

from collections.abc import Iterator
from typing import Any

from gateway.config.editing import UNSET, KeyPath, value_at
from gateway.config.source import member

# A key stands before the section that holds it, since it goes elsewhere than the rest.
_PLACES = {
    "agent.tools": "tools",
    "agent.elevated": "tools.elevated",
    "agent.bash": "tools.exec",
    "agent.sandbox.tools": "tools.sandbox.tools",
    "agent.subagents.tools": "tools.subagents.tools",
    "agent": "agents.defaults",
    "heartbeat": "agents.defaults.heartbeat",
    "routing.agents": "agents.entries",
    "routing.bindings": "bindings",
    "routing.queue": "messages.queue",
    "routing.agentToAgent": "tools.agentToAgent",
    "routing.groupChat.historyLimit": "messages.groupChat.historyLimit",
    "routing.groupChat.mentionPatterns": "messages.groupChat.mentionPatterns",
    "messages.queue.byProvider": "messages.queue.byChannel",
    "gateway.token": "gateway.auth.token",
    "tools.bash": "tools.exec",
    "telegram": "channels.telegram",
    "slack": "channels.slack",
    "discord": "channels.discord",
}
MOVES = [(tuple(old.split(".")), tuple(new.split("."))) for old, new in _PLACES.items()]


def changes_for(data: Any, old: KeyPath, new: KeyPath) -> dict[KeyPath, Any]:
    """The edits that move one key, if it is set. What the new place has already stays."""
    if (value := value_at(data, old)) is UNSET:
        return {}
    return dict(_additions(data, new, value)) | removal(data, old)


def removal(data: Any, old: KeyPath) -> dict[KeyPath, Any]:
    """The edit that removes a key, with the sections of `routing` that this leaves empty."""
    while old[0] == "routing" and len(old) > 1 and len(value_at(data, old[:-1])) == 1:
        old = old[:-1]
    return {old: UNSET}


def _additions(data: Any, place: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    there = value_at(data, place)
    if there is UNSET:
        yield place, value
    elif isinstance(there, dict):
        for key, item in member(value).items():
            yield from _additions(data, (*place, key), item)
