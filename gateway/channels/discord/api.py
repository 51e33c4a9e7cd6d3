"""Calls of Discord's HTTP API, within the rate limits that its answers announce."""

import re
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
import trio

import actors
from gateway.channels import multipart
from gateway.channels.calls import failure, request
from gateway.channels.discord.payloads import parsed

WAIT_MAX_S = 5
"""A longer wait for a rate limit is left to the caller."""
UNKNOWN_CHANNEL, UNKNOWN_MESSAGE = 10003, 10008

_EVERY_ROUTE = ""
_CURES = {
    UNKNOWN_CHANNEL: "Check the channel's id. A person is user:<id>",
    40005: "Discord takes 10 MiB, or more in a boosted guild",
    50001: "Invite the bot to the guild, and let it view the channel",
    50007: "They must share a guild with the bot, and allow its direct messages",
    50008: "In a forum, name one of its posts",
    50013: "Give the bot's role the permissions that docs/discord.md lists",
}

T = TypeVar("T")


class Refusal(actors.DeliveryError):
    """Discord has answered with an error. `code` is its own number for it."""

    def __init__(self, error: actors.DeliveryError, status: int, code: int) -> None:
        super().__init__(str(error), error.kind, error.retry_after_s)
        self.status, self.code = status, code


class _Error(msgspec.Struct):
    message: str = ""
    code: int = 0
    retry_after: float | None = None
    is_global: bool = msgspec.field(default=False, name="global")


class Api:
    def __init__(self, client: actors.HttpClient) -> None:
        self._client = client
        self._closed_until: dict[str, float] = {}

    async def get(self, path: str, kind: type[T]) -> T:
        """JSON of another shape is a permanent error, since it would be the same each time."""
        return decoded(await self.call("GET", path), kind, misfit="permanent")

    async def call(
        self, method: str, path: str, body: Any = None, file: actors.Attachment | None = None
    ) -> bytes:
        """Return the answer's body. No error names the path, which may hold an interaction's token."""
        # Discord counts for each method and channel, whichever message is meant.
        route = f"{method} {re.sub(r'(?<=/messages/)[0-9]+|[?].*', '', path)}"
        await self._wait_for(route)
        data, headers = b"" if body is None else msgspec.json.encode(body), None
        if file is not None:
            data, headers = multipart.form(
                {"payload_json": body | {"attachments": [{"id": 0}]}, "files[0]": file}
            )
        response = await request(self._client, method, path, data, headers)
        if response.headers.get(b"x-ratelimit-remaining") == b"0":
            with suppress(ValueError):
                self._close(route, float(response.headers.get(b"x-ratelimit-reset-after", b"")))
        if response.status < 300:
            return response.body
        raise self._refusal(route, response.status, response.body, response.retry_after_s)

    def _refusal(self, route: str, status: int, body: bytes, retry_after_s: float | None) -> Refusal:
        error = _Error()
        with suppress(actors.DeliveryError):
            error = decoded(body, _Error)
        wait_s = retry_after_s if error.retry_after is None else error.retry_after
        if status == 429 and wait_s:
            self._close(_EVERY_ROUTE if error.is_global else route, wait_s)
        detail = ". ".join(filter(None, [error.message.rstrip("."), _CURES.get(error.code)]))
        return Refusal(failure("Discord", status, detail, wait_s), status, error.code)

    def _close(self, route: str, seconds: float) -> None:
        now = trio.current_time()
        self._closed_until = {other: until for other, until in self._closed_until.items() if until > now}
        if seconds > 0:
            self._closed_until[route] = now + min(seconds, 86_400)

    async def _wait_for(self, route: str) -> None:
        """Discord bans an address that earns too many 429s, so a request that would get one is not made."""
        until = max(self._closed_until.get(one, 0.0) for one in (route, _EVERY_ROUTE))
        wait_s = until - trio.current_time() if until else 0
        if wait_s > WAIT_MAX_S:
            raise actors.DeliveryError("Discord's rate limit is used up.", "not-sent", wait_s)
        if wait_s > 0:
            await trio.sleep(wait_s)


def decoded(body: bytes, kind: type[T], misfit: Literal["unknown", "permanent"] = "unknown") -> T:
    try:
        return parsed(body, kind)
    except msgspec.DecodeError as error:
        how = misfit if isinstance(error, msgspec.ValidationError) else "unknown"
        raise actors.DeliveryError("Discord's answer cannot be read. Check apiRoot.", how) from None
