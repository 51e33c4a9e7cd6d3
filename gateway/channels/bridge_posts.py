"""What a client of the bridge may post."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

import actors

Whole = Annotated[int, Meta(ge=0, le=1 << 53)]


class File(msgspec.Struct, frozen=True, rename="camel"):
    kind: Literal["image", "voice", "audio", "video", "document"] = "document"
    name: str = ""
    media_type: str = ""
    size: Whole = 0
    ref: str = ""
    data: bytes = b""

    def __post_init__(self) -> None:
        if bool(self.ref) == bool(self.data):
            raise ValueError("A file needs either `data`, in base64, or a `ref` to fetch it by")

    def attachment(self) -> actors.Attachment:
        return actors.Attachment(**msgspec.structs.asdict(self))


class Quote(msgspec.Struct, frozen=True, rename="camel"):
    text: str
    kind: Literal["reply", "forward", "thread_start", "history"] = "reply"
    sender: str | int = ""
    sent_at: Whole = 0
    id: str | int = ""

    def quoted(self) -> actors.Quoted:
        return actors.Quoted(self.kind, self.text, str(self.sender), self.sent_at, str(self.id))


class PostedText(msgspec.Struct, frozen=True, rename="camel"):
    """The fields of the first release, which ignored any other."""

    id: str | int
    chat: str | int
    sender: str | int
    text: str
    kind: Literal["direct", "group"] = "direct"
    sender_name: str = ""
    thread: str | int = ""
    new_thread: str | int = ""
    mentioned: bool = False


class Posted(PostedText, frozen=True, rename="camel"):
    sent_at: Whole = 0
    files: tuple[File, ...] = ()
    quoted: tuple[Quote, ...] = ()
    album: str | int = ""
    edited: bool = False
    from_bot: bool = False
    mentions_others: bool = False
    pressed: bool = False
