"""What a service's adapter is: a `Channel` that also listens."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, Self, TypeVar

import msgspec
import trio

import actors
from gateway.channels import markup
from gateway.config import targets
from gateway.config.channels import Account
from gateway.config.section import Secret
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.protocol.shapes import Json

CALL_WITHIN_S = 50
_Sent = TypeVar("_Sent")


class Heard(msgspec.Struct, frozen=True, kw_only=True):
    """A message from a chat service, whether or not it is for the bot. An adapter leaves out only the bot's own."""

    id: str
    """Unique in its chat, and the same if the service sends it again. An edit has the id of the message."""
    text: str
    origin: actors.Origin
    route: actors.Route
    sender: str
    sender_name: str = ""
    mentioned: bool = False
    """Whether it names the bot, answers it, or is a press of its button or a command from its menu."""
    new_thread: str = ""
    message_id: str = ""
    """What a reply to it refers to. Empty if it cannot be replied to, as a button's press cannot."""
    sent_at: int = 0
    """The service's date for it, or for its edit, in Unix milliseconds."""
    attachments: tuple[actors.Attachment, ...] = ()
    quoted: tuple[actors.Quoted, ...] = ()
    """What it answers or forwards. A forward's own `text` is only the sender's comment, which may be empty."""
    album: str = ""
    """The same for messages that the service has made of one, such as the pictures of an album."""
    edited: bool = False
    from_bot: bool = False
    mentions_others: bool = False


Take = Callable[[Heard], Awaitable[None]]
"""Returns once the message is committed or refused. Only then may an adapter acknowledge it to the service."""


class Unconfigured(Exception):
    """An account cannot be used. The arguments are the config key that is missing or wrong, and how to fix it."""


class FormattingRefused(actors.DeliveryError):
    """The service has refused a message for its markup, and has not shown it."""

    def __init__(self, message: str = "The service refused the message's formatting.") -> None:
        super().__init__(message, "permanent")


async def with_plain_fallback(
    message: actors.Outgoing, send: Callable[[actors.Outgoing], Awaitable[_Sent]]
) -> _Sent:
    """Send a message, and once more as plain text if `send` raises `FormattingRefused`."""
    try:
        return await send(message)
    except FormattingRefused:
        if message.verbatim:
            raise
    return await send(msgspec.structs.replace(message, text=markup.plain(message.text), verbatim=True))


class Adapter(actors.RichChannel):
    """A subclass gives its service's defaults as class attributes, and the account's keys override them."""

    listed_groups_admit_members = True
    typing_every_s = 4.0
    has_token = True
    check_token_every_s: float | None = None
    """For a service whose connection may stay open after its token is revoked. Its errors have an HTTP `status`."""
    history_limit = 50
    debounce_ms = 0
    cuts_text_at: int | None = None
    """A text this long may be only the first part of what the person pasted."""

    def __init__(self, account: Account, settings: Settings) -> None:
        self.config, self.settings = account, settings
        self.name, self.account = account.channel_and_account
        self.max_chars = min(self.max_chars, max(2, account.keys.text_chunk_limit or self.max_chars))
        self._override_defaults(account)
        self._state_file = f"channels/{account.service}-{account.id.encode().hex()}.json"
        self.files = StateFiles(settings.state_dir)
        self._clients: list[actors.HttpClient] = []
        self.made_of: list[object] = [account, settings.config.commands.native]
        """All that its connection depends on, secrets included. A reload replaces it only if this has changed."""

    def follow(self, fresh: Self) -> None:
        """Take from `fresh`, which was made of a newer config, whatever needs no new connection."""
        self.settings = fresh.settings

    def _override_defaults(self, account: Account) -> None:
        keys = account.keys
        if keys.media_max_mb is not None:
            self.media_max_bytes = round(keys.media_max_mb * (1 << 20))
        self.reply_to_mode = keys.reply_to_mode or self.reply_to_mode
        self.preview = account.preview or self.preview

    def split(self, text: str, *, verbatim: bool = False) -> tuple[str, ...]:
        return markup.split(text, self.fits_verbatim if verbatim else self.fits, verbatim=verbatim)

    def fits(self, part: str) -> bool:
        """Whether this Markdown makes one message, also if it has to be sent as plain text."""
        return markup.length(part) <= self.max_chars and self.fits_verbatim(markup.plain(part))

    def fits_verbatim(self, part: str) -> bool:
        return markup.length(part) <= self.max_chars

    @abstractmethod
    async def listen(self, take: Take, connected: Callable[[], None]) -> None:
        """Hear messages until the connection ends, and raise `DeliveryError` if it fails."""

    @abstractmethod
    async def typing(self, route: actors.Route, on: bool) -> None:
        """Show that a reply is on its way, for at least `typing_every_s`."""

    async def check_token(self) -> None:
        """Make one call that changes nothing. Raises `DeliveryError` if it fails."""

    async def earlier(self, heard: Heard, limit: int) -> tuple[actors.Quoted, ...]:
        """The start of the message's thread and up to `limit` of the messages before it there, the oldest first.

        It is asked when a thread's session is new. A service that cannot tell returns nothing.
        """
        return ()

    def normalised(self, route: actors.Route) -> actors.Route:
        """The route with its target read as `targets.parse` does, since a stored job may hold it as it was typed."""
        try:
            target = targets.parse(self.name, route.to, route.thread)
        except actors.Refused as error:
            raise actors.DeliveryError(str(error), "permanent") from None
        return msgspec.structs.replace(route, to=target.to, thread=target.thread)

    async def aclose(self) -> None:
        for client in self._clients:
            await client.aclose()

    def secret(self, key: str, written: Secret | None, variable: str) -> str:
        from_environment = self.settings.environ.get(variable) if self.config.id == "default" else None
        secret = self.settings.secret(written) if written else from_environment
        if not secret or not secret.isascii() or not secret.isprintable() or " " in secret:
            raise Unconfigured(key, f"It is missing or malformed. Set it here, or as {variable}.")
        actors.keep_secret(secret)
        self.made_of.append(secret)
        return secret

    def client(
        self, key: str, url: str | None, token: str | None = None, *, headers: dict[str, str] | None = None
    ) -> actors.HttpClient:
        self.made_of.append((url, token, headers))
        try:
            self._clients.append(
                actors.HttpClient(url or "", {"authorization": f"Bearer {token}"} if token else headers)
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
