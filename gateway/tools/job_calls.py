"""The arguments of `automations`, in the shapes that models send, made into one flat call."""

from typing import Any, Literal, get_args

import msgspec

import actors
from actors import ToolError
from gateway.tools.arguments import converted, filled, unquoted

Action = Literal["status", "list", "get", "add", "update", "remove", "run", "runs", "wake"]

EXAMPLE = (
    '{"action":"add","job":{"schedule":{"kind":"at","at":"2030-01-31T17:00"},'
    '"payload":{"kind":"systemEvent","text":"Reminder: call Bob"}}}'
)

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}


def _choice(*values: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


SCHEMA = actors.ToolSchema(
    "automations",
    "Set and manage the user's reminders and scheduled tasks. add needs job.schedule and job.payload; update changes "
    "only what job holds. Replies come to this conversation, so leave delivery out unless another chat is wanted. "
    "Times without an offset are in the user's zone. Skills call this tool cron.",
    _object(
        action=_choice(*get_args(Action)),
        job=_object(
            name=_TEXT,
            schedule=_object(
                kind=_choice("at", "every", "cron"),
                at=_text("Such as 2030-01-31T17:00, or 20m from now"),
                everyMs={"type": "integer", "description": "For a time of day, use cron instead"},
                expr=_text("Such as 0 9 * * MON-FRI"),
                tz=_text("IANA name"),
            ),
            payload=_object(
                kind=_choice("systemEvent", "agentTurn"),
                text=_text("systemEvent: the reminder, as the user should read it"),
                message=_text(
                    "agentTurn: the whole task. If it may stay silent, say when to reply NO_REPLY."
                ),
            ),
            sessionTarget=_text("current (default), isolated, main or session:<key>"),
            delivery=_object(mode=_choice("announce", "none"), channel=_TEXT, to=_TEXT, threadId=_TEXT),
            enabled=_FLAG,
            deleteAfterRun=_FLAG,
        ),
        jobId=_TEXT,
        includeDisabled=_FLAG,
        offset={"type": "integer"},
        runMode=_choice("due", "force"),
        text=_text("For wake"),
        mode=_choice("now", "next-heartbeat"),
    )
    | {"required": ["action"]},
)


class JobCall(msgspec.Struct, frozen=True, rename="camel"):
    """An empty field was not given."""

    action: Action
    job_id: str | int = ""
    name: str = ""
    schedule_kind: Literal["", "at", "every", "cron"] = ""
    at: str | int | float = ""
    every_ms: str | int | float = 0
    anchor_ms: str | int | float = 0
    expr: str = ""
    tz: str = ""
    payload_kind: Literal["", "agentTurn", "systemEvent"] = ""
    message: str = ""
    text: str = ""
    session_target: str = ""
    session_key: str = ""
    agent_id: str = ""
    delivery_mode: Literal["", "announce", "none"] = ""
    channel: str = ""
    to: str | int = ""
    account_id: str = ""
    thread_id: str | int = ""
    enabled: bool | None = None
    delete_after_run: bool | None = None
    include_disabled: bool = False
    limit: int = 0
    offset: int = 0
    run_mode: Literal["due", "force"] = "due"
    wake: Literal["now", "next-heartbeat"] = "next-heartbeat"
    ignored: tuple[str, ...] = ()


_PARTS = ("job", "patch", "data", "schedule", "payload", "delivery")
_ALIASES = {
    "id": "jobId",
    "displayName": "name",
    "atMs": "at",
    "in": "at",
    "every": "everyMs",
    "interval": "everyMs",
    "intervalMs": "everyMs",
    "cron": "expr",
    "expression": "expr",
    "timezone": "tz",
    "prompt": "message",
    "target": "to",
    "provider": "channel",
}
_ACTIONS = {
    "create": "add",
    "delete": "remove",
    "cancel": "remove",
    "rm": "remove",
    "edit": "update",
    "show": "get",
}
# Models put `kind` and `mode` at any level, so their values tell what they are about.
_BY_VALUE = {
    "at": ("scheduleKind", "at"),
    "once": ("scheduleKind", "at"),
    "every": ("scheduleKind", "every"),
    "interval": ("scheduleKind", "every"),
    "cron": ("scheduleKind", "cron"),
    "agentturn": ("payloadKind", "agentTurn"),
    "systemevent": ("payloadKind", "systemEvent"),
    "announce": ("deliveryMode", "announce"),
    "none": ("deliveryMode", "none"),
    "now": ("wake", "now"),
    "next-heartbeat": ("wake", "next-heartbeat"),
    "due": ("runMode", "due"),
    "force": ("runMode", "force"),
}
_KINDS = ("kind", "type", "mode")
_REFUSED = ("trigger", "pacing", "toolsAllow", "script", "command", "argv", "completionDestination")
"""A job without one of these would do more than was asked for, or something else."""
_NOT_SERVED = ("model", "thinking", "fallbacks", "timeoutSeconds", "failureAlert", "failureDestination")
_HARMLESS = (
    *("description", "declarationKey", "owner", "wakeMode", "staggerMs", "stagger", "exact", "lightContext"),
    *(
        "allowUnsafeExternalContent",
        "bestEffort",
        "bestEffortDeliver",
        "contextMessages",
        "gatewayUrl",
        "gatewayToken",
        "timeoutMs",
    ),
    *("missed", "state", "createdAtMs", "nextRunAt", "author"),  # As `get` gave them.
)
_FIELDS = [name for name in JobCall.__struct_encode_fields__ if name not in ("ignored", "wake")]
_NAMES = [*_FIELDS, "deliver", *_PARTS, *_ALIASES, *_KINDS, *_REFUSED, *_NOT_SERVED, *_HARMLESS]


def read_call(arguments: dict[str, Any]) -> JobCall:
    """Raises `ToolError`, which says how to write the call."""
    flat: dict[str, Any] = {}
    _flatten(arguments, flat, depth=0)
    action = str(flat.get("action", "")).strip().lower()
    if (action := _ACTIONS.get(action, action)) not in get_args(Action):
        raise ToolError(f"action is one of: {', '.join(get_args(Action))}. For example: {EXAMPLE}")
    if refused := [name for name in _REFUSED if flat.get(name) and flat[name] != ["*"]]:
        raise ToolError(f"Jobs here have no {refused[0]}. Leave it out if the job is right without it.")
    ignored = [name for name in _NOT_SERVED if flat.get(name)]
    return converted(flat | {"action": action, "ignored": ignored}, JobCall)


def _flatten(part: dict[str, Any], flat: dict[str, Any], depth: int) -> None:
    """What is nested wins over what stands beside it."""
    given = filled(part, _NAMES)
    for name, value in given.items():
        if name in _KINDS:
            flat.update([_meaning_of(name, value)])
        elif name == "deliver":  # OpenClaw's older form, which stands in the payload.
            flat.setdefault("deliveryMode", "none" if str(value).lower() == "false" else "announce")
        elif name not in _PARTS and _ALIASES.get(name) not in given:
            flat[_ALIASES.get(name, name)] = value
    for name in (name for name in _PARTS if name in given):
        inner = unquoted(given[name])
        if isinstance(inner, dict) and depth < 3:
            _flatten(inner, flat, depth + 1)
        elif isinstance(inner, str) and name == "schedule":
            _bare_schedule(inner.strip(), flat)
        elif isinstance(inner, str) and name == "payload" and not inner.lstrip().startswith("{"):
            flat["message"] = inner
        elif isinstance(inner, str) and name == "delivery":
            flat.update([_meaning_of("delivery", inner)])
        else:
            raise ToolError(f"{name} must be a JSON object. For example: {EXAMPLE}")


def _meaning_of(name: str, value: object) -> tuple[str, str]:
    word = str(value).strip().lower()
    if (meaning := _BY_VALUE.get(word) or _BY_VALUE.get(word.replace("_", "").replace("-", ""))) is None:
        raise ToolError(
            f'"{actors.one_line(str(value), 40)}" is no {name} that is served here. A schedule\'s kind is at, every or '
            "cron; a payload's is systemEvent or agentTurn; and a delivery's mode is announce or none."
        )
    return meaning


def _bare_schedule(text: str, flat: dict[str, Any]) -> None:
    if text.lower() in ("at", "every", "cron"):
        flat["scheduleKind"] = text.lower()
    elif text.lower().startswith("every "):
        flat["everyMs"] = text[len("every ") :]
    elif text.startswith("@") or (len(text.split()) in (5, 6) and ("*" in text or "?" in text)):
        flat["expr"] = text
    else:
        flat["at"] = text
