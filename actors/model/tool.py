"""What a tool is, and what it is given to work with."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar, overload

from actors.model.addresses import Address, Route
from actors.model.attachments import Attachment
from actors.model.backend import ToolSchema
from actors.model.errors import TrioclawError
from actors.model.inputs import Authority, Outcome
from actors.model.outbox import Delivery
from actors.model.transcript import Usage
from actors.model.value import Value
from actors.model.waits import Approval

T = TypeVar("T")


class ToolError(TrioclawError):
    """Raise it from a tool to give the model this message as the call's failure."""


class WaitTimedOut(ToolError, TimeoutError):
    """Nobody resolved a wait before its deadline."""


class StateOwner(Protocol):
    @property
    def state_dir(self) -> Path: ...


class CallContext(Protocol):
    """What a tool's call is given. The public `ToolContext` is the same, with `host` typed as the whole `Host`."""

    @property
    def call_id(self) -> str:
        """Unique to this call, and the same if it is repeated after a crash: an idempotency key."""

    @property
    def session(self) -> Address: ...

    @property
    def workspace(self) -> Path | None: ...

    @property
    def host(self) -> StateOwner: ...

    @property
    def agent(self) -> str:
        """The agent that runs the turn. After a handoff it is not the session's."""

    @property
    def context(self) -> dict[str, Any]:
        """The `context` of the message that began the turn. It is empty if there was none."""

    @property
    def authority(self) -> Authority:
        """What the sender of the message that began the turn may do."""

    @property
    def route(self) -> Route | None:
        """The chat that this message came from, if any."""

    @property
    def approval(self) -> Approval | None:
        """What a person has agreed to for this call. None if nobody was asked."""

    @property
    def approved_always(self) -> bool:
        """Whether they chose not to be asked about such a call again."""

    @property
    def received_at(self) -> int:
        """When this message arrived, in Unix milliseconds. It is the same if the call is repeated after a crash."""

    @property
    def deps(self) -> Any:
        """The `deps` of the agent, or else of the host."""

    @overload
    async def step(
        self, name: str, function: Callable[[], Awaitable[T]], *, safe_to_repeat: bool = False
    ) -> T: ...
    @overload
    async def step(self, name: str, function: Callable[[], T], *, safe_to_repeat: bool = False) -> T: ...
    async def step(self, name: str, function: Callable[[], Any], *, safe_to_repeat: bool = False) -> Any:
        """Call `function` once, and record what it returns or raises. When the tool runs again, it gets that record.

        The result is stored as JSON, and comes back as the type that `function` is annotated to return. If a crash has
        left its outcome unknown, this raises `ToolError`, unless the step is `safe_to_repeat` and so runs again.
        """

    async def sleep(self, seconds: float) -> None:
        """Park the turn until then. The tool must be `safe_to_repeat`, since it then runs again from its start."""

    async def wait_for(self, name: str, *, timeout_s: float | None = None) -> Any:
        """Park the turn, as `sleep` does, until `run.resolve(name, value)`, and return that value.

        Raises a `ToolError` that is also a `TimeoutError`. A run's second wait of one name has the id `name#2`.
        """

    async def handoff(self, agent: str) -> None:
        """Give the conversation, and the rest of this turn, to another agent once the open calls have ended."""

    async def spend(self, model: str, usage: Usage) -> None:
        """Count a call that the tool has made to `provider/model`. Inside a step, it is committed with that step."""

    async def check_limits(self) -> None:
        """Raise `ToolError` if a daily limit is reached. Call it before the tool calls a model."""

    async def attachments(self) -> list[Attachment]:
        """The files that this conversation has received, the newest first. Each has its path as `ref`, and no data."""

    async def load_attachment(self, path: str) -> bytes:
        """The bytes of a file under `/attachments`. Raises `ToolError` if this conversation has no such file."""

    async def call(self, name: str, /, **arguments: Any) -> str:
        """Run another of the agent's tools, committed like any call. A repeat gets the recorded result."""

    async def deliver(
        self,
        text: str,
        to: Route | None = None,
        *,
        wait_s: float = 0,
        files: Sequence[Attachment] = (),
        reply_to: str = "",
        silent: bool = False,
    ) -> Delivery:
        """Send to a chat, by default `route`, once however often this call is repeated.

        It goes through the outbox, in order with the turn's replies, and a reply that repeats it is left out. The
        result says how far it has come after up to `wait_s`: it has arrived if `sent == parts`. Raises `Refused` for
        an unknown channel, a chat that the send policy denies, and in incognito. Cancelling does not take it back.

        Each of `files` has its `data`, or as `ref` a path or URL that a reply's `MEDIA:` line could name. If one
        cannot be sent, nothing is, and this raises `Refused`.

        A `RichChannel` sends it as a reply to the message whose id is `reply_to`, and if `silent` notifies nobody.
        """

    async def send(self, to: Address, text: str, *, wait_s: float = 0, park: bool = False) -> Outcome:
        """Send to another session, once however often this call is repeated.

        With `wait_s`, wait that long for the reply, without holding a turn slot. Otherwise the reply comes
        later, as a message to this session. Stopping this session cancels the run.

        With `park`, the wait parks the turn as `sleep` does, provided that the tool may be run again.
        """

    async def spawn(
        self,
        task: str,
        *,
        agent: str | None = None,
        label: str | None = None,
        model: str | None = None,
        wait_s: float = 0,
        thread: bool = False,
        park: bool = False,
    ) -> Outcome:
        """Like `send`, to a new subagent session.

        With `thread`, it answers in a thread of the sender's chat instead, and later messages there go to it.
        """


class Tool(Value, frozen=True):
    """What `tool` makes. Build one directly when the schema does not come from a function.

    `run` is called with the model's arguments and a `ToolContext`.
    """

    schema: ToolSchema
    run: Callable[[dict[str, Any], Any], Awaitable[object]]
    safe_to_repeat: bool = False
    timeout_s: float | None = None
    needs_approval: bool | Callable[[dict[str, Any], Any], Awaitable[bool | Approval]] = False
    """A function is called like `run`, before the call is committed. If it raises, the call fails and is not run."""
    function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the function that it was made of, as a unit test does."""
        if self.function is None:
            raise TypeError(f"The tool {self.schema.name} was not made of a function. Call its run().")
        return self.function(*arguments, **named)


ToolLike = Tool | Callable[..., Any]
