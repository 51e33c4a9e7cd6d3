"""Which sessions wait for which, so that a wait that could never end is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from actors.model.addresses import Address
from actors.model.errors import Refused


def would_never_end(target: Address) -> Refused:
    return Refused(
        f"{target.key} cannot answer before this turn ends, so waiting for it would never end. Send without waiting."
    )


class WaitGraph:
    """It holds the waits of live tasks. Those of parked turns are in the stores."""

    def __init__(self) -> None:
        self._edges: dict[Address, list[Address]] = {}

    def targets_of(self, waiter: Address) -> list[Address]:
        return self._edges.get(waiter, [])

    @contextmanager
    def waiting(self, waiter: Address, target: Address) -> Iterator[None]:
        ahead, seen = [target], set()
        while ahead:
            if (address := ahead.pop()) == waiter:
                raise would_never_end(target)
            if address not in seen:
                seen.add(address)
                ahead += self.targets_of(address)
        targets = self._edges.setdefault(waiter, [])
        targets.append(target)
        try:
            yield
        finally:
            targets.remove(target)
            if not targets:
                del self._edges[waiter]
