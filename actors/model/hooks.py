"""What a host's own code is given during a turn, and the hooks with which it can step in."""

from typing import Any

from actors.model.addresses import Address
from actors.model.backend import Completion, Request
from actors.model.transcript import ToolCall
from actors.model.value import Value


class TurnContext(Value, frozen=True):
    """Whom a turn serves. Hooks get it, and so do instructions and tool lists that are functions.

    `agent` is the one that runs the turn, which after a handoff is not the session's. `context` is that of the
    message, and `deps` are the agent's, or else the host's.
    """

    session: Address
    agent: str
    run_id: str
    context: dict[str, Any]
    deps: Any


class Hooks:
    """Subclass it, and override what you need. A hook returns a replacement, or None to change nothing.

    It vetoes by raising `Refused`. That fails the turn for a model call, and only the call for a tool. After a crash
    or a wait, a hook may run again for the same call.
    """

    async def before_model(self, ctx: TurnContext, request: Request) -> Request | Completion | None:
        """It also sees the requests of a compaction. A `Completion` answers in the model's place."""
        return None

    async def after_model(
        self, ctx: TurnContext, request: Request, completion: Completion
    ) -> Completion | None:
        """Overriding it turns streaming off, so that nobody sees a reply before it has."""
        return None

    async def before_tool(self, ctx: TurnContext, call: ToolCall) -> ToolCall | None:
        """Only the arguments may be replaced, and not those of a call that needs approval."""
        return None

    async def after_tool(self, ctx: TurnContext, call: ToolCall, result: str) -> str | None:
        """It runs only if the tool returned. The tool has taken effect, whatever this does."""
        return None
