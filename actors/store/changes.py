"""Many sessions' changes, written with one statement a table."""

from collections.abc import Sequence

import apsw

from actors.model.change import Change
from actors.model.errors import NotFound
from actors.store import (
    blobs,
    deletions,
    entries,
    generations,
    inputs,
    jobs,
    notices,
    outbox,
    overheard,
    rows,
    sessions,
    side_notes,
    steps,
    timers,
    usage,
    waits,
)

# Changes in a batch belong to different sessions, so only the order within one change matters.
_ORDER = (
    deletions.OF_SESSIONS,
    sessions.DELETE,
    sessions.UPSERT,
    generations.UPSERT,
    entries.COPY,
    blobs.COPY,
    side_notes.COPY,
    entries.INSERT,
    side_notes.ADD,
    inputs.UPSERT,
    inputs.MARK_PARKED,
    waits.UPSERT,
    steps.KEEP_ONLY,
    steps.UPSERT,
    jobs.RUN_ENDED,
    jobs.RUN_REPLIED,
    jobs.DELETE_FINISHED,
    jobs.DELETE_OF_SESSIONS,
    notices.FORGET,
    notices.HEARD,
    notices.ADD,
    overheard.FORGET,
    overheard.TAKE,
    overheard.ADD,
    outbox.INSERT,
    timers.CLEAR,
    timers.SET,
    usage.ADD,
)


class Packed:
    """A change, encoded in its own session's task, so that one that cannot be stored fails before it joins a batch."""

    __slots__ = ("change", "parts", "size")

    def __init__(self, change: Change) -> None:
        row, encode = change.row, rows.encode
        parts = [(inputs.UPSERT, inputs.packed_open(input)) for input in change.accepted]
        parts += [(inputs.UPSERT, inputs.packed_ended(*pair)) for pair in change.ended]
        parts += [(entries.INSERT, entries.packed(owner, entry)) for owner, entry in change.entries]
        for input, end in change.ended:
            if input.kind == "system":
                parts.append((jobs.RUN_ENDED, encode((end.run_id, end.status, end.ended_at, end.error))))
                if input.route is not None:
                    parts.append((jobs.RUN_REPLIED, jobs.packed_reply(end, change.outbox)))
                if end.status != "failed":
                    parts.append((jobs.DELETE_FINISHED, encode(end.run_id)))
        for sql, values in (
            (generations.UPSERT, change.generations),
            (side_notes.ADD, change.side_notes),
            (notices.ADD, change.notices),
            (notices.HEARD, change.heard),
            (outbox.INSERT, change.outbox),
        ):
            for value in values:
                parts.append((sql, bytes(rows.readable(value))))
        for wait in change.waits:
            parts.append((waits.UPSERT, waits.packed(wait)))
        for step in change.steps:
            parts.append((steps.UPSERT, encode(step)))
        if change.keep_steps_of is not None:
            parts.append((steps.KEEP_ONLY, encode((change.key, change.keep_steps_of))))
        if change.parked or change.was_parked:
            parts.append((inputs.MARK_PARKED, encode((change.key, change.parked))))
        for timer in change.timers_cleared:
            parts.append((timers.CLEAR, timers.packed(timer)))
        for timer in change.timers_set:
            parts.append((timers.SET, timers.packed(timer)))
        if change.deleted:
            reason = "erased" if change.erased else "requested"
            parts.append((deletions.OF_SESSIONS, encode((change.key, change.at, reason))))
            parts.append((sessions.DELETE, encode(change.key)))
            if not change.erased:  # An erasure removes the jobs itself, after the sessions that they lead to.
                parts.append((jobs.DELETE_OF_SESSIONS, encode(change.key)))
        if change.forget_notices:
            parts += [(notices.FORGET, encode(change.key)), (overheard.FORGET, encode(change.key))]
        if change.overheard_taken:
            parts.append((overheard.TAKE, encode((change.key, change.overheard_taken))))
        if change.overheard is not None:
            parts.append((overheard.ADD, overheard.packed(change.overheard)))
        if row is not None:
            parts.append((sessions.UPSERT, sessions.packed(row)))
            if change.copy_from:
                copied = row.last_seq - sum(owner == row.session_id for owner, _ in change.entries)
                span = encode((change.copy_from, row.session_id, copied))
                parts += [(entries.COPY, span), (blobs.COPY, span), (side_notes.COPY, span)]
        if change.charges:
            parts += [(usage.ADD, part) for part in usage.packed(change)]
        self.change, self.parts, self.size = change, parts, sum(len(part) for _, part in parts)
        for stored in change.files:
            self.size += len(stored.file.data)


def apply(db: apsw.Connection, batch: Sequence[Packed]) -> list[inputs.Known | None]:
    """Write the batch. For each change: None, or the input that already has the run id it claims."""
    for packed in batch:
        # A fork's source has another actor, and may have been deleted since it was read.
        if packed.change.copy_from and generations.is_deleted(db, packed.change.copy_from):
            raise NotFound("The session was deleted before it could be copied.")
    claims = [packed.change.claim for packed in batch if packed.change.claim is not None]
    known = inputs.find(db, claims) if claims else {}
    results = [known.get(packed.change.claim or "") for packed in batch]
    by_statement: dict[str, list[bytes]] = {sql: [] for sql in _ORDER}
    for packed, repeat in zip(batch, results, strict=True):
        if repeat is None:
            for sql, part in packed.parts:
                by_statement[sql].append(part)
            blobs.add(db, packed.change.files, packed.change.at)
    for sql, parts in by_statement.items():
        if parts:
            rows.write(db, sql, parts)
    return results
