"""The retention plan: which sessions to archive and which to delete."""

from collections.abc import Iterable
from typing import Literal

from actors.core.routing.keys import key_facts
from actors.model.retention import DAY_S, Retention, Step
from actors.model.session import SessionRow
from actors.model.value import Value

PROBE_KEPT_MS = DAY_S * 1000
CAP_REASON = "active-session-cap"

Kind = Literal["probe", "synthetic", "dashboard", "ordinary"]
Hold = Literal["", "pinned", "work", "model-locked", "conversation"]


class Aged(Value, frozen=True, array_like=True, omit_defaults=False):
    """All that retention may know of a session."""

    key: str
    kind: Kind
    hold: Hold
    updated_at: int
    active_at: int


class Cutoffs(Value, frozen=True):
    """A session whose time lies strictly before one of these is past that limit. 0 is no limit."""

    probe: int
    dashboard: int
    prune: int
    unpreserved: int


def cutoffs(policy: Retention, now: int) -> Cutoffs:
    def before(age_s: float | None, otherwise: int) -> int:
        return now - round(age_s * 1000) if age_s else otherwise

    return Cutoffs(
        now - PROBE_KEPT_MS,
        before(policy.archive_dashboard_after_s, 0),
        before(policy.prune_after_s, 0),
        before(policy.preserve_recent_s, 1 << 62),
    )


def can_pin(row: SessionRow) -> bool:
    mains = (None, "global", ":".join([*row.key.split(":")[:2], "main"]))
    return not row.lineage and row.parent_key in mains and key_facts(row.key).kind != "subagent"


def aged(row: SessionRow) -> Aged:
    facts = key_facts(row.key)
    kind: Kind = "ordinary"
    hold: Hold = ""
    if facts.synthetic:
        kind = "probe" if facts.kind == "probe" else "synthetic"
    elif facts.kind in ("main", "direct", "group") or facts.thread or row.route is not None:
        hold = "conversation"
    elif facts.kind == "dashboard":
        kind = "dashboard"
    if row.pinned_at is not None and can_pin(row):
        hold = "pinned"
    elif row.open_inputs or row.live_waits or row.children or row.status == "running":
        hold = "work"
    elif row.model_locked:
        hold = "model-locked"
    return Aged(
        row.key, kind, hold, row.updated_at, max(row.updated_at, row.started_at or 0, row.interacted_at or 0)
    )


def is_disposable(kind: Kind) -> bool:
    return kind in ("probe", "synthetic")


def plan_retention(
    policy: Retention, rows: Iterable[Aged], count: int, now: int, *, capping: bool
) -> list[Step]:
    """`rows` are unarchived sessions, at least the oldest, and `count` is how many there are in all.

    `capping` says that the store was over its cap when this pass began.
    """
    limit = cutoffs(policy, now)
    free = [
        row for row in rows if not row.hold and (is_disposable(row.kind) or row.active_at < limit.unpreserved)
    ]
    free.sort(key=lambda row: (row.active_at, row.key))
    steps: dict[str, Step] = {}

    def retire(chosen: Iterable[Aged], reason: str) -> None:
        for row in chosen:
            steps.setdefault(
                row.key, Step("delete" if is_disposable(row.kind) else "archive", reason, row.key)
            )

    if capping:
        retire((row for row in free if row.kind == "probe" and row.updated_at < limit.probe), "model-run")
    retire(
        (row for row in free if row.kind == "dashboard" and row.active_at < limit.dashboard),
        "stale-dashboard",
    )
    retire((row for row in free if row.updated_at < limit.prune), "age-retention")
    if capping:
        excess = max(0, count - len(steps) - policy.max_entries)
        retire([row for row in free if row.key not in steps][:excess], CAP_REASON)
    return list(steps.values())


def ages_out_at(policy: Retention, row: Aged) -> float:
    """When age alone will first retire the session."""
    never = float("inf")
    if row.hold:
        return never
    moment = row.updated_at + (policy.prune_after_s or never) * 1000
    if row.kind == "dashboard":
        moment = min(moment, row.active_at + (policy.archive_dashboard_after_s or never) * 1000)
    if not is_disposable(row.kind):
        moment = max(moment, row.active_at + (policy.preserve_recent_s or 0) * 1000)
    return moment + 1
