"""What a cleanup is asked, and what it did."""

from collections.abc import Callable, Sequence

import msgspec

from actors.model.retention import Step
from actors.model.value import Value

STEPS_LISTED = 100_000
"""Past this many, only the steps that take something for good are listed."""


class Space(Value, frozen=True):
    """The bytes that count against the disk budget."""

    database: int = 0
    wal: int = 0
    archives: int = 0

    @property
    def total(self) -> int:
        return self.database + self.wal + self.archives


class Cleanup(msgspec.Struct, omit_defaults=True):
    """A pass over one agent's store. `before` and `after` count unarchived sessions.

    `done` counts the steps by `<action> <reason>`, and `steps` lists those of a pass that was asked for. If the
    store stays over its cap, `protected` says how many sessions each protection holds. `deferred` says why the
    pass stopped early: `checkpoint-incomplete`, `stale-plan` or `measurement-failed`. In a dry run `space_after`
    is an estimate, and `steps` names all that the same pass may take for good when it is run.
    """

    at: int
    enforced: bool
    dry_run: bool = False
    before: int = 0
    after: int = 0
    done: dict[str, int] = {}
    steps: list[Step] = []
    protected: dict[str, int] = {}
    space_before: Space | None = None
    space_after: Space | None = None
    deferred: str = ""
    checkpoint: str = ""
    """The outcome of the pass's last checkpoint: `truncated`, `complete`, `blocked` or `failed`."""

    def add(self, steps: Sequence[Step], *, listed: bool) -> None:
        for step in steps:
            name = f"{step.action} {step.reason}"
            self.done[name] = self.done.get(name, 0) + 1
        if listed:
            room = STEPS_LISTED - len(self.steps)
            self.steps += [step for place, step in enumerate(steps) if place < room or step.for_good]


class PassOptions(Value, frozen=True, kw_only=True):
    """What one pass is to do. One that was `asked` for applies the cap with no margin, and frees every page."""

    enforce: bool
    disk: bool = True
    housekeeping: bool = True
    exact_cap: bool = True
    asked: bool = False
    dry_run: bool = False
    fix_dm_scope: bool = False
    progress: Callable[[Cleanup], None] | None = None
    only: frozenset[tuple[str, str, str]] | None = None
    """The targets of a preview's steps. No other step is taken."""
