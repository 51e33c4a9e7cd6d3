"""One agent's part in erasing a person. `host/erasure.py` says in which order these steps are taken."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
import trio

from actors.agent.incarnation import Incarnation
from actors.core.erasure import Kin, Matcher, job_address
from actors.core.routing.keys import key_facts
from actors.model.addresses import Address
from actors.model.cluster import ErasableReplica
from actors.model.commands import Erase
from actors.model.erasure import Erasure, Holdings, Traces
from actors.model.errors import NotFound, Unavailable
from actors.runtime.mailbox import Reply
from actors.store import archive_files, archives, erasure, jobs, search, space
from actors.store.store import Store

T = TypeVar("T")

CHECKPOINT_TRIES = 20
CHECKPOINT_AGAIN_S = 0.25


async def find(current: Incarnation, matcher: Matcher) -> Traces:
    def relevant(db: apsw.Connection) -> list[Kin]:
        return [
            row
            for row in erasure.session_rows(db)
            if row.key in archived_keys or matcher.owns_session(row) or matcher.must_spare(row)
        ]

    store, agent = current.store, matcher.agent
    if isinstance(store.replica, ErasableReplica):
        await store.reading.run(store.replica.fetch_files)
    # A cleanup moves a session from the store to a file, and must not do so between the two looks.
    async with current.maintenance.passing:
        archived = await _from_files(store, erasure.archived_rows)
        archived_keys = {row.key for row in archived.values() if row and matcher.owns_session(row)}
        live = [row for each in _stores(current) for row in await each.read("erasure", relevant)]
    rows = [*live, *filter(None, archived.values())]
    reused = {row.key for row in live if not matcher.owns_session(row)}
    theirs = [row for row in rows if matcher.owns_session(row) and row.key not in reused]
    job_ids = [job.id for job in await store.read("jobs", jobs.listed) if matcher.owns_job(job)]
    # An unfinished file that cannot be read may be theirs. Its session was not deleted, so it is nobody's loss.
    files = [
        name
        for name, row in archived.items()
        if (matcher.owns_session(row) if row else name.endswith(archive_files.UNFINISHED))
    ]
    keys = [row.key for row in live if matcher.owns_session(row)]
    return Traces(
        Holdings(frozenset(keys), frozenset(files), frozenset(job_ids)),
        frozenset(
            [*(Address(agent, row.key) for row in theirs), *(job_address(agent, id) for id in job_ids)]
        ),
        frozenset(Address(agent, row.key) for row in rows if matcher.must_spare(row)),
        frozenset(
            row.route
            for row in theirs
            if row.route and row.route.kind == "direct" and key_facts(row.key).kind == "direct"
        ),
    )


async def remove(current: Incarnation, held: Holdings) -> None:
    for job_id in held.jobs:
        with suppress(NotFound):
            await current.scheduler.remove(job_id)
    for key in held.sessions:
        await trio.lowlevel.checkpoint_if_cancelled()  # The same cancellation may have stopped the agent.
        reply: Reply[None] = Reply()
        current.sessions.post(key, Erase(), reply)
        await reply.wait()
    try:
        await archives.remove_archives(current.store, sorted(held.files))
    except OSError as error:
        raise _file_error(error) from None


async def remove_leftovers(current: Incarnation, matcher: Matcher) -> None:
    for store in _stores(current):
        await store.write(partial(erasure.remove_leftovers, matcher=matcher))


async def finish(current: Incarnation, matcher: Matcher) -> Erasure:
    """Leave no copy of a deleted row, and say where the person still shows.

    It does so even if nothing was found, since an earlier call may have been cut short after its last deletion.
    """
    store, agent = current.store, matcher.agent
    await remove_leftovers(current, matcher)
    keys, unreadable = await _from_files(store, partial(erasure.shared_in_archives, matcher=matcher))
    unchecked = [f"The archive file {name} of the agent {agent} cannot be read." for name in unreadable]
    for each in _stores(current):
        await each.purge()
        keys |= await each.read("erasure", partial(erasure.shared_keys, matcher=matcher))
    if store.exists:
        async with current.maintenance.passing:
            await store.with_sound_index(partial(store.write, search.merge_all))
            await store.writer.execute(space.rewrite, transaction=False)
            await _empty_wal(store)
    if isinstance(store.replica, ErasableReplica):
        await store.reading.run(store.replica.snapshot)
    elif store.replica is not None:
        unchecked.append(f"The log of the agent {agent} is kept, since its Replica is no ErasableReplica.")
    return Erasure(shared=tuple(Address(agent, key) for key in sorted(keys)), unchecked=tuple(unchecked))


async def _empty_wal(store: Store) -> None:
    assert store.checkpoints is not None
    for _ in range(CHECKPOINT_TRIES):
        done = await store.checkpoints.checkpoint(truncate=True)
        if done.result == "truncated":
            store.writer.announce(done)
            return
        await trio.sleep(CHECKPOINT_AGAIN_S)
    raise Unavailable(
        f"The erasure is not finished: the WAL of {store.path} cannot be emptied. Close any other program that has "
        "the database open, check the free disk space, and erase again."
    )


def _stores(current: Incarnation) -> list[Store]:
    """A store that does not exist is left out, since a write would create it."""
    on_disk = [current.store] if current.store.exists else []
    return [*on_disk, current.incognito.store] if current.incognito.opened else on_disk


async def _from_files(store: Store, read: Callable[[Path], T]) -> T:
    assert store.path is not None
    try:
        return await store.reading.run(partial(read, store.path))
    except OSError as error:
        raise _file_error(error) from None


def _file_error(error: OSError) -> Unavailable:
    return Unavailable(f"The erasure is not finished: {error}. Check the permissions, and erase again.")
