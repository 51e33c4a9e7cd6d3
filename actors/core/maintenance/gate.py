"""The checkpoint gate.

Deleting rows first makes the WAL grow. While a reader keeps the WAL from being checkpointed, deleting frees
nothing, and a cleanup that went on would delete all history in pursuit of its budget. So it may go on only
through an open gate:

    open    --- a cleanup begins, deletes or vacuums at sequence n --->  shut, until n
    shut    --- a complete checkpoint at a sequence above n ---------->  open
    shut    --- an incomplete checkpoint ----------------------------->  shut, and deferred

The numbers are the Writer's `sequence`. No time, budget or other write appears above, so none moves the gate.
"""


class CheckpointGate:
    def __init__(self) -> None:
        self.deferred = False
        """Whether a cleanup has found the gate shut, and waits for a complete checkpoint."""
        self._shut_at, self._checkpointed_at = -1, 0

    @property
    def open(self) -> bool:
        return self._checkpointed_at > self._shut_at

    def shut(self, sequence: int) -> None:
        self._shut_at = max(self._shut_at, sequence)

    def observe(self, sequence: int, *, complete: bool) -> None:
        if complete:
            self._checkpointed_at = max(self._checkpointed_at, sequence)
        self.deferred = not self.open
