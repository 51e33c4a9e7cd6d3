"""An actor's inbox, and the one-shot slot that carries an answer back."""

import math
from typing import Generic, TypeVar

import trio

from actors.errors import Unavailable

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
    """First in, first out. Posting never blocks.

    Each sender states the length at which it is to be refused, which reserves the room beyond for senders
    that matter more. Only those that are bounded by construction, such as an actor's own child, state none.
    """

    __slots__ = ("_length", "_name", "_receive", "_send")

    def __init__(self, name: str) -> None:
        self._name = name
        self._length = 0
        self._send, self._receive = trio.open_memory_channel[T](math.inf)

    def __len__(self) -> int:
        return self._length

    def post(self, message: T, room: float = math.inf) -> None:
        if self._length >= room:
            raise Unavailable(f"{self._name} has {self._length} requests waiting. Try again shortly.")
        self._send.send_nowait(message)
        self._length += 1

    def take(self) -> T | None:
        """The next message, if one is there."""
        try:
            message = self._receive.receive_nowait()
        except trio.WouldBlock:
            return None
        self._length -= 1
        return message

    async def receive(self, deadline: float = math.inf) -> T | None:
        """The next message, or None at `deadline`. Does not yield to other tasks if one is there."""
        if self._length:
            return self.take()
        with trio.move_on_at(deadline):
            message = await self._receive.receive()
            self._length -= 1
            return message
        return None
