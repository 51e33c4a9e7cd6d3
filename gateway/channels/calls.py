"""Requests to a chat service, and their failures as `DeliveryError`. No error names a path, which may hold a token."""

import re
import string
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, Protocol, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import trio

import actors
from gateway.protocol.shapes import Json

CALL_WITHIN_S = 50
UPLOAD_BYTES_PER_S = 100_000
"""The slowest upload that is waited for."""
ANSWER_MAX_BYTES = 64 << 20
"""One answer may hold a hundred of the longest messages."""
ERROR_MAX_BYTES = 16 << 10
DEPTH_MAX = 100
CHECK_TOKEN = " Check its token."

OBJECT = msgspec.json.Decoder(Json, float_hook=float)
"""Without the hook, one number such as 1e999 would make all that surrounds it unreadable."""
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)

T = TypeVar("T")


class Response(Protocol):
    @property
    def status(self) -> int: ...
    @property
    def headers(self) -> dict[bytes, bytes]: ...
    @property
    def body(self) -> bytes: ...
    @property
    def retry_after_s(self) -> float | None: ...


class TooLarge(actors.DeliveryError):
    """The service's answer is over `ANSWER_MAX_BYTES`."""


async def request(
    client: actors.HttpClient,
    method: str,
    path: str,
    body: bytes = b"",
    headers: dict[str, str] | None = None,
) -> Response:
    within_s = CALL_WITHIN_S + len(body) // UPLOAD_BYTES_PER_S
    try:
        with trio.move_on_after(within_s):
            return await client.request(method, path, body, headers=headers, max_bytes=ANSWER_MAX_BYTES)
    except actors.HttpError as error:
        if error.permanent and error.sent:
            raise TooLarge(f"{client.host}: {error}.", "unknown") from None
        kind: Literal["unknown", "not-sent"] = "unknown" if error.sent else "not-sent"
        raise actors.DeliveryError(f"Cannot reach {error}.", kind) from None
    raise actors.DeliveryError(f"{client.host} did not answer in {within_s} s.", "unknown")


async def call_api(
    client: actors.HttpClient,
    method: str,
    path: str,
    body: bytes = b"",
    headers: dict[str, str] | None = None,
) -> tuple[int, Json, float | None]:
    """Return the status, the JSON body and `Retry-After`."""
    response = await request(client, method, path, body, headers)
    answer: Json = {}
    with suppress(msgspec.DecodeError):
        answer = decode(response.body, OBJECT)
    return response.status, answer, response.retry_after_s


async def request_file(
    client: actors.HttpClient,
    path: str,
    max_bytes: int,
    *,
    method: str = "GET",
    body: bytes = b"",
    headers: dict[str, str] | None = None,
) -> Response:
    """Ask for a file of at most `max_bytes`. The turn that needs the file sets the deadline."""
    limit = max(max_bytes, ERROR_MAX_BYTES)  # An error page must not pass for a file that is too large.
    try:
        response = await client.request(method, path, body, headers=headers, max_bytes=limit)
    except actors.HttpError as error:
        if error.permanent and error.sent:
            raise file_too_large(max_bytes) from None
        raise actors.DeliveryError(f"Cannot reach {error}.", "not-sent") from None
    if response.status == 200 and len(response.body) > max_bytes:
        raise file_too_large(max_bytes)
    return response


@asynccontextmanager
async def client_for(
    url: str, headers: dict[str, str] | None = None
) -> AsyncIterator[tuple[actors.HttpClient, str]]:
    """A client for a file's URL, and the path to ask it for. The caller decides whether that host may be asked."""
    try:
        parts = urlsplit(url)
        client = actors.HttpClient(f"{parts.scheme}://{parts.netloc}", headers)
    except ValueError:
        raise actors.DeliveryError("The file's address is malformed.", "permanent") from None
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    try:
        yield client, quote(target, safe=string.punctuation)
    finally:
        with trio.CancelScope(shield=True):
            await client.aclose()


def failure(
    service: str, status: int, detail: object = "", retry_after_s: float | None = None
) -> actors.DeliveryError:
    """The error for a failed API call. A 401 is retried: once the token is fixed, the replies are still wanted."""
    kind: Literal["not-sent", "unknown", "permanent"] = "permanent"
    if status in (401, 408, 429, 503):
        kind = "not-sent"
    elif status >= 500 or status < 300:
        kind = "unknown"
    reason = f": {actors.one_line(actors.without_secrets(str(detail)), 200).rstrip('.')}" if detail else ""
    cure = CHECK_TOKEN if status == 401 else ""
    return actors.DeliveryError(f"{service} answered HTTP {status}{reason}.{cure}", kind, retry_after_s)


def file_too_large(max_bytes: int) -> actors.DeliveryError:
    return actors.DeliveryError(
        f"It is larger than the limit of {max_bytes / (1 << 20):.4g} MB (mediaMaxMb).", "permanent"
    )


def decode(data: str | bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """A sender chooses how deeply their event nests. One that nests too deeply must not hide the rest of its batch."""
    try:
        return actors.decode_json(data, decoder)
    except RecursionError:
        text = data if isinstance(data, str) else data.decode(errors="replace")
        return actors.decode_json(_shallow(text), decoder)


def _shallow(text: str) -> str:
    """The JSON with null for each array or object below `DEPTH_MAX`."""
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == DEPTH_MAX + 1:
                kept += [text[start : token.start()], "null"]
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == DEPTH_MAX + 1:
                start = token.end()
            depth -= 1
    return "".join(kept) + text[start:]
