"""A count of things under way, which a task can wait on without polling it."""

import trio


class Gauge:
    """Changing the count costs nothing extra while nobody waits."""

    __slots__ = ("_waiters", "value")

    def __init__(self) -> None:
        self.value = 0
        self._waiters: list[tuple[int, trio.Event]] = []

    def increment(self) -> None:
        self.value += 1

    def decrement(self) -> None:
        self.value -= 1
        for limit, reached in self._waiters:
            if self.value <= limit:
                reached.set()

    async def wait_until_at_most(self, limit: int) -> None:
        """Returns at once, with no checkpoint, if the count is that low already."""
        while self.value > limit:
            waiter = (limit, trio.Event())
            self._waiters.append(waiter)
            try:
                await waiter[1].wait()
            finally:
                self._waiters.remove(waiter)
