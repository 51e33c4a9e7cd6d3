"""What is stored so that a tool's call can be run again from its start: its waits and its steps."""

from typing import Any, Literal

from actors.model.addresses import Route
from actors.model.client_tools import ClientTools
from actors.model.inputs import Authority, Delegation
from actors.model.transcript import ToolCall, ToolResult
from actors.model.value import Value
from actors.model.waits import Wait, WaitEnd

DETACHED = "detached"
"""The `parent_call` of the entries of a detached call, which the model is not sent."""


class Caller(Value, frozen=True):
    """A model's call that waits, with all that it needs to go on after its turn has ended."""

    call: ToolCall
    run_ids: tuple[str, ...]
    authority: Authority
    route: Route | None = None
    context: dict[str, Any] | None = None
    agent: str | None = None
    """The agent that the conversation had been handed to, whose tool this is."""
    delegation: Delegation | None = None


class StoredWait(Value, frozen=True):
    """A wait, from its opening until two days after its run. One with no `call_id` was resolved ahead of time."""

    wait: Wait
    call_id: str = ""
    name: str = ""
    """Its name among the operations of its call, which is the same each time that the call runs."""
    caller: Caller | None = None
    """None once the call has its result."""
    child_run: str = ""
    end: WaitEnd | None = None
    value: str = ""
    """What it was resolved with, as JSON text."""
    noticed: bool = False
    """Whether its end has reached the tool, or has woken it."""
    retired_at: int | None = None
    """When the session let go of it, because nothing was left of its run."""
    shared_with: tuple[str, ...] = ()
    """The other runs of its turn, through which it can be resolved too."""
    results: tuple[ToolResult, ...] = ()
    """For a `client` wait, until they are in the transcript. Its `value` is then their digest."""
    tools: ClientTools | None = None
    """The sender's tools from here on, if they came with the results."""

    @property
    def key(self) -> tuple[str, str]:
        return self.wait.run_id, self.wait.id


class StepRecord(Value, frozen=True, array_like=True, omit_defaults=False):
    """One operation of the call `call_id`, in the session `key`. `value` is JSON text."""

    call_id: str
    name: str
    key: str
    state: Literal["started", "returned", "raised"]
    value: str = ""
