"""One pass over a store. A dry run makes the same plans, whole, and applies none.

How much a deletion frees is known only afterwards, so a dry run's evictions are an estimate. A pass that was asked
for therefore makes that dry run first, and takes nothing for good that it did not name. A pass that is given a
preview takes all of its steps, since they are what someone has seen and agreed to.
"""

import math
from collections.abc import Awaitable, Callable
from functools import partial

import apsw
from msgspec.structs import replace

from actors.agent.maintenance.executor import Deferred, PlanExecutor
from actors.core.maintenance import budget, retention
from actors.core.maintenance.retention import Aged
from actors.core.routing import ids
from actors.core.routing.keys import key_facts
from actors.core.rules import Rules
from actors.model.cleanup import Cleanup, PassOptions, Space
from actors.model.dates import DAY_MS, HOUR_MS
from actors.model.retention import Step
from actors.store import (
    ageing,
    archive_files,
    blobs,
    deletions,
    inputs,
    sessions,
    set_aside,
    space,
    usage,
    waits,
)
from actors.store.archive_files import ArchiveFile

SLICE_STEPS = 200
RUNS_KEPT_MS = 2 * DAY_MS
DELETIONS_KEPT_MS = RUNS_KEPT_MS + DAY_MS
"""A deletion explains why the transcripts of ended runs are gone, so it outlasts them."""
SET_ASIDE_KEPT_MS = 30 * DAY_MS
UNSENT_FILES_KEPT_MS = 7 * DAY_MS
USAGE_KEPT_MS = 3 * 366 * DAY_MS
VACUUM_ABOVE = (0.25, 4 << 20)
"""A routine pass leaves free pages to be used again, unless they are this share of the file and this many bytes."""


class Sweep:
    def __init__(self, executor: PlanExecutor, rules: Rules, options: PassOptions) -> None:
        self._executor, self._store, self._rules, self._options = executor, executor.store, rules, options
        self._policy, self._now = rules.policy.retention, executor.clock()
        self._cutoffs = retention.cutoffs(self._policy, self._now)
        self._max_steps = 1 << 62 if options.dry_run else SLICE_STEPS
        self._files: list[ArchiveFile] = []
        self._begun = False
        self._retired: dict[str, Step] = {}
        """The steps by which this pass has archived or deleted sessions, by key. Kept only in a requested pass."""
        self._previewed = options.only
        """The targets that a preview named. If this is set, nothing else may be removed for good."""
        self._older_files: set[str] = set()
        """The archive files that were there before this pass."""
        self.report = Cleanup(self._now, options.enforce, options.dry_run)
        self.next_ageing_at = math.inf

    async def run(self) -> Cleanup:
        options, report = self._options, self.report
        report.before = report.after = await self._store.read("count", sessions.count)
        try:
            if options.disk:
                report.space_before = report.space_after = await self._measure(relist=True)
                self._older_files = {file.name for file in self._files}
            if options.enforce or options.dry_run:
                await self._clean()
        except Deferred as deferral:
            report.deferred = str(deferral)
        if not options.dry_run:
            report.after = await self._store.read("count", sessions.count)
        if options.housekeeping and report.after > self._policy.max_entries:
            report.protected = await self._store.read(
                "protections", partial(ageing.protections, limit=self._cutoffs)
            )
        if options.housekeeping and not (options.dry_run or report.deferred):
            await self._forget_records()
        if self._begun and (last := self._executor.checkpoint):
            report.checkpoint = last.result
            if report.deferred and report.space_after:
                report.space_after = replace(report.space_after, wal=last.wal_after)
        return report

    async def _clean(self) -> None:
        options, report, most = self._options, self.report, self._policy.max_disk_bytes
        if options.asked and not options.dry_run and self._previewed is None:
            self._previewed = await self._preview()
        if options.asked:
            await self._begin()
        if options.fix_dm_scope:
            await self._retire_peer_keyed()
        await self._retain()
        if options.disk:
            await self._remove_files(self._expired_files())
        if not options.dry_run and (self._begun or options.housekeeping):
            free, size = await self._store.read("free pages", space.free_bytes)
            await self._executor.reclaim(
                vacuum=options.asked or free > max(size * VACUUM_ABOVE[0], VACUUM_ABOVE[1])
            )
        if report.space_after is not None:
            if self._begun:
                await self._remeasure(relist=True)
            if most and options.only is not None:
                await self._evict_as_previewed(most)
            elif most and report.space_after.total > most:
                await (self._estimate_eviction() if options.dry_run else self._evict())

    async def _preview(self) -> frozenset[tuple[str, str, str]]:
        before, most = self.report.space_before, self._policy.max_disk_bytes
        if before is not None and most and before.total > most:
            dry_run = Sweep(self._executor, self._rules, replace(self._options, dry_run=True, progress=None))
            steps = (await dry_run.run()).steps
        else:
            steps = self._expired_files()
        return frozenset(step.target for step in steps if step.for_good)

    def _allowed(self, steps: list[Step]) -> list[Step]:
        return [step for step in steps if self._may_take(step)]

    def _may_take(self, step: Step) -> bool:
        named = self._previewed if step.for_good else self._options.only
        if named is None or step.target in named:
            return True
        if step.action == "remove-file" and step.name not in self._older_files:
            # This pass wrote the file, so a preview could name only the sessions that such files hold.
            deleted = [retired.name for retired in self._retired.values() if retired.action == "delete"]
            return bool(deleted) and all(("evict", key, "") in named for key in deleted)
        return False

    async def _begin(self) -> None:
        if not self._begun and not self._options.dry_run:
            self._begun = True
            self._executor.begin()
            await self._executor.pass_gate(truncate=self._options.disk)

    def _note(self, steps: list[Step]) -> None:
        self.report.add(steps, listed=self._options.asked)
        if self._options.asked:
            self._retired |= {step.name: step for step in steps if not step.for_good}
        if steps and self._options.progress is not None:
            self._options.progress(self.report)

    async def _carry_out(self, plan: Callable[[], Awaitable[list[Step]]]) -> tuple[list[Step], list[Step]]:
        async def begun_plan() -> list[Step]:
            if steps := self._allowed(await plan()):
                await self._begin()
            return steps

        if self._options.dry_run:
            planned = applied = await plan()
        else:
            planned, applied = await self._executor.carry_out(begun_plan)
        self._note(applied)
        return planned, applied

    async def _retain(self) -> None:
        policy, report = self._policy, self.report
        capping = report.after > (policy.max_entries if self._options.exact_cap else policy.count_allowed)
        # What a dry run has only pretended to retire is still in the store.
        gone = set(self._retired) if self._options.dry_run else set()
        skipped: set[str] = set()

        def read(db: apsw.Connection) -> tuple[list[Aged], int]:
            count = report.after if self._options.dry_run else sessions.count(db)
            over_cap = count - policy.max_entries if capping else 0
            excess = over_cap + len(skipped)
            return ageing.oldest(db, self._cutoffs, excess, self._max_steps + len(skipped)), count

        async def plan() -> list[Step]:
            rows, count = await self._store.read("retention plan", read)
            rows = [row for row in rows if row.key not in skipped and row.key not in gone]
            self.next_ageing_at = min((retention.ages_out_at(policy, row) for row in rows), default=math.inf)
            steps = retention.plan_retention(policy, rows, count, self._now, capping=capping)
            return steps[: self._max_steps]

        while True:
            planned, applied = await self._carry_out(plan)
            skipped |= {step.name for step in planned} - {step.name for step in applied}
            report.after -= len(applied)
            if not self._options.dry_run and any(step.action == "delete" for step in applied):
                # Purge after each slice: one long purge at the end would delay the next check of the cap.
                await self._executor.reclaim(vacuum=False)
            # Under traffic there is always a new excess. It can wait until it is past the margin again.
            capping = capping and (len(planned) == SLICE_STEPS or applied != planned)
            if self._options.dry_run or not planned:
                return

    async def _retire_peer_keyed(self) -> None:
        routing = self._rules.routing
        isolated = {
            ids.channel_segment(ids.channel_name(binding.channel))
            for binding in routing.bindings
            if binding.dm_scope not in (None, "main") and ids.slug(binding.agent) == self._rules.spec.id
        }

        def is_retired(row: Aged) -> bool:
            facts = key_facts(row.key)
            in_use = facts.channel in isolated or (isolated and not facts.channel)
            return facts.kind == "direct" and row.hold == "conversation" and not in_use

        after, rows = "", list[Aged]()

        async def plan() -> list[Step]:
            rows[:] = await self._store.read(
                "dm plan", partial(ageing.peer_keyed, after=after, most=self._max_steps)
            )
            return [Step("delete", "dm-scope", row.key) for row in rows if is_retired(row)]

        while routing.dm_scope == "main":
            self.report.after -= len((await self._carry_out(plan))[1])
            if len(rows) < self._max_steps:
                return
            after = rows[-1].key

    def _expired_files(self) -> list[Step]:
        kept_ms = (self._policy.keep_archive_files_s or math.inf) * 1000
        return [
            Step("remove-file", "expired", file.name, size=file.size)
            for file in self._files
            if self._now - file.at > (HOUR_MS if file.name.endswith(archive_files.UNFINISHED) else kept_ms)
        ]

    def _oldest_files(self, excess: int) -> list[Step]:
        whole = (file for file in self._files if not file.name.endswith(archive_files.UNFINISHED))
        return budget.enough((Step("remove-file", "disk-budget", f.name, size=f.size) for f in whole), excess)

    async def _remove_files(self, steps: list[Step]) -> None:
        steps = self._allowed(steps)
        if steps and not self._options.dry_run:
            await self._begin()
            await self._executor.remove_files(steps)
        names = {step.name for step in steps}
        self._files = [file for file in self._files if file.name not in names]
        assert self.report.space_after is not None
        self.report.space_after = replace(
            self.report.space_after, archives=sum(file.size for file in self._files)
        )
        self._note(steps)

    def _excess(self) -> int:
        assert self.report.space_after is not None
        return self.report.space_after.total - self._policy.disk_target

    async def _evict(self) -> None:
        await self._begin()
        await self._executor.reclaim(vacuum=True)
        await self._remeasure()
        await self._remove_files(self._oldest_files(self._excess()))
        await self._evict_history()

    async def _evict_as_previewed(self, most: int) -> None:
        before = self.report.space_before
        if before is None or before.total <= most:
            return  # Room has been made since the preview, so nothing need be lost.
        older = [file for file in self._files if file.name in self._older_files]
        await self._remove_files([Step("remove-file", "disk-budget", f.name, size=f.size) for f in older])
        # A preview cannot know the names of the files that this pass has written, so it names their sessions.
        deleted = [key for key, step in self._retired.items() if step.action == "delete"]
        evictions = [Step("evict", "disk-budget", key) for key in deleted]
        if evictions and self._allowed(evictions) == evictions:
            names = self._executor.written
            await self._executor.remove_files([Step("remove-file", "disk-budget", name) for name in names])
            await self._remeasure(relist=True)
            self._note(evictions)
        await self._evict_history()

    async def _evict_history(self) -> None:
        for candidates in (ageing.old_generations, ageing.cap_archived):
            skipped: set[Step] = set()
            while self._options.only is not None or self._excess() > 0:
                planned, applied = await self._carry_out(partial(self._plan_eviction, candidates, skipped))
                if not planned:
                    break
                skipped |= set(planned) - set(applied)
                await self._executor.reclaim(vacuum=True)
                await self._remeasure()

    async def _plan_eviction(self, candidates: Callable[..., list[Step]], skipped: set[Step]) -> list[Step]:
        read = partial(candidates, limit=self._cutoffs, most=self._max_steps + len(skipped))
        found = [step for step in await self._store.read("disk plan", read) if step not in skipped]
        if self._options.only is not None:
            return self._allowed(found)
        # A step's size leaves out the indexes, so evicting frees more than it says. Planning for half of the
        # excess and then measuring again avoids evicting too much.
        return budget.enough(self._allowed(found), self._excess() / 2)

    async def _estimate_eviction(self) -> None:
        """The estimate errs towards too much: sizes leave out the indexes, and new archive files count in full."""
        assert self.report.space_after is not None
        free, size = await self._store.read("free pages", space.free_bytes)
        self.report.space_after = replace(self.report.space_after, wal=0, database=size - free)
        await self._remove_files(self._oldest_files(self._excess()))

        deleted = [key for key, step in self._retired.items() if step.action == "delete"]
        if deleted and self._excess() > 0:  # Their new archive files would be removed next.
            freed = await self._store.read("disk plan", partial(ageing.transcript_bytes, keys=deleted))
            self._pretend([Step("evict", "disk-budget", key) for key in deleted], freed)

        capped = [
            key
            for key, step in self._retired.items()
            if (step.action, step.reason) == ("archive", retention.CAP_REASON)
        ]
        out_of_reach = self._retired.keys() - capped
        for candidates in (
            partial(ageing.old_generations, limit=self._cutoffs, most=self._max_steps),
            partial(ageing.cap_archived, limit=self._cutoffs, most=self._max_steps, also=capped),
        ):
            found = await self._store.read("disk plan", candidates)
            steps = budget.enough((step for step in found if step.name not in out_of_reach), self._excess())
            self._pretend(steps, sum(step.size for step in steps))

    def _pretend(self, steps: list[Step], freed: int) -> None:
        left = self.report.space_after
        assert left is not None
        self.report.space_after = replace(left, database=max(0, left.database - freed))
        self._note(steps)

    async def _remeasure(self, relist: bool = False) -> None:
        await self._executor.pass_gate(truncate=True)
        self.report.space_after = await self._measure(relist)

    async def _measure(self, relist: bool) -> Space:
        run, path = self._store.reading.run, self._executor.path
        try:
            if relist:
                self._files = await run(partial(archive_files.listed, path))
            return await run(partial(space.measure, path, self._files))
        except OSError:
            raise Deferred("measurement-failed") from None

    async def _forget_records(self) -> None:
        """Drop old bookkeeping records, even without `enforce`: they are not history, and would grow for ever."""
        try:
            for kept_ms, has_before, forget in (
                (RUNS_KEPT_MS, waits.has_before, waits.forget_slice),
                (RUNS_KEPT_MS, inputs.has_ended_before, inputs.forget_slice),
                (DELETIONS_KEPT_MS, deletions.has_before, deletions.forget_slice),
                (SET_ASIDE_KEPT_MS, set_aside.has_before, set_aside.forget),
                (UNSENT_FILES_KEPT_MS, blobs.has_unsent_before, blobs.forget_unsent_slice),
                (USAGE_KEPT_MS, usage.has_before, usage.forget_slice),
            ):
                before = self._now - kept_ms
                while await self._store.read("old records", partial(has_before, before=before)):
                    await self._executor.delete(partial(forget, before=before))
        except Deferred as deferral:
            self.report.deferred = str(deferral)
