"""What a store holds that is unfinished, or needs a person's attention."""

from actors.model.value import Value


class StuckReplies(Value, frozen=True):
    """`count` replies on one account whose last send failed. `since` and `error` are those of the oldest."""

    channel: str
    account: str
    count: int
    since: int
    error: str


class Backlog(Value, frozen=True):
    """An agent's unfinished work, without its incognito sessions. Dates are Unix milliseconds, or None.

    `open_inputs` are acknowledged and have not ended. A parked session waits on purpose, and is left out.
    `pending_replies` are still being tried, and `stuck` says which of them have met an error.
    """

    open_inputs: int = 0
    oldest_input_at: int | None = None
    pending_replies: int = 0
    oldest_reply_at: int | None = None
    dead_letters: int = 0
    set_aside_rows: int = 0
    stuck: tuple[StuckReplies, ...] = ()
