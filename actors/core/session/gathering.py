"""One turn for what a person means as one message, however their chat service has cut it up.

Each piece is an input of its own, stored before it is acknowledged. A later piece names the first in `piece_of`. To the
queue they are one message: they interrupt once, count once against its cap, and enter a turn together.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from actors.model.inputs import Input
from actors.model.overheard import PIECES_MAX

SLACK_MS = 2000
"""A piece's wait begins once it is committed, which on a slow disk is this much after its date."""
PATIENCE_MS = 10_000
"""Someone who never pauses is answered after this long, or after three of their waits if that is longer."""


def message_of(input: Input) -> str:
    return input.piece_of or input.run_id


def first_pieces(inputs: Sequence[Input]) -> list[Input]:
    firsts: dict[str, Input] = {}
    for input in inputs:
        firsts.setdefault(message_of(input), input)
    return list(firsts.values())


def whole(batch: list[Input], waiting: Sequence[Input]) -> list[Input]:
    """The batch with all pieces of its messages, even those that someone else's message came between."""
    if not any(input.piece for input in batch):
        return batch
    return [
        input for first in first_pieces(batch) for input in waiting if message_of(input) == message_of(first)
    ]


def placed(input: Input, waiting: Sequence[Input], now: int, since_input_ms: float) -> Input:
    """The input, made part of the waiting message that it continues, if there is one."""
    last = previous(input, waiting)
    if last is None or not (in_one_album(last, input) or _left_ms(last, now, since_input_ms) > 0):
        return input
    message = message_of(last)
    is_full = sum(message_of(other) == message for other in waiting) >= PIECES_MAX
    return input if is_full else replace(input, piece_of=message)


def is_rest_of_paste(input: Input, waiting: Sequence[Input], now: int, since_input_ms: float) -> bool:
    """A paste may be cut just before a line such as `/reset all`. A single word is taken for the sender's command."""
    last = previous(input, waiting)
    is_open = last and last.piece and last.piece.cut and _left_ms(last, now, since_input_ms) > 0
    return bool(is_open) and len(input.text.split(maxsplit=1)) > 1


def previous(input: Input, inputs: Sequence[Input]) -> Input | None:
    """Its sender's latest among `inputs`, if the two could be pieces of one message."""
    if input.piece is None or input.client_tools is not None:
        return None
    last = next((other for other in reversed(inputs) if from_one_sender(other, input)), None)
    if (
        last is None
        or last.piece is None
        or last.client_tools is not None
        or (last.skill and last.skill.tool)
    ):
        return None
    alike = (last.context, last.output, last.model) == (input.context, input.output, input.model)
    return last if alike and last.kind == "user" and last.authority == input.authority else None


def from_one_sender(one: Input, other: Input) -> bool:
    return (one.route, one.sender, one.person) == (other.route, other.sender, other.person)


def in_one_album(one: Input, other: Input) -> bool:
    return bool(one.piece and other.piece and one.piece.album and one.piece.album == other.piece.album)


def wait_ms(batch: Sequence[Input], now: int, since_input_ms: float) -> float:
    """How much longer the batch waits for further pieces."""
    lasts = {message_of(input): input for input in batch if input.piece is not None}
    waits = [
        _left_ms(last, now, since_input_ms)
        for last in lasts.values()
        if last.piece and now - batch[0].at < max(PATIENCE_MS, 3 * last.piece.wait_ms)
    ]
    return max(waits, default=0)


def _left_ms(last: Input, now: int, since_input_ms: float) -> float:
    """`since_input_ms` is exact, but anyone's input starts it anew. So the piece's own date sets a limit."""
    if last.piece is None or last.kind != "user":
        return 0
    return min(last.piece.wait_ms - since_input_ms, last.at + last.piece.wait_ms + SLACK_MS - now)
