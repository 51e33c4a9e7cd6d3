"""What a conversation is made of."""

from typing import Any, Literal

from actors.model.attachments import Attachment, Quoted
from actors.model.spending import COST_DIGITS
from actors.model.value import Value

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Image(Value, frozen=True):
    """A picture: its media type, such as `image/png`, and its bytes."""

    media_type: str
    data: bytes


class Usage(Value, frozen=True):
    """Tokens of one model call.

    `input` counts those that were read from the provider's cache, `cached`, and those written to it, `cache_written`.
    `output` counts the `reasoning` too. `cost` is in US dollars, and None if it is not known.

    Two are equal if their `input`, `output` and `cached` are, so that a comparison need not name the other fields.
    """

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0
    cost: float | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Usage) and self._counts == other._counts

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._counts)

    @property
    def _counts(self) -> tuple[int, int, int]:
        return self.input, self.output, self.cached

    def __add__(self, other: "Usage") -> "Usage":
        """The sum's cost is unknown if either's is."""
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_written + other.cache_written,
            self.reasoning + other.reasoning,
            None if self.cost is None or other.cost is None else round(self.cost + other.cost, COST_DIGITS),
        )


class ToolCall(Value, frozen=True):
    """A model's request to run a tool. `arguments` is JSON text, as the model wrote it."""

    id: str
    name: str
    arguments: str = "{}"


class ToolResult(Value, frozen=True):
    """What a tool returns in place of text, to show the model pictures too."""

    text: str = ""
    images: tuple[Image, ...] = ()


class Quote(Value, frozen=True, array_like=True, omit_defaults=False):
    """Where an excerpt is: an entry of a generation, and the first character of it."""

    session_id: str
    seq: int
    start: int


class Aside(Value, frozen=True):
    """A message that only the model is sent, ahead of the entry whose seq is `before`. It has text or quotes."""

    before: int
    role: Literal["system", "assistant"] = "system"
    text: str = ""
    quotes: tuple[Quote, ...] = ()


class Entry(Value, frozen=True):
    """One line of a transcript.

    A `system` entry is an event that the model is told of. A `notice` is shown to people only. A `summary`
    stands in for everything before the session's compaction boundary.
    """

    role: Literal["user", "assistant", "tool", "system", "notice", "summary"]
    text: str = ""
    seq: int = 0
    at: int = 0
    run_id: str = ""
    sender: str = ""
    images: tuple[Image, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    tool: str = ""
    parent_call: str = ""
    """Set on nested activity: calls made by a tool or inside a CLI backend, and their results."""
    error: bool = False
    model: str = ""
    usage: Usage | None = None
    stop: str = ""
    """How the entry arose. `silent` is a reply in which the model chose to say nothing, and `heard` marks the system
    events that waited for a turn, which are no message of that turn's."""
    signed: tuple[dict[str, Any], ...] = ()
    """Blocks that only `model` can read and wants back unchanged, such as signed thinking."""
    withdraws: tuple[str, ...] = ()
    """Runs whose messages the model rejected. Later requests leave those out."""
    leaves_out: tuple[int, ...] = ()
    """The entries, by seq, that `model` refused to be sent. Later requests to it leave them out."""
    first_kept: int = 0
    """For a summary: the compaction boundary that came with it."""
    hands_to: str = ""
    """The agent that has the conversation after this entry, if a handoff took effect here."""
    client_calls: tuple[str, ...] = ()
    """The ids of those `calls` that were given to the sender to run."""
    asides: tuple[Aside, ...] = ()
    """For a reply: what its request was the first to hold besides the transcript. Later requests repeat that.
    For a message that calls a skill: the skill's instructions."""
    source: str = ""
    """For a message from a chat, to an agent with a `PromptPolicy`: who sent it and where, as the model is told."""
    attachments: tuple[Attachment, ...] = ()
    """The files of a message or a reply, without their data. Of a message's, each gets a notice later."""
    quoted: tuple[Quoted, ...] = ()
    """For a message: others' words that came with it."""

    @property
    def files(self) -> tuple[Attachment, ...]:
        """What `SessionHandle.attachment` counts: the `attachments`, or the `images` of a tool's result."""
        if self.role != "tool":
            return self.attachments
        return tuple(
            Attachment(
                kind="image",
                name=f"picture-{number}.{image.media_type.partition('/')[2]}",
                media_type=image.media_type,
                size=len(image.data),
                data=image.data,
            )
            for number, image in enumerate(self.images, 1)
        )

    reply_to: str = ""
    """The chat message that the model asked this to be a reply to: its id, or `current`."""


class Generation(Value, frozen=True):
    """One session id under a key. The fields after `ended_at` are what `/resume` needs to return to it."""

    session_id: str
    key: str
    started_at: int
    ended_at: int | None = None
    last_seq: int = 0
    context_from: int = 0
    title: str = ""
    context_tokens: int = 0
