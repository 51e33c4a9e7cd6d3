"""Deciding what belongs to the person who is being erased.

A session is erased only on the evidence of its key or its ancestry, because an erasure cannot be undone. Any weaker
sign of the person only gets a session reported.
"""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from msgspec.structs import replace

from actors.core.routing import ids
from actors.core.routing.keys import key_facts, rest_of
from actors.core.routing.router import NAMES_A_CHANNEL, DmScope, Routed, Routing
from actors.model.addresses import Address, Origin, Peer, Route
from actors.model.attachments import Quoted
from actors.model.erasure import Subject
from actors.model.inputs import Author
from actors.model.jobs import Job
from actors.model.outbox import Cancel, Decide, Deliver, Effect, Preview, Send
from actors.model.value import Value

_DIRECT = re.compile(r"(?:([^:]+):(?:[^:]+:)??)??(?:direct|dm):(.+)", re.DOTALL)
_PART_OF = re.compile(r"(?=:(?:thread|topic|run):)")
_KEY_IN_TEXT = re.compile(r"agent:[^\s\"',;\\]+")


class Kin(Value, frozen=True):
    """The fields of a `SessionRow` that say whose it is."""

    key: str
    senders: tuple[str, ...] = ()
    parent_key: str | None = None
    lineage: tuple[Address, ...] = ()
    forked_from: tuple[Address, ...] = ()
    author: Author | None = None
    route: Route | None = None


class Sign(Value, frozen=True):
    """The fields of an entry, an input or an outcome that may point to a person."""

    run_id: str = ""
    sender: str = ""
    text: str = ""
    route: Route | None = None
    quoted: tuple[Quoted, ...] = ()


def person(routing: Routing, channel: str, peer: str) -> Subject:
    """The person with this id, and all ids that are linked to it. Raises `Refused` for a blank one."""
    found = [(ids.channel_name(channel), ids.valid_id(peer, "peer id"))]
    name = _route(routing, *found[0], "per-peer").linked_as or ""
    for linked, entries in routing.identity_links.items():
        if not name or ids.trimmed(linked).lower() != name:
            continue
        for entry in map(ids.trimmed, entries):
            where, _, who = entry.partition(":") if NAMES_A_CHANNEL.match(entry) else ("", "", entry)
            if ids.trimmed(who):
                found.append((where.lower(), ids.trimmed(who)))
    return Subject(tuple(found), name)


def job_address(agent: str, job_id: str) -> Address:
    """What the keys of all of a job's sessions begin with."""
    return Address(agent, f"agent:{agent}:cron:{job_id}")


class Matcher:
    """Tests what the store of `agent` holds against a subject."""

    def __init__(self, subject: Subject, routing: Routing, agent: str) -> None:
        self.agent, self._subject, self._routing = agent, subject, routing
        self._chats = {(ids.trimmed(chat.channel).lower(), chat.to) for chat in subject.chats}
        self._known = subject.sessions | subject.found
        self._spellings: dict[str, set[str]] = {}

    def owns(self, key: str) -> bool:
        """Whether this key of the agent is theirs, as far as can be told without its row."""
        return self._owns(Address(self.agent, key))

    def owns_session(self, row: Kin) -> bool:
        if self._is_author(row.author):
            return True
        ancestors = [*row.lineage, *row.forked_from]
        if row.parent_key and key_facts(row.key).kind == "subagent" and not row.lineage:
            ancestors.append(self._address(row.parent_key))  # An imported subagent may know only its parent.
        return self._owns_by_key(Address(self.agent, row.key)) or any(map(self._owns, ancestors))

    def must_spare(self, row: Kin) -> bool:
        """Two people can have one key: under `per-peer`, the same id on two channels."""
        return self._has_their_id(row.key) and not all(map(self._is_sender, row.senders))

    def owns_job(self, job: Job) -> bool:
        if self._is_author(job.author) or any(self.owns(key) for key in (job.session, job.show_in) if key):
            return True
        told = self._routing.resolve(job.notify, self.agent).key if self._is_own_key(job.notify) else ""
        return self._is_their_chat(job.route) or (key_facts(told).kind == "direct" and self.owns(told))

    def owns_effect(self, effect: Effect) -> bool:
        match effect:
            case Deliver() | Preview():
                return self.owns(effect.key) or self._is_their_chat(effect.route)
            case Cancel():
                return self._owns(effect.child.address)
            case Decide():
                return self._owns(effect.address)
            case Send(inbound):
                if inbound.session and self._owns(Address(inbound.agent or self.agent, inbound.session)):
                    return True
                if inbound.scheduled and self._is_author(inbound.authority.author):
                    return True
                # A report stays, or someone else's session would wait for it for ever.
                sender = inbound.delegation if inbound.kind != "report" else None
                return sender is not None and self._owns(sender.parent)

    def owns_notice(self, key: str, topic: str) -> bool:
        about = topic.removeprefix("new ").removeprefix("group ")
        return self.owns(key) or self.owns(about) or self._is_their_run(topic)

    def shows_in_row(self, row: Kin) -> bool:
        return (
            self._has_their_id(row.key)
            or any(map(self._is_sender, row.senders))
            or self._is_their_chat(row.route)
        )

    def shows_in(self, key: str, sign: Sign) -> bool:
        """Whether they wrote this in the session `key`, it was addressed to them, or it names a session of theirs."""
        if self._is_their_run(sign.run_id) or self._is_their_chat(sign.route):
            return True
        channel = unquote(sign.run_id.partition(":")[0]) if sign.run_id.count(":") == 3 else ""
        channel = channel or key_facts(key).channel
        labels = [sign.sender.lower(), *(one.sender.lower() for one in sign.quoted)]
        for where, who in self._subject.ids:
            is_named = any(label == who.lower() or label.endswith(f"({who.lower()})") for label in labels)
            if is_named and (not where or channel in ("", where)):
                return True
        return any(self._owns(self._address(key.rstrip(".:)]"))) for key in _KEY_IN_TEXT.findall(sign.text))

    def needles(self) -> list[str]:
        """Stored JSON that points to them holds one of these, whatever the case of its ASCII letters."""
        found = {address.key for address in self._known if not key_facts(address.key).synthetic}
        for who in [*(who for _, who in self._subject.ids), *(to for _, to in self._chats)]:
            for spelling in (who, who.lower()):
                plain = spelling.replace("\\", "\\\\").replace('"', '\\"')
                found |= {
                    f'"{plain}"',
                    f'({plain})"',
                    f":{quote(spelling, safe='@+!$=')}:",
                    f"direct:{plain}",
                }
        if self._subject.name:
            found.add(f"direct:{self._subject.name}")
        return sorted(found)

    def is_named_in(self, damaged: str) -> bool:
        """Whether a row that cannot be decoded has their chat or a session of theirs."""
        chats = [*(who for _, who in self._subject.ids), *(to for _, to in self._chats)]
        return any(f'"to":"{to}"' in damaged for to in chats) or self.shows_in("", Sign(text=damaged))

    def _owns(self, address: Address) -> bool:
        return address in self._subject.found or self._owns_by_key(address)

    def _owns_by_key(self, address: Address) -> bool:
        if address in self._subject.sessions:
            return True
        if address in self._subject.spared:
            return False
        wholes = [
            Address(address.agent, address.key[: part.start()]) for part in _PART_OF.finditer(address.key)
        ]
        return self._has_their_id(address.key) or not self._known.isdisjoint(wholes)

    def _address(self, key: str) -> Address:
        return Address(key.split(":")[1] if key.startswith("agent:") else self.agent, key)

    def _is_own_key(self, key: str) -> bool:
        return bool(key) and self._address(key.lower()).agent == self.agent

    def _has_their_id(self, key: str) -> bool:
        if not self._subject.ids or not key.startswith("agent:") or key.count(":") < 3:
            return False
        if key_facts(key).kind != "direct" or not (parts := _DIRECT.fullmatch(rest_of(key))):
            return False
        channel = parts[1] or ""
        if channel not in self._spellings:
            self._spellings[channel] = set(self._spell(channel))
        return parts[2].partition(":thread:")[0] in self._spellings[channel]

    def _spell(self, segment: str) -> Iterator[str]:
        """How the router writes their ids in a key with this channel, or with none; also before they were linked."""
        routing, name = self._routing, self._subject.name
        others = {
            key: rest for key, rest in routing.identity_links.items() if ids.trimmed(key).lower() != name
        }
        for where, who in self._subject.ids:
            if segment and where and ids.channel_segment(where) != segment:
                continue
            # Whether a bare id keeps its case depends on whether its channel is a known one.
            channels: Iterable[str] = [where or segment] if where or segment else ["webchat", "other"]
            for channel in channels:
                for links in (routing, replace(routing, identity_links=others)):
                    for thread in (None, "1"):
                        key = _route(
                            links, channel, who, "per-channel-peer" if segment else "per-peer", thread
                        ).key
                        yield key.partition(":direct:")[2].partition(":thread:")[0]

    def _is_peer(self, channel: str, peer: str) -> bool:
        any_case = channel in ids.KNOWN_CHANNELS and channel != "matrix"
        return any(
            where in ("", channel) and (who == peer or (any_case and who.lower() == peer.lower()))
            for where, who in self._subject.ids
        )

    def _is_author(self, author: Author | None) -> bool:
        if author is None:
            return False
        channel, _, peer = author.id.partition(":")
        return self._is_peer(channel, peer) or (author.session is not None and self._owns(author.session))

    def _is_sender(self, sender: str) -> bool:
        channel, _, peer = sender.partition(":")
        return sender == self._subject.name or self._is_peer(channel, peer)

    def _is_their_chat(self, route: Route | None) -> bool:
        if route is None or route.kind != "direct":
            return False
        # A job may name its reader as `user:<id>`.
        return any(self._is_chat(route.channel, to) for to in (route.to, route.to.removeprefix("user:")))

    def _is_their_run(self, run_id: str) -> bool:
        """The id of a message from a channel is made of the channel, the account, the chat and its own id."""
        parts = run_id.split(":")
        return len(parts) == 4 and self._is_chat(unquote(parts[0]), unquote(parts[2]))

    def _is_chat(self, channel: str, to: str) -> bool:
        channel = ids.trimmed(channel).lower()
        return (channel, to) in self._chats or self._is_peer(channel, ids.trimmed(to))


def _route(routing: Routing, channel: str, peer: str, scope: DmScope, thread: str | None = None) -> Routed:
    unbound = replace(routing, bindings=(), default_agent="any", dm_scope=scope)
    return unbound.route(Origin(channel, Peer("direct", peer), thread_id=thread))
