"""Bringing whole sessions and jobs into the stores of a state folder that no host has open."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Literal

import apsw
from msgspec.structs import replace

from actors.core import cron
from actors.core.job_checks import JOBS_MAX, tidied
from actors.core.maintenance.retention import can_pin
from actors.core.routing.router import Routing
from actors.model.dates import system_clock
from actors.model.errors import Refused, StateError
from actors.model.jobs import Job
from actors.model.listing import SessionFilter
from actors.model.session import SessionRow
from actors.model.text import one_line
from actors.model.transcript import Entry, Generation
from actors.model.validation import checked
from actors.model.value import Value
from actors.runtime.lock import own_state_dir
from actors.store import deletions, entries, generations, jobs, rows, schema, search, sessions, set_aside

BATCH_BYTES = 8 << 20

Fate = Literal["added", "unchanged", "replaced", "beside"]


class _Mark(Value, frozen=True):
    """What a source was when it was loaded, and how it left our session."""

    version: str
    session_id: str
    last_seq: int


@contextmanager
def open_loader(state_dir: Path, *, dry_run: bool = False) -> Iterator["Loader"]:
    """Blocking. Holds the folder's lock, unless it is a `dry_run`, which writes nothing. Raises `StateError`."""
    with nullcontext() if dry_run else own_state_dir(state_dir), ExitStack() as stack:
        try:
            loader = Loader(state_dir, stack, dry_run)
            yield loader
            loader.commit()
        except apsw.Error as error:
            raise StateError(
                f"Cannot write a store in {state_dir}: {error}. Check the free disk space, then try again."
            ) from None


class Loader:
    """Made by `open_loader`. A crash leaves each session wholly loaded or untouched."""

    def __init__(self, state_dir: Path, stack: ExitStack, dry_run: bool) -> None:
        self._state_dir, self._stack, self._dry_run = state_dir, stack, dry_run
        self._agent, self._db = "", apsw.Connection(":memory:")
        self._uncommitted = 0

    def add(self, agent: str, row: SessionRow, version: str, history: Iterable[Generation | Entry]) -> Fate:
        """Load a session, unless its source is still at the `version` that was loaded before.

        In `history`, a `Generation` begins one or, with the same id again, restates it. Its entries follow it,
        numbered from 1, and the last generation is the live one. A session that has gone on here is never
        overwritten: the history is then put `beside` it, as earlier generations. If `history` raises, nothing of
        this session is written.
        """
        db, name = self._open(agent), f"loaded {row.key}"
        mark = rows.first(rows.read(db, _Mark, "SELECT body FROM facts WHERE name = ?", name))
        if mark is not None and mark.version == version:
            return "unchanged"
        ours = sessions.by_keys(db, [row.key]).get(row.key)
        fate: Fate = "added" if ours is None else "beside"
        if (
            ours
            and mark
            and not ours.open_inputs
            and (ours.session_id, ours.last_seq) == (mark.session_id, mark.last_seq)
        ):
            fate = "replaced"
        if self._dry_run:
            for _ in history:
                pass
            return fate
        if not db.in_transaction:
            db.execute("BEGIN IMMEDIATE")
        with db:
            if fate == "replaced":
                rows.write(
                    db, deletions.OF_SESSIONS, [rows.encode((row.key, system_clock(), "imported-again"))]
                )
                rows.write(db, sessions.DELETE, [rows.encode(row.key)])
            while search.has_unpurged(db):
                search.purge_slice(db)
            row = self._write_history(row, version, history, live=fate != "beside")
            if fate != "beside":
                rows.write(db, sessions.UPSERT, [sessions.packed(self._fitted(row))])
            mark = _Mark(version, row.session_id if fate != "beside" else "", row.last_seq)
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, rows.text(mark)])
        self._uncommitted += 10_000
        if self._uncommitted > BATCH_BYTES:
            self.commit()
        return fate

    def jobs(self, agent: str) -> list[Job]:
        return jobs.listed(self._open(agent))

    def save_job(self, agent: str, job: Job, *, after: int, once: str = "") -> Job | None:
        """Add or replace a job, which is due at its first slot after `after` and after its last one here.

        Returns it as stored, or None if `once` was used before. Raises `Refused` for a job that could not run.
        """
        db = self._open(agent)
        self.commit()
        job = tidied(checked(job, Job, "Job"), agent, Routing(default_agent=agent))
        job = replace(job, created_at=job.created_at or system_clock())
        cron.first_slot(job, -1)  # Its schedule must be sound, but its time may have passed.
        # A dry run leaves a store of format 1 as it is, and that has no receipts.
        if db.table_exists(None, "job_receipts") and jobs.has_receipt(db, once):
            return None
        if jobs.count(db) >= JOBS_MAX and not jobs.listed(db, job.id):
            raise Refused(f"An agent may have {JOBS_MAX} jobs. Remove some.")
        after = max([after, *(run.slot for run in jobs.runs(db, job.id, 1))])
        job = replace(job, next_at=next(cron.slots_after(job, after), None) if job.enabled else None)
        if not self._dry_run:
            with db:
                jobs.save(db, job)
                jobs.add_receipt(db, once)
                jobs.reset_timer(db)
        return job

    def remove_job(self, agent: str, job_id: str) -> None:
        db = self._open(agent)
        self.commit()
        if not self._dry_run:
            with db:
                jobs.remove(db, job_id)
                jobs.reset_timer(db)

    def mend(self, agent: str) -> None:
        """Replace each row that cannot be read with what can be made of it, and drop the originals."""
        db = self._open(agent)
        self.commit()
        with db:
            for source, faults in set_aside.find_all(db):
                set_aside.put_aside(db, source, list(faults), 0)
            set_aside.forget(db, before=1 << 62)

    def rebuild_index(self, agent: str) -> None:
        db = self._open(agent)
        self.commit()
        with db:
            search.start_over(db)
        self.commit()

    def _write_history(
        self, row: SessionRow, version: str, history: Iterable[Generation | Entry], live: bool
    ) -> SessionRow:
        db, found = self._db, dict[str, Generation]()
        current = Generation(row.session_id, row.key, row.created_at)
        waiting: list[bytes] = []
        size, preview = 0, ""
        for item in history:
            if isinstance(item, Entry):
                packed = entries.packed(current.session_id, item)
                waiting.append(packed)
                size, self._uncommitted = size + len(packed), self._uncommitted + len(packed)
                preview = item.text if item.role in ("user", "assistant") and item.text else preview
                if size > 1 << 20:
                    rows.write(db, entries.INSERT, waiting)
                    waiting, size = [], 0
            elif item.session_id in found:
                current = found[item.session_id] = replace(
                    item, key=row.key, session_id=found[item.session_id].session_id
                )
            else:
                own_id, preview = item.session_id, ""
                if generations.exists(db, own_id):
                    own_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{row.key} {version} {own_id}"))
                current = found[item.session_id] = replace(item, key=row.key, session_id=own_id)
        rows.write(db, entries.INSERT, waiting)
        ended = [
            replace(generation, ended_at=generation.ended_at or row.updated_at)
            for generation in found.values()
            if generation is not current or not live
        ]
        kept = [*ended, replace(current, ended_at=None)] if live else ended
        rows.write(db, generations.UPSERT, [bytes(rows.readable(generation)) for generation in kept])
        started_at = row.started_at or current.started_at
        return replace(
            row,
            session_id=current.session_id,
            last_seq=current.last_seq,
            context_from=current.context_from,
            title=current.title,
            preview=one_line(preview, 120),
            started_at=started_at,
            interacted_at=row.interacted_at or started_at,
        )

    def _fitted(self, row: SessionRow) -> SessionRow:
        """Labels are unique, so one that is taken becomes the title."""
        if (
            row.label is not None
            and sessions.page(self._db, SessionFilter(archived=None, label=row.label), 1, 0)[1]
        ):
            row = replace(row, label=None, title=row.label)
        return row if can_pin(row) else replace(row, pinned_at=None)

    def _open(self, agent: str) -> apsw.Connection:
        if agent != self._agent:
            self.commit()
            self._db.close()
            path = schema.store_path(self._state_dir, agent)
            if not self._dry_run:
                db = schema.open_for_writing(path)
            elif schema.stored_version(path):
                db = schema.open_for_reading(path, apsw.SQLITE_OPEN_READONLY)
            else:
                db = schema.open_for_writing(None)
            self._agent, self._db = agent, self._stack.enter_context(closing(db))
        return self._db

    def commit(self) -> None:
        """Make all that was added durable, and index it, so that no search or recall has to wait for that."""
        db, self._uncommitted = self._db, 0
        if db.in_transaction:
            db.execute("COMMIT")
        while self._agent and not self._dry_run and search.is_behind(db):
            with db:
                search.index_slice(db)
