"""Turn slots, shared fairly.

A `SlotPool` admits a fixed number of holders. Those that wait stand in lanes, and the lanes take turns, so
neither a busy agent nor a heap of recovered work can starve the rest. A `SlotLease` is one turn's claim on
several pools, taken in one order everywhere so that no two leases wait for each other.

Taking turns is no help while the holders never leave, as when a model hangs. So a pool keeps a share of its slots
for each of its `owners`, the agents, and no other may take those.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence


class SlotPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.held = 0
        self.waiting = 0
        self._lanes: OrderedDict[Hashable, OrderedDict[SlotLease, None]] = OrderedDict()

        self._owners: set[str] = set()
        self._held_by = Counter[str]()

    def resize(self, size: int) -> None:
        """Holders beyond a smaller size keep their slots until they leave."""
        self.size = size
        self._admit_waiting()

    def add_owner(self, owner: str) -> None:
        self._owners.add(owner)

    def remove_owner(self, owner: str) -> None:
        self._owners.discard(owner)
        self._admit_waiting()

    def enter(self, lease: "SlotLease") -> bool:
        if self._has_room(lease.owner):
            self._take(lease.owner)
            return True
        self._lanes.setdefault(lease.lane, OrderedDict())[lease] = None
        self.waiting += 1
        return False

    def held_by(self, owner: str) -> int:
        return self._held_by[owner]

    def waiting_in(self, lane: Hashable) -> int:
        return len(self._lanes.get(lane, ()))

    def stop_waiting(self, lease: "SlotLease") -> None:
        lane = self._lanes[lease.lane]
        del lane[lease]
        self.waiting -= 1
        if not lane:
            del self._lanes[lease.lane]

    def leave(self, owner: str) -> None:
        self.held -= 1
        self._held_by[owner] -= 1
        if not self._held_by[owner]:
            del self._held_by[owner]
        self._admit_waiting()

    def _has_room(self, owner: str) -> bool:
        free, kept_at_most = self.size - self.held, max(self.size // 4, min(self.size // 2, 4))
        if free > kept_at_most or free <= 0 or len(self._owners) < 2:
            return free > 0
        kept_for_others = self._share * (len(self._owners) - 1) - self.shares_used(but=owner)
        return self._held_by[owner] < self._share or free > kept_for_others

    @property
    def _share(self) -> int:
        return max(1, self.size // (4 * max(1, len(self._owners))))

    def shares_used(self, *, but: str) -> int:
        """How many of the slots that are kept for the other owners they hold."""
        share = self._share
        return sum(min(count, share) for owner, count in self._held_by.items() if owner != but)

    def _take(self, owner: str) -> None:
        self.held += 1
        self._held_by[owner] += 1

    def _admit_waiting(self) -> None:
        while self.held < self.size:
            firsts = (next(iter(lane)) for lane in self._lanes.values())
            if (lease := next((first for first in firsts if self._has_room(first.owner)), None)) is None:
                return
            self._lanes.move_to_end(lease.lane)
            self.stop_waiting(lease)
            self._take(lease.owner)
            lease.admitted()


class SlotLease:
    __slots__ = ("_on_ready", "_pools", "_pools_held", "lane", "owner")

    def __init__(self, pools: Sequence[SlotPool], owner: str, lane: Hashable) -> None:
        self.owner, self.lane = owner, lane
        self._pools = pools
        self._pools_held = 0
        self._on_ready: Callable[[], None] | None = None

    @property
    def ready(self) -> bool:
        return self._pools_held == len(self._pools)

    def claim(self, on_ready: Callable[[], None]) -> bool:
        """Whether the lease is ready now. If not, `on_ready` is called once it is."""
        if self._on_ready is None:
            while not self.ready and self._pools[self._pools_held].enter(self):
                self._pools_held += 1
        self._on_ready = None if self.ready else on_ready
        return self.ready

    def admitted(self) -> None:
        on_ready, self._on_ready = self._on_ready, None
        assert on_ready is not None
        self._pools_held += 1
        if self.claim(on_ready):
            on_ready()

    def release(self) -> None:
        """Give up what is held and stop waiting. The lease can be claimed again."""
        if self._on_ready is not None:
            self._on_ready = None
            self._pools[self._pools_held].stop_waiting(self)
        while self._pools_held:
            self._pools_held -= 1
            self._pools[self._pools_held].leave(self.owner)
