"""What an input's end sends to its chat. Pure."""

from actors.messages import Deliver, Input, OutboxRow, Outcome, Route, Value

SILENCE = ("NO_REPLY", "HEARTBEAT_OK")
ACKNOWLEDGEMENT_MAX_CHARS = 300


class Delivery(Value, frozen=True):
    """A reply of the session `key` that has not wholly arrived. A `dead` one is no longer tried."""

    id: str
    key: str
    route: Route
    since: int
    sent: int
    parts: int
    error: str
    dead: bool


def as_delivery(row: OutboxRow) -> Delivery:
    reply = row.effect
    assert isinstance(reply, Deliver)
    return Delivery(
        row.id, reply.key, reply.route, reply.since, reply.sent, len(reply.parts), reply.error, row.dead
    )


def text_to_deliver(given: Input, outcome: Outcome) -> str:
    """Empty if nothing is to be sent. Whoever cancelled a run knows already, and nobody waits for a heartbeat."""
    if outcome.status == "answered":
        return "" if is_silent(given, outcome.text) else outcome.text
    return "" if outcome.status == "cancelled" or given.kind == "heartbeat" else outcome.error


def is_silent(given: Input, reply: str) -> bool:
    """Models wrap the word in emphasis, and after a heartbeat they like to add a few words of their own."""
    bare = reply.strip(" \n*_`.")
    if given.kind == "heartbeat" and len(bare) <= ACKNOWLEDGEMENT_MAX_CHARS:
        return bare.startswith(SILENCE) or bare.endswith(SILENCE)
    return bare in SILENCE
