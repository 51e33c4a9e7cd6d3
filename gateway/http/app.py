"""The HTTP routes."""

from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import actors
from gateway.access.scopes import READ
from gateway.health.gathering import own_report
from gateway.health.gauges import Gauges
from gateway.http import bridge, completions, hooks, mapped_hooks, responses, web
from gateway.http.requests import HttpRefusal, as_refusal, log_in
from gateway.state import Gateway

PROBE_WAITS_S = 0.1
PROBE_REUSES_S = 1
"""Anyone may ask for readiness, so it has the stores read no more often than this."""

Handler = Callable[[Gateway, Request], Awaitable[Response]]


def make_app(gateway: Gateway) -> Starlette:
    def route(path: str, handler: Handler, method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return await handler(gateway, request)
            except actors.TrioclawError as error:
                return _refused(path, as_refusal(error))
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:  # noqa: BLE001 - a bug in one route costs only its request
                actors.report_failure(f"The route {path}", error)
                return _refused(path, HttpRefusal(500, "The request failed inside the gateway. See its log."))

        return Route(path, endpoint, methods=[method])

    routes = [
        route("/healthz", _live),
        route("/startupz", _live),
        route("/readyz", _ready),
        route("/metrics", _metrics),
    ]
    endpoints = gateway.settings.config.gateway.http.endpoints
    if endpoints.chat_completions.enabled:
        routes.append(route("/v1/chat/completions", completions.complete, "POST"))
    if endpoints.responses.enabled:
        routes.append(route("/v1/responses", responses.respond, "POST"))
    if endpoints.chat_completions.enabled or endpoints.responses.enabled:
        routes += [route(path, completions.models) for path in ("/v1/models", "/v1/models/{id:path}")]
    webhooks = gateway.settings.config.hooks
    base = webhooks.path.rstrip("/")
    if webhooks.enabled:
        routes += [route(f"{base}/agent", hooks.agent, "POST"), route(f"{base}/wake", hooks.wake, "POST")]
    routes += [
        route(path, bridge.receive, "POST") for path in ("/channels/bridge", "/channels/bridge/{account}")
    ]
    if gateway.settings.config.gateway.control_ui.enabled:
        serve_file = web.web_app()
        routes += [route("/", serve_file), route("/app/{name:path}", serve_file)]
    if webhooks.enabled and (webhooks.mappings or webhooks.presets):  # Last, since it takes any name.
        routes.append(route(f"{base}/{{name:path}}", mapped_hooks.receive, "POST"))
    return Starlette(routes=routes)


def _refused(path: str, refusal: HttpRefusal) -> Response:
    body: dict[str, object] = {"ok": False, "error": str(refusal)}
    if path.startswith("/v1/"):
        body = {
            "error": {
                "message": str(refusal),
                "type": "invalid_request_error" if refusal.status < 500 else "api_error",
                "param": None,
                "code": refusal.code,
            }
        }
    return JSONResponse(body, refusal.status, refusal.headers)


async def _live(gateway: Gateway, request: Request) -> Response:
    return JSONResponse({"ok": True, "status": "started" if request.scope["path"] == "/startupz" else "live"})


async def _ready(gateway: Gateway, request: Request) -> Response:
    """It needs no token, so it names only the kinds of problems and the chat services."""
    report = await own_report(gateway, PROBE_WAITS_S, PROBE_REUSES_S)
    reason, damaged = report.nodes[0].unready, gateway.host.damaged
    degraded = {
        f"channel:{one.subject.partition('/')[0]}" if one.kind == "channel" else one.kind
        for one in report.problems
        if one.kind != "input" and not (one.kind == "agent" and one.subject in damaged)
    }
    more = {"reason": reason, "failing": list(damaged), "degraded": sorted(degraded)}
    body = {"ok": not reason, "ready": not reason} | {name: value for name, value in more.items() if value}
    return JSONResponse(body, 503 if reason else 200)


async def _metrics(gateway: Gateway, request: Request) -> Response:
    log_in(gateway, request, READ)
    gauges = Gauges(await own_report(gateway), gateway.host.agents)
    return Response(
        gateway.metrics.text() + generate_latest(gauges), headers={"content-type": CONTENT_TYPE_LATEST}
    )
