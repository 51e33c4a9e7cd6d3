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
    spec, model, more = gateway.host.spec(agent_id), (hook.model or "").strip() or None, {}
    if model and spec.find_model(model) is None:
        # A caller that names a model which we lack has always got an answer.
        known = ", ".join(spec.model_names())
        model, more = (
            None,
            {"warning": f"That model is unknown, so the session's answers. Name one of: {known}"},
        )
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
    main = gateway.host.session("main", agent_id)
    gateway.audit.record("request", main.address, method="hooks/wake")
    if hook.mode == "now":
        text = f"{hook.text}\n\nIf this does not need the user's attention, reply with only HEARTBEAT_OK."
        run = await gateway.host.wake(agent_id, text, id=run_id)
    else:
        run = await gateway.host.send(
            actors.Inbound.to("main", hook.text, id=run_id, agent=agent_id, kind="event")
        )
    return JSONResponse({"ok": True, "runId": run.id, "mode": hook.mode})


async def _read(gateway: Gateway, request: Request, decoder: msgspec.json.Decoder[H]) -> tuple[H, str, str]:
    """Authenticate a webhook, and return its body, its agent's id and its run id."""
    config = gateway.settings.config.hooks
    secret = gateway.settings.secret(config.token)
    token = bearer(request) or request.headers.get("x-openclaw-token", "")

    def check() -> bool | None:
        return True if secret and hmac.compare_digest(secret.encode(), token.encode()) else None

    admit(gateway, request, lambda address: gateway.guard.attempt(address, check))
    hook = decoded(await read_body(request, config.max_body_bytes), decoder)
    agent_id = gateway.host.spec(hook.agent_id or gateway.default_agent).id
    if "*" not in config.allowed_agent_ids and agent_id not in map(actors.slug, config.allowed_agent_ids):
        raise HttpRefusal(400, "agentId is not allowed by hooks.allowedAgentIds")
    key = request.headers.get("idempotency-key") or hook.idempotency_key or uuid.uuid4()
    return hook, agent_id, f"hook:{key}"


def _session_key(gateway: Gateway, hook: _Agent, agent_id: str, run_id: str) -> str:
    config = gateway.settings.config.hooks
    if hook.session_key is not None:
        if not config.allow_request_session_key:
            raise HttpRefusal(
                400, "sessionKey is not allowed. Leave it out, or set hooks.allowRequestSessionKey."
            )
        key = gateway.host.routing.resolve(hook.session_key, agent_id).key
        prefixes = tuple(prefix.strip().lower() for prefix in config.allowed_session_key_prefixes)
        spellings = (key.lower(), key.lower().removeprefix(f"agent:{agent_id}:"))
        if actors.is_incognito(key) or not any(spelling.startswith(prefixes) for spelling in spellings):
            raise HttpRefusal(400, f"sessionKey must start with one of: {', '.join(prefixes)}")
    named = None if hook.session_mode == "isolated" else hook.session_key or config.default_session_key
    return named or f"cron:{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}"
