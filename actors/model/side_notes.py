"""What happened in a conversation besides its transcript."""

from typing import Literal

from actors.model.attachments import Attachment
from actors.model.inputs import RunStatus
from actors.model.transcript import Image
from actors.model.value import Value


class SideNote(Value, frozen=True):
    """The end of a run that the transcript does not show. It is for people, and no model or search sees it.

    A `message` was cancelled or dropped before its turn. A `command` is a chat command. A `stop` marks a turn that was
    stopped with no reply under way.
    """

    kind: Literal["message", "command", "stop"]
    session_id: str
    after: int
    """The seq of the entry that it follows, which may be a reply that is still streaming. 0 is before the first."""
    run_id: str
    at: int
    status: RunStatus
    result: str = ""
    """A command's reply, or why the run has none."""
    text: str = ""
    sender: str = ""
    source: str = ""
    """For a message from a chat: who sent it and where, as in `Entry.source`."""
    images: tuple[Image, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    """The message's files, without their data."""
    abridged: bool = False
    """Whether pictures or the end of a text are left out, for their size."""
