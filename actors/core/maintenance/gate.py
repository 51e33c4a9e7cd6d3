"""The checkpoint gate. Pure.

Deleting rows first makes the WAL grow. While a reader keeps the WAL from being checkpointed, deleting frees
nothing, and a cleanup that went on would delete all history in pursuit of its budget. So it may go on only
through an open gate:

    open    --- a cleanup begins, deletes or vacuums at order n --->   shut, until n
    shut    --- a complete checkpoint at an order above n --------->   open
    shut    --- an incomplete checkpoint -------------------------->   shut, and deferred

Orders come from the Writer's counter. No time, budget or other write appears above, so none moves the gate.
"""


class CheckpointGate:
    def __init__(self) -> None:
        self.deferred = False
        """A cleanup found the gate shut, and waits."""
        self._work, self._completion = -1, 0

    @property
    def open(self) -> bool:
        return self._completion > self._work

    def shut(self, sequence: int) -> None:
        self._work = max(self._work, sequence)

    def observe(self, sequence: int, *, complete: bool) -> None:
        if complete:
            self._completion = max(self._completion, sequence)
        self.deferred = not self.open
