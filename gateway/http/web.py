"""The web app's files. They are read once, and served only by name, so no request ever becomes a path."""

import re
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from gateway.http.requests import HttpRefusal
from gateway.state import Gateway

FOLDER = Path(__file__).parents[1] / "web"
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; connect-src 'self'"
)


def web_app() -> Callable[[Gateway, Request], Awaitable[Response]]:
    files = {
        path.relative_to(FOLDER).as_posix(): path.read_bytes()
        for path in FOLDER.rglob("*")
        if path.suffix in TYPES
    }

    async def serve(gateway: Gateway, request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in files:
            raise HttpRefusal(404, "There is no such file.")
        policy, host = POLICY, request.headers.get("host", "")
        # In older Safari, 'self' does not cover the page's own WebSocket, so the host is named as well.
        if re.fullmatch(r"[\w.:-]+", host, re.ASCII):
            policy += f" ws://{host} wss://{host}"
        headers = {
            "content-security-policy": policy,
            "x-content-type-options": "nosniff",
            "referrer-policy": "no-referrer",
            "cache-control": "no-cache",
            "etag": f'"{len(files[name]):x}-{zlib.crc32(files[name]):x}"',
        }
        # The app is many small modules. A browser asks about each at every load, and need not fetch it again.
        if headers["etag"] in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(files[name], headers=headers, media_type=TYPES[Path(name).suffix])

    return serve
