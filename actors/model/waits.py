"""What a turn waits for, as its callers see it."""

from typing import Literal

from actors.model.addresses import Address
from actors.model.transcript import ToolCall
from actors.model.value import Value

WaitKind = Literal["approval", "signal", "sleep", "run", "client"]
"""A person's decision on a call; `ctx.wait_for`; `ctx.sleep`; the end of a run that was delegated; the
results of tools that the sender runs."""

WaitEnd = Literal["resolved", "timed-out", "cancelled"]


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
