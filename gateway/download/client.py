"""The requests of one download.

Each looks its host up once, has the guard judge every address, and connects to one of those by number, so that a name
cannot change its answer in between. It uses httpx2's bare transport, which knows no cookies, `.netrc` or redirects.
`actors.HttpClient` would not do: it looks names up itself, and cannot stop in the middle of a body.
"""

import functools
import re
import socket
import ssl
import urllib.request
import zlib
from collections.abc import Mapping
from contextlib import aclosing
from ipaddress import ip_address

import httpx2
import trio

from gateway.download.guard import Address, numeric_address, plain_host
from gateway.download.values import Download, DownloadError, Rules

CONNECT_WITHIN_S = 8
"""For an address that has another after it."""
URL_MAX_CHARS = 8192

_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+", re.IGNORECASE)
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.ASCII)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BAD_URL = "The URL is not valid. It must look like https://example.com/page."
_PRIVATE = (
    "Refused: the host is a private or local address, or its name leads to one. "
    "The owner can allow it in tools.web.fetch.ssrfPolicy.allowedHostnames."
)


@functools.cache
def tls_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def get(url: str, rules: Rules) -> Download:
    with trio.move_on_after(rules.timeout_s):
        return await _follow(_checked_url(url.strip()), rules)
    raise DownloadError(
        f"Timed out: the whole answer did not come in {rules.timeout_s:g} s. Try again later."
    )


async def _follow(url: httpx2.URL, rules: Rules) -> Download:
    origin, headers = (url.scheme, url.netloc), {**rules.headers, **rules.secret_headers}
    answer = await _request(url, headers, rules)
    for _ in range(rules.max_redirects):
        if isinstance(answer, Download):
            break
        location = answer
        try:
            url = _checked_url(location, url)
            if (url.scheme, url.netloc) != origin:
                headers = dict(rules.headers)
            answer = await _request(url, headers, rules)
        except DownloadError as error:
            detail = f"Redirect to: {location[:500]}\n{error.detail}"
            raise DownloadError(f"The URL redirects to another, which failed. {error}", detail) from error
    if isinstance(answer, Download):
        return answer
    raise DownloadError(
        f"Too many redirects: the limit is {rules.max_redirects}.", f"Next redirect to: {answer[:500]}"
    )


def _checked_url(written: str, base: httpx2.URL | None = None) -> httpx2.URL:
    try:
        url = httpx2.URL(written) if base is None else base.join(written)
    except (httpx2.InvalidURL, ValueError):
        raise DownloadError(_BAD_URL) from None
    if url.scheme not in ("http", "https"):
        raise DownloadError("Refused: the URL must start with http:// or https://.")
    if url.userinfo:
        raise DownloadError("Refused: the URL holds a user name or password. Leave them out.")
    if len(str(url)) > URL_MAX_CHARS:
        raise DownloadError(f"The URL is longer than {URL_MAX_CHARS} characters.")
    if not _HOST.fullmatch(url.raw_host.decode()) or not (url.port is None or 0 < url.port < 65536):
        raise DownloadError(_BAD_URL)
    return url


async def _request(url: httpx2.URL, headers: Mapping[str, str], rules: Rules) -> Download | str:
    """The answer, or where it redirects to."""
    host = plain_host(url.raw_host.decode())
    if rules.guard.blocks(host):
        raise DownloadError("Refused: the host is blocked by tools.web.fetch.ssrfPolicy.blockedHostnames.")
    if not rules.guard.admits(host):
        raise DownloadError(_PRIVATE)
    fields = {"host": url.netloc.decode(), "accept": "*/*", "user-agent": "trioclaw", **headers}
    fields |= {"accept-encoding": "gzip", "connection": "close"}
    proxy = _proxy_for(url.scheme, host)
    try:
        if proxy and rules.trusts_proxy:
            request = httpx2.Request("GET", url, headers=fields)
            return await _exchange(_through(proxy), request, url, rules.max_bytes)
        addresses = await _look_up(url.raw_host.decode())
        if not rules.guard.admits(host, addresses):
            raise DownloadError(_PRIVATE)
        return await _ask_in_turn(addresses, url, fields, rules.max_bytes)
    except (httpx2.TransportError, OSError) as error:
        message = _failure(error)
        if proxy and not rules.trusts_proxy:
            message += " The environment's proxy is used only if tools.web.fetch.useTrustedEnvProxy is set."
        raise DownloadError(message, _reason(error)[:500]) from error


async def _look_up(host: str) -> list[Address]:
    """IPv4 comes first, because where IPv6 is broken, a connection hangs."""
    if (numeric := numeric_address(plain_host(host))) is not None:
        return [numeric]
    found = await trio.socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    if not found:
        raise socket.gaierror(socket.EAI_NONAME, "It has no address")
    addresses = dict.fromkeys(ip_address(entry[4][0]) for entry in found)
    return sorted(addresses, key=lambda address: address.version)


async def _ask_in_turn(
    addresses: list[Address], url: httpx2.URL, headers: Mapping[str, str], max_bytes: int
) -> Download | str:
    failures = []
    for address in addresses:
        extensions = {
            "sni_hostname": url.raw_host.decode(),
            "timeout": {"connect": None if address is addresses[-1] else CONNECT_WITHIN_S},
        }
        pinned = url.copy_with(host=str(address))
        request = httpx2.Request("GET", pinned, headers=headers, extensions=extensions)
        try:
            return await _exchange(httpx2.AsyncHTTPTransport(tls_context()), request, url, max_bytes)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            failures.append(error)
    raise failures[0]


async def _exchange(
    transport: httpx2.AsyncHTTPTransport, request: httpx2.Request, url: httpx2.URL, max_bytes: int
) -> Download | str:
    async with transport, aclosing(await transport.handle_async_request(request)) as response:
        if response.has_redirect_location:
            return response.headers.get_list("location")[0]
        body, is_cut = await _read(response, max_bytes)
    content_type = response.headers.get("content-type", "")[:500].lower()
    media_type, charset = re.split("[;,]", content_type)[0].strip(), _CHARSET.search(content_type)
    return Download(str(url), response.status_code, media_type, charset[1] if charset else None, body, is_cut)


async def _read(response: httpx2.Response, max_bytes: int) -> tuple[bytes, bool]:
    """httpx2 could unpack it, but would read for ever from a stream that unpacks to nothing."""
    codings = response.headers.get("content-encoding", "").lower()
    if "," in codings or codings in ("br", "zstd", "compress"):
        raise DownloadError("The server packed its answer in a way that was not asked for.", codings[:100])
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB) if codings in ("gzip", "x-gzip", "deflate") else None
    damaged = DownloadError("The server's compressed answer is damaged.")
    body, received = bytearray(), 0
    async with aclosing(response.aiter_raw()) as chunks:
        async for chunk in chunks:
            received += len(chunk)
            try:
                body += unpacker.decompress(chunk, max_bytes + 1 - len(body)) if unpacker else chunk
            except zlib.error:
                raise damaged from None
            if unpacker and unpacker.eof and len(body) <= max_bytes:
                return bytes(body), False
            if max(received, len(body)) > max_bytes:
                return bytes(body[:max_bytes]), True
            await trio.lowlevel.checkpoint()  # One read may hold ten thousand chunks.
    if unpacker and received:
        raise damaged
    return bytes(body), False


def _proxy_for(scheme: str, host: str) -> str | None:
    numeric = numeric_address(host)
    if host == "localhost" or (numeric is not None and numeric.is_loopback):
        return None
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(scheme) or proxies.get("all")
    return None if not proxy or urllib.request.proxy_bypass(host) else proxy


def _through(proxy: str) -> httpx2.AsyncHTTPTransport:
    try:
        return httpx2.AsyncHTTPTransport(tls_context(), proxy=proxy if "://" in proxy else f"http://{proxy}")
    except (httpx2.InvalidURL, ValueError):
        raise DownloadError("The environment's proxy must look like http://host:port. Correct it.") from None
    except ImportError:
        raise DownloadError("A SOCKS proxy needs one more package. Run: pip install socksio") from None


def _failure(error: Exception) -> str:
    if isinstance(error, socket.gaierror):
        return "The host's name was not found. Check its spelling."
    if "CERTIFICATE_VERIFY_FAILED" in _reason(error):
        return "The server's certificate is not valid for its name, or is not trusted here."
    if isinstance(error, httpx2.ProxyError):
        return "The proxy refused the request."
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return "No connection could be made to the server. Check the URL, or try again later."
    return "The server hung up early, or did not speak HTTP. Try again later."


def _reason(error: BaseException) -> str:
    """Each library wraps the error below it in one of its own, which often says nothing."""
    cause = error.__cause__ or error.__context__
    return str(error) or (_reason(cause) if cause else type(error).__name__)
