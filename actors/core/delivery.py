"""What an input's end sends to its chat, or to the session that delegated it."""

import hashlib

from actors.core.routing import ids
from actors.core.routing.keys import name_of
from actors.core.rules import Rules
from actors.model.addresses import Address, Route
from actors.model.inputs import Delegation, Inbound, Input, Outcome
from actors.model.outbox import Deliver, Delivery, Effect, OutboxRow
from actors.model.text import cut_middle, split

REPORT_MAX_CHARS = 20_000


def reply_for(rules: Rules, route: Route, text: str, key: str, now: int, *, verbatim: bool) -> Deliver:
    """It has no parts if there is no text, or no channel to send it through."""
    channel = channel_id(route.channel, route.account)
    if channel in rules.rich_channels:
        # The Courier has the channel split it, so that no channel's code runs in a session's step.
        whole = text.strip("\n").rstrip()
        return Deliver(route, (whole,) if whole else (), key, now, uncut=True, verbatim=verbatim)
    max_chars = rules.channel_limits.get(channel, rules.other_channels_limit)
    return Deliver(route, () if max_chars is None else split(text, max_chars), key, now)


def says_the_same(effect: Effect, reply: Deliver) -> bool:
    if not isinstance(effect, Deliver):
        return False
    return (effect.route, effect.parts, effect.files) == (reply.route, reply.parts, reply.files)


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


def report_id(run_id: str) -> str:
    return f"report:{run_id}"


def report_of(address: Address, input: Input, delegation: Delegation, outcome: Outcome) -> Inbound:
    who = "The subagent" if delegation.lineage else "The session"
    if outcome.status == "answered":
        said = whole_reply(outcome) or "(It had nothing to say.)"
        text = f"{who} {name_of(address)} has answered:\n{cut_middle(said, REPORT_MAX_CHARS)}"
    else:
        text = f"{who} {name_of(address)} did not answer ({outcome.status}). {outcome.error}"
    return Inbound(
        text=text,
        id=report_id(input.run_id),
        session=delegation.parent.key,
        agent=delegation.parent.agent,
        route=delegation.route,
        authority=input.authority,
        context=input.context,
        kind="report",
        delegation=Delegation(address, delegation.hops + 1, chat=delegation.chat),
    )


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
