"""What an input's end sends to its chat."""

import hashlib

from actors.core.routing import ids
from actors.core.rules import Rules
from actors.model.addresses import Route
from actors.model.inputs import Input, Outcome
from actors.model.outbox import Deliver, Delivery, OutboxRow
from actors.model.text import split


def reply_for(rules: Rules, route: Route, text: str, key: str, now: int, *, verbatim: bool) -> Deliver:
    """It has no parts if there is no text, or no channel to send it through."""
    channel = channel_id(route.channel, route.account)
    if channel in rules.rich_channels:
        # The Courier has the channel split it, so that no channel's code runs in a session's step.
        whole = text.strip("\n").rstrip()
        return Deliver(route, (whole,) if whole else (), key, now, uncut=True, verbatim=verbatim)
    max_chars = rules.channel_limits.get(channel, rules.other_channels_limit)
    return Deliver(route, () if max_chars is None else split(text, max_chars), key, now)


def as_delivery(row: OutboxRow) -> Delivery:
    reply = row.effect
    assert isinstance(reply, Deliver)
    return Delivery(
        row.id, reply.key, reply.route, reply.since, reply.sent, reply.messages, reply.error, row.dead
    )


def whole_reply(outcome: Outcome) -> str:
    """The reply with the words that came before its tool calls, for a session that gets it in one piece."""
    return "\n\n".join([*outcome.earlier, outcome.text]).strip()


def text_to_deliver(input: Input, outcome: Outcome) -> str:
    """Empty if nothing is to be sent. Whoever cancelled a run knows already, and nobody waits for a heartbeat."""
    if outcome.status == "answered":
        return outcome.text
    return "" if outcome.status == "cancelled" or input.kind == "heartbeat" else outcome.error


def channel_id(name: str, account: str) -> tuple[str, str]:
    return ids.trimmed(name).lower(), ids.account_name(account)


def lane_of(route: Route) -> str:
    return " ".join(["chat", *channel_id(route.channel, route.account), route.to])


def fingerprint(route: Route, text: str) -> str:
    """The same for texts to one chat and thread that differ only in case, spacing or their last stop."""
    words = " ".join(text.casefold().split()).rstrip(".!")
    return hashlib.blake2b(f"{lane_of(route)}\0{route.thread}\0{words}".encode(), digest_size=8).hexdigest()


def is_repeat(route: Route, text: str, sent: tuple[str, ...]) -> bool:
    """Whether `text`, with or without its usage footer, has one of these fingerprints."""
    return any(fingerprint(route, said) in sent for said in (text, text.rpartition("\n\nUsage: ")[0]) if said)
