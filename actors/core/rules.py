"""Everything that a session's decisions depend on besides its state."""

from collections.abc import Mapping

from actors.core.routing.keys import key_facts, main_key, rest_of
from actors.core.routing.router import Routing
from actors.model.addresses import Route
from actors.model.inputs import Input
from actors.model.rich_channel import PreviewMode, ReplyToMode
from actors.model.session import SessionRow
from actors.model.specs import AgentSpec, SessionPolicy, Visibility
from actors.model.value import Value

ISOLATE = (
    'Set session.dmScope to "per-channel-peer", or link one person\'s ids in session.identityLinks '
    "(in Python, Routing.dm_scope and identity_links)."
)


class RichTraits(Value, frozen=True):
    """What a session has to know of a `RichChannel`."""

    reply_to_mode: ReplyToMode = "off"
    obeys_reply_tags: bool = True
    preview: PreviewMode = "off"
    sends_files: bool = True


class Rules(Value, frozen=True):
    spec: AgentSpec
    policy: SessionPolicy
    routing: Routing
    channel_limits: Mapping[tuple[str, str], int] = {}
    """The size of a part, for each channel and account that replies are delivered to."""
    other_channels_limit: int | None = None
    """The size of a part for any other channel. With None, replies there go only to whoever waits on the run."""
    rich_channels: Mapping[tuple[str, str], RichTraits] = {}

    @property
    def main_key(self) -> str:
        return main_key(self.spec.id, self.routing.scope)

    @property
    def recalls(self) -> bool:
        return not self.routing.isolates_dms if self.spec.recall is None else self.spec.recall

    @property
    def flushes_memory(self) -> bool:
        wanted = self.spec.compaction.memory_flush
        return not self.routing.isolates_dms if wanted is None else wanted

    @property
    def visibility(self) -> Visibility:
        return self.spec.visibility or ("tree" if self.routing.isolates_dms else "all")

    def may_send(self, key: str, route: Route | None) -> bool:
        """Whether the send policy lets this session's replies go to `route`. Any rule that denies wins."""
        if not self.policy.send_rules:
            return self.policy.send_by_default
        facts, raw = key_facts(key), key.lower()
        channel = route.channel.strip().lower() if route else facts.channel
        chat_type = route.kind if route else facts.chat_type
        verdicts = [
            rule.allow
            for rule in self.policy.send_rules
            if rule.channel.strip().lower() in ("", channel)
            and rule.chat_type in ("", chat_type)
            and raw.startswith(rule.raw_key_prefix.lower())
            and any(text.startswith(rule.key_prefix.lower()) for text in (raw, rest_of(raw)))
        ]
        return all(verdicts) if verdicts else self.policy.send_by_default

    def may_send_for(self, input: Input, route: Route) -> bool:
        """A job or a subagent is no way around a rule for the session in which its author wrote."""
        author = input.authority.author
        if author is not None and author.session is not None and not self.may_send(author.session.key, route):
            return False
        return self.may_send(input.key, route)


def is_private(row: SessionRow) -> bool:
    """Whether the session may be shown the workspace's memory, and take part in recall."""
    return key_facts(row.key).private and not row.took_group_input
