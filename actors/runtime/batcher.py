"""Many callers' questions answered in one trip to a thread.

Each trip, and each SQLite step within it, must win the GIL back from a busy loop. One statement for a
hundred sessions costs about what one statement for a single session does.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from actors.model.errors import TrioclawError, Unavailable
from actors.runtime.mailbox import Mailbox, Reply

Q = TypeVar("Q")
A = TypeVar("A")


class Batcher(Generic[Q, A]):
    """`answer` is given up to `limit` questions and returns their answers in order."""

    def __init__(self, answer: Callable[[list[Q]], Awaitable[Sequence[A]]], limit: int) -> None:
        self._answer, self._limit = answer, limit
        self._mailbox = Mailbox[tuple[Q, Reply[A]] | None]("A reader")
        self._closed = False

    def close(self) -> None:
        """Have `run` return once it has answered those who wait. Whoever asks later makes a trip of their own."""
        self._closed = True
        self._mailbox.post(None)

    async def ask(self, question: Q) -> A:
        if self._closed:
            return (await self._answer([question]))[0]
        reply: Reply[A] = Reply()
        self._mailbox.post((question, reply))
        return await reply.wait()

    async def run(self) -> None:
        while self._mailbox or not self._closed:
            batch = [await self._mailbox.receive()]
            while len(batch) < self._limit and self._mailbox:
                batch.append(self._mailbox.take())
            asked = [item for item in batch if item is not None]
            try:
                if asked:
                    await self._serve(asked)
            except BaseException:
                # Those who asked may outlive this task, and must not wait for ever.
                for _, reply in asked:
                    reply.fail(Unavailable("A part of the agent is restarting. Try again shortly."))
                raise

    async def _serve(self, batch: list[tuple[Q, Reply[A]]]) -> None:
        try:
            answers = await self._answer([question for question, _ in batch])
        except TrioclawError as error:
            if len(batch) == 1 or isinstance(error, Unavailable):
                for _, reply in batch:
                    reply.fail(error)
            else:  # One unreadable row must fail alone.
                for item in batch:
                    await self._serve([item])
        else:
            for (_, reply), answer in zip(batch, answers, strict=True):
                reply.set(answer)
