"""The limits on what a store keeps, and the steps that enforce them."""

from typing import Literal

from actors.model.value import Value

DAY_S = 86_400


class Retention(Value, frozen=True, kw_only=True):
    """What bounds an agent's store. None turns a limit off. Without `enforce`, excess is only reported.

    A sweep of the disk starts above `max_disk_bytes`, and stops at `high_water_bytes`, by default 80% of that.
    """

    enforce: bool = True
    prune_after_s: float | None = 30 * DAY_S
    archive_dashboard_after_s: float | None = 7 * DAY_S
    max_entries: int = 5000
    preserve_recent_s: float | None = None
    max_disk_bytes: int | None = 10 << 30
    high_water_bytes: int | None = None
    keep_archive_files_s: float | None = None

    @property
    def disk_target(self) -> int:
        most = self.max_disk_bytes or 0
        return min(most, self.high_water_bytes or int(most * 0.8))

    @property
    def count_allowed(self) -> int:
        """The count that triggers a pass. A large cap gets a margin, so that a pass removes many rows and not one."""
        return self.max_entries + (max(25, self.max_entries // 10) if self.max_entries >= 50 else 0)


class Step(Value, frozen=True):
    """One thing that a cleanup does. `delete` writes archive files first, and `evict` does not.

    `name` is a session's key, or an archive file's name. With a `session_id`, only that generation goes.
    """

    action: Literal["archive", "delete", "evict", "remove-file"]
    reason: str
    name: str
    session_id: str = ""
    size: int = 0

    @property
    def for_good(self) -> bool:
        """Whether the step destroys its target, leaving no archive of it."""
        return self.action in ("evict", "remove-file")

    @property
    def target(self) -> tuple[str, str, str]:
        """What the step does, and to what. This is the same in a preview and in the pass that follows."""
        return self.action, self.name, self.session_id
