"""The messages that a Session receives."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from actors.core.session.draft import Draft
from actors.model.inputs import Input, Outcome
from actors.model.transcript import Entry
from actors.model.value import Value
from actors.runtime.mailbox import Reply

T = TypeVar("T")


class Admit(Value, frozen=True):
    """Answered, once the input is committed, with its status and whether it is a repeat."""

    input: Input
    reply: Reply[tuple[Outcome, bool]]


class Edit(Value, Generic[T], frozen=True):
    """Apply a pure decision, and answer with its result once that is committed.

    One that comes from a turn names its `attempt`, and changes nothing if that attempt is over.
    """

    decide: Callable[[Draft], T]
    reply: Reply[T]
    attempt: object = None


class Delete(Value, frozen=True):
    """Answered with the archive files, or None if there was no such session."""

    reply: Reply[list[Path] | None]


class Pause(Value, frozen=True):
    """The host is closing: leave the turn to recovery, without calling it a crash."""

    reply: Reply[None]


class Failure(Value, frozen=True):
    """Why a turn has no reply. `in_backend` is set if the model could not be made to answer.

    A `transient` one is worth waiting out. `withdraws` are the runs whose messages the model rejected.
    """

    error: str
    in_backend: bool = False
    transient: bool = False
    retry_after_s: float | None = None
    withdraws: tuple[str, ...] = ()


class AttemptEnded(Value, frozen=True):
    """The Turn task has exited. `result` is None if it was cancelled."""

    result: Entry | Failure | None


class Wake(Value, frozen=True):
    """Look at the state again: a slot is ready, or the actor is dismissed."""


Request = Admit | Edit[Any] | Delete | Pause | AttemptEnded | Wake
