"""A queue that is fair: what waits stands in lanes, and the lanes take turns. Pure."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._lanes: OrderedDict[Hashable, deque[T]] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def lanes(self) -> int:
        """How many lanes have something waiting."""
        return len(self._lanes)

    def add(self, lane: Hashable, item: T) -> None:
        self._lanes.setdefault(lane, deque()).append(item)
        self._count += 1

    def take(self) -> T:
        name, lane = self._lanes.popitem(last=False)
        item = lane.popleft()
        self._count -= 1
        if lane:
            self._lanes[name] = lane
        return item
