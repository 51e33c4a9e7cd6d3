"""Opening connections to one origin: directly, or through an HTTP or SOCKS5 proxy."""

import base64
import errno
import functools
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from actors.backends.connection import Connection
from actors.backends.framing import PeerError
from actors.model.redaction import keep_secret
from actors.runtime import descriptors

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Connector:
    """With no `proxy`, it follows the environment. With no `context`, it trusts the system's certificates."""

    def __init__(self, origin: SplitResult, proxy: str | None, context: ssl.SSLContext | None) -> None:
        self._origin, self._context = origin, context
        self._hostname, self._port = _address(origin)
        proxy = proxy or _proxy_from_environment(origin.scheme, self._hostname)
        self._proxy = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        self._proxy_headers: list[tuple[bytes, bytes]] = []
        if self._proxy is not None and self._proxy.username:
            keep_secret(self._proxy.password)
            basic = base64.b64encode(b":".join(_credentials(self._proxy)))
            self._proxy_headers.append((b"proxy-authorization", b"Basic " + basic))

    def request(self, method: str, target: str, headers: list[tuple[bytes, bytes]]) -> h11.Request:
        """An HTTP proxy forwards a plain request itself, so it needs the whole URL and its own headers."""
        if (
            self._proxy is not None
            and self._proxy.scheme.startswith("http")
            and self._origin.scheme == "http"
        ):
            target, headers = f"http://{self._origin.netloc}{target}", headers + self._proxy_headers
        return h11.Request(method=method, target=target, headers=headers)

    async def connect(self, can_wait: Callable[[], bool], *, tunnel: bool = False) -> Connection:
        """`can_wait` says that another connection is in use, so this one need not take a reserved descriptor.

        With `tunnel`, even a plain connection reaches the origin itself, and not a proxy that forwards requests.
        """
        proxy, is_tls = self._proxy, self._origin.scheme == "https"
        if proxy is not None and proxy.scheme not in _PORTS:
            raise PeerError(f"the proxy's scheme must be one of {', '.join(_PORTS)}")
        host, port = _address(proxy or self._origin)
        connection = Connection(await _open_tcp(host, port, can_wait))
        try:
            if proxy is not None and proxy.scheme == "https":
                await connection.start_tls(_system_context(), host)
            if proxy is not None and proxy.scheme.startswith("socks"):
                await self._tunnel_by_socks(connection, proxy)
            elif proxy is not None and (is_tls or tunnel):
                await self._tunnel_by_connect(connection)
            if is_tls:
                await connection.start_tls(self._tls_context, self._hostname)
        except BaseException:
            connection.close()
            raise
        return connection

    @functools.cached_property
    def _tls_context(self) -> ssl.SSLContext:
        """One for all connections, since building one reads every trusted certificate."""
        context = self._context or _system_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    async def _tunnel_by_connect(self, connection: Connection) -> None:
        host = f"[{self._hostname}]" if ":" in self._hostname else self._hostname
        target = f"{host}:{self._port}".encode()
        request = h11.Request(
            method="CONNECT", target=target, headers=[(b"host", target), *self._proxy_headers]
        )
        response = await connection.send(request)
        if not 200 <= response.status_code < 300:
            raise PeerError(f"the proxy answered HTTP {response.status_code}")

    async def _tunnel_by_socks(self, connection: Connection, proxy: SplitResult) -> None:
        """RFC 1928, with the password of RFC 1929. The proxy resolves the name."""

        async def exchange(message: bytes, reply_bytes: int) -> bytes:
            await connection.send_all(message)
            return await connection.receive_exactly(reply_bytes)

        method = b"\x02" if proxy.username else b"\x00"
        accepted = await exchange(b"\x05\x01" + method, 2) == b"\x05" + method
        if accepted and proxy.username:
            accepted = (await exchange(b"\x01" + b"".join(map(_with_length, _credentials(proxy))), 2))[1] == 0
        if not accepted:
            raise PeerError("the SOCKS proxy refused the login")
        target = b"\x03" + _with_length(self._hostname.encode()) + self._port.to_bytes(2)
        _, status, _, kind, first = await exchange(b"\x05\x01\x00" + target, 5)
        if status:
            raise PeerError(f"the SOCKS proxy could not connect (code {status})")
        # The rest of the reply is the proxy's own address and port: IPv4, IPv6, or a name after its length.
        await connection.receive_exactly({1: 3, 4: 15}.get(kind, first) + 2)


async def _open_tcp(host: str, port: int, can_wait: Callable[[], bool]) -> trio.SocketStream:
    if not (can_wait() and descriptors.only_reserved_left()):
        tcp = await trio.open_tcp_stream(host, port)
        # It is checked again, because many that connect at once all pass the first check.
        if not (can_wait() and descriptors.is_reserved(tcp.socket.fileno())):
            return tcp
        tcp.socket.close()
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or _PORTS[url.scheme]


def _credentials(url: SplitResult) -> tuple[bytes, bytes]:
    return unquote(url.username or "").encode(), unquote(url.password or "").encode()


def _with_length(field: bytes) -> bytes:
    return bytes([len(field[:255])]) + field[:255]


def _system_context() -> ssl.SSLContext:
    import httpcore2  # It knows where each system keeps its certificates.

    return httpcore2.default_ssl_context()


def _proxy_from_environment(scheme: str, hostname: str) -> str | None:
    with suppress(ValueError):
        if hostname == "localhost" or ipaddress.ip_address(hostname).is_loopback:
            return None
    proxies = urllib.request.getproxies_environment()
    return None if urllib.request.proxy_bypass(hostname) else proxies.get(scheme) or proxies.get("all")
