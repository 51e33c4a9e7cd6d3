"""The one protocol that every model is behind."""

import re
from abc import ABC, abstractmethod
from typing import Any, Literal, Protocol

from actors.model.errors import TrioclawError
from actors.model.redaction import error_text, without_secrets
from actors.model.transcript import Entry, ToolCall, Usage
from actors.model.validation import seconds_or_none
from actors.model.value import Value

_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive"]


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
    output: dict[str, Any] | None = None
    """A JSON Schema that the final answer must fit. One of `messages` says so too, and the host checks the answer."""
    thinking: Thinking | None = None
    """How much the model should reason. A backend takes its nearest level. None leaves it to the provider."""


class Completion(Value, frozen=True):
    """A model's whole answer. `stop` is `stop`, or what cut it short: `length` or `content_filter`."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    stop: str = "stop"
    signed: tuple[dict[str, Any], ...] = ()
    declined: bool = False
    """The provider marks `text` as a refusal. A person is shown it, but it is never taken for a summary."""


class Stream(Protocol):
    """What a backend reports while it works. Each call resets the silence deadline, unless its text is blank."""

    def alive(self) -> None:
        """Work is being done that gives no text, such as reasoning. A connection's keep-alive is not work."""

    def started(self) -> None:
        """The model has really begun. This refreshes the turn's recovery budget."""

    def text(self, added: str) -> None:
        """More of the reply. Implies `started`."""

    def reasoning(self, added: str) -> None:
        """More of the model's reasoning, where that can be read. Implies `alive`."""

    async def resumable(self, session: str) -> None:
        """Commit the backend's own id for this conversation."""

    async def activity(self, entry: Entry) -> None:
        """Commit a tool call or result that happened inside the backend. Implies `started`."""


def report_reasoning(stream: Stream, added: str) -> None:
    """A host's own `Stream` may have no `reasoning`, which is newer than the other methods."""
    if hasattr(stream, "reasoning"):
        stream.reasoning(added)
    elif added.strip():
        stream.alive()


class ModelError(TrioclawError):
    """A model call failed. The sender gets `reason`, which is the message unless it is given.

    Neither is logged, as they may quote a conversation. The operator gets the HTTP `status` and the provider's `code`.

    A `transient` failure is retried, after `retry_after_s` if that is set, and then waited out. An `overflow`
    compacts the history, to fit `window` tokens if that is set. `rejected` says that something in the request was
    refused, and later requests leave that out. `failed` goes straight to the fallback models.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "overflow", "rejected", "failed"] = "failed",
        *,
        retry_after_s: float | None = None,
        window: int | None = None,
        reason: str | None = None,
        status: int | None = None,
        code: str = "",
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after_s = kind, seconds_or_none(retry_after_s)
        self.window = window if isinstance(window, int) and window > 0 else None
        self.reason = error_text(reason or message) or "The model failed, and gave no reason."
        self.status = int(status) if isinstance(status, int) and 100 <= status < 600 else None
        self.code = code if isinstance(code, str) and _CODE.fullmatch(without_secrets(code)) else ""


class Backend(ABC):
    """A model. Subclass it, implement `complete`, and set the attributes that differ."""

    name: str = "custom/model"
    context_window: int = 128_000
    takes_images: bool = False
    silence_s: float = 300
    """A call that reports nothing for this long is given up."""
    self_contained: bool = False
    """The backend keeps its own history and runs its own tools, so ours are neither compacted nor offered."""
    metered: bool = True
    """False if it calls no model itself. Its calls are then neither counted nor stopped by a daily limit."""

    @abstractmethod
    async def complete(self, request: Request, stream: Stream) -> Completion:
        """Answer `request`, or raise `ModelError`. May be cancelled at any time."""

    async def aclose(self) -> None:  # noqa: B027 - most backends hold nothing
        """Let go of idle connections. The host calls it as it closes; the backend stays usable."""
