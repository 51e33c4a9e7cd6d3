"""The one protocol that every model is behind."""

from abc import ABC, abstractmethod
from typing import Any, Literal, Protocol

from actors.errors import TrioclawError
from actors.messages import Entry, ToolCall, Usage, Value


class ToolSchema(Value, frozen=True):
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Request(Value, frozen=True):
    """One model call. `messages` holds only user, assistant and tool entries, with every call answered."""

    system: str
    messages: list[Entry]
    tools: tuple[ToolSchema, ...] = ()
    max_tokens: int | None = None
    resume: str | None = None
    """The id that this backend last gave to `Stream.resumable` in this conversation."""
    ephemeral: bool = False
    """The backend must keep no trace of this call."""


class Completion(Value, frozen=True):
    """A model's whole answer. `stop` is `stop`, or `length` if it was cut short."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    stop: str = "stop"
    signed: tuple[dict[str, Any], ...] = ()


class Stream(Protocol):
    """What a backend reports while it works. Each call also holds off the deadline for silence."""

    def alive(self) -> None:
        """The connection works, but the model has not necessarily begun."""

    def started(self) -> None:
        """The model has really begun. This refreshes the turn's recovery budget."""

    def text(self, added: str) -> None:
        """More of the reply. Implies `started`."""

    async def resumable(self, session: str) -> None:
        """Commit the backend's own id for this conversation."""

    async def activity(self, entry: Entry) -> None:
        """Commit a tool call or result that happened inside the backend. Implies `started`."""


class ModelError(TrioclawError):
    """A model call failed. The message is shown to the sender and never logged, as it may quote them.

    A `transient` failure is retried, after `retry_after_s` if that is set. An `overflow` compacts the
    history, to fit `window` tokens if that is set. The others go straight to the fallback models.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "overflow", "rejected", "failed"] = "failed",
        *,
        retry_after_s: float | None = None,
        window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after_s, self.window = kind, retry_after_s, window


class Backend(ABC):
    """A model. Subclass it, implement `complete`, and set the attributes that differ."""

    name: str = "custom/model"
    context_window: int = 128_000
    takes_images: bool = False
    silence_s: float = 300
    """A call that reports nothing for this long is given up."""
    self_contained: bool = False
    """It keeps its own history and runs its own tools, so ours are neither compacted nor offered."""

    @abstractmethod
    async def complete(self, request: Request, stream: Stream) -> Completion:
        """Answer `request`, or raise `ModelError`. May be cancelled at any time."""

    async def aclose(self) -> None:  # noqa: B027 - most backends hold nothing
        """Let go of idle connections. The host calls it as it closes; the backend stays usable."""
