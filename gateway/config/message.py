"""`tools.message`: where an owner may have the agent write, besides the chat that they are in."""

import msgspec

from gateway.config.check import check_later
from gateway.config.section import Section
from gateway.config.settings import Settings


class _CrossContext(Section, frozen=True):
    unused = ("marker",)
    allow_within_provider: bool | None = None
    allow_across_providers: bool | None = None


class _Actions(Section, frozen=True):
    allow: list[str] | None = None


class _Message(Section, frozen=True):
    cross_context: _CrossContext = _CrossContext()
    actions: _Actions = _Actions()


class MessageOptions(msgspec.Struct, frozen=True):
    within_provider: bool
    across_providers: bool
    may_send: bool


def message_options(settings: Settings, agent_id: str) -> MessageOptions:
    """An agent's own keys win over the shared ones."""
    written = (
        (settings.agents[agent_id].tools.message, f"agents.entries.{agent_id}.tools.message"),
        (settings.config.tools.message, "tools.message"),
    )
    parts = [check_later(_Message, data, path, settings.findings) for data, path in written]

    def allowed(flags: list[bool | None]) -> bool:
        return next((flag for flag in flags if flag is not None), True)

    return MessageOptions(
        allowed([part.cross_context.allow_within_provider for part in parts]),
        allowed([part.cross_context.allow_across_providers for part in parts]),
        allowed(["send" in part.actions.allow for part in parts if part.actions.allow]),
    )
