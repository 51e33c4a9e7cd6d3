"""One call to one backend, with its retries and its deadline for silence."""

import random
from functools import partial

import trio
from msgspec.structs import replace

from actors.backends.base import Backend, Completion, ModelError, Request
from actors.messages import Entry
from actors.runtime.clock import unless_overdue
from actors.session.attempt import Attempt
from actors.session.draft import Draft
from actors.text import safe_text

RETRY_AFTER_S = (0.5, 2)
RETRY_AFTER_MAX_S = 120
REPLY_MAX_CHARS = 4 << 20


async def call_model(attempt: Attempt, backend: Backend, request: Request, *, shown: bool) -> Completion:
    """Raises `ModelError`. Only a call that is `shown` streams its text to the session's clients."""
    for backoff in (*RETRY_AFTER_S, None):
        await unless_overdue()
        stream = _Stream(attempt, backend, shown)
        try:
            with stream.silence:
                completion = await backend.complete(request, stream)
                stream.started()
                return completion
            raise ModelError(f"{backend.name} sent nothing for {backend.silence_s:g} s. Check the provider.")
        except ModelError as error:
            attempt.deltas.start_over()
            if error.kind != "transient" or backoff is None or (error.retry_after_s or 0) > RETRY_AFTER_MAX_S:
                raise
            # Spread out, so that the turns that one outage hit do not return together.
            await trio.sleep(max(error.retry_after_s or 0, backoff * random.uniform(0.75, 1.25)))
    raise AssertionError("the last try returns or raises")


class _Stream:
    def __init__(self, attempt: Attempt, backend: Backend, shown: bool) -> None:
        self._attempt, self._backend, self._shown = attempt, backend, shown
        self._heard_at = trio.current_time()
        self._chars = 0
        self.silence = trio.move_on_at(self._heard_at + backend.silence_s)

    def alive(self) -> None:
        self._hear(trio.current_time())

    def started(self) -> None:
        self._attempt.note_backend_start()
        self.alive()

    def text(self, added: str) -> None:
        self._attempt.note_backend_start()
        self._hear(now := trio.current_time())
        self._chars += len(added)
        if self._chars > REPLY_MAX_CHARS:
            raise ModelError(
                f"{self._backend.name} sent over {REPLY_MAX_CHARS} characters. Set its maxTokens."
            )
        if added and self._shown:
            self._attempt.deltas.add(added, now)

    async def resumable(self, session: str) -> None:
        own = (self._backend.name, safe_text(session))
        if self._shown and own != self._attempt.row.backend_session:
            await self._attempt.edit(partial(Draft.set, backend_session=own))

    async def activity(self, entry: Entry) -> None:
        self.started()
        if self._shown:
            await self._attempt.record(replace(entry, parent_call=entry.parent_call or "backend"))

    def _hear(self, now: float) -> None:
        # Moving a deadline costs a heap operation, too much for every chunk of a fast stream.
        if now - self._heard_at > self._backend.silence_s / 100:
            self._heard_at = now
            self.silence.deadline = now + self._backend.silence_s
