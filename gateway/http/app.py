"""The HTTP routes."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gateway.state import Gateway


def make_app(gateway: Gateway) -> Starlette:
    async def live(request: Request) -> Response:
        return JSONResponse({"ok": True, "status": "live"})

    async def ready(request: Request) -> Response:
        is_ready = gateway.host.ready
        return JSONResponse({"ok": is_ready, "ready": is_ready}, 200 if is_ready else 503)

    async def started(request: Request) -> Response:
        return JSONResponse({"ok": True, "status": "started"})

    return Starlette(routes=[Route("/healthz", live), Route("/readyz", ready), Route("/startupz", started)])
