"""Downloads from a URL that a model or a stranger chose, and that must not reach this machine or its network."""

from collections.abc import Awaitable, Callable

import trio

from gateway.download.guard import Guard
from gateway.download.values import Download, DownloadError, Rules

__all__ = ["Download", "DownloadError", "Guard", "Rules", "download"]


async def download(url: str, rules: Rules) -> Download:
    """GET `url` and follow its redirects. An answer of any status is returned. Raises `DownloadError`."""
    get = await trio.to_thread.run_sync(_load)
    return await get(url, rules)


def _load() -> Callable[[str, Rules], Awaitable[Download]]:
    """The first time, importing the client and reading the certificates would hold the loop for a fifth of a second."""
    from gateway.download import client

    client.tls_context()
    return client.get
