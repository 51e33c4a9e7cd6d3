"""The Maintenance actor: it decides when an agent's store gets a pass.

Starts and reads cause no pass. The first write does; later ones only if they take the count past its margin or
bring the next ageing boundary closer. Apart from those, an existing store is looked at every half hour.
"""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import trio

from actors import events
from actors.agent.hub import Hub
from actors.agent.maintenance.executor import PlanExecutor
from actors.agent.maintenance.sweep import Sweep
from actors.core.maintenance import retention
from actors.core.maintenance.budget import BudgetChecks
from actors.core.rules import Rules
from actors.model.addresses import Address
from actors.model.change import Change, Checkpointed, Committed
from actors.model.cleanup import Cleanup, PassOptions
from actors.model.dates import WallClock
from actors.model.errors import TrioclawError, Unavailable
from actors.model.value import Value
from actors.runtime.mailbox import Mailbox, Reply
from actors.runtime.supervision import report_failure
from actors.store import ageing
from actors.store.store import Store

RECHECK_S = 30 * 60
PASS_GAP_S = 1
PAUSE_AFTER_FAILURE_S = 60
REQUESTS_MAX = 8

log = logging.getLogger("trioclaw")


class _PassRequest(Value, frozen=True):
    options: PassOptions
    reply: Reply[Cleanup]


class _DueSooner(Value, frozen=True):
    """The next pass is due sooner than it was."""


class Maintenance:
    """The actor has two tasks, because a pass may take minutes and the Writer's messages must not pile up meanwhile."""

    def __init__(
        self,
        store: Store,
        rules: Rules,
        clock: WallClock,
        hub: Hub,
        is_draining: Callable[[], bool],
        dismiss: Callable[[str], bool],
    ) -> None:
        self._store, self._rules, self._policy = store, rules, rules.policy.retention
        self._clock, self._hub, self._is_draining = clock, hub, is_draining
        self._executor = PlanExecutor(store, clock, dismiss)
        self._from_writer = Mailbox[Committed | Checkpointed]("Maintenance")
        store.writer.subscribe(self._from_writer, "changes")
        store.writer.subscribe(self._from_writer, "checkpoints")
        self._mailbox = Mailbox[_PassRequest | Checkpointed | _DueSooner]("Maintenance")
        self._budget = BudgetChecks()
        self._count: int | None = None
        """How many unarchived sessions there are. None until a pass has counted, and after one that was cut short."""
        self._retention_at = math.inf
        self._recheck_at = trio.current_time() + RECHECK_S
        self._passed_at = -math.inf
        self._warned: set[str] = set()
        self.passing = trio.Lock()
        """Held during a pass. An erasure takes it to keep passes out."""

    @property
    def deferred(self) -> bool:
        return self._executor.gate.deferred

    def follow(self, rules: Rules) -> None:
        """A pass that is under way keeps the old rules. A new retention policy gets a pass soon."""
        before, self._rules, self._policy = self._policy, rules, rules.policy.retention
        if self._policy != before:
            self._recheck_at = trio.current_time()
            self._budget.ask(self._recheck_at, forced=True)
            self._mailbox.post(_DueSooner())

    async def listen(self) -> None:
        """Receive the Writer's messages, and wake `run` when one of them calls for a pass."""
        while (message := await self._from_writer.receive()) is not None:
            if isinstance(message, Committed):
                self._note_commit(message.changes)
            elif self.deferred and message.complete:
                self._mailbox.post(message)

    def _note_commit(self, batch: Sequence[Change]) -> None:
        """Work out when the next pass is due. This runs after every commit, so it only compares numbers."""
        now, due_before = trio.current_time(), self._due_at()
        self._budget.ask(now, forced=any(change.reason in ("delete", "reset") for change in batch))
        if self._count is None:
            self._retention_at = min(self._retention_at, now)
        else:
            self._count += sum(change.count_change for change in batch)
            over = self._count > self._policy.count_allowed
            for change in batch:
                row = change.row
                if row is None or row.archived_at is not None or (row.open_inputs and not over):
                    continue
                aged = retention.aged(row)
                if over and (change.count_change > 0 or not aged.hold):
                    due_at = now
                else:
                    due_at = now + (retention.ages_out_at(self._policy, aged) - row.updated_at) / 1000
                self._retention_at = min(self._retention_at, due_at)
        if self._due_at() < due_before and not self._mailbox:
            self._mailbox.post(_DueSooner())

    async def ask(self, options: PassOptions) -> Cleanup:
        reply: Reply[Cleanup] = Reply()
        self._mailbox.post(_PassRequest(options, reply), REQUESTS_MAX)
        return await reply.wait()

    async def run(self) -> None:
        while True:
            message = await self._mailbox.receive(self._due_at())
            try:
                await self._handle(message)
            except Exception as error:  # noqa: BLE001 - this is the pass's supervisor
                report_failure(f"Maintenance of {self._store.path}", error)
                self._passed_at = trio.current_time() + PAUSE_AFTER_FAILURE_S
                if isinstance(message, _PassRequest):
                    known = isinstance(error, TrioclawError)
                    message.reply.fail(
                        error if known else Unavailable("The cleanup failed. See the gateway's log.")
                    )

    def _due_at(self) -> float:
        if self._is_draining() or self.deferred:
            return math.inf
        return max(
            self._passed_at + PASS_GAP_S, min(self._retention_at, self._budget.due_at, self._recheck_at)
        )

    async def _handle(self, message: _PassRequest | Checkpointed | _DueSooner | None) -> None:
        now, enforce = trio.current_time(), self._policy.enforce
        if isinstance(message, _PassRequest):
            message.reply.set(await self._pass(message.options))
        elif isinstance(message, Checkpointed) and self.deferred:
            self._executor.gate.observe(message.sequence, complete=message.complete)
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

    async def _pass(self, options: PassOptions) -> Cleanup:
        if not self._store.exists:
            return Cleanup(self._clock(), options.enforce, options.dry_run)
        sweep = Sweep(self._executor, self._rules, options)
        if options.dry_run:
            return await sweep.run()
        self._retention_at = math.inf
        if options.disk:
            self._budget.checking(trio.current_time())
        self._count = self._count or 0  # So that writes during the pass do not each ask for another.
        try:
            async with self.passing:
                report = await sweep.run()
        finally:
            self._passed_at, self._count = trio.current_time(), None
            if sweep.report.done:
                self._hub.publish(events.Swept(Address(self._rules.spec.id, "")))
        if report.deferred == "stale-plan":
            self._retention_at = math.inf
        else:
            self._count = report.after
            ageing_in_s = (sweep.next_ageing_at - self._clock()) / 1000
            self._retention_at = min(self._retention_at, self._passed_at + ageing_in_s)
        self._log_report(report, options)
        if report.done or options.disk or report.deferred:
            with suppress(Unavailable):
                await self._store.write(partial(ageing.record_pass, report=report))
        return report

    def _log_report(self, report: Cleanup, options: PassOptions) -> None:
        path, policy, before, after = self._store.path, self._policy, report.space_before, report.space_after
        removed = sum(report.done.values())
        if (
            before
            and after
            and (removed or options.asked or before.total > (policy.max_disk_bytes or math.inf))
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
                "Raise session.maintenance.maxDiskBytes (in Python, Retention.max_disk_bytes), "
                "or export and delete sessions.",
            )
        if options.housekeeping:
            stuck = sum(report.protected.values()) if report.enforced else report.after
            held = ", ".join(f"{count} {name}" for name, count in report.protected.items())
            self._warn_once(
                "count",
                stuck > policy.count_allowed,
                f"{path} has {report.after} sessions, over its cap of {policy.max_entries}, and {why}. "
                f"Protected: {held or 'none'}.",
            )

    def _warn_once(self, topic: str, exceeded: bool, message: str) -> None:
        if exceeded and topic not in self._warned:
            log.warning("%s", message)
        if exceeded:
            self._warned.add(topic)
        else:
            self._warned.discard(topic)
