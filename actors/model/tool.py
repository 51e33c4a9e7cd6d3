"""What a tool is, and what it is given to work with."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

from actors.model.addresses import Address
from actors.model.backend import ToolSchema
from actors.model.errors import TrioclawError
from actors.model.inputs import Outcome
from actors.model.value import Value


class ToolError(TrioclawError):
    """Raise it from a tool to give the model this message as the call's failure."""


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

    async def call(self, name: str, /, **arguments: Any) -> str:
        """Run another of the agent's tools, committed like any call. A repeat gets the recorded result."""

    async def send(self, to: Address, text: str, *, wait_s: float = 0) -> Outcome:
        """Send to another session, once however often this call is repeated.

        With `wait_s`, wait that long for the reply, without holding a turn slot. Otherwise the reply comes
        later, as a message to this session. Stopping this session cancels the run.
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
    needs_approval: bool | Callable[[dict[str, Any], Any], Awaitable[bool]] = False
    """A function is called like `run`, before the call is committed. If it raises, the call fails and is not run."""
    function: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the function that it was made of, as a unit test does."""
        if self.function is None:
            raise TypeError(f"The tool {self.schema.name} was not made of a function. Call its run().")
        return self.function(*arguments, **named)


ToolLike = Tool | Callable[..., Any]
