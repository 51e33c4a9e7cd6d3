"""Sending messages, and reading what became of them."""

import math
from itertools import product
from typing import Annotated, Any, Literal

import msgspec
import trio

import actors
from gateway.access.authors import CLIENTS
from gateway.access.scopes import ADMIN, READ, WRITE
from gateway.protocol import shapes
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Count, Params, Whole, method

PENDING_PAGE = 20
POLL_EVERY_S = 2
"""How often `agent.wait` polls in a cluster, where a node that dies may never send the event of a run's end."""
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Attachment(Params, frozen=True):
    content: bytes
    mime_type: str = ""
    file_name: Any = None

    @property
    def is_picture(self) -> bool:
        return self.mime_type.lower() in ("image/png", "image/jpeg", "image/gif", "image/webp")

    def as_file(self) -> actors.Attachment:
        name = self.file_name if isinstance(self.file_name, str) else ""
        return actors.Attachment(name=actors.safe_text(name), media_type=self.mime_type, data=self.content)


class Message(Params, frozen=True, kw_only=True):
    message: str
    idempotency_key: str
    session_key: str = "main"
    agent_id: str | None = None
    attachments: list[Attachment] = []
    queue_mode: Literal["steer", "followup", "collect", "interrupt"] | None = None
    thinking: str | None = None


class Send(Message, frozen=True, kw_only=True):
    session_key: str
    timeout_ms: Seconds = 0


class AgentTurn(Message, frozen=True, kw_only=True):
    timeout: Seconds = 0


async def admit(call: Call, params: Message, timeout_s: float = 0) -> actors.Run:
    session = call.session(params.session_key, params.agent_id)
    if not session.may_send():
        raise RpcError("send blocked by session policy. See session.sendPolicy.")
    inbound = actors.Inbound(
        text=params.message,
        id=params.idempotency_key,
        session=session.address.key,
        agent=session.address.agent,
        authority=call.gateway.authors.named(call.caller.authority, CLIENTS, call.caller.token),
        queue_mode=params.queue_mode,
        timeout_s=timeout_s or None,
        thinking=actors.thinking_level(params.thinking) if params.thinking else None,
        images=tuple(
            actors.Image(one.mime_type.lower(), one.content) for one in params.attachments if one.is_picture
        ),
        attachments=tuple(one.as_file() for one in params.attachments if not one.is_picture),
    )
    run = await call.host.send(inbound)
    call.gateway.audit.admitted(inbound, run, token=call.caller.token)
    return run


@method("chat.send", WRITE)
async def send(call: Call, params: Send) -> Json:
    run = await admit(call, params, params.timeout_ms / 1000)
    assert run.seen is not None
    answer = {"runId": run.id, "status": shapes.run_status(run.seen) if run.repeat else "started"}
    return answer if run.seen.stopped is None else answer | _aborted(list(run.seen.stopped))


@method("agent", WRITE)
async def agent(call: Call, params: AgentTurn) -> Json:
    """Responds twice: when the message is acknowledged, and when its run ends."""
    run, accepted_at = await admit(call, params, params.timeout), call.host.now()
    where = {"runId": run.id, "sessionKey": run.session.key, "agentId": run.agent}
    call.respond_early(where | {"status": "accepted", "acceptedAt": accepted_at})
    outcome = await run.result()
    if outcome.status in ("failed", "dropped"):
        raise RpcError(outcome.error, "UNAVAILABLE", retryable=False, details=where)
    aborted = outcome.status == "cancelled"
    meta = {"durationMs": max(0, outcome.ended_at - accepted_at), "aborted": aborted}
    payloads = [{"text": text, "mediaUrl": None} for text in shapes.said(outcome)]
    result = {"payloads": payloads, "meta": meta | {"agentMeta": {"sessionId": outcome.session_id}}}
    summary = "aborted" if aborted else "completed"
    return where | {"status": shapes.run_status(outcome), "summary": summary, "result": result}


class Wait(Params, frozen=True):
    run_id: str
    agent_id: str | None = None
    timeout_ms: Seconds = 30_000


@method("agent.wait", READ)
async def wait(call: Call, params: Wait) -> Json:
    agents = call.agents(params.agent_id)
    incognito_flags = (False, True) if call.caller.may(ADMIN) else (False,)
    ends: list[actors.Outcome] = []
    waits: list[Json] = []
    ended = trio.Event()

    def note(agent: str, outcome: actors.Outcome) -> None:
        if agent not in agents or actors.is_incognito(outcome.key) not in incognito_flags:
            return
        waits[:] = [shapes.wait(agent, wait) for wait in outcome.waits]
        if outcome.ended:
            ends.append(outcome)
            ended.set()

    async def poll() -> bool:
        """Ask the agents for the run. Returns False if it was not found and some agent could not answer."""
        all_answered = True
        for incognito, name in product(incognito_flags, agents):
            try:
                note(name, await call.host.run(name, params.run_id, incognito=incognito).status())
                return True
            except actors.NotFound:
                pass
            except actors.Unavailable:
                all_answered = False
        return all_answered

    with call.gateway.broadcast.awaiting(
        params.run_id, lambda event: note(event.address.agent, event.outcome)
    ):
        conclusive = await poll()
        with trio.move_on_after(params.timeout_ms / 1000):
            while not ends:
                must_poll = not conclusive or call.gateway.node
                with trio.move_on_after(POLL_EVERY_S if must_poll else math.inf):
                    await ended.wait()
                    break
                conclusive = await poll()
    if not ends and params.timeout_ms:
        with trio.move_on_after(POLL_EVERY_S):
            await poll()  # The run may have parked since it was last looked up.
    if not ends and not conclusive:
        raise actors.Unavailable("An agent that may have the run is restarting or moving. Ask again.")
    if not ends:
        return shapes.present({"runId": params.run_id, "status": "timeout", "waits": waits or None})
    outcome = ends[0]
    text = "\n\n".join(shapes.said(outcome))
    said = {"disposition": "visible", "text": text} if text else None
    answer = {"runId": params.run_id, "status": "ok" if outcome.status == "answered" else "error"}
    ending = {"outcome": outcome.status, "endedAt": outcome.ended_at, "error": outcome.error or None}
    used = outcome.total_usage and shapes.usage(outcome.total_usage)
    return shapes.present(answer | ending | {"terminalReply": said, "waits": waits or None, "usage": used})


class Abort(Params, frozen=True):
    session_key: str
    agent_id: str | None = None
    run_id: str | None = None


@method("chat.abort", WRITE)
async def abort(call: Call, params: Abort) -> Json:
    return _aborted(await call.session(params.session_key, params.agent_id).stop(params.run_id))


class AbortSession(Params, frozen=True):
    key: str
    agent_id: str | None = None
    run_id: str | None = None


@method("sessions.abort", WRITE)
async def abort_session(call: Call, params: AbortSession) -> Json:
    stopped = await call.session(params.key, params.agent_id).stop(params.run_id)
    status = "aborted" if stopped else "no-active-run"
    return {"ok": True, "abortedRunId": stopped[-1] if stopped else None, "status": status}


def _aborted(run_ids: list[str]) -> Json:
    return {"ok": True, "aborted": bool(run_ids), "runIds": run_ids}


class Compact(Params, frozen=True):
    key: str
    agent_id: str | None = None
    instructions: str = ""
    max_lines: int | None = None


@method("sessions.compact", ADMIN)
async def compact(call: Call, params: Compact) -> Json:
    if params.max_lines is not None:
        raise RpcError(
            "maxLines would cut the transcript, which is never done here. Leave it out to summarise."
        )
    session = call.session(params.key, params.agent_id)
    answer = {"ok": True, "key": session.address.key, "compacted": False}
    if (before := await session.row()) is None:
        return answer | {"reason": "There is no such session."}
    inbound = actors.Inbound.to(before.key, params.instructions, agent=session.address.agent, kind="compact")
    outcome = await (await call.host.send(inbound)).result()
    page = await session.history(limit=100)
    summaries = [
        entry for entry in page.entries if entry.role == "summary" and entry.run_id == outcome.run_id
    ]
    if not summaries or page.row is None:
        return answer | {"reason": outcome.text or outcome.error}
    result = {
        "summary": summaries[-1].text,
        "firstKeptEntryId": shapes.message_id(page.row.session_id, page.row.context_from),
        "tokensBefore": before.context_tokens,
        "tokensAfter": page.row.context_tokens,
    }
    return answer | {"compacted": True, "result": result}


class History(Params, frozen=True):
    session_key: str
    agent_id: str | None = None
    session_id: str | None = None
    limit: int = 200
    offset: Whole = 0
    max_bytes: Count = 1 << 53
    pending_before: Count | None = None
    cursor: str | None = None
    before_seq: Count | None = None
    side_notes: bool = False


@method("chat.startup", READ)
@method("chat.history", READ)
async def history(call: Call, params: History) -> Json:
    session = call.session(params.session_key, params.agent_id)
    page = await session.history(
        limit=params.limit,
        offset=params.offset,
        session_id=params.session_id,
        max_bytes=params.max_bytes,
        before=params.before_seq,
        side_notes=params.side_notes,
    )
    row, spec = page.row, call.host.spec(session.address.agent)
    session_id = params.session_id or (row.session_id if row else "")
    offset = params.offset + (max(0, page.total - params.before_seq + 1) if params.before_seq else 0)
    next_offset = offset + len(page.entries)
    answer: Json = {
        "sessionKey": session.address.key,
        "sessionId": session_id or None,
        "messages": [shapes.message(entry, session_id) for entry in page.entries],
        "pendingInputs": _pending(page, params),
        "sideNotes": [shapes.side_note(note) for note in page.side_notes] if params.side_notes else None,
        "totalMessages": page.total,
        "hasMore": next_offset < page.total,
        "nextOffset": next_offset if next_offset < page.total else None,
        "defaults": shapes.defaults(spec),
        "thinkingLevel": (row and row.thinking)
        or spec.thinking_for(spec.backend_for(row.model if row else None)),
        "sessionInfo": shapes.session(spec, row) if row else None,
        "inFlightRun": {"runId": row.turn.id, "text": page.streamed} if row and row.turn else None,
    }
    if row is not None and not offset:
        answer["deltaCursor"] = shapes.message_id(session_id, page.total)
    if params.cursor is not None:
        seen = [
            shapes.message_id(session_id, seq)
            for seq in range(page.total - len(page.entries), page.total + 1)
        ]
        if row is None or offset or params.cursor not in seen:
            return {"kind": "reset"}
        fresh = page.entries[seen.index(params.cursor) :]
        answer |= {
            "kind": "delta",
            "messages": [shapes.stored(spec, row, entry, session_id) for entry in fresh],
        }
    return shapes.present(answer)


def _pending(page: actors.History, params: History) -> Json:
    """A page of waiting inputs, counted from the newest as in the transcript. An input has the cursor `order` + 1."""
    # An input of the kind "call" only goes on with a detached call. It would show as an empty message.
    pending = [input for input in page.pending if input.kind != "call"]
    before = [input for input in pending if input.order + 1 < (params.pending_before or 1 << 62)]
    shown: list[actors.Input] = []
    bytes_left = 4 << 20
    while before and len(shown) < min(params.limit, PENDING_PAGE) and bytes_left > 0:
        input = before.pop()
        shown.insert(0, input)
        bytes_left -= len(input.text) + sum(len(image.data) for image in input.images)
    items = [shapes.pending_input(input, held=bool(page.row and page.row.exhausted)) for input in shown]
    answer: Json = {"items": items, "total": len(pending)}
    if before:
        answer["nextBefore"] = shown[0].order + 1
    return answer
