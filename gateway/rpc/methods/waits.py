"""What parked turns wait for: listing it, and resolving it."""

from collections import Counter
from contextlib import suppress
from itertools import product
from typing import Any, Literal

import actors
from gateway.access.scopes import ADMIN, APPROVALS, READ
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods.listing import OneSession
from gateway.rpc.registry import Call, Count, Params, Whole, method

PAGE_MAX_CHARS = 4 << 20
"""A page ends early once its arguments are this long. Too large an answer would close the client's socket."""


class Listing(Params, frozen=True):
    agent_id: str | None = None
    kind: Literal["approval", "signal", "sleep", "run", "client"] | None = None
    incognito: bool = False
    limit: Count = 100
    offset: Whole = 0


@method("waits.list", APPROVALS)
async def list_waits(call: Call, params: Listing) -> Json:
    if params.incognito:
        call.require(ADMIN)
    found = await call.host.waits(
        agents=call.agents(params.agent_id),
        kind=params.kind,
        incognito=params.incognito,
        limit=params.limit,
        offset=params.offset,
    )
    page = _page(found)
    may_have_more = len(page) < len(found) or len(found) == params.limit
    return {"waits": page, "nextOffset": params.offset + len(page) if may_have_more else None}


def _page(found: list[tuple[str, actors.Wait]]) -> list[Json]:
    page: list[Json] = []
    chars = 0
    for agent, wait in found:
        page.append(shapes.wait_for_approver(agent, wait))
        chars += len(wait.arguments)
        if chars > PAGE_MAX_CHARS:
            break
    return page


@method("sessions.waits", READ)
async def of_session(call: Call, params: OneSession) -> Json:
    session = call.session(params.key, params.agent_id)
    found = [(session.address.agent, wait) for wait in await session.waits()]
    page = _page(found) if call.caller.may(APPROVALS) else [shapes.wait(*one) for one in found]
    return {"waits": page, "total": len(found)}


@method("waits.subscribe", APPROVALS)
async def subscribe(call: Call, params: Params) -> Json:
    assert call.subscriber is not None
    call.gateway.broadcast.follow_waits(call.subscriber)
    counts = await _counts(call, incognito=False)
    incognito = await _counts(call, incognito=True) if call.caller.may(ADMIN) else {}
    return {"subscribed": True, "counts": counts, "incognito": incognito}


async def _counts(call: Call, *, incognito: bool) -> Json:
    total = Counter[str]()
    for agent in call.agents(None):
        total.update(await call.host.wait_counts(agent, incognito=incognito))
    return dict(total)


class Resolution(Params, frozen=True):
    id: str
    value: Any
    run_id: str | None = None
    agent_id: str | None = None


@method("waits.resolve", APPROVALS)
async def resolve(call: Call, params: Resolution) -> Json:
    run = await _find_run(call, params)
    call.session(run.session.key, run.agent)
    await run.resolve(params.id, params.value)
    call.gateway.audit.resolved(run, params.id, params.value, token=call.caller.token)
    return {"ok": True, "id": params.id, "runId": run.id, "agentId": run.agent, "sessionKey": run.session.key}


async def _find_run(call: Call, params: Resolution) -> actors.Run:
    """To a caller who is no admin, an incognito run does not exist."""
    agents = call.agents(params.agent_id)
    incognito_flags = (False, True) if call.caller.may(ADMIN) else (False,)
    runs = []
    for agent, incognito in product(agents, incognito_flags):
        if params.run_id is not None:
            run_ids = [params.run_id]
        elif params.id:
            # Only an approval's id is unique. Many runs may wait for a signal of one name.
            found = await call.host.waits(agents=[agent], kind="approval", id=params.id, incognito=incognito)
            run_ids = [wait.run_id for _, wait in found]
        else:
            run_ids = []
        for run_id in run_ids:
            with suppress(actors.NotFound):
                run = call.host.run(agent, run_id, incognito=incognito)
                await run.status()
                runs.append(run)
    if len(runs) > 1:
        raise actors.Refused(
            "Several runs match, so nothing was resolved. Name the agent, or the wait alone."
        )
    if not runs and params.run_id is None:
        raise actors.NotFound(
            "No such approval is waiting. It may have been decided. See: trioclaw waits list"
        )
    if not runs:
        raise actors.NotFound("There is no such run. See: trioclaw waits list")
    return runs[0]
