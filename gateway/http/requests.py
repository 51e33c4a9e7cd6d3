"""What the routes share: logging in, and reading a body within limits."""

import math
from collections.abc import Callable
from typing import TypeVar

import msgspec
import trio
from starlette.requests import Request

import actors
from gateway.access.guard import LockedOut
from gateway.access.scopes import Caller
from gateway.protocol.frames import check_nesting
from gateway.state import Gateway

T = TypeVar("T")

BODY_WITHIN_S = 60


class HttpRefusal(actors.TrioclawError):
    def __init__(
        self, status: int, message: str, headers: dict[str, str] | None = None, *, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.headers, self.code = status, headers or {}, code


def as_refusal(error: actors.TrioclawError) -> HttpRefusal:
    if isinstance(error, HttpRefusal):
        return error
    if isinstance(error, actors.Unavailable):
        return HttpRefusal(503, str(error), {"retry-after": "1"})
    if isinstance(error, actors.Conflict):  # OpenAI's clients would take a 409 for a lock, and try again.
        return HttpRefusal(409, str(error), {"x-should-retry": "false"})
    if isinstance(error, actors.NotFound):
        return HttpRefusal(404, str(error))
    return HttpRefusal(400 if isinstance(error, actors.Refused) else 500, str(error))


def bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def admit(gateway: Gateway, request: Request, check: Callable[[str], T | None]) -> T:
    """Authenticate a request, and lift its connection's login deadline.

    `check` gets the client's address. It returns None to refuse the request, and may raise `LockedOut`.
    """
    if not gateway.guard.allows_origin(request.headers):
        raise HttpRefusal(403, "This origin is not allowed. Add it to gateway.controlUi.allowedOrigins.")
    assert request.client is not None
    try:
        found = check(gateway.guard.client_address(request.client.host, request.headers))
    except LockedOut as error:
        raise HttpRefusal(429, str(error), {"retry-after": str(math.ceil(error.wait_s))}) from None
    if found is None:
        raise HttpRefusal(
            401,
            "Unauthorized. Send the token as: Authorization: Bearer <token>",
            {"www-authenticate": "Bearer"},
        )
    request.scope["state"]["logged_in"]()
    return found


def log_in(gateway: Gateway, request: Request, scope: str) -> Caller:
    caller = admit(gateway, request, lambda address: gateway.log_in(bearer(request), address, quietly=True))
    if not caller.may(scope):
        raise HttpRefusal(403, f"missing scope: {scope}")
    return caller


async def read_body(request: Request, max_bytes: int) -> bytes:
    too_large = HttpRefusal(413, f"A body may have {max_bytes} bytes. Send less at once.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    with trio.move_on_after(BODY_WITHIN_S):
        async for data in request.stream():
            body += data
            if len(body) > max_bytes:
                raise too_large
        return bytes(body)
    raise HttpRefusal(408, f"The body did not arrive within {BODY_WITHIN_S} s.")


def decoded(body: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        check_nesting(body)
        return actors.decode_json(body.removeprefix(b"\xef\xbb\xbf"), decoder)
    except (msgspec.DecodeError, actors.TrioclawError) as error:
        raise HttpRefusal(
            400, f"The body is not the JSON that is expected: {actors.one_line(str(error), 300)}"
        ) from None
