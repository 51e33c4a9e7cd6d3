"""How an agent that runs in this process answers each command, whether it comes from here or from another node."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import apsw
from msgspec.structs import replace

from actors.agent import attachments, erasure
from actors.agent.agent import Agent
from actors.agent.incarnation import Incarnation
from actors.agent.session_table import CONTROL_ROOM
from actors.core.delivery import as_delivery
from actors.core.erasure import Matcher
from actors.core.session import chat_commands
from actors.core.session.draft import open_waits_of
from actors.model.agent_commands import (
    AddJob,
    CleanUp,
    CountWaits,
    DismissDelivery,
    FindAttached,
    FindRun,
    FindTraces,
    FinishErasure,
    GetAttachment,
    GetBacklog,
    GetHistory,
    GetRow,
    GetUsage,
    ListDeliveries,
    ListGenerations,
    ListJobRuns,
    ListJobs,
    ListRecentJobRuns,
    ListSessions,
    ListWaits,
    RemoveHoldings,
    RemoveJob,
    RemoveLeftovers,
    RetryDelivery,
    RunJob,
    Search,
    UpdateJob,
)
from actors.model.change import Committed
from actors.model.cleanup import Cleanup, PassOptions
from actors.model.commands import Admit, Command, Delete, SessionCommand
from actors.model.errors import NotFound, Unavailable
from actors.model.inputs import Outcome
from actors.model.listing import PAGE_MAX_BYTES, History
from actors.model.session import SessionRow
from actors.runtime.mailbox import Reply
from actors.store import entries, generations, inputs, jobs, outbox, search, sessions, side_notes, waits

T = TypeVar("T")

FILTERS_KEPT = 8


async def dispatch(agent: Agent, key: str, command: Command[T]) -> T:
    """`key` names the session, for a command that is about one.

    It passes no checkpoint before a session's command is posted, so commands arrive in the order of the calls.
    """
    answer: Any
    if isinstance(command, Admit):
        answer = await _admit(agent, command)
    elif isinstance(command, SessionCommand):
        answer = await _ask_session(agent, key, command)
    elif isinstance(command, ListSessions):
        with agent.shared.admission_queue.urgent():
            answer = await agent.use(partial(_list_sessions, command))
    elif isinstance(command, FindAttached):
        answer = agent.incarnation and agent.incarnation.threads.find(command.route, agent.shared.clock())
    else:
        answer = await agent.use(partial(_ask_agent, agent, key, command))
    return cast(T, answer)


async def clean_up(
    agent: Agent, command: CleanUp, progress: Callable[[Cleanup], None] | None = None
) -> Cleanup:
    options = PassOptions(
        enforce=command.enforce,
        asked=True,
        dry_run=command.dry_run,
        fix_dm_scope=command.fix_dm_scope,
        progress=progress,
        only=None if command.only is None or command.dry_run else frozenset(command.only),
    )
    return await agent.use(lambda current: current.maintenance.ask(options))


async def _admit(agent: Agent, command: Admit) -> tuple[Outcome, bool]:
    shared, input = agent.shared, command.input
    shared.refuse_if_draining()
    current, now = await agent.living(), shared.clock()
    attached = current.threads.find(input.route, now) if command.routed and input.route else None
    input = replace(input, key=attached or input.key, at=now)
    reply: Reply[tuple[Outcome, bool]] = Reply()
    if chat_commands.parse(input.text, agent.rules.policy):
        current.sessions.post(input.key, Admit(input), reply, CONTROL_ROOM)
        precedence = shared.admission_queue.urgent
    else:
        current.sessions.offer(input.key, Admit(input), reply)
        precedence = shared.start_throttle.acknowledging
    with precedence():
        return await reply.wait()


async def _ask_session(agent: Agent, key: str, command: Command[Any]) -> object:
    reply: Reply[object] = Reply()
    current = await agent.living()
    current.sessions.post(key, command, reply, CONTROL_ROOM)
    if not isinstance(command, Delete):
        with agent.shared.admission_queue.urgent():
            return await reply.wait()
    files = await reply.wait()
    with suppress(Unavailable):  # The session is deleted all the same, and Maintenance frees what is left.
        await agent.use(lambda current: current.store_for(key).purge())
    return files


async def _ask_agent(agent: Agent, key: str, command: Command[Any], current: Incarnation) -> object:
    store = current.store_for(key)
    match command:
        case GetRow():
            row = (await store.read("describe", partial(sessions.by_keys, keys=[key]))).get(key)
            return row and current.sessions.as_it_stands(row)
        case GetHistory():
            return await _history(current, key, command)
        case GetAttachment():
            return await store.read("attachment", partial(attachments.read, key=key, wanted=command))
        case ListGenerations():
            return await store.read("generations", partial(generations.of_key, key=key))
        case FindRun(run_id, incognito):
            store = current.incognito.store if incognito else store
            outcome = await store.read("find run", partial(_find_run, run_id))
            if outcome is None:
                raise NotFound(
                    f"The agent {agent.id} has no such run. Runs are kept for two days after they end."
                )
            return outcome
        case ListWaits(incognito=incognito):
            store = current.incognito.store if incognito else store
            return await store.read("waits", partial(waits.listed, key=key, wanted=command))
        case CountWaits(incognito):
            if incognito and not current.incognito.opened:
                return {}
            store = current.incognito.store if incognito else store
            return await store.read("wait counts", waits.counts)
        case GetUsage():
            return await current.ledger.report(command, key)
        case Search(query, keys, limit, int(before)):
            find = partial(search.find_before, query=query, keys=keys, limit=limit, before=before)
            return await store.search(find)
        case Search(query, keys, limit):
            return await store.search(partial(search.find, query=query, keys=keys, limit=limit))
        case ListDeliveries(limit, offset):
            replies = await store.read("deliveries", partial(outbox.replies, limit=limit, offset=offset))
            return list(map(as_delivery, replies))
        case GetBacklog():
            return await store.backlog()
        case RetryDelivery(delivery_id):
            now = agent.shared.clock()
            revived = await store.write_and_announce(
                lambda db: Committed(outbox=outbox.revive(db, delivery_id, now))
            )
            return len(revived.outbox)
        case DismissDelivery(delivery_id):
            return await store.write(partial(outbox.dismiss, row_id=delivery_id))
        case CleanUp():
            return await clean_up(agent, command)
        case AddJob(job, once, since):
            return await current.scheduler.save(job, once, since, must_exist=False)
        case UpdateJob(job, once, since, expected):
            return await current.scheduler.save(job, once, since, must_exist=True, expected=expected)
        case ListJobs(author):
            return await current.scheduler.listed(author)
        case RunJob(job_id, once):
            return await current.scheduler.run_now(job_id, once)
        case ListJobRuns(job_id, limit):
            return await store.read("job runs", partial(jobs.runs, job_id=job_id, limit=limit))
        case ListRecentJobRuns(job_ids):
            return await store.read("job runs", partial(jobs.recent_runs, job_ids=job_ids))
        case RemoveJob(job_id):
            await current.scheduler.remove(job_id)
            return None
        case FindTraces(subject):
            return await erasure.find(current, Matcher(subject, agent.rules.routing, agent.id))
        case RemoveLeftovers(subject):
            await erasure.remove_leftovers(current, Matcher(subject, agent.rules.routing, agent.id))
            return None
        case RemoveHoldings(held):
            await erasure.remove(current, held)
            return None
        case FinishErasure(subject):
            return await erasure.finish(current, Matcher(subject, agent.rules.routing, agent.id))
    raise TypeError(f"An agent has no answer to {type(command).__name__}.")


def _find_run(run_id: str, db: apsw.Connection) -> Outcome | None:
    if (known := inputs.find(db, [run_id]).get(run_id)) is None:
        return None
    live = waits.live_by_keys(db, [known.outcome.key]).get(known.outcome.key, [])
    return replace(known.outcome, waits=open_waits_of(run_id, live))


async def _history(current: Incarnation, key: str, wanted: GetHistory) -> History:
    def read(db: apsw.Connection) -> History:
        if (row := sessions.by_keys(db, [key]).get(key)) is None:
            return History()
        session_id, total = row.session_id, row.last_seq
        if wanted.session_id is not None and wanted.session_id != row.session_id:
            if (earlier := generations.by_id(db, key, wanted.session_id)) is None:
                raise NotFound(f"{key} has had no such session id. List its generations.")
            session_id, total = earlier.session_id, earlier.last_seq
        end = total if wanted.before is None else min(total, wanted.before - 1)
        last = max(0, end - wanted.offset)
        page = entries.page(
            db, session_id, last - wanted.limit + 1, last, min(wanted.max_bytes, PAGE_MAX_BYTES)
        )
        running = row.turn.run_ids if row.turn else ()
        open_inputs = inputs.open_by_keys(db, [key]).get(key, []) if row.open_inputs else []
        pending = [input for input in open_inputs if input.run_id not in running]
        notes = []
        if wanted.side_notes and (page or not total):
            notes = side_notes.beside(db, session_id, page[0].seq if page else 0, last, total)
        return History(row, page, total, pending, side_notes=notes)

    found = await current.store_for(key).read("history", read)
    if found.row is None or found.row.turn is None:
        return found
    actor = current.sessions.actors.get(key)
    if actor and actor.attempt and actor.attempt.turn_id == found.row.turn.id:
        return replace(found, streamed=actor.attempt.deltas.text)
    return replace(found, row=current.sessions.as_it_stands(found.row))


async def _list_sessions(command: ListSessions, current: Incarnation) -> tuple[list[SessionRow], int]:
    """A store known to have nothing newer gives no rows and is not opened: a host may have a thousand stores."""
    wanted = command.wanted
    store = current.incognito.store if wanted.incognito else current.store
    listed = store.listed
    if wanted in listed:
        newest_at, count = listed[wanted]
        if newest_at <= command.newer_than:
            return [], count
    page = partial(sessions.page, wanted=wanted, limit=command.limit, offset=command.offset)
    found, count = await store.read("list sessions", page)
    if len(listed) >= FILTERS_KEPT:
        listed.clear()
    if not command.offset:
        listed[wanted] = (found[0].updated_at if found else -1, count)
    return [current.sessions.as_it_stands(row) for row in found], count
