"""What a download is given, and what comes of it."""

from collections.abc import Mapping

import msgspec

import actors
from gateway.download.guard import Guard


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    max_bytes: int
    """Of the body, both as it is sent and once it is unpacked."""
    timeout_s: float = 30
    """For everything: lookups, redirects and the body."""
    max_redirects: int = 3
    guard: Guard = Guard()
    headers: Mapping[str, str] = {}
    secret_headers: Mapping[str, str] = {}
    """Sent only until a redirect leaves the first origin."""
    trusts_proxy: bool = False
    """Use the environment's proxy. That looks names up itself, so the guard can judge only the URL."""


class Download(msgspec.Struct, frozen=True):
    """All of it is the server's word."""

    url: str
    """After the redirects."""
    status: int
    media_type: str
    """In lower case and without parameters. It may be empty."""
    charset: str | None
    body: bytes
    is_cut: bool
    """The body was longer than `max_bytes`, and this is its start."""


class DownloadError(actors.ToolError):
    """Its message holds nothing that a server chose. `detail` may."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail
