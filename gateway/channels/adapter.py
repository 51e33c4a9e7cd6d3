"""What a service's adapter is: a `Channel` that also listens."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec
import trio

import actors
from gateway.config.channels import Account
from gateway.config.section import Secret
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.protocol.shapes import Json

CALL_WITHIN_S = 50


class Heard(msgspec.Struct, frozen=True, kw_only=True):
    """An incoming message from a chat service. `mentioned` is true if it names the bot or replies to the bot."""

    id: str
    text: str
    origin: actors.Origin
    route: actors.Route
    sender: str
    sender_name: str = ""
    mentioned: bool = False
    new_thread: str = ""


Take = Callable[[Heard], Awaitable[None]]
"""Returns once the message is committed or refused. Only then may an adapter acknowledge it to the service."""


class Unconfigured(Exception):
    """An account cannot be used. The arguments are the config key that is missing or wrong, and how to fix it."""


class Adapter(actors.Channel):
    listed_groups_admit_members = True
    typing_every_s = 4.0

    def __init__(self, account: Account, settings: Settings) -> None:
        self.config, self.settings = account, settings
        self.name, self.account = account.channel_and_account
        self.max_chars = min(self.max_chars, max(2, account.keys.text_chunk_limit or self.max_chars))
        self._state_file = f"channels/{account.service}-{account.id.encode().hex()}.json"
        self.files = StateFiles(settings.state_dir)
        self._clients: list[actors.HttpClient] = []

    @abstractmethod
    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        """Hear messages until the connection ends, and raise `DeliveryError` if it fails."""

    @abstractmethod
    async def typing(self, route: actors.Route, on: bool) -> None:
        """Show that a reply is on its way, for at least `typing_every_s`."""

    async def aclose(self) -> None:
        for client in self._clients:
            await client.aclose()

    def secret(self, key: str, written: Secret | None, variable: str) -> str:
        from_environment = self.settings.environ.get(variable) if self.config.id == "default" else None
        secret = self.settings.secret(written) if written else from_environment
        if not secret or not secret.isascii() or not secret.isprintable() or " " in secret:
            raise Unconfigured(key, f"It is missing or malformed. Set it here, or as {variable}.")
        actors.keep_secret(secret)
        return secret

    def client(self, key: str, url: str | None, token: str | None = None) -> actors.HttpClient:
        try:
            self._clients.append(
                actors.HttpClient(url or "", {"authorization": f"Bearer {token}"} if token else {})
            )
        except ValueError as error:
            raise Unconfigured(key, f"{error}.") from None
        return self._clients[-1]

    async def recall(self) -> Json:
        """What `remember` last stored."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(await self.files.read(self._state_file), type=Json)
        return {}

    async def remember(self, facts: Json) -> None:
        await self.files.change(self._state_file, lambda _: msgspec.json.encode(facts))


async def call_api(
    client: actors.HttpClient,
    method: str,
    path: str,
    body: bytes = b"",
    headers: dict[str, str] | None = None,
) -> tuple[int, Json, float | None]:
    """Return the status, the JSON body and `Retry-After`. An error never names the path, which may hold a token."""
    try:
        with trio.fail_after(CALL_WITHIN_S):
            response = await client.request(method, path, body, headers=headers)
    except trio.TooSlowError:
        raise actors.DeliveryError(f"{client.host} did not answer in {CALL_WITHIN_S} s.", "unknown") from None
    except actors.HttpError as error:
        raise actors.DeliveryError(
            f"Cannot reach {error}.", "unknown" if error.sent else "not-sent"
        ) from None
    answer: Any = {}
    with suppress(msgspec.DecodeError, RecursionError):
        answer = actors.decode_json(response.body, _OBJECT)
    return response.status, answer, response.retry_after_s


_OBJECT = msgspec.json.Decoder(Json)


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
    cure = " Check its token." if status == 401 else ""
    return actors.DeliveryError(f"{service} answered HTTP {status}{reason}.{cure}", kind, retry_after_s)


def not_passed_on(kind: str, caption: str = "") -> str:
    return f"{caption}\n[The sender attached a {kind}, which is not passed on]".strip()
