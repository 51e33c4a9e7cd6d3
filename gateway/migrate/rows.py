"""From one of OpenClaw's rows to one of ours. Pure."""

import re
from typing import Annotated, Any, Literal

import msgspec

import actors
from gateway.migrate.found import Found, Notes

Time = Annotated[float, msgspec.Meta(ge=1e11, le=1e14)]
"""Unix milliseconds. Anything smaller would be seconds, and would make the session look decades old."""

_CHAT = re.compile(
    r"(agent:[^:]+:(?:([^:]+):(?:[^:]+:)??)??)(direct|dm|group|channel):(.+?)(?::thread:(.+))?", re.DOTALL
)
_STATUS: dict[str | None, Literal["", "done", "failed", "killed"]] = {
    "done": "done",
    "failed": "failed",
    "timeout": "failed",
    "killed": "killed",
    "running": "killed",
}


class _Row(msgspec.Struct, rename="camel"):
    session_id: str
    updated_at: Time
    created_at: Time | None = None
    session_started_at: Time | None = None
    last_interaction_at: Time | None = None
    label: str | None = None
    pinned_at: Time | None = None
    archived_at: Time | None = None
    archive_reason: str | None = None
    model_selection_locked: bool | None = None
    provider_override: str | None = None
    model_override: str | None = None
    model_provider: str | None = None
    model: str | None = None
    thinking_level: Any = None
    parent_session_key: str | None = None
    spawned_by: str | None = None
    status: str | None = None
    send_policy: str | None = None
    total_tokens: float | None = None
    compaction_count: int | None = None
    origin: Any = None
    delivery: Any = None
    delivery_context: Any = None
    last_channel: Any = None
    last_provider: Any = None
    last_account_id: Any = None
    last_thread_id: Any = None
    last_to: Any = None
    group_id: Any = None


_ROW = msgspec.json.Decoder(_Row, strict=False)


def converted(agent: str, found: Found, notes: Notes) -> actors.SessionRow:
    """Raises `msgspec.DecodeError` or `Refused`."""
    row = actors.decode_json(found.row, _ROW)
    spellings = msgspec.json.encode(
        [row.origin, row.delivery, row.delivery_context, row.last_to, row.group_id]
    ).decode()
    key = own_key(agent, found.key, spellings)
    if not key.endswith(found.key):
        notes.notice(found.key, f"It is imported as {key}.")
    if row.send_policy == "deny":
        notes.problem(
            key, "Its own sendPolicy of deny is not imported. Add a rule for it to session.sendPolicy."
        )
    model = (row.provider_override, row.model_override)
    if not row.model_override and row.model_selection_locked:
        model = (row.model_provider, row.model)
    spawner, parent = (
        _address(agent, name) if name else None for name in (row.spawned_by, row.parent_session_key)
    )
    parent = parent or spawner
    return actors.SessionRow(
        key,
        actors.safe_text(row.session_id),
        int(row.created_at or row.session_started_at or row.updated_at),
        int(row.updated_at),
        _time(row.session_started_at),
        _time(row.last_interaction_at),
        _STATUS.get(row.status, ""),
        label=actors.one_line(actors.safe_text(row.label or ""), 512) or None,
        pinned_at=_time(row.pinned_at),
        archived_at=_time(row.archived_at),
        archive_reason=(row.archive_reason or "legacy") if row.archived_at else None,
        model="/".join(filter(None, model)) if model[1] else None,
        model_locked=bool(row.model_selection_locked),
        thinking=_thinking(row.thinking_level),
        parent_key=parent.key if parent else None,
        lineage=(spawner,) if spawner else (),
        context_tokens=int(row.total_tokens or 0),
        compactions=row.compaction_count or 0,
    )


def last_chat(found: Found) -> dict[str, Any] | None:
    """The `channel`, `to`, `accountId` and `threadId` of the session's last reply, in any release's fields."""
    row = actors.decode_json(found.row, _ROW)
    newest = row.delivery.get("context") if isinstance(row.delivery, dict) else None
    oldest = {"channel": row.last_channel or row.last_provider, "to": row.last_to}
    oldest |= {"accountId": row.last_account_id, "threadId": row.last_thread_id}
    for chat in (newest, row.delivery_context, oldest):
        if isinstance(chat, dict) and chat.get("channel") and chat.get("to"):
            return {key: str(chat[key]) for key in oldest if chat.get(key)}
    return None


def _thinking(written: object) -> Any:
    try:
        return actors.thinking_level(written) if isinstance(written, str) else None
    except actors.Refused:
        return None


def own_key(agent: str, written: str, spellings: str = "") -> str:
    """The key that our router gives the same conversation.

    OpenClaw lower-cased the ids in its keys. Their case is restored from `spellings`, the row's fields that hold them.
    """
    if written == "global":
        return written
    routing = actors.Routing(default_agent=agent, dm_scope="per-channel-peer")
    key = routing.resolve(re.sub(r"^agent:[^:]+:", "", written)).key
    if actors.is_incognito(key):
        return key.replace(":incognito-", ":legacy-incognito-", 1)
    if (chat := _CHAT.fullmatch(key)) is None:
        return key
    head, channel, kind, peer, thread = chat.groups()
    kind = "direct" if kind == "dm" else kind
    if channel:
        peer = _spelled(peer, spellings)
        thread = _spelled(thread, spellings) if thread else None
        origin = actors.Origin(channel, actors.Peer(kind, peer), thread_id=thread)
        routed = routing.route(origin).key.split(f":{kind}:", 1)[1]
        if routed.lower() == key[chat.start(4) :].lower():
            return f"{head}{kind}:{routed}"
    return f"{head}{kind}:{key[chat.start(4) :]}"


def dm_scope_of(key: str) -> str | None:
    """The `dmScope` under which a direct chat gets this key."""
    if (chat := _CHAT.fullmatch(key)) is None or chat[3] != "direct":
        return None
    return ("per-peer", "per-channel-peer", "per-account-channel-peer")[chat[1].count(":") - 2]


def _spelled(name: str, spellings: str) -> str:
    found = re.findall(rf'(?<=[":]){re.escape(name)}(?=")', spellings, re.IGNORECASE)
    return next((one for one in found if one != name.lower()), name)


def _address(agent: str, key: str) -> actors.Address:
    owner = actors.Routing(default_agent=agent).resolve(key).agent
    return actors.Address(owner, own_key(owner, key))


def _time(moment: float | None) -> int | None:
    return None if moment is None else int(moment)
