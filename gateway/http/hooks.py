"""Webhooks: `POST /hooks/agent` and `/hooks/wake`."""

import hmac
import uuid
from typing import Literal, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import actors
from gateway.http.requests import HttpRefusal, admit, bearer, decoded, read_body
from gateway.rpc.methods.channels import Destination, route_to
from gateway.rpc.methods.chat import Seconds
from gateway.state import Gateway


class _Hook(Destination, frozen=True, kw_only=True):
    agent_id: str | None = None
    idempotency_key: str | None = None


class _Agent(_Hook, frozen=True, kw_only=True):
    message: str
    name: str = ""
    session_key: str | None = None
    session_mode: Literal["isolated", "persistent"] | None = None
    deliver: bool = True
    timeout_seconds: Seconds = 0
    model: str | None = None


class _Wake(_Hook, frozen=True, kw_only=True):
    text: str
    mode: Literal["now", "next-heartbeat"] = "now"


H = TypeVar("H", bound=_Hook)
_AGENT, _WAKE = msgspec.json.Decoder(_Agent), msgspec.json.Decoder(_Wake)


async def agent(gateway: Gateway, request: Request) -> Response:
    hook, agent_id, run_id = await _read(gateway, request, _AGENT)
    route = route_to(gateway, hook) if hook.deliver else None
    model, more = known_model(gateway, agent_id, hook.model or "")
    inbound = actors.Inbound(
        text=hook.message,
        id=run_id,
        session=_session_key(gateway, hook, agent_id, run_id),
        agent=agent_id,
        kind="system",
        sender_name=f"Webhook {hook.name}".strip(),
        timeout_s=hook.timeout_seconds or None,
        model=model,
        route=route,
        notify="main" if hook.deliver and route is None else "",
    )
    run = await gateway.host.send(inbound)
    gateway.audit.record("request", run.session, method="hooks/agent")
    return JSONResponse({"ok": True, "runId": run.id, **more})


async def wake(gateway: Gateway, request: Request) -> Response:
    hook, agent_id, run_id = await _read(gateway, request, _WAKE)
    if not hook.text.strip():
        raise HttpRefusal(400, "text required")
    run = await send_wake(gateway, agent_id, hook.text, hook.mode, run_id)
    return JSONResponse({"ok": True, "runId": run.id, "mode": hook.mode})


async def send_wake(gateway: Gateway, agent_id: str, text: str, mode: str, run_id: str) -> actors.Run:
    gateway.audit.record("request", gateway.host.session("main", agent_id).address, method="hooks/wake")
    if mode == "now":
        text = f"{text}\n\nIf this does not need the user's attention, reply with only HEARTBEAT_OK."
        return await gateway.host.wake(agent_id, text, id=run_id)
    return await gateway.host.send(actors.Inbound.to("main", text, id=run_id, agent=agent_id, kind="event"))


async def _read(gateway: Gateway, request: Request, decoder: msgspec.json.Decoder[H]) -> tuple[H, str, str]:
    """Authenticate a webhook, and return its body, its agent's id and its run id."""
    hook = decoded(await admitted_body(gateway, request), decoder)
    return (
        hook,
        allowed_agent(gateway, hook.agent_id),
        f"hook:{idempotency_key(request, hook.idempotency_key)}",
    )


async def admitted_body(gateway: Gateway, request: Request) -> bytes:
    config = gateway.settings.config.hooks
    secret = gateway.settings.secret(config.token)
    token = bearer(request) or request.headers.get("x-openclaw-token", "")

    def check() -> bool | None:
        return True if secret and hmac.compare_digest(secret.encode(), token.encode()) else None

    admit(gateway, request, lambda address: gateway.guard.attempt(address, check))
    return await read_body(request, config.max_body_bytes)


def allowed_agent(gateway: Gateway, named: str | None) -> str:
    agent_id = gateway.host.spec(named or gateway.default_agent).id
    allowed = gateway.settings.config.hooks.allowed_agent_ids
    if "*" not in allowed and agent_id not in map(actors.slug, allowed):
        raise HttpRefusal(400, "agentId is not allowed by hooks.allowedAgentIds")
    return agent_id


def idempotency_key(request: Request, in_body: str | None) -> str:
    """A call that has none gets a new one."""
    headers = request.headers
    return (
        headers.get("idempotency-key")
        or in_body
        or headers.get("x-openclaw-idempotency-key")
        or str(uuid.uuid4())
    )


def known_model(gateway: Gateway, agent_id: str, name: str) -> tuple[str | None, dict[str, str]]:
    """The model, and what to add to the response. A caller that names one which we lack has always got an answer."""
    spec, model = gateway.host.spec(agent_id), name.strip() or None
    if model is None or spec.find_model(model) is not None:
        return model, {}
    known = ", ".join(spec.model_names())
    return None, {"warning": f"That model is unknown, so the session's answers. Name one of: {known}"}


def check_requested_key(gateway: Gateway, requested: str, agent_id: str) -> None:
    """Refuse a session that a caller may not choose."""
    config = gateway.settings.config.hooks
    if not config.allow_request_session_key:
        raise HttpRefusal(
            400, "sessionKey is not allowed. Leave it out, or set hooks.allowRequestSessionKey."
        )
    key = gateway.host.routing.resolve(requested, agent_id).key
    prefixes = tuple(prefix.strip().lower() for prefix in config.allowed_session_key_prefixes)
    spellings = (key.lower(), key.lower().removeprefix(f"agent:{agent_id}:"))
    if actors.is_incognito(key) or not any(spelling.startswith(prefixes) for spelling in spellings):
        raise HttpRefusal(400, f"sessionKey must start with one of: {', '.join(prefixes)}")


def _session_key(gateway: Gateway, hook: _Agent, agent_id: str, run_id: str) -> str:
    config = gateway.settings.config.hooks
    if hook.session_key is not None:
        check_requested_key(gateway, hook.session_key, agent_id)
    named = None if hook.session_mode == "isolated" else hook.session_key or config.default_session_key
    return named or f"cron:{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}"
