"""What a chat says about a message besides its content: that it is a piece of a larger one, or wants no answer."""

from actors.model.value import Value

PIECES_MAX = 40
HISTORY_MAX = 500


class Piece(Value, frozen=True, kw_only=True):
    """Marks a message that may be only part of what its sender means. Its pieces share one turn, in any queue mode.

    Its turn waits `wait_ms` for the sender's next piece. Pieces with the same `album` belong together however late they
    come. `cut` says that the service has cut the text here, so that the next piece is its rest.
    """

    wait_ms: int = 0
    album: str = ""
    cut: bool = False


class Overheard(Value, frozen=True, kw_only=True):
    """Marks a message that gets no turn. The model is shown it as a quotation with the chat's next message that does.

    The chat's newest `keep` are kept. An `edit` is the new text of the message with the same `message_id`, and needs an
    `id` of its own. A `reason` is sent to the chat, to say why there is no answer.
    """

    keep: int = 50
    edit: bool = False
    reason: str = ""
