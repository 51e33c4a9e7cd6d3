"""The homeserver's client API and its store of files."""

import re
from urllib.parse import quote, urlencode, urljoin, urlsplit

import msgspec

import actors
from gateway import download
from gateway.channels.calls import call_api, failure, file_too_large, request_file
from gateway.protocol.shapes import Json

DOWNLOAD_WITHIN_S = 120

_MEDIA_ROOTS = ("/_matrix/client/v1/media", "/_matrix/media/v3")
"""A server older than Matrix 1.11 has only the second."""
_MXC = re.compile(r"mxc://([\w\[][\w.:\[\]-]{0,254})/([\w-]{1,255})", re.ASCII)


class Refusal(actors.DeliveryError):
    """The homeserver answered, with an error."""

    def __init__(self, status: int, answer: Json, wait_s: float | None) -> None:
        wait_ms = answer.get("retry_after_ms")
        if not wait_s and isinstance(wait_ms, int | float):
            wait_s = wait_ms / 1000
        error = failure("Matrix", status, answer.get("errcode"), wait_s)
        super().__init__(str(error), error.kind, error.retry_after_s)
        self.status = status


class Api:
    def __init__(self, client: actors.HttpClient, homeserver: str) -> None:
        self._client, self._homeserver = client, homeserver.strip()
        self._me = ""

    async def me(self) -> str:
        """The bot's user id."""
        self._me = self._me or (await self.call("GET", ["account", "whoami"]))["user_id"]
        return self._me

    async def call(
        self,
        method: str,
        path: list[str],
        body: Json | None = None,
        query: Json | None = None,
        version: str = "v3",
    ) -> Json:
        target = f"/_matrix/client/{version}/" + "/".join(quote(part, safe="") for part in path)
        target += f"?{urlencode(query)}" if query else ""
        return await self._call(method, target, b"" if body is None else msgspec.json.encode(body))

    async def look_up(self, path: list[str], query: Json | None = None, version: str = "v3") -> Json:
        """Get something that may be gone, or hidden from the bot. Then the answer is empty."""
        try:
            return await self.call("GET", path, query=query, version=version)
        except Refusal as refusal:
            if refusal.kind != "permanent":
                raise
            return {}

    async def upload(self, name: str, media_type: str, data: bytes) -> str:
        """Store a file, and return its `mxc://` address."""
        target = f"/_matrix/media/v3/upload?{urlencode({'filename': name})}"
        return str((await self._call("POST", target, data, {"content-type": media_type}))["content_uri"])

    async def download(self, address: str, max_bytes: int) -> bytes:
        """Only the homeserver is asked, whichever server the address names."""
        if not (found := _MXC.fullmatch(address)):
            raise actors.DeliveryError("The file has no valid Matrix address.", "permanent")
        where = f"download/{quote(found[1], safe=':')}/{found[2]}"
        for root in _MEDIA_ROOTS:
            response = await request_file(self._client, f"{root}/{where}", max_bytes)
            if response.status not in (400, 404, 405):
                break
        if 300 <= response.status < 400 and (location := response.headers.get(b"location")):
            return await self._follow(location.decode("latin-1"), max_bytes)
        if response.status != 200:
            raise failure("Matrix", response.status, retry_after_s=response.retry_after_s)
        return response.body

    async def _call(
        self, method: str, target: str, body: bytes, headers: dict[str, str] | None = None
    ) -> Json:
        status, answer, wait_s = await call_api(self._client, method, target, body, headers)
        if status != 200:
            raise Refusal(status, answer, wait_s)
        return answer

    async def _follow(self, location: str, max_bytes: int) -> bytes:
        """Large servers redirect to a CDN. It gets no token, and must be public or on the homeserver's host."""
        own_host = urlsplit(self._homeserver).hostname or ""
        rules = download.Rules(
            max_bytes=max_bytes,
            timeout_s=DOWNLOAD_WITHIN_S,
            guard=download.Guard(allowed_hosts=frozenset([own_host])),
            trusts_proxy=True,
        )
        try:
            file = await download.download(urljoin(self._homeserver, location), rules)
        except (download.DownloadError, ValueError):
            why = "The homeserver redirects to an address that is private or cannot be reached."
            raise actors.DeliveryError(why, "not-sent") from None
        if file.status != 200:
            raise failure("The homeserver's store of files", file.status)
        if file.is_cut:
            raise file_too_large(max_bytes)
        return file.body
