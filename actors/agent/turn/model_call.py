"""One call to one backend, with its quick retries and its deadline for silence."""

from functools import partial

import trio
from msgspec.structs import replace

from actors.agent.probing import jitter
from actors.agent.turn.attempt import Attempt
from actors.agent.turn.meter import Meter, commit_charges, meter_for
from actors.agent.turn.reasoning import ReasoningDeltas
from actors.core.turn import completions
from actors.events import ModelCalled
from actors.model.backend import Backend, Completion, ModelError, Request
from actors.model.errors import Refused
from actors.model.hooks import Hooks
from actors.model.transcript import Entry, Usage
from actors.model.turn_commands import KeepBackendSession
from actors.model.validation import checked
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.descriptors import retry_on_shortage

RETRY_AFTER_S = (0.5, 2)
RETRY_AFTER_MAX_S = 120
QUICK_WITHIN_S = 20
"""Retries hold a slot, and the sender hears nothing. After this long, the turn is put aside instead."""


class FailedAfterActing(ModelError):
    """The backend had run a tool of its own, which another try would run again."""


async def call_model(attempt: Attempt, backend: Backend, request: Request, *, shown: bool) -> Completion:
    """Raises `ModelError`, or a hook's veto. Only a call that is `shown` streams its text to the session's clients."""
    hooks = attempt.services.hooks
    if not hooks:
        return await _call_with_retries(attempt, backend, request, shown)
    ctx, completion = attempt.turn_context(), None
    for hook in hooks:
        replacement = await hook.before_model(ctx, request)
        if isinstance(replacement, Completion):
            completion = completions.checked_completion(replacement)
            break
        request = replacement or request
    completion = completion or await _call_with_retries(attempt, backend, request, shown)
    for hook in hooks:
        if (changed := await hook.after_model(ctx, request, completion)) is not None:
            changed = completions.checked_completion(changed)
            completion = replace(changed, usage=changed.usage or completion.usage)
    return completion


async def _call_with_retries(attempt: Attempt, backend: Backend, request: Request, shown: bool) -> Completion:
    services, lost_s = attempt.services, 0.0
    meter = await meter_for(attempt, backend.name) if backend.metered else None
    for backoff_s in (*RETRY_AFTER_S, None):
        await commit_charges(attempt)
        began = trio.current_time()
        try:
            completion = await retry_on_shortage(partial(_call_once, attempt, backend, request, shown, meter))
        except ModelError as error:
            attempt.deltas.start_over()
            _announce(attempt, backend, began, None, error.code or error.kind)
            if error.kind != "overflow":
                services.models.failed(backend.name, error, services.clock(), attempt.address.key)
            if error.kind != "transient" or backoff_s is None:
                raise
            delay_s = max(error.retry_after_s or 0, backoff_s * jitter())
            if error.code in ("silent", "unreachable"):
                lost_s += trio.current_time() - began
            if not _is_worth_retrying(attempt, lost_s, delay_s):
                raise
            lost_s += delay_s
            await trio.sleep(delay_s)
        else:
            services.models.answered(backend.name, attempt.address.key)
            usage = meter.count_answer(request, completion) if meter else completion.usage
            _announce(attempt, backend, began, completion.usage and usage, "")
            return replace(completion, usage=usage)
    raise AssertionError("the last try returns or raises")


def _announce(attempt: Attempt, backend: Backend, began: float, usage: Usage | None, error: str) -> None:
    services, seconds = attempt.services, trio.current_time() - began
    started_at, agent = services.clock() - round(1000 * seconds), services.rules.spec.id
    services.hub.publish(
        ModelCalled(attempt.address, attempt.run_ids, agent, backend.name, started_at, seconds, usage, error)
    )


def _is_worth_retrying(attempt: Attempt, lost_s: float, delay_s: float) -> bool:
    if not attempt.services.rules.spec.limits.outage_wait_s:
        return max(lost_s, delay_s) <= RETRY_AFTER_MAX_S
    return not (attempt.in_outage or attempt.probes.known_down) and lost_s + delay_s <= QUICK_WITHIN_S


async def _call_once(
    attempt: Attempt, backend: Backend, request: Request, shown: bool, meter: Meter | None
) -> Completion:
    await stop_if_overdue()
    if shown:
        attempt.deltas.start_over()
    stream, answer = _Stream(attempt, backend, shown), None
    try:
        with stream.silence:
            completion = await backend.complete(request, stream)
            stream.started()
            if stream.thoughts is not None:
                stream.thoughts.flush()
            answer = completions.checked_completion(completion)
            return answer
        raise ModelError(
            f"{backend.name} sent nothing for {backend.silence_s:g} s.", "transient", code="silent"
        )
    except Refused as error:
        raise ModelError(f"The backend {backend.name} is faulty: {error}", code="bad_value") from None
    except ModelError as error:
        if stream.acted:
            raise FailedAfterActing(
                str(error), reason=error.reason, status=error.status, code=error.code
            ) from None
        raise
    finally:
        if meter and answer is None and (chars := stream.chars + stream.reasoning_chars):
            meter.count_cut_off(request, chars)
        if stream.thoughts is not None:
            stream.thoughts.close()


class _Stream:
    def __init__(self, attempt: Attempt, backend: Backend, shown: bool) -> None:
        self._attempt, self._backend, self._shown = attempt, backend, shown
        # A heartbeat is not streamed: only its whole reply shows whether it has anything to say.
        self._streams = shown and attempt.lead.kind != "heartbeat"
        if any(type(hook).after_model is not Hooks.after_model for hook in attempt.services.hooks):
            self._streams = False
        wanted = (attempt.row.reasoning or attempt.services.rules.spec.reasoning) != "off"
        self.thoughts = ReasoningDeltas(attempt) if wanted and self._streams else None
        self._heard_at = trio.current_time()
        self.chars = self.reasoning_chars = 0
        self.silence = trio.move_on_at(self._heard_at + backend.silence_s)
        self.acted = False

    def alive(self) -> None:
        self._hear(trio.current_time())

    def started(self) -> None:
        self._attempt.note_backend_start()
        self.alive()

    def text(self, added: str) -> None:
        if type(added) is not str:
            added = checked(added, str, "The text given to Stream.text")
        self._attempt.note_backend_start()
        now = trio.current_time()
        if added.strip():
            self._hear(now)
        self.chars += len(added)
        completions.check_length(self.chars)
        if added and self._streams:
            if self.thoughts is not None:
                self.thoughts.add_output(added)
            self._attempt.deltas.add(added, now)

    def reasoning(self, added: str) -> None:
        if type(added) is not str:
            added = checked(added, str, "The text given to Stream.reasoning")
        if added.strip():
            self.reasoning_chars += len(added)
            self.alive()
        if self.thoughts is not None:
            self.thoughts.add(added)

    async def resumable(self, session: str) -> None:
        self.alive()
        own = completions.checked_session(self._backend.name, session)
        if self._shown and own != self._attempt.row.backend_session:
            await self._attempt.ask(KeepBackendSession(*own))

    async def activity(self, entry: Entry) -> None:
        self.started()
        self.acted = True
        if self._shown:
            entry = completions.checked_activity(entry)
            if entry.usage is not None:
                meter = await meter_for(self._attempt, entry.model or self._backend.name)
                entry = replace(entry, usage=meter.count(entry.usage))
            if entry.role == "assistant" and entry.text:
                self._attempt.deltas.finish(entry.text)
                self._attempt.deltas.start_over()
            await self._attempt.record(replace(entry, parent_call=entry.parent_call or "backend"))

    def _hear(self, now: float) -> None:
        # Moving a deadline costs a heap operation, too much for every chunk of a fast stream.
        if now - self._heard_at > self._backend.silence_s / 100:
            self._heard_at = now
            self.silence.deadline = now + self._backend.silence_s
