"""A small HTTP client: one origin, and a stack of idle connections.

The libraries' pools look at every connection at the start and end of every request, which is too slow for thousands
of streams.
"""

import email.utils
import math
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol
from urllib.parse import parse_qsl, urlsplit

import h11
import trio

from actors.backends.connection import FAILURES, Connection
from actors.backends.connector import Connector
from actors.backends.sse import EVENT_MAX_BYTES, TooLarge
from actors.backends.stream import ConnectionStream
from actors.model.errors import TrioclawError
from actors.model.redaction import keep_secret_field
from actors.model.value import Value
from actors.runtime import descriptors
from actors.runtime.guest import on_trio

CONNECT_WITHIN_S = 20
KEEP_IDLE_S = 60
LOOK_AT_IDLE_S = 2
BODY_MAX_BYTES = 16 << 20


class HttpError(TrioclawError):
    """No whole response came. `permanent` is set when trying again cannot help, as with a bad certificate.

    Unless `sent` is false, the server may have acted on the request.
    """

    def __init__(self, message: str, *, permanent: bool = False, sent: bool = True) -> None:
        super().__init__(message)
        self.permanent, self.sent = permanent, sent


class Events(Protocol):
    def feed(self, chunk: bytes, /) -> None: ...


class Response(Value, frozen=True):
    """`body` is empty if it was an event stream."""

    status: int
    headers: dict[bytes, bytes]
    body: bytes

    @property
    def retry_after_s(self) -> float | None:
        with suppress(ValueError):  # OpenAI's own header, which is the more exact.
            if 0 <= (milliseconds := float(self.headers.get(b"retry-after-ms", b""))) < math.inf:
                return milliseconds / 1000
        value = self.headers.get(b"retry-after", b"").decode("latin-1")
        with suppress(ValueError):
            seconds = float(value)
            return max(0.0, seconds) if math.isfinite(seconds) else None
        with suppress(ValueError):
            return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
        return None


class HttpClient:
    """Unless `proxy` is given, follows `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`; loopback is always direct."""

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str] | None = None,
        *,
        proxy: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        parts = urlsplit(base_url.strip())
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or parts.username
            or not base_url.isascii()
        ):
            raise ValueError("The URL must look like https://host[:port]/path, in ASCII and with no password")
        self.host = parts.netloc
        self._connector = Connector(parts, proxy, ssl_context)
        self._path, self._query = parts.path.rstrip("/"), parts.query
        all_headers = {"host": parts.netloc, "user-agent": "trioclaw"} | {
            name.lower(): value for name, value in (headers or {}).items()
        }
        if not all(text.isascii() and text.isprintable() for pair in all_headers.items() for text in pair):
            raise ValueError("The key and the headers must be plain ASCII on one line")
        self._headers = [(name.encode(), value.strip().encode()) for name, value in all_headers.items()]
        for name, value in (*all_headers.items(), *parse_qsl(parts.query)):
            keep_secret_field(name, value)
        self._idle: deque[Connection] = deque()
        self._in_use = 0
        self._expiring: trio.CancelScope | None = None

    @on_trio
    async def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        events: Events | None = None,
        is_flowing: Callable[[], bool] = lambda: False,
        max_bytes: int = BODY_MAX_BYTES,
    ) -> Response:
        """`body` is JSON, unless `headers` has a `content-type`. The caller sets the deadline.

        A response over `max_bytes` is a `permanent` error. With `events`, an event stream is fed to it as it arrives.
        Once `is_flowing` is true, the events may come up to 50 ms late, which makes many streams much cheaper.
        """
        target = self._path + path
        if self._query:
            separator = "&" if "?" in path else "?"
            target += separator + self._query
        fields = [*self._headers, (b"content-length", b"%d" % len(body))]
        if not (headers and "content-type" in map(str.lower, headers)):
            fields.append((b"content-type", b"application/json"))
        fields += [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        connection = None
        self._in_use += 1
        try:
            request = self._connector.request(method, target or "/", fields)
            connection = self._take_idle() or await self._connect()
            return await _exchange(connection, request, body, events, is_flowing, max_bytes)
        except TooLarge:
            raise HttpError(f"An event is larger than {EVENT_MAX_BYTES >> 20} MiB", permanent=True) from None
        except FAILURES as error:
            why = _reason(error)
            raise HttpError(
                f"{self.host}: {why}",
                permanent="CERTIFICATE_VERIFY_FAILED" in why,
                sent=connection is not None,
            ) from None
        finally:
            self._in_use -= 1
            if connection is not None:
                self._put_back(connection)

    async def open_stream(self) -> trio.abc.Stream:
        """A connection to the origin for another protocol, such as WebSocket. The caller closes it. For Trio only."""
        try:
            return ConnectionStream(await self._connect(tunnel=True))
        except FAILURES as error:
            raise HttpError(f"{self.host}: {_reason(error)}", sent=False) from None

    @on_trio
    async def aclose(self) -> None:
        if self._expiring is not None:
            self._expiring.cancel()
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not (_has_expired(connection) or connection.is_stale):
                return connection
            connection.close()
        return None

    async def _connect(self, *, tunnel: bool = False) -> Connection:
        with trio.move_on_after(CONNECT_WITHIN_S):
            return await self._connector.connect(can_wait=lambda: self._in_use > 1, tunnel=tunnel)
        raise TimeoutError(f"no connection in {CONNECT_WITHIN_S} s")

    def _put_back(self, connection: Connection) -> None:
        if not connection.reusable:
            connection.close()
            return
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        if self._expiring is None:
            self._expiring = trio.CancelScope()
            # A client is made outside any nursery. The task ends with the last idle connection.
            trio.lowlevel.spawn_system_task(self._expire_idle, self._expiring)

    async def _expire_idle(self, scope: trio.CancelScope) -> None:
        """Close idle connections in the background, or they could hold the descriptors that the next request needs."""
        try:
            with scope:
                while self._idle:
                    await trio.sleep(LOOK_AT_IDLE_S)
                    scarce = descriptors.only_reserved_left()
                    while self._idle and (scarce or _has_expired(self._idle[0])):
                        self._idle.popleft().close()
        finally:
            self._expiring = None


async def _exchange(
    connection: Connection,
    request: h11.Request,
    body: bytes,
    events: Events | None,
    is_flowing: Callable[[], bool],
    max_bytes: int,
) -> Response:
    """Always read to the end of the body, since stopping at a stream's last event would cost the connection."""
    head = await connection.send(request, body)
    headers = dict(head.headers)
    is_json = headers.get(b"content-type", b"").startswith(b"application/json")
    if events is not None and head.status_code == 200 and not is_json:
        await connection.read_body(request.method, head, events.feed, is_flowing)
        events.feed(b"\n\n")
        return Response(head.status_code, headers, b"")
    received = bytearray()

    def keep(data: bytes) -> None:
        received.extend(data)
        if len(received) > max_bytes:
            raise HttpError(f"The response is larger than {max_bytes / (1 << 20):.4g} MiB", permanent=True)

    await connection.read_body(request.method, head, keep, lambda: False)
    return Response(head.status_code, headers, bytes(received))


def _has_expired(connection: Connection) -> bool:
    return time.monotonic() - connection.idle_since > KEEP_IDLE_S


def _reason(error: BaseException) -> str:
    """Trio wraps a TLS or socket error in one of its own, which says nothing."""
    cause = error.__cause__ or error.__context__
    return str(error) or (_reason(cause) if cause else type(error).__name__)
