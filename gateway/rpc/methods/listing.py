"""Finding sessions, and following them."""

import heapq
from collections import defaultdict
from typing import Annotated, Literal

import msgspec

import actors
from gateway.access.scopes import ADMIN, READ
from gateway.protocol import shapes
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, Whole, method

Minutes = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Keys = Annotated[list[str], msgspec.Meta(max_length=200)]
Text = Annotated[str, msgspec.Meta(max_length=8192)]


class OneSession(Params, frozen=True):
    key: str
    agent_id: str | None = None


class List(Params, frozen=True):
    limit: int = 100
    offset: Whole = 0
    agent_id: str | None = None
    archived: bool | Literal["all"] = False
    pinned: bool = False
    incognito: bool = False
    active_minutes: Minutes | None = None
    label: Text | None = None
    search: Text = ""
    spawned_by: Text | None = None
    background: bool | None = None
    include_spawned: bool = False
    exhausted: bool = False


@method("sessions.list", READ)
async def list_sessions(call: Call, params: List) -> Json:
    host = call.host
    if params.incognito:
        call.require(ADMIN)
    parent = None
    if key := params.spawned_by:
        agent = params.agent_id or call.gateway.default_agent
        parent = host.routing.resolve(key, None if key.startswith("agent:") else agent)
    wanted = actors.SessionFilter(
        incognito=params.incognito,
        archived=None if params.archived == "all" else params.archived,
        pinned=params.pinned,
        background=params.background,
        exhausted=params.exhausted,
        label=params.label,
        search=params.search.strip(),
        parent_key=parent.key if parent else None,
        parent_agent=parent.agent if parent and parent.key == "global" else None,
        updated_since=host.now() - round(params.active_minutes * 60_000) if params.active_minutes else None,
    )
    agents = call.agents(params.agent_id)
    page = await host.sessions(wanted, agents=agents, limit=params.limit, offset=params.offset)
    next_offset = params.offset + len(page.rows)
    answer = {
        "ts": host.now(),
        "path": str(host.store_path(agents[0])) if len(agents) == 1 else "(multiple)",
        "count": len(page.rows),
        "totalCount": page.total,
        "limitApplied": params.limit,
        "nextOffset": next_offset if next_offset < page.total else None,
        "hasMore": next_offset < page.total,
        "defaults": shapes.defaults(host.spec(params.agent_id or call.gateway.default_agent)),
        "sessions": [shapes.session(host.spec(agent), row) for agent, row in page.rows],
    }
    if params.include_spawned:
        subagents = actors.SessionFilter(spawned=True, incognito=params.incognito)
        page = await host.sessions(subagents, agents=agents, limit=params.limit)
        answer["spawned"] = [shapes.session(host.spec(agent), row) for agent, row in page.rows]
    return answer


@method("sessions.describe", READ)
async def describe(call: Call, params: OneSession) -> Json:
    session = call.session(params.key, params.agent_id)
    row = await session.row()
    if row is None:
        return {"session": None}
    earlier = [
        {
            "sessionId": generation.session_id,
            "startedAt": generation.started_at,
            "endedAt": generation.ended_at,
            "title": generation.title,
        }
        for generation in await session.generations()
        if generation.ended_at is not None
    ]
    return {
        "session": shapes.session(call.host.spec(session.address.agent), row),
        "generations": earlier[:100],
    }


class Resolve(Params, frozen=True):
    key: str | None = None
    label: Text | None = None
    short_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F-]{4,36}$")] | None = None
    agent_id: str | None = None
    allow_missing: bool = False


@method("sessions.resolve", READ)
async def resolve(call: Call, params: Resolve) -> Json:
    if sum(map(bool, (params.key, params.label, params.short_id))) != 1:
        raise RpcError("Give one of key, label and shortId.")
    if params.key:
        session = call.session(params.key, params.agent_id)
        row = await session.row()
        found = [(session.address.agent, row)] if row else []
    else:
        suffix = (params.short_id or "").replace("-", "").lower()
        wanted = actors.SessionFilter(archived=None, label=params.label or None, key_suffix=suffix)
        found = (await call.host.sessions(wanted, agents=call.agents(params.agent_id), limit=2)).rows
        if not found and call.caller.may(ADMIN):
            wanted = msgspec.structs.replace(wanted, incognito=True)
            found = (await call.host.sessions(wanted, agents=call.agents(params.agent_id), limit=2)).rows
    if len(found) > 1:
        raise RpcError("Several sessions fit. Give the key, or an agentId.")
    if not found and not params.allow_missing:
        raise RpcError("No session found. List the sessions to see their keys.")
    return {"ok": True, "key": found[0][1].key, "agentId": found[0][0]} if found else {"ok": False}


class Preview(Params, frozen=True):
    keys: Keys
    agent_id: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 12
    max_chars: Annotated[int, msgspec.Meta(ge=1, le=2000)] = 240


@method("sessions.preview", READ)
async def preview(call: Call, params: Preview) -> Json:
    previews = []
    for key in params.keys:
        session = call.session(key, params.agent_id)
        page = await session.history(limit=params.limit)
        items = [
            {"role": entry.role, "text": actors.one_line(entry.text, params.max_chars)}
            for entry in page.entries
            if entry.role in ("user", "assistant") and entry.text
        ]
        status = "empty" if page.row else "missing"
        if items:
            status = "ok"
        previews.append({"key": key, "agentId": session.address.agent, "status": status, "items": items})
    return {"ts": call.host.now(), "previews": previews}


class Search(Params, frozen=True):
    query: str
    agent_id: str | None = None
    session_keys: Keys | None = None
    limit: int = 20
    scope: Json | None = None
    order: Literal["best", "newest"] = "best"
    cursor: Annotated[str, msgspec.Meta(pattern=r"^([^:,]+:[0-9]{1,18}(,|\Z))*\Z")] = ""
    """The position of each agent's last hit so far, as in `main:120,ops:7`."""


async def _hits(
    call: Call, params: Search, limit: int, before: dict[str, int] | None
) -> list[tuple[str, actors.Hit]]:
    agent = params.agent_id or str((params.scope or {}).get("agentId") or "")
    if params.session_keys is None:
        return await call.host.search(params.query, agents=call.agents(agent), limit=limit, before=before)
    keys = defaultdict[str, list[str]](list)  # By agent, since each may have a session called `global`.
    for key in params.session_keys:
        address = call.session(key, agent).address
        keys[address.agent].append(address.key)
    found = [
        await call.host.search(params.query, agents=[name], keys=agent_keys, limit=limit, before=before)
        for name, agent_keys in keys.items()
    ]
    if before is None:
        return list(heapq.merge(*found, key=lambda item: (-item[1].score, -item[1].at)))[:limit]
    return list(heapq.merge(*found, key=lambda item: -item[1].at))[:limit]


async def _page_of_hits(call: Call, params: Search) -> tuple[list[tuple[str, actors.Hit]], Json]:
    """The hits, and the fields that say how to go on."""
    if params.order == "best":
        if params.cursor:
            raise RpcError('A cursor belongs to a search with order: "newest". Add that.')
        return await _hits(call, params, params.limit, None), {}
    pairs = (part.split(":") for part in params.cursor.split(",") if part)
    before = {agent: int(position) for agent, position in pairs}
    hits = await _hits(call, params, params.limit, before)
    before |= {agent: hit.position for agent, hit in hits}
    if len(hits) < params.limit or not await _hits(call, params, 1, before):
        return hits, {"nextCursor": None}
    return hits, {"nextCursor": ",".join(f"{agent}:{position}" for agent, position in before.items())}


@method("sessions.search", READ)
async def search(call: Call, params: Search) -> Json:
    hits, paging = await _page_of_hits(call, params)
    results = [
        {
            "sessionKey": hit.key,
            "agentId": agent,
            "sessionId": hit.session_id,
            "seq": hit.seq,
            "messageId": shapes.message_id(hit.session_id, hit.seq),
            "role": hit.role,
            "timestamp": hit.at,
            "snippet": hit.snippet,
            "score": hit.score,
        }
        for agent, hit in hits
    ]
    if params.scope is None:
        return {"results": results} | paging
    rows = [
        shapes.session(call.host.spec(agent), row)
        for agent, key in dict.fromkeys((agent, hit.key) for agent, hit in hits)
        if (row := await call.session(key, agent).row())
    ]
    return {"results": results, "sessions": rows} | paging


@method("sessions.subscribe", READ)
async def subscribe(call: Call, params: Params) -> Json:
    assert call.subscriber is not None
    call.gateway.broadcast.follow_rows(call.subscriber, True)
    return {"subscribed": True}


@method("sessions.unsubscribe", READ)
async def unsubscribe(call: Call, params: Params) -> Json:
    assert call.subscriber is not None
    call.gateway.broadcast.follow_rows(call.subscriber, False)
    return {"subscribed": False}


@method("sessions.messages.subscribe", READ)
async def subscribe_to_one(call: Call, params: OneSession) -> Json:
    assert call.subscriber is not None
    address = call.session(params.key, params.agent_id).address
    call.gateway.broadcast.subscribe(call.subscriber, address)
    return {"subscribed": True, "key": address.key, "agentId": address.agent}


@method("sessions.messages.unsubscribe", READ)
async def unsubscribe_from_one(call: Call, params: OneSession) -> Json:
    assert call.subscriber is not None
    address = call.session(params.key, params.agent_id).address
    call.gateway.broadcast.unsubscribe(call.subscriber, address)
    return {"subscribed": False, "key": address.key, "agentId": address.agent}
