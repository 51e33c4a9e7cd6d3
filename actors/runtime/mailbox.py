"""An actor's inbox, and the one-shot slot that carries an answer back."""

import math
from collections import deque
from contextlib import nullcontext
from typing import Generic, TypeVar

import trio

from actors.model.errors import Unavailable

T = TypeVar("T")


class Reply(Generic[T]):
    """One answer. Giving it never blocks, whether or not anyone still waits; the first one stands."""

    __slots__ = ("_done", "_error", "_value")
    _value: T

    def __init__(self) -> None:
        self._done = trio.Event()
        self._error: Exception | None = None

    def set(self, value: T) -> None:
        if not self._done.is_set():
            self._value = value
            self._done.set()

    def fail(self, error: Exception) -> None:
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def wait(self) -> T:
        await self._done.wait()
        if self._error is not None:
            await trio.lowlevel.checkpoint_if_cancelled()  # The same cancellation may be what failed it.
            raise self._error
        return self._value


class Mailbox(Generic[T]):
    """First in, first out, to one receiver. Posting never blocks. A memory channel takes thrice the memory.

    Each sender states the length at which it is to be refused, which reserves the room beyond for senders
    that matter more. Only those that are bounded by construction, such as an actor's own child, state none.
    """

    __slots__ = ("_messages", "_name", "_owner")

    def __init__(self, name: str) -> None:
        self._name = name
        self._messages: deque[T] = deque()
        self._owner: trio.lowlevel.Task | None = None

    def __len__(self) -> int:
        return len(self._messages)

    def post(self, message: T, room: float = math.inf) -> None:
        if len(self._messages) >= room:
            raise Unavailable(f"{self._name} has {len(self)} requests waiting. Try again shortly.")
        self._messages.append(message)
        if (owner := self._owner) is not None:
            self._owner = None
            trio.lowlevel.reschedule(owner)

    def take(self) -> T | None:
        """The next message, if one is there."""
        return self._messages.popleft() if self._messages else None

    async def receive(self, deadline: float = math.inf) -> T | None:
        """The next message, or None at `deadline`. Does not yield to other tasks if one is there."""
        if not self._messages:
            with nullcontext() if deadline == math.inf else trio.move_on_at(deadline):
                self._owner = trio.lowlevel.current_task()
                await trio.lowlevel.wait_task_rescheduled(self._stop_waiting)
        return self.take()

    def _stop_waiting(self, _: object) -> trio.lowlevel.Abort:
        self._owner = None
        return trio.lowlevel.Abort.SUCCEEDED
