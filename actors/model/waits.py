"""What a turn waits for, as its callers see it."""

from typing import Any, Literal

from actors.model.addresses import Address, Route
from actors.model.transcript import ToolCall
from actors.model.value import Value

WaitKind = Literal["approval", "signal", "sleep", "run", "client"]
"""A person's decision on a call; `ctx.wait_for`; `ctx.sleep`; the end of a run that was delegated; the
results of tools that the sender runs."""

WaitEnd = Literal["resolved", "timed-out", "cancelled"]


ALLOWED, ALLOWED_ALWAYS, DENIED = "true", '"always"', "false"
"""What an approval can be resolved with, as JSON text."""


class Approval(Value, frozen=True, kw_only=True):
    """How a call is to be put to a person. A `needs_approval` function may return one in place of True."""

    text: str = ""
    """It is shown whole, in place of the arguments, so it must leave nothing out."""
    timeout_s: float | None = None
    """If nobody has decided by then, the call is not run."""
    offers_always: bool = False
    """Whether it may be resolved with `"always"`. The tool then sees `ctx.approved_always`, and must remember it."""
    approvers: tuple[Route, ...] = ()
    """The chats that are asked if the sender is no owner, or has no chat."""
    details: dict[str, Any] = {}
    """JSON that is stored with the wait. The tool finds it again in `ctx.approval`."""


class Wait(Value, frozen=True):
    """Something that the run `run_id`, of the session `key`, has waited for since `at`.

    `Run.resolve` ends an `approval` or a `signal`. `tool` names the tool that waits, and for an approval `arguments`
    holds exactly what it will be called with, as JSON text. A `run` is one of the session `target`.
    `Run.give_results` ends a `client` wait, with a result for each of its `calls`.

    A wait is `detached` once its turn has gone on without it. The call's result then comes as a later message.
    """

    id: str
    kind: WaitKind
    key: str
    run_id: str
    at: int
    deadline: int | None = None
    tool: str = ""
    arguments: str = ""
    target: Address | None = None
    detached: bool = False
    calls: tuple[ToolCall, ...] = ()
    approval: Approval | None = None
    """What the tool's `needs_approval` returned, if that was more than True."""
