"""The `message` tool: text and files to a chat, through the outbox."""

from functools import partial
from typing import Any

import msgspec
import trio

import actors
from actors import Route, ToolError
from gateway.config.settings import Settings
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.methods.channels import route_shape
from gateway.tools.arguments import converted, filled, unquoted
from gateway.tools.asker import Asker, Destination, Reach

TARGETS_MAX = 10
WAIT_S = 10

_TEXT = {"type": "string"}
SCHEMA = actors.ToolSchema(
    "message",
    "Send text or files to a chat now; by default, to this one. "
    "Your reply goes to this chat anyway, so do not use it for that.",
    {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["send"]},
            "message": _TEXT,
            "media": {"type": "string", "description": "A file's path or https URL"},
            "channel": {"type": "string", "description": "Such as telegram"},
            "target": {"type": "string", "description": "A chat's id on that channel"},
            "targets": {"type": "array", "items": _TEXT},
            "accountId": _TEXT,
            "threadId": _TEXT,
            "replyTo": {"type": "string", "description": "The id of a message to reply to"},
            "silent": {"type": "boolean", "description": "Notify nobody"},
            "dryRun": {"type": "boolean"},
        },
        "required": ["action"],
    },
)

_ALIASES = {
    "to": "target",
    "chatId": "target",
    "channelId": "target",
    "text": "message",
    "content": "message",
    "caption": "message",
}
_MEDIA = ("media", "mediaUrl", "mediaUrls", "attachments", "path", "filePath")
_NOT_SERVED = ("buttons", "presentation", "quoteText")
_HARMLESS = ("bestEffort", "gatewayUrl", "gatewayToken", "timeoutMs", "final")


class _Call(msgspec.Struct, frozen=True, rename="camel"):
    action: str = "send"
    message: str = ""
    channel: str = ""
    target: str | int = ""
    targets: list[str | int] = []
    account_id: str = ""
    thread_id: str | int = ""
    reply_to: str | int = ""
    silent: bool = False
    dry_run: bool = False
    as_voice: bool = False
    media: list[str] = []


def tools_for(settings: Settings, agent_id: str, nursery: trio.Nursery) -> list[actors.Tool]:
    reach = Reach(settings, agent_id, SCHEMA.name)
    return [actors.Tool(SCHEMA, partial(_send, reach), safe_to_repeat=True)] if reach.options.may_send else []


async def _send(reach: Reach, arguments: dict[str, Any], context: actors.ToolContext) -> Json:
    call, ignored = _read(arguments)
    asker, routes = Asker(context, reach), list[Route]()
    for target in [*([call.target] if call.target else []), *call.targets] or [""]:
        wanted = Destination(call.channel, str(target), call.account_id, str(call.thread_id or ""))
        if (route := await asker.route_to(wanted, asker.chat)) is None:
            raise ToolError(
                "This conversation is not in a chat service. Just reply, or give channel and target."
            )
        asker.check(route)
        if route not in routes:
            routes.append(route)
    notes = [f"Channels do not serve {', '.join(ignored)}, so that was left out."] if ignored else []
    fates: dict[Route, Json] = {route: {"status": "dry-run"} for route in routes}

    async def deliver(route: Route) -> None:
        fates[route] = await _fate(context, call, route)

    if not call.dry_run:
        async with trio.open_nursery() as nursery:
            for route in routes:
                nursery.start_soon(deliver, route)
    if all(fate["status"] == "failed" for fate in fates.values()):
        raise ToolError(" ".join(dict.fromkeys(fate["error"] for fate in fates.values())))
    if any(fate["status"] == "queued" for fate in fates.values()):
        notes.append("What is queued has not arrived yet. It is still being tried, so do not send it again.")
    if context.route is not None and fates.get(context.route, {}).get("status") in ("sent", "queued"):
        notes.append("If that was all that you had to say here, reply NO_REPLY.")
    results = [shapes.present(route_shape(route)) | fate for route, fate in fates.items()]
    return (results[0] if len(results) == 1 else {"results": results}) | (
        {"note": " ".join(notes)} if notes else {}
    )


async def _fate(context: actors.ToolContext, call: _Call, route: Route) -> Json:
    files = [actors.Attachment(ref=one, kind="voice" if call.as_voice else "document") for one in call.media]
    try:
        delivery = await context.deliver(
            call.message,
            route,
            wait_s=WAIT_S,
            files=files,
            reply_to=str(call.reply_to or ""),
            silent=call.silent,
        )
    except actors.Refused as refusal:
        return {"status": "failed", "error": str(refusal)}
    if delivery.dead:
        partly = f" after {delivery.sent} of {delivery.parts} parts" if delivery.sent else ""
        return {"status": "failed", "error": f"The delivery failed{partly}. {delivery.error}"}
    if delivery.sent < delivery.parts:
        return shapes.present({"status": "queued", "error": delivery.error or None})
    return {"status": "sent"}


def _read(arguments: dict[str, Any]) -> tuple[_Call, list[str]]:
    """The call, and the names of its arguments that have no effect."""
    if str(arguments.get("action") or "send").strip().lower() not in ("send", "broadcast"):
        raise ToolError('The only action is "send".')
    given = filled(arguments, [*_Call.__struct_encode_fields__, *_ALIASES, *_MEDIA, *_NOT_SERVED, *_HARMLESS])
    given["media"] = _references(given)
    for alias, name in _ALIASES.items():
        if alias in given:
            given.setdefault(name, given[alias])
    targets = unquoted(given.get("targets", []))
    call = converted(given | {"targets": targets if isinstance(targets, list) else [targets]}, _Call)
    if not (call.message or call.media):
        raise ToolError("Give the text to send as message, or a file as media.")
    if call.reply_to and len(call.targets) + bool(call.target) > 1:
        raise ToolError("replyTo names a message of one chat. Give one target, or leave replyTo out.")
    if len(call.targets) > TARGETS_MAX:
        raise ToolError(f"A call may have {TARGETS_MAX} targets. Split them.")
    if any(not str(target).strip() for target in call.targets):
        call = msgspec.structs.replace(call, targets=[one for one in call.targets if str(one).strip()])
    return call, [name for name in _NOT_SERVED if given.get(name)]


def _references(given: dict[str, Any]) -> list[str]:
    """The paths and URLs under any of the names that OpenClaw takes: alone, in a list, or each in an object."""
    found = []
    for written in (unquoted(given[name]) for name in _MEDIA if name in given):
        for one in written if isinstance(written, list) else [written]:
            reference = (
                next(filter(None, map(one.get, (*_MEDIA, "url"))), None) if isinstance(one, dict) else one
            )
            if not isinstance(reference, str):
                raise ToolError("Give each file as its path or its https URL.")
            found.append(reference.strip())
    return list(dict.fromkeys(filter(None, found)))
