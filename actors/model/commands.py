"""What a caller may ask a session to do.

A command is a frozen, tagged struct, so the same value goes into a session's mailbox or over a cluster's link. The
tags and the field names are the wire format between nodes, and nodes of different releases must agree on them.
"""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from actors.model.client_tools import ClientTools
from actors.model.inputs import Input, Outcome
from actors.model.session import SessionRow
from actors.model.transcript import ToolResult

T = TypeVar("T")


class Command(msgspec.Struct, Generic[T], frozen=True, tag=True):
    """Something asked of a session or an agent. It is answered with a `T`, after any change is committed."""


class Admit(Command[tuple[Outcome, bool]], frozen=True, tag="AgentHandle.admit"):
    """Take in a message. The answer is its status, and whether it was there already.

    A message that was `routed` from a chat follows its thread to a subagent that is attached to it.
    """

    input: Input = msgspec.field(name="given")
    routed: bool = False


class Create(Command[SessionRow], frozen=True, tag="SessionHandle._create"):
    """Create the session if it is missing. An incognito one needs `life_ms`, the time until it ends."""

    label: str | None = None
    model: str | None = None
    parent_key: str | None = None
    life_ms: int | None = None


class Patch(Command[SessionRow], frozen=True, kw_only=True, tag="SessionHandle.patch"):
    """Change the settings that are given."""

    label: str | UnsetType | None = UNSET
    model: str | UnsetType | None = UNSET
    model_locked: bool | None = None
    pinned: bool | None = None
    archived: bool | None = None
    unread: bool | None = None
    thinking: str | UnsetType | None = UNSET
    reasoning: str | UnsetType | None = UNSET
    expected_session_id: str | None = None


class Stop(Command[list[str]], frozen=True, tag="SessionHandle.stop"):
    """Cancel all of the session's work, or one run. The answer lists the runs that ended."""

    run_id: str | None = None


class Reset(Command[SessionRow], frozen=True, tag="SessionHandle.reset"):
    """Stop the session's work and start a new generation."""


class Recover(Command[SessionRow], frozen=True, tag="SessionHandle.recover"):
    """Give an exhausted session a new generation with the same history, and run the input that it held."""


class Notify(Command[None], frozen=True, tag="SessionHandle.notify"):
    """Leave a system event for the session's next turn."""

    text: str
    topic: str | None = None


class Delete(Command[list[Path] | None], frozen=True, tag="SessionHandle.delete"):
    """Stop, archive and remove the session. The answer lists the archive files, or is None if it did not exist."""


class Resolve(Command[None], frozen=True, tag="resolve"):
    """End a wait of this run with `value`, which is JSON text with sorted keys.

    A `client` wait is ended with `results`, of which `value` is the digest. No other kind can be.
    """

    run_id: str
    wait_id: str
    value: str
    results: tuple[ToolResult, ...] = ()
    tools: ClientTools | None = None


class Rewind(Command[SessionRow], frozen=True, tag="rewind"):
    """Stop the session's work and start a new generation with the entries up to `seq`."""

    seq: int
    expected_session_id: str | None = None


class Fork(Command[SessionRow], frozen=True, tag="fork"):
    """Create the session with the entries of the agent's session `source`: all of them, or those up to `seq`."""

    source: str
    seq: int | None = None
    expected_session_id: str | None = None


class Erase(Command[None], frozen=True, tag="erase"):
    """Stop and remove the session, even the main one, and write no archive file."""


SessionCommand = (
    Admit | Create | Patch | Stop | Reset | Recover | Notify | Delete | Resolve | Rewind | Fork | Erase
)
