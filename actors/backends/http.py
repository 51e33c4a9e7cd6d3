"""A small HTTP client: one origin, and a stack of idle connections.

httpcore's own pool looks at every connection at the start and end of every request, which is too slow for
thousands of streams. It is used here only to make connections, since it knows about proxies.
"""

import email.utils
import functools
import ipaddress
import math
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import Mapping
from contextlib import aclosing, suppress
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote, urlsplit

import httpcore2
import trio

from actors.backends.network import Network
from actors.backends.sse import EVENT_MAX_BYTES, TooLarge
from actors.model.errors import TrioclawError
from actors.model.redaction import keep_secret, keep_secret_field
from actors.model.value import Value
from actors.runtime import descriptors

CONNECT_WITHIN_S = 20
KEEP_IDLE_S = 60
LOOK_AT_IDLE_S = 2
BODY_MAX_BYTES = 16 << 20

_TRANSPORT_ERRORS = (
    httpcore2.NetworkError,
    httpcore2.TimeoutException,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    OSError,
)

_BEFORE_SENDING = (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError)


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
        value = self.headers.get(b"retry-after", b"").decode("latin-1")
        with suppress(ValueError):
            return max(0.0, seconds) if math.isfinite(seconds := float(value)) else None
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
        self._scheme, self._hostname, self._port = parts.scheme, parts.hostname, parts.port
        self._path, self._query = parts.path.rstrip("/"), parts.query
        all_headers = {"host": parts.netloc, "user-agent": "trioclaw"} | {
            k.lower(): v for k, v in (headers or {}).items()
        }
        if not all(text.isascii() and text.isprintable() for pair in all_headers.items() for text in pair):
            raise ValueError("The key and the headers must be plain ASCII on one line")
        self._headers = [(name.encode(), value.strip().encode()) for name, value in all_headers.items()]
        self._proxy, self._ssl_context = (
            proxy or _proxy_from_environment(parts.scheme, parts.hostname),
            ssl_context,
        )
        for name, value in (*all_headers.items(), *parse_qsl(parts.query)):
            keep_secret_field(name, value)
        keep_secret(urlsplit(self._proxy).password if self._proxy else None)
        self._idle: deque[httpcore2.AsyncConnectionInterface] = deque()
        self._in_use = 0
        self._expiring: trio.CancelScope | None = None

    async def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        events: Events | None = None,
    ) -> Response:
        """`body` is JSON. With `events`, an event stream is fed to it as it arrives. The caller sets the deadline."""
        target = self._path + path + (("&" if "?" in path else "?") + self._query if self._query else "")
        url = httpcore2.URL(scheme=self._scheme, host=self._hostname, port=self._port, target=target or "/")
        fields = [
            *self._headers,
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
        ]
        fields += [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        extensions = {"timeout": {"connect": CONNECT_WITHIN_S}}
        request = httpcore2.Request(method, url, headers=fields, content=body, extensions=extensions)
        while True:
            connection, reusable = await self._take(url.origin), False
            self._in_use += 1
            try:
                response = await _read(await connection.handle_async_request(request), events)
                reusable = connection.is_idle()
                return response
            except httpcore2.ConnectionNotAvailable:
                pass  # The server closed it while it was idle. Nothing was sent.
            except TooLarge:
                raise HttpError(
                    f"An event is larger than {EVENT_MAX_BYTES >> 20} MiB", permanent=True
                ) from None
            except _TRANSPORT_ERRORS as error:
                why, sent = _reason(error), not isinstance(error, _BEFORE_SENDING)
                raise HttpError(
                    f"{self.host}: {why}", permanent="CERTIFICATE_VERIFY_FAILED" in why, sent=sent
                ) from None
            finally:
                self._in_use -= 1
                if reusable:
                    self._keep(connection)
                else:
                    await _close(connection)

    async def aclose(self) -> None:
        if self._expiring is not None:
            self._expiring.cancel()
        while self._idle:
            await _close(self._idle.pop())

    def _keep(self, connection: httpcore2.AsyncConnectionInterface) -> None:
        self._idle.append(connection)
        if self._expiring is None:
            self._expiring = trio.CancelScope()
            # A client is made outside any nursery. The task ends with the last idle connection.
            trio.lowlevel.spawn_system_task(self._expire_idle, self._expiring)

    async def _expire_idle(self, scope: trio.CancelScope) -> None:
        """Left to the next request, idle connections could hold the descriptors that it needs to arrive."""
        try:
            with scope:
                while self._idle:
                    await trio.sleep(LOOK_AT_IDLE_S)
                    scarce = descriptors.only_reserved_left()
                    while self._idle and (scarce or self._idle[0].has_expired()):
                        await _close(self._idle.popleft())
        finally:
            self._expiring = None

    async def _take(self, origin: httpcore2.Origin) -> httpcore2.AsyncConnectionInterface:
        while self._idle:
            if not (connection := self._idle.pop()).has_expired():
                return connection
            await _close(connection)
        return self._factory.create_connection(origin)

    @functools.cached_property
    def _factory(self) -> httpcore2.AsyncConnectionPool:
        proxy = None
        if self._proxy:
            parts = urlsplit(self._proxy if "://" in self._proxy else f"http://{self._proxy}")
            auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
            proxy = httpcore2.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=auth)
        # One context for all connections: building one reads every trusted certificate.
        context = (self._ssl_context or httpcore2.default_ssl_context()) if self._scheme == "https" else None
        return httpcore2.AsyncConnectionPool(
            ssl_context=context,
            proxy=proxy,
            keepalive_expiry=KEEP_IDLE_S,
            network_backend=Network(lambda: self._in_use > 1),
        )


async def _read(response: httpcore2.Response, events: Events | None) -> Response:
    """Always to the end of the body: stopping at a stream's last event would cost the connection."""
    headers = {name.lower(): value for name, value in response.headers}
    if response.status != 200 or headers.get(b"content-type", b"").startswith(b"application/json"):
        events = None
    body = bytearray()
    stream: Any = response.stream
    async with aclosing(aiter(stream)) as chunks:
        async for data in chunks:
            if events is not None:
                events.feed(data)
                continue
            body += data
            if len(body) > BODY_MAX_BYTES:
                raise HttpError(f"The response is larger than {BODY_MAX_BYTES >> 20} MiB", permanent=True)
    await response.aclose()
    if events is not None:
        events.feed(b"\n\n")
    return Response(response.status, headers, bytes(body))


def _reason(error: BaseException) -> str:
    """httpcore and Trio each wrap a TLS error in one of their own, which says nothing."""
    cause = error.__cause__ or error.__context__
    return str(error) or (_reason(cause) if cause else type(error).__name__)


async def _close(connection: httpcore2.AsyncConnectionInterface) -> None:
    with trio.move_on_after(1, shield=True), suppress(*_TRANSPORT_ERRORS):
        await connection.aclose()


def _proxy_from_environment(scheme: str, hostname: str) -> str | None:
    with suppress(ValueError):
        if hostname == "localhost" or ipaddress.ip_address(hostname).is_loopback:
            return None
    proxies = urllib.request.getproxies_environment()
    return None if urllib.request.proxy_bypass(hostname) else proxies.get(scheme) or proxies.get("all")
