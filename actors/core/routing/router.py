"""From a message's origin to its agent and session key."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal
from urllib.parse import quote

from actors.core.routing import ids
from actors.core.routing.keys import main_key, resolve_key
from actors.model.addresses import Address, Origin, Peer, Route
from actors.model.errors import Refused
from actors.model.settings import setting
from actors.model.value import Value

DmScope = Literal["main", "per-peer", "per-channel-peer", "per-account-channel-peer"]
GroupScope = Literal["per-group", "main"]

TIERS = ("peer", "peer.parent", "peer.wildcard", "guild+roles", "guild", "team", "account", "channel")

# `telegram:42` names a channel. `uuid:…` and `user:…` are how some channels spell a bare id.
NAMES_A_CHANNEL = re.compile(r"(?!uuid:|user:)[a-z][a-z0-9_-]*:", re.IGNORECASE)


class Binding(Value, frozen=True):
    """Sends messages that fit all of its fields to `agent`. `account` and a peer's id may be `*`.

    With no `account` it fits the default account only.
    """

    agent: str
    channel: str
    account: str | None = None
    peer: Peer | None = None
    guild: str | None = None
    team: str | None = None
    roles: Sequence[str] = ()
    dm_scope: DmScope | None = None
    group_scope: GroupScope | None = None


class Routed(Value, frozen=True):
    """Where a message goes, and why. `binding` is the index of the one that won."""

    agent: str
    key: str
    matched_by: str
    scope: str
    binding: int | None = None
    linked_as: str | None = None


class Routing(Value, frozen=True, kw_only=True):
    """How messages find their sessions. Unlike `openclaw.json`, it keeps people apart by default.

    `identity_links` maps a person's name to their ids, each `<channel>:<peer>` or a bare `<peer>`.
    """

    default_agent: str | None = None
    bindings: Sequence[Binding] = ()
    dm_scope: DmScope = "per-channel-peer"
    group_scope: GroupScope = "per-group"
    scope: Literal["per-sender", "global"] = "per-sender"
    identity_links: Mapping[str, Sequence[str]] = {}

    @property
    def isolates_dms(self) -> bool:
        return self.dm_scope != "main" or any(b.dm_scope not in (None, "main") for b in self.bindings)

    def resolve(self, key: str, agent: str | None = None) -> Address:
        """The session that `key` names. It may be short: `demo` is the default agent's `agent:<id>:demo`."""
        return resolve_key(key, agent, self.default_agent, self.scope)

    def run_id(self, origin: Origin, route: Route | None, id: str) -> str:
        """The id of the run for a channel's message, whose own `id` is unique only within one account's chat."""
        chat = ids.trimmed(route.to) if route else ""
        parts = (ids.channel_name(origin.channel), ids.account_name(origin.account_id), chat, id)
        return ":".join(quote(part, safe="@+!$=") for part in parts)

    def route(self, origin: Origin) -> Routed:
        """Raises `Refused` for a blank id, or if no binding fits and there is no default agent."""
        source = _read(origin)
        fits = [
            (tier, index) for index, b in enumerate(self.bindings) if (tier := _tier(b, source)) is not None
        ]
        if fits:
            tier, index = min(fits)
            binding = self.bindings[index]
            agent, matched_by = ids.slug(binding.agent), f"binding.{TIERS[tier]}"
        elif self.default_agent is not None:
            index, binding, agent, matched_by = None, None, ids.slug(self.default_agent), "default"
        else:
            raise NoAgent(
                f"No binding fits this {source.channel} message and there is no default agent. "
                f"Add a binding, or set {setting('Routing.default_agent')}."
            )
        scope: str
        if source.kind in ("", "direct"):
            scope = (binding and binding.dm_scope) or self.dm_scope
        else:
            scope = (binding and binding.group_scope) or self.group_scope
        name = _linked_name(self, source.channel, source.peer) if source.kind == "direct" else None
        rest = "main" if scope == "main" or not source.kind else self._conversation(source, scope, name)
        if source.thread:
            keeps_case = source.channel == "matrix" and source.kind != "direct"
            rest += f":thread:{source.thread if keeps_case else source.thread.lower()}"
        key = main_key(agent, self.scope) if rest == "main" else f"agent:{agent}:{rest}"
        return Routed(agent, key, matched_by, scope, index, name)

    def _conversation(self, source: "_Source", scope: str, name: str | None) -> str:
        channel = ids.channel_segment(source.channel)
        if source.kind != "direct":
            return f"{channel}:{source.kind}:{ids.peer_segment(_group_id(source))}"
        if name is not None:
            peer = ids.peer_segment(name)
        else:
            peer_id = _direct_id(source)
            mark = ids.MARK if self._is_linked_name(peer_id, source.channel, scope) else ""
            peer = mark + ids.peer_segment(peer_id)
        prefix = {"per-peer": "", "per-channel-peer": f"{channel}:"}.get(
            scope, f"{channel}:{source.account}:"
        )
        return f"{prefix}direct:{peer}"

    def _is_linked_name(self, peer_id: str, channel: str, scope: str) -> bool:
        """Whether an unlinked sender with this id would get a linked person's key."""
        return any(
            scope == "per-peer" or _linked_id(entry, channel) is not None
            for name, entries in self.identity_links.items()
            if ids.trimmed(name).lower() == peer_id
            for entry in entries
        )


class NoAgent(Refused):
    """No binding fits, and there is no default agent."""


def ids_of_person(routing: Routing, author: str, among: Iterable[str]) -> set[str]:
    """Those of the authors' ids `among` that are the same person as `author`, as the links stand now."""

    def linked(author_id: str) -> str | None:
        channel, _, peer = author_id.partition(":")
        return _linked_name(routing, channel, peer)

    name = linked(author)
    return {other for other in set(among) if other == author or (name and linked(other) == name)}


def _linked_name(routing: Routing, channel: str, peer: str) -> str | None:
    exact = channel not in ids.KNOWN_CHANNELS
    for name, entries in routing.identity_links.items():
        for entry in entries if ids.trimmed(name) else ():
            linked = _linked_id(entry, channel)
            if linked is not None and (linked == peer if exact else linked.lower() == peer.lower()):
                return ids.trimmed(name).lower()
    return None


def reply_route(origin: Origin) -> Route | None:
    if origin.peer is None:
        return None
    thread = "" if origin.thread_id is None else str(origin.thread_id)
    kind = ids.peer_kind(origin.peer.kind)
    return Route(origin.channel, str(origin.peer.id), origin.account_id or "", thread, kind)


class _Source(Value, frozen=True):
    """An origin with its ids checked and trimmed. `kind` is empty if it has no peer."""

    channel: str
    account: str
    kind: str
    peer: str
    parent_kind: str
    parent: str
    guild: str
    team: str
    roles: frozenset[str]
    thread: str


def _read(origin: Origin) -> _Source:
    channel = ids.channel_name(origin.channel)
    kind = peer = parent_kind = parent = thread = ""
    if origin.peer is not None:
        kind, peer = ids.peer_kind(origin.peer.kind), ids.valid_id(origin.peer.id, "peer id")
    if origin.parent_peer is not None:
        parent_kind, parent = ids.peer_kind(origin.parent_peer.kind), ids.trimmed(origin.parent_peer.id)
    if ids.trimmed(origin.thread_id):
        thread = ids.valid_id(origin.thread_id, "thread id")
    if channel == "telegram" and thread and kind == "direct":
        thread = f"{peer}:{thread}"
    elif channel == "telegram" and thread and kind:  # A forum topic is a peer of its own, under its chat.
        parent_kind, parent, peer, thread = kind, peer, f"{peer}:topic:{thread}", ""
    guild, team = ids.trimmed(origin.guild_id), ids.trimmed(origin.team_id)
    roles = frozenset(map(ids.trimmed, origin.member_role_ids))
    account = ids.account_name(origin.account_id)
    return _Source(channel, account, kind, peer, parent_kind, parent, guild, team, roles, thread)


def _tier(binding: Binding, source: _Source) -> int | None:
    """The index in `TIERS` at which the binding fits, if it does."""
    any_account = ids.trimmed(binding.account) == "*"
    guild, team = ids.trimmed(binding.guild), ids.trimmed(binding.team)
    if (
        ids.trimmed(binding.channel).lower() != source.channel
        or not (any_account or ids.account_name(binding.account) == source.account)
        or guild not in ("", source.guild)
        or team not in ("", source.team)
        or (binding.roles and source.roles.isdisjoint(map(ids.trimmed, binding.roles)))
    ):
        return None
    if binding.peer is not None:
        kind, peer = ids.peer_kind(binding.peer.kind), ids.trimmed(binding.peer.id)
        if peer == "*":
            return TIERS.index("peer.wildcard") if _same_kind(kind, source.kind) else None
        if peer == source.peer and _same_kind(kind, source.kind):
            return TIERS.index("peer")
        if peer == source.parent and _same_kind(kind, source.parent_kind):
            return TIERS.index("peer.parent")
        return None
    if guild:
        return TIERS.index("guild+roles" if binding.roles else "guild")
    if team:
        return TIERS.index("team")
    return TIERS.index("channel" if any_account else "account")


def _same_kind(kind: str, other: str) -> bool:
    return kind == other or {kind, other} == {"group", "channel"}


def _linked_id(entry: str, channel: str) -> str | None:
    """The peer id that a link entry names on this channel, if it names one there."""
    entry = ids.trimmed(entry)
    if entry.lower().startswith(channel + ":"):
        return entry[len(channel) + 1 :]
    return None if NAMES_A_CHANNEL.match(entry) else entry


def _direct_id(source: _Source) -> str:
    # A Matrix thread is an event in one room, so it tells two people apart by itself: OpenClaw's key stands.
    keeps_case = source.channel not in ids.KNOWN_CHANNELS or (
        source.channel == "matrix" and not source.thread
    )
    return source.peer if keeps_case else source.peer.lower()


def _group_id(source: _Source) -> str:
    if source.channel == "matrix":
        return source.peer
    if source.channel == "signal" and source.kind == "group":
        head, colon, tail = source.peer.partition(":")
        return head + colon + tail.lower()
    return source.peer.lower()
