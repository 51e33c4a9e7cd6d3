"""What a rewind or a fork must know of the transcript that it cuts."""

from actors.model.session import SessionRow
from actors.model.transcript import Entry
from actors.model.value import Value


class Cut(Value, frozen=True):
    """The place just after the entry `seq` in the present generation of the session with this `row`."""

    row: SessionRow
    seq: int
    marks: list[Entry]
    """The summaries, handoffs and pending results on both sides of the cut, without their text."""
    tail: list[Entry]
    """The entries from the model's last one up to the cut."""
