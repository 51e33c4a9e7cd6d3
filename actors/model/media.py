"""What an agent does with files, and the form in which their bytes are committed."""

from collections.abc import Awaitable, Callable, Mapping

from actors.model.attachments import Attachment
from actors.model.value import Value

FOR_CLIENTS = "(clients)"
"""As the `chat` of a `StoredFile`, it keeps the file from every chat that shares the session."""


class MediaPolicy(Value, frozen=True, kw_only=True):
    """How an agent takes the files of a message, and sends its own.

    `max_bytes` lowers a channel's own limit, unless `max_bytes_by_channel` has an entry for the channel's name.
    `transcribe` gives the words of a recording. `download` gets the file at a URL that a reply names, given the most
    bytes that it may have. Each raises a `TrioclawError` whose message may be shown in the chat.
    """

    max_bytes: int | None = None
    max_bytes_by_channel: Mapping[str, int | None] = {}
    image_max_px: int = 1200
    """The longest side of a picture as the model gets it."""
    transcribe: Callable[[Attachment], Awaitable[str]] | None = None
    echo_transcript: str = ""
    """If set, it is sent to the chat, with the recording's words in place of `{transcript}`."""
    download: Callable[[str, int], Awaitable[Attachment]] | None = None
    keep_reply_files: bool = False
    """Whether a reply to a message from no chat stores the files that it names, for `SessionHandle.attachment`."""


class StoredFile(Value, frozen=True):
    """A file that is kept as long as its `owner`, the id of a generation or of an outbox row.

    The `ref` of `file` is the SHA-256 of its `data`. `seq` is the entry that it came with. `chat` and `person` are
    set if it came in a direct chat to a session that others may share, and keep it from those others.
    """

    owner: str
    file: Attachment
    seq: int = 0
    chat: str = ""
    person: str = ""


class Reach(Value, frozen=True):
    """The files that a turn may read: those of the sessions `keys`, except other people's from their direct chats.

    With None for `chat`, it works for the operator, and there is no exception.
    """

    keys: list[str]
    chat: str | None
    person: str
