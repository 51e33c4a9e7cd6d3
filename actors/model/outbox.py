"""Effects that are committed first and carried out afterwards."""

from actors.model.addresses import Address, Route
from actors.model.attachments import Attachment
from actors.model.inputs import Inbound
from actors.model.rich_channel import Button
from actors.model.session import Child
from actors.model.value import Value


class Send(Value, frozen=True, tag="send"):
    """An outbox row: admit this message. Its id makes a repeat harmless."""

    inbound: Inbound


class Cancel(Value, frozen=True, tag="cancel"):
    """An outbox row: stop a delegated run."""

    child: Child


class Deliver(Value, frozen=True, tag="deliver"):
    """An outbox row: the reply of the session `key`, of whose messages the first `sent` have arrived.

    `doubts` counts the sends of the next one whose outcome is unknown, and `error` says what last went wrong.
    """

    route: Route
    parts: tuple[str, ...]
    key: str
    since: int
    sent: int = 0
    doubts: int = 0
    error: str = ""
    uncut: bool = False
    """The one part is the whole text, which a `RichChannel` has yet to split."""
    verbatim: bool = True
    """Otherwise the text is Markdown. Rows of format 1 were cut as plain text, and so go out as that."""
    files: tuple[Attachment, ...] = ()
    """Each is a message of its own, after the text."""
    reply_to: str = ""
    all_reply: bool = False
    """Whether each message is a reply to `reply_to`, and not only the first."""
    buttons: tuple[Button, ...] = ()
    """They go under the last part."""
    silent: bool = False
    preview: str = ""
    """The id of the `Preview` row that this ends. With no messages of its own, it only deletes that one."""

    @property
    def messages(self) -> int:
        return len(self.parts) + len(self.files)


class Preview(Value, frozen=True, tag="preview"):
    """An outbox row: a message that shows a turn of the session `key` at work. `agent/previews.py` has its states."""

    route: Route
    text: str
    key: str
    since: int
    verbatim: bool = False
    reply_to: str = ""
    in_doubt: bool = False
    message_id: str = ""
    outdated: bool = False


class Decide(Value, frozen=True, tag="decide"):
    """An outbox row: approve or deny a call of another session."""

    address: Address
    run_id: str
    wait_id: str
    approved: bool
    always: bool = False


Effect = Send | Cancel | Deliver | Preview | Decide


class OutboxRow(Value, frozen=True):
    id: str
    lane: str
    """Rows of one lane are carried out in order."""
    effect: Effect
    dead: bool = False
    """It has left its lane and is kept: a dead letter, or a preview that is shown."""


class Delivery(Value, frozen=True):
    """A reply of the session `key` that has not wholly arrived. A `dead` one is no longer tried."""

    id: str
    key: str
    route: Route
    since: int
    sent: int
    parts: int
    error: str
    dead: bool
