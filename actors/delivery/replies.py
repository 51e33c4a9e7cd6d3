"""What an input's end sends to its chat. Pure."""

from actors.messages import Deliver, Input, OutboxRow, Outcome, Route, Value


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


def whole_reply(outcome: Outcome) -> str:
    """The reply with the words that came before its tool calls, for a session that gets it in one piece."""
    return "\n\n".join([*outcome.earlier, outcome.text]).strip()


def text_to_deliver(given: Input, outcome: Outcome) -> str:
    """Empty if nothing is to be sent. Whoever cancelled a run knows already, and nobody waits for a heartbeat."""
    if outcome.status == "answered":
        return outcome.text
    return "" if outcome.status == "cancelled" or given.kind == "heartbeat" else outcome.error
