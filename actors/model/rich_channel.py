"""A channel that carries more than text."""

from abc import abstractmethod
from typing import Literal

from actors.model.addresses import Route
from actors.model.attachments import Attachment
from actors.model.channel import Channel, DeliveryError
from actors.model.text import split
from actors.model.value import Value

ReplyToMode = Literal["off", "first", "all", "batched"]
PreviewMode = Literal["off", "partial", "block", "progress"]


class Button(Value, frozen=True):
    """Pressing it counts as sending `command`, which has at most 64 bytes."""

    label: str
    command: str


class Outgoing(Value, frozen=True, kw_only=True):
    """One message to a chat: text that `RichChannel.split` has cut to size, or one file and no text."""

    route: Route
    key: str
    """The same each time that this message is tried. It has 32 hexadecimal digits."""
    text: str = ""
    verbatim: bool = False
    """Whether `text` is to be shown as it stands. Otherwise it is Markdown."""
    file: Attachment | None = None
    """It has its `data`."""
    reply_to: str = ""
    """The id of the message that it answers. If that is gone, it is sent all the same."""
    buttons: tuple[Button, ...] = ()
    silent: bool = False
    """Whether to ask the service not to notify anyone."""


class RichChannel(Channel):
    """A `Channel` with Markdown, files, replies, buttons and previews. Its methods raise `DeliveryError`."""

    has_buttons: bool = False
    sends_files: bool = True
    """If false, a reply's `MEDIA:` lines stay in its text, as they do for a plain `Channel`."""
    media_max_bytes: int = 20 << 20
    """The largest file, in or out."""
    reply_to_mode: ReplyToMode = "off"
    """Which parts of a reply are sent as replies to the person's message."""
    obeys_reply_tags: bool = True
    """Whether the model may ask for a reply, with `[[reply_to_current]]`, even if `reply_to_mode` is off."""
    preview: PreviewMode = "off"
    """What a message that later becomes the reply shows meanwhile. Any but `off` needs `edit` and `delete`."""
    edit_gap_s: float = 1
    """The least time between two edits in one chat."""
    edits_share_limit: bool = False
    """Whether the service counts the edits of all chats together. Previews then take turns."""

    async def send(self, route: Route, text: str, key: str) -> None:
        await self.post(Outgoing(route=route, key=key, text=text))

    def split(self, text: str, *, verbatim: bool = False) -> tuple[str, ...]:
        """The parts of a text, each of which fits one message. A long text is split in another thread."""
        return split(text, self.max_chars)

    @abstractmethod
    async def post(self, message: Outgoing) -> str:
        """Send a message, and return its id on the service."""

    async def edit(self, message_id: str, message: Outgoing) -> None:
        """Replace the text and buttons of a message that `post` has sent. The same edit twice is no error.

        If the message is gone, the error is `permanent`.
        """
        raise DeliveryError(f"The channel {self.name} cannot edit a message.", "permanent")

    async def delete(self, route: Route, message_id: str) -> None:
        """Remove a message that `post` has sent. One that is gone is no error."""
        raise DeliveryError(f"The channel {self.name} cannot delete a message.", "permanent")

    async def fetch(self, attachment: Attachment) -> bytes:
        """Download a file by its `ref`. A `permanent` error, as for one over `media_max_bytes`, is not tried again."""
        raise DeliveryError(f"The channel {self.name} cannot fetch files.", "permanent")
