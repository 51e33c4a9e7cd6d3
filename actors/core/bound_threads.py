"""Which channel threads are attached to subagents. This is a cache of what the subagents' rows say."""

from actors.core.delivery import channel_id
from actors.model.addresses import Route
from actors.model.session import SessionRow
from actors.model.specs import SessionPolicy


class BoundThreads:
    def __init__(self, policy: SessionPolicy) -> None:
        self.policy = policy
        self._rows: dict[tuple[str, ...], SessionRow] = {}
        self._threads: dict[str, tuple[str, ...]] = {}

    def note(self, key: str, row: SessionRow | None) -> None:
        """Record a session's new row. If several subagents are bound to one thread, the newest gets the thread."""
        if (before := self._threads.pop(key, None)) is not None:
            del self._rows[before]
        if row is not None and row.bound is not None and row.archived_at is None:
            thread = _thread(row.bound)
            other = self._rows.get(thread)
            if other is None or other.created_at <= row.created_at:
                self._threads.pop(other.key if other else "", None)
                self._rows[thread], self._threads[key] = row, thread

    def find(self, route: Route, now: int) -> str | None:
        if not self._rows or (row := self._rows.get(_thread(route))) is None:
            return None
        limits = (
            (row.updated_at, self.policy.thread_idle_s),
            (row.created_at, self.policy.thread_max_age_s),
        )
        if any(limit_s and now - since > limit_s * 1000 for since, limit_s in limits):
            self.note(row.key, None)
            return None
        return row.key


def _thread(route: Route) -> tuple[str, ...]:
    return (*channel_id(route.channel, route.account), route.to, route.thread)
