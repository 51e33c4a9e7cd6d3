"""Rows, entries and outcomes as OpenClaw's clients expect them. Pure."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

import actors
from gateway.protocol.frames import RpcError, check_nesting

Json = dict[str, Any]

STATUS = {"queued": "in_flight", "running": "in_flight", "answered": "ok", "cancelled": "timeout"}


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def run_status(outcome: actors.Outcome) -> str:
    return STATUS.get(outcome.status, "error")


def model(backend: actors.Backend) -> Json:
    provider, _, name = backend.name.partition("/")
    return {"modelProvider": provider, "model": name, "contextTokens": backend.context_window}


def defaults(spec: actors.AgentSpec) -> Json:
    """What a new session of this agent has, and the levels that a client may offer for it."""
    levels = {
        "thinkingDefault": spec.thinking_for(spec.backend),
        "thinkingLevels": [{"id": level, "label": level} for level in actors.THINKING_LEVELS],
        "thinkingOptions": actors.THINKING_LEVELS,
    }
    return model(spec.backend) | present(levels)


def session(spec: actors.AgentSpec, row: actors.SessionRow) -> Json:
    facts = actors.key_facts(row.key)
    kind = "group" if facts.kind == "group" else "direct"
    parent_agent = row.lineage[-1].agent if row.lineage else spec.id
    backend = spec.backend_for(row.model)
    group_name = row.route.name if row.route and kind == "group" else ""
    fields = {
        "key": row.key,
        "agentId": spec.id,
        "kind": "global" if row.key == "global" else kind,
        "chatType": facts.chat_type,
        "channel": row.route.channel if row.route else facts.channel or None,
        "isMain": facts.kind == "main" and not facts.thread,
        "isBackground": facts.synthetic,
        "label": row.label,
        "displayName": row.label,
        "derivedTitle": row.label or row.title or None,
        "senderLabel": _senders(row) if kind == "direct" else None,
        "subject": group_name or None,
        "lastMessagePreview": row.preview or None,
        "sessionId": row.session_id,
        "createdAt": row.created_at,
        "updatedAt": row.updated_at,
        "sessionStartedAt": row.started_at,
        "lastInteractionAt": row.interacted_at,
        "archived": row.archived_at is not None,
        "archivedAt": row.archived_at,
        "archiveReason": row.archive_reason,
        "pinned": row.pinned_at is not None,
        "pinnedAt": row.pinned_at,
        "unread": row.replied_at > row.read_at,
        "status": row.status or None,
        "abortedLastRun": row.status == "killed",
        "lastRunError": row.error or None,
        "restartRecoveryStatus": "tombstoned" if row.exhausted else None,
        "hasActiveRun": row.open_inputs > 0 and not row.exhausted,
        "activity": _activity(row),
        "activeRunIds": row.turn.run_ids if row.turn else (),
        "startedAt": row.turn.started_at if row.turn else None,
        "runRecovered": True if row.turn and row.turn.attempted_at else None,
        "parked": True if row.turn and row.turn.parked else None,
        "totalTokens": row.context_tokens,
        "totalTokensFresh": True,
        "inputTokens": row.input_tokens,
        "outputTokens": row.output_tokens,
        "compactionCount": row.compactions,
        "modelOverride": row.model,
        "modelSelectionLocked": row.model_locked or None,
        "thinkingLevel": row.thinking,
        "thinkingDefault": spec.thinking_for(backend),
        "reasoningLevel": row.reasoning or (None if spec.reasoning == "off" else spec.reasoning),
        "parentSessionKey": row.parent_key,
        "parentAgentId": row.parent_key and parent_agent,
        "forkedFrom": row.forked_from[-1].key if row.forked_from else None,
        "spawnedBy": row.lineage[-1].key if row.lineage else None,
        "incognito": True if row.expires_at is not None else None,
        "expiresAt": row.expires_at,
        "spawnDepth": len(row.lineage),
    }
    return present(fields) | model(backend)


def _senders(row: actors.SessionRow) -> str | None:
    return row.person_name or ", ".join(row.senders) or None


def _activity(row: actors.SessionRow) -> str | None:
    """What the session's work is doing. `hasActiveRun` cannot tell a turn that runs from one that waits."""
    turn = row.turn
    if row.exhausted:
        return "exhausted"
    if turn is None:
        return "queued" if row.open_inputs else None
    if turn.parked:
        return "parked"
    if turn.waiting:
        return "waiting-for-model"
    return "running" if turn.live else "retrying"


def wait(agent: str, wait: actors.Wait) -> Json:
    fields = {
        "id": wait.id,
        "kind": wait.kind,
        "agentId": agent,
        "sessionKey": wait.key,
        "runId": wait.run_id,
        "tool": wait.tool,
        "createdAtMs": wait.at,
        "expiresAtMs": wait.deadline,
        "detached": wait.detached,
        "targetSessionKey": wait.target.key if wait.target else None,
    }
    return present(fields)


def wait_for_approver(agent: str, one: actors.Wait) -> Json:
    """The arguments stay text. Parsed and printed again, a long number could differ from the one that is approved."""
    shown = wait(agent, one) | ({"arguments": one.arguments} if one.kind == "approval" else {})
    if one.approval is not None:
        shown |= present({"text": one.approval.text or None, "offersAlways": one.approval.offers_always})
    return shown


def waiting_text(waits: Sequence[actors.Wait]) -> str:
    """One line on why a turn is parked. It has no arguments."""
    reasons = {
        "signal": "a signal",
        "sleep": "a set time",
        "run": "another session",
        "client": "a client's tools",
    }
    parts = (reasons.get(one.kind) or f"approval of {one.tool} ({one.id})" for one in waits)
    return actors.one_line(f"Waiting for {', '.join(dict.fromkeys(parts)) or 'a call'}.", 1000)


def usage(used: actors.Usage) -> Json:
    fresh, total = max(0, used.input - used.cached - used.cache_written), used.input + used.output
    return {
        "input": fresh,
        "output": used.output,
        "cacheRead": used.cached,
        "cacheWrite": used.cache_written,
        "totalTokens": total,
        **({"reasoning": used.reasoning} if used.reasoning else {}),
        **({} if used.cost is None else {"cost": {"total": used.cost}}),
    }


def reply(text: str, at: int) -> Json:
    return {"role": "assistant", "content": [{"type": "text", "text": text}], "timestamp": at}


def said(outcome: actors.Outcome) -> list[str]:
    """All that the turn said to its sender, in order."""
    return [text for text in (*outcome.earlier, outcome.text) if text]


def text_of(message: Json) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def arguments(call: actors.ToolCall) -> object:
    with suppress(msgspec.DecodeError, RpcError):
        check_nesting(call.arguments.encode())
        return msgspec.json.decode(call.arguments, type=dict[str, Any])
    return {}


def message_id(session_id: str, seq: int) -> str:
    return f"{session_id}:{seq}"


def message(entry: actors.Entry, session_id: str) -> Json:
    text: list[Json] = [{"type": "text", "text": entry.text}] if entry.text else []
    meta = {"id": message_id(session_id, entry.seq), "seq": entry.seq, "runId": entry.run_id or None}
    if entry.role == "user":
        body = _user(entry.text, entry.images, entry.sender) | {"idempotencyKey": f"{entry.run_id}:user"}
        body["source"] = entry.source or None
        body["quotes"] = [_quote(one) for one in entry.quoted] or None
    elif entry.role == "assistant":
        calls = [
            {"type": "toolCall", "id": c.id, "name": c.name, "arguments": arguments(c)} for c in entry.calls
        ]
        provider, _, name = entry.model.partition("/")
        body = {"role": "assistant", "content": text + calls, "provider": provider, "model": name}
        body["stopReason"] = "stop" if entry.stop in ("", "silent") else entry.stop
        body["usage"] = usage(entry.usage) if entry.usage else None
    elif entry.role == "tool":
        body = {"role": "toolResult", "toolCallId": entry.call_id, "toolName": entry.tool, "content": text}
        body["isError"] = entry.error
        body["isPending"] = True if entry.stop == "pending" else None
    elif entry.stop == "error":
        body = {"role": "assistant", "content": text, "stopReason": "error", "errorMessage": entry.text}
    else:
        body = {"role": "system", "content": text, "isError": entry.error or None}
        meta["aboutFile"] = True if entry.stop == "file" else None
        meta["kind"] = {"summary": "compaction", "system": "event"}.get(entry.role, entry.role)
    common = {
        "attachments": _stored_files(entry, session_id),
        "timestamp": entry.at,
        "parentToolCallId": entry.parent_call or None,
        "__openclaw": present(meta),
    }
    return present(body | common)


def stored(spec: actors.AgentSpec, row: actors.SessionRow, entry: actors.Entry, session_id: str) -> Json:
    return {
        "sessionKey": row.key,
        "agentId": spec.id,
        "message": message(entry, session_id),
        "messageId": message_id(session_id, entry.seq),
        "messageSeq": entry.seq,
        "session": session(spec, row),
    }


def pending_input(input: actors.Input, held: bool) -> Json:
    shown = _user(input.text, input.images, input.sender) | present(
        {"attachments": _files(input.attachments)}
    )
    shown |= {"timestamp": input.at, "__openclaw": {"id": f"pending:{input.run_id}"}}
    state = "interrupted" if held else "queued"
    return {
        "id": input.run_id,
        "runId": input.run_id,
        "acceptedAt": input.at,
        "state": state,
        "message": shown,
    }


def side_note(note: actors.SideNote) -> Json:
    sent = _user(note.text, note.images, note.sender)
    sent |= {"source": note.source or None, "attachments": _files(note.attachments)}
    fields = {
        "kind": note.kind,
        "runId": note.run_id,
        "afterSeq": note.after,
        "timestamp": note.at,
        "outcome": note.status,
        "result": note.result,
        "message": None if note.kind == "stop" else present(sent),
        "abridged": note.abridged or None,
    }
    return present(fields)


def _files(files: tuple[actors.Attachment, ...]) -> list[Json] | None:
    return [
        {"fileName": one.name, "mimeType": one.media_type, "sizeBytes": one.size} for one in files
    ] or None


def _stored_files(entry: actors.Entry, session_id: str) -> list[Json] | None:
    files = entry.files
    if (shown := _files(files)) is None:
        return None
    for index, file in enumerate(files):
        if file.ref or entry.role != "assistant":  # What a reply has sent to a chat is not kept.
            shown[index]["artifactId"] = f"{message_id(session_id, entry.seq)}:{index}"
    return shown


def _quote(quote: actors.Quoted) -> Json:
    source = {"senderLabel": quote.sender or None, "timestamp": quote.at or None}
    return {"kind": quote.kind, "text": quote.text} | present(source)


def _user(text: str, images: tuple[actors.Image, ...], sender: str) -> Json:
    parts = [{"type": "image", "mimeType": image.media_type, "data": image.data} for image in images]
    content = [{"type": "text", "text": text}, *parts] if parts else text
    return present({"role": "user", "content": content, "senderLabel": sender or None})
