"""The download of a file that a reply names by its URL."""

from urllib.parse import unquote, urlsplit

import actors
from gateway.download import download
from gateway.download.guard import Guard, plain_host
from gateway.download.values import DownloadError, Rules

WITHIN_S = 120


async def download_file(url: str, max_bytes: int, *, guard: Guard, trusts_proxy: bool) -> actors.Attachment:
    """Raises `DownloadError`."""
    _require_https(url, guard)
    rules = Rules(max_bytes=max_bytes, timeout_s=WITHIN_S, guard=guard, trusts_proxy=trusts_proxy)
    got = await download(url, rules)
    _require_https(got.url, guard)
    if got.status != 200:
        raise DownloadError(f"Its server answered HTTP {got.status}.")
    if got.is_cut:
        raise DownloadError(f"It is over the limit of {max_bytes:,} bytes.")
    name = unquote(urlsplit(url).path.rpartition("/")[2])
    return actors.Attachment(name=name if "." in name else "", media_type=got.media_type, data=got.body)


def _require_https(url: str, guard: Guard) -> None:
    """An operator who has opened the private network to downloads has servers there that speak only HTTP."""
    try:
        parts = urlsplit(url)
        is_trusted = guard.allows_private or plain_host(parts.hostname or "") in guard.allowed_hosts
    except ValueError:
        raise DownloadError("Its URL is not valid.") from None
    if parts.scheme != "https" and not is_trusted:
        raise DownloadError("Only a public https URL is downloaded.")
