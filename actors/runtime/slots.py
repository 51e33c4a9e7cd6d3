"""Turn slots, shared fairly.

A `Gate` admits a fixed number of holders. Those that wait stand in lanes, and the lanes take turns, so
neither a busy agent nor a heap of recovered work can starve the rest. A `Seat` is one turn's claim on
several gates, taken in one order everywhere so that no two seats wait for each other.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence


class Gate:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self.waiting = 0
        self._lanes: OrderedDict[Hashable, OrderedDict[Seat, None]] = OrderedDict()

    def enter(self, seat: "Seat") -> bool:
        if self.held < self.size:
            self.held += 1
            return True
        self._lanes.setdefault(seat.lane, OrderedDict())[seat] = None
        self.waiting += 1
        return False

    def waiting_in(self, lane: Hashable) -> int:
        return len(self._lanes.get(lane, ()))

    def stop_waiting(self, seat: "Seat") -> None:
        lane = self._lanes[seat.lane]
        del lane[seat]
        self.waiting -= 1
        if not lane:
            del self._lanes[seat.lane]

    def leave(self) -> None:
        if not self._lanes:
            self.held -= 1
            return
        name, lane = next(iter(self._lanes.items()))
        self._lanes.move_to_end(name)
        seat = next(iter(lane))
        self.stop_waiting(seat)
        seat.admitted()


class Seat:
    __slots__ = ("_gates", "_on_ready", "_passed", "lane")

    def __init__(self, gates: Sequence[Gate], lane: Hashable) -> None:
        self.lane = lane
        self._gates = gates
        self._passed = 0
        self._on_ready: Callable[[], None] | None = None

    @property
    def ready(self) -> bool:
        return self._passed == len(self._gates)

    def claim(self, on_ready: Callable[[], None]) -> bool:
        """Whether the seat is ready now. If not, `on_ready` is called once it is."""
        if self._on_ready is None:
            while not self.ready and self._gates[self._passed].enter(self):
                self._passed += 1
        self._on_ready = None if self.ready else on_ready
        return self.ready

    def admitted(self) -> None:
        on_ready, self._on_ready = self._on_ready, None
        assert on_ready is not None
        self._passed += 1
        if self.claim(on_ready):
            on_ready()

    def release(self) -> None:
        """Give up what is held and stop waiting. The seat can be claimed again."""
        if self._on_ready is not None:
            self._on_ready = None
            self._gates[self._passed].stop_waiting(self)
        while self._passed:
            self._passed -= 1
            self._gates[self._passed].leave()
