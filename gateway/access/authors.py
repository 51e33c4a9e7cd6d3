"""Naming the person behind a message, for the tools that act on someone's behalf."""

from msgspec.structs import replace

import actors
from gateway.config import tools
from gateway.config.settings import Settings

CLIENTS = "webchat"
"""The channel of a client's id, which is its token's name."""
API = "api"
"""The channel of an application's user, whose id is their session's key."""


class Authors:
    """Nobody is named unless such a tool is on, since a name keeps two people's messages out of one turn."""

    def __init__(self, settings: Settings) -> None:
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        self._wanted = any(
            {"automations", "message"} & tools.enabled(settings, agent) for agent in settings.agents
        )

    def named(
        self, authority: actors.Authority, channel: str, sender: str, roles: tuple[str, ...] = ()
    ) -> actors.Authority:
        if not self._wanted:
            return authority
        return replace(authority, author=actors.Author(f"{channel}:{sender}", roles=roles))
