"""What a chat message may carry besides its sender's words: files, and the words of others."""

from typing import Literal

from actors.model.value import Value


class Attachment(Value, frozen=True, kw_only=True):
    """A file of a message. It has its `data`, or a `ref` by which its channel can fetch it, also after a restart.

    `name`, `media_type` and `size` are what the sender claims, and may be empty or wrong. A `paste` is a long text
    that the service has made a file of. The model is shown it as part of the message.
    """

    kind: Literal["image", "voice", "audio", "video", "document", "paste"] = "document"
    name: str = ""
    media_type: str = ""
    size: int = 0
    ref: str = ""
    data: bytes = b""


class Quoted(Value, frozen=True):
    """Words that come with a message and are not its sender's request. The model is shown them as such.

    A `reply` is the message that this one answers, a `forward` one that it passes on, a `thread_start` the first of its
    thread, `history` what the group said before it, and an `edit` the new text of an earlier message.
    """

    kind: Literal["reply", "forward", "thread_start", "history", "edit"]
    text: str
    sender: str = ""
    at: int = 0
    id: str = ""
    """The quoted message's id on its channel."""
