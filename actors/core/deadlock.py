"""Which sessions wait for which, so that a wait that could never end is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from actors.model.addresses import Address
from actors.model.errors import Refused


class WaitGraph:
    def __init__(self) -> None:
        self._edges: dict[Address, list[Address]] = {}

    @contextmanager
    def waiting(self, waiter: Address, target: Address) -> Iterator[None]:
        ahead, seen = [target], set()
        while ahead:
            if (address := ahead.pop()) == waiter:
                raise Refused(
                    f"{target.key} cannot answer before this turn ends, so waiting for it would never end. "
                    "Send without waiting."
                )
            if address not in seen:
                seen.add(address)
                ahead += self._edges.get(address, ())
        targets = self._edges.setdefault(waiter, [])
        targets.append(target)
        try:
            yield
        finally:
            targets.remove(target)
            if not targets:
                del self._edges[waiter]
