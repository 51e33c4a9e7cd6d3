"""Creating, changing and removing sessions."""

import uuid

from msgspec import UNSET, UnsetType

import actors
from gateway.access.scopes import ADMIN, WRITE
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods import chat
from gateway.rpc.methods.listing import OneSession
from gateway.rpc.registry import Call, Params, method


def _changed(call: Call, session: actors.SessionHandle, row: actors.SessionRow) -> Json:
    spec = call.host.spec(session.address.agent)
    return {
        "ok": True,
        "key": row.key,
        "agentId": spec.id,
        "sessionId": row.session_id,
        "path": str(call.host.store_path(spec.id)),
        "entry": shapes.session(spec, row),
        "resolved": shapes.model(spec.backend_for(row.model)),
    }


class Create(Params, frozen=True):
    key: str | None = None
    agent_id: str | None = None
    label: str | None = None
    model: str | None = None
    parent_session_key: str | None = None
    message: str = ""
    attachments: list[chat.Attachment] = []
    idempotency_key: str | None = None
    incognito: bool = False
    thinking_level: str | None = None


@method("sessions.create", WRITE)
async def create(call: Call, params: Create) -> Json:
    # A repeat under one idempotency key must find the session that the first try made.
    name = uuid.uuid5(uuid.NAMESPACE_URL, params.idempotency_key) if params.idempotency_key else uuid.uuid4()
    agent = params.agent_id or (None if params.key else call.gateway.default_agent)
    thinking = actors.thinking_level(params.thinking_level)
    if params.incognito:
        call.require(ADMIN)
        # A key that the client proposes only selects the agent, since it could belong to a thread that has ended.
        proposed = call.session(params.key, agent).address if params.key else None
        if proposed and not actors.is_incognito(proposed.key):
            raise actors.Refused("An incognito thread gets a new key of its own. Leave the key out.")
        session = await call.host.create_incognito(
            proposed.agent if proposed else agent,
            label=params.label,
            model=params.model,
            id=params.idempotency_key,
        )
    else:
        session = call.session(params.key or f"dashboard:{name}", agent)
    address = session.address
    parent = call.session(params.parent_session_key or "main", address.agent).address.key
    row = await session.create(
        label=params.label, model=params.model, parent_key=None if parent == address.key else parent
    )
    if thinking is not None:
        row = await session.patch(thinking=thinking)
    answer = _changed(call, session, row) | {"runStarted": False}
    if not params.message.strip() and not params.attachments:
        return answer
    first = chat.Message(
        message=params.message,
        idempotency_key=params.idempotency_key or str(name),
        session_key=address.key,
        agent_id=address.agent,
        attachments=params.attachments,
    )
    return answer | {"runStarted": True, "runId": (await chat.admit(call, first)).id}


class Patch(OneSession, frozen=True):
    label: str | UnsetType | None = UNSET
    model: str | UnsetType | None = UNSET
    model_selection_locked: bool | None = None
    pinned: bool | None = None
    archived: bool | None = None
    unread: bool | None = None
    thinking_level: str | UnsetType | None = UNSET
    reasoning_level: str | UnsetType | None = UNSET
    expected_session_id: str | None = None


@method("sessions.patch", WRITE)
async def patch(call: Call, params: Patch) -> Json:
    if params.model_selection_locked is not None or params.reasoning_level is not UNSET:
        call.require(ADMIN)
    session = call.session(params.key, params.agent_id)
    row = await session.patch(
        label=params.label,
        model=params.model,
        model_locked=params.model_selection_locked,
        pinned=params.pinned,
        archived=params.archived,
        unread=params.unread,
        thinking=params.thinking_level,
        reasoning=params.reasoning_level,
        expected_session_id=params.expected_session_id,
    )
    return _changed(call, session, row)


@method("sessions.reset", ADMIN)
async def reset(call: Call, params: OneSession) -> Json:
    session = call.session(params.key, params.agent_id)
    row = await session.reset()
    return _changed(call, session, row) | ({"deleted": True} if row.expires_at else {})


@method("sessions.recover", WRITE)
async def recover(call: Call, params: OneSession) -> Json:
    session = call.session(params.key, params.agent_id)
    held = (await session.history(limit=1)).pending
    answer = _changed(call, session, await session.recover())
    return answer | {
        "continuation": {"status": "started", "runId": held[0].run_id} if held else {"status": "idle"}
    }


@method("sessions.delete", ADMIN)
async def delete(call: Call, params: OneSession) -> Json:
    session = call.session(params.key, params.agent_id)
    files = await session.delete()
    return {
        "ok": True,
        "key": session.address.key,
        "deleted": files is not None,
        "archived": [*map(str, files or ())],
    }
