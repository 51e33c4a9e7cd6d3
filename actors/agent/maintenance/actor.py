"""The Maintenance actor: it decides when an agent's store gets a pass.

Starting and reading cause none. The first write does; later ones only if they take the count past its margin or
bring the next ageing boundary closer. Apart from those, an existing store is looked at every half hour.
"""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from actors import events
from actors.agent.maintenance.executor import PlanExecutor
from actors.agent.maintenance.sweep import Sweep
from actors.agent.services import HostServices
from actors.core.maintenance import retention
from actors.core.maintenance.budget import BudgetChecks
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.change import Change
from actors.model.cleanup import Cleanup, PassOptions
from actors.model.errors import TrioclawError, Unavailable
from actors.model.value import Value
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.supervision import report_failure
from actors.store import ageing
from actors.store.checkpoints import Checkpoint
from actors.store.store import Store

RECHECK_S = 30 * 60
PASS_GAP_S = 1
REQUESTS_MAX = 8

log = logging.getLogger("trioclaw")


class _Asked(Value, frozen=True):
    order: PassOptions
    reply: Reply[Cleanup]


class _Look(Value, frozen=True):
    """A deadline has come closer."""


class Maintenance:
    def __init__(
        self, store: Store, rules: Rules, shared: HostServices, dismiss: Callable[[str], bool]
    ) -> None:
        self._store, self._rules, self._policy, self._shared = store, rules, rules.policy.retention, shared
        self._executor = PlanExecutor(store, shared.clock, dismiss)
        self._mailbox = Mailbox[_Asked | Checkpoint | _Look]("Maintenance")
        self._budget = BudgetChecks()
        self._count: int | None = None
        """Of unarchived sessions. None until a pass has looked, and after one that was cut short."""
        self._retention_at = math.inf
        self._recheck_at = trio.current_time() + RECHECK_S
        self._passed_at = -math.inf
        self._warned: set[str] = set()
        assert store.checkpoints is not None
        store.checkpoints.on_periodic = self._hear

    @property
    def deferred(self) -> bool:
        return self._executor.gate.deferred

    def wrote(self, batch: list[Change]) -> None:
        """Called after every commit, so it only compares numbers."""
        now, due_before = trio.current_time(), self._due_at()
        if self._executor.revision is not None:
            self._executor.revision.note(batch, now)
        self._budget.ask(now, forced=any(change.reason in ("delete", "reset") for change in batch))
        if self._count is None:
            self._retention_at = min(self._retention_at, now)
        else:
            self._count += sum(change.count_change for change in batch)
            over = self._count > self._policy.count_allowed
            for change in batch:
                if (
                    change.row is not None
                    and change.row.archived_at is None
                    and (over or not change.row.open_inputs)
                ):
                    row = retention.aged(change.row)
                    pressing = over and (change.count_change > 0 or not row.hold)
                    wait_ms = (
                        0 if pressing else retention.ages_out_at(self._policy, row) - change.row.updated_at
                    )
                    self._retention_at = min(self._retention_at, now + wait_ms / 1000)
        if self._due_at() < due_before and not self._mailbox:
            self._mailbox.post(_Look())

    async def ask(self, order: PassOptions) -> Cleanup:
        reply = Reply[Cleanup]()
        self._mailbox.post(_Asked(order, reply), REQUESTS_MAX)
        return await reply.wait()

    async def run(self) -> None:
        while True:
            message = await self._mailbox.receive(self._due_at())
            try:
                await self._handle(message)
            except Exception as error:  # noqa: BLE001 - a failed pass must not restart the agent and its turns
                report_failure(f"Maintenance of {self._store.path}", error)
                self._passed_at = trio.current_time() + 60
                if isinstance(message, _Asked):
                    known = isinstance(error, TrioclawError)
                    message.reply.fail(
                        error if known else Unavailable("The cleanup failed. See the gateway's log.")
                    )

    def _hear(self, checkpoint: Checkpoint) -> None:
        if self.deferred and checkpoint.complete:
            self._mailbox.post(checkpoint)

    def _due_at(self) -> float:
        if self._shared.draining or self.deferred:
            return math.inf
        return max(
            self._passed_at + PASS_GAP_S, min(self._retention_at, self._budget.due_at, self._recheck_at)
        )

    async def _handle(self, message: _Asked | Checkpoint | _Look | None) -> None:
        now, enforce = trio.current_time(), self._policy.enforce
        if isinstance(message, _Asked):
            message.reply.set(await self._pass(message.order))
        elif isinstance(message, Checkpoint) and self.deferred:
            self._executor.gate.observe(message.order, complete=message.complete)
            if self._due_at() < math.inf:
                await self._pass(PassOptions(enforce=enforce))
        elif message is None and now >= self._due_at():
            recheck, disk = now >= self._recheck_at, now >= self._budget.due_at
            if recheck:
                self._recheck_at = now + RECHECK_S
            if self._store.exists:
                disk = disk or (recheck and self._policy.keep_archive_files_s is not None)
                await self._pass(
                    PassOptions(enforce=enforce, disk=disk, housekeeping=recheck or disk, exact_cap=False)
                )

    async def _pass(self, order: PassOptions) -> Cleanup:
        if not self._store.exists:
            return Cleanup(self._shared.clock(), order.enforce, order.dry_run)
        sweep = Sweep(self._executor, self._rules, order)
        if order.dry_run:
            return await sweep.run()
        self._retention_at = math.inf
        if order.disk:
            self._budget.checking(trio.current_time())
        self._count = self._count or 0  # So that writes during the pass do not each ask for another.
        try:
            report = await sweep.run()
        finally:
            self._passed_at, self._count = trio.current_time(), None
            if sweep.report.done:
                self._shared.hub.publish(events.Swept(Address(self._rules.spec.id, "")))
        if report.deferred == "stale-plan":
            self._retention_at = math.inf
        else:
            self._count = report.after
            ageing_in_s = (sweep.next_ageing_at - self._shared.clock()) / 1000
            self._retention_at = min(self._retention_at, self._passed_at + ageing_in_s)
        self._tell(report, order)
        if report.done or order.disk or report.deferred:
            with suppress(Unavailable):
                await self._store.write(partial(ageing.record_pass, report=report))
        return report

    def _tell(self, report: Cleanup, order: PassOptions) -> None:
        path, policy, before, after = self._store.path, self._policy, report.space_before, report.space_after
        removed = sum(report.done.values())
        if (
            before
            and after
            and (removed or order.asked or before.total > (policy.max_disk_bytes or math.inf))
            and (report.enforced and not report.deferred)
        ):
            log.info(
                "Cleanup of %s: %d bytes before, %d after, %d removed or archived",
                path,
                before.total,
                after.total,
                removed,
            )
        elif removed:
            log.debug("Cleanup of %s: %d removed or archived", path, removed)
        if report.deferred == "measurement-failed":
            log.warning("Cleanup of %s stopped: its files cannot be measured. Check their permissions.", path)
        if report.deferred:
            return
        why = "nothing more may be deleted" if report.enforced else 'session.maintenance.mode is "warn"'
        if after is not None:
            over = after.total > (policy.max_disk_bytes or math.inf)
            self._budget.checked(trio.current_time(), stuck=over)
            self._warn_once(
                "disk",
                over,
                f"{path} takes {after.total} bytes, over its budget of {policy.max_disk_bytes}, and {why}. "
                "Raise session.maintenance.maxDiskBytes, or export and delete sessions.",
            )
        if order.housekeeping:
            stuck = sum(report.protected.values()) if report.enforced else report.after
            held = ", ".join(f"{count} {name}" for name, count in report.protected.items())
            self._warn_once(
                "count",
                stuck > policy.count_allowed,
                f"{path} has {report.after} sessions, over its cap of {policy.max_entries}, and {why}. "
                f"Protected: {held or 'none'}.",
            )

    def _warn_once(self, topic: str, pressed: bool, message: str) -> None:
        if pressed and topic not in self._warned:
            log.warning("%s", message)
        (self._warned.add if pressed else self._warned.discard)(topic)
