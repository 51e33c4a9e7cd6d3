"""What a service's adapter is: a `Channel` that also listens."""

import traceback
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, Self, TypeVar

import msgspec

import actors
from gateway.channels import markup
from gateway.config import targets
from gateway.config.channels import Account
from gateway.config.section import Secret
from gateway.config.settings import Settings
from gateway.files import StateFiles
from gateway.logs import log
from gateway.protocol.shapes import Json

_KINDS: dict[str, Literal["image", "audio", "video"]] = {"image": "image", "audio": "audio", "video": "video"}
_UNKNOWN_SHAPE = (
    msgspec.DecodeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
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
    default_chars: int | None = None
    """The length of a part without `textChunkLimit`, where that is less than `max_chars`."""
    cuts_text_at: int | None = None
    """A text this long may be only the first part of what the person pasted."""

    def __init__(self, account: Account, settings: Settings) -> None:
        self.config, self.settings = account, settings
        self.name, self.account = account.channel_and_account
        wanted_chars = account.keys.text_chunk_limit or self.default_chars or self.max_chars
        self.max_chars = min(self.max_chars, max(2, wanted_chars))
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


@contextmanager
def one_event(account: Account) -> Iterator[None]:
    """Pass over an event whose shape makes the block fail.

    The service would send it again at each new connection, and so keep every later message from us.
    """
    try:
        yield
    except _UNKNOWN_SHAPE as error:
        # The error's text may quote the message.
        place = traceback.extract_tb(error.__traceback__)[-1]
        why = f"{type(error).__name__} in {place.name}, line {place.lineno}"
        log.warning("Skipped an event of %s that cannot be read (%s).", account.path, why)


def kind_of_file(media_type: str) -> Literal["image", "audio", "video", "document"]:
    return _KINDS.get(media_type.partition("/")[0]) or "document"


def files_of_answered(
    account: Account, files: Iterable[actors.Attachment], *, is_own: bool
) -> tuple[actors.Attachment, ...]:
    """The files that a reply brings along: "What is this?" under a picture needs the picture.

    `is_own` is for a person's reply to their own message, or one in their direct chat. A recording is left out, since
    its transcript would pass for the words of whoever replies.
    """
    if not is_own and account.keys.context_visibility not in (None, "all", "allowlist_quote"):
        return ()
    return tuple(file for file in files if file.kind in ("image", "document"))
