"""The Turn: ask the model, run the tools that it calls, and ask again until it answers."""

import re
import secrets
from fnmatch import fnmatch
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from actors.backends.base import Backend, Completion, ModelError, Request
from actors.errors import TrioclawError
from actors.messages import Entry, ToolCall, Usage
from actors.routing.keys import name_of
from actors.runtime.clock import DAY_MS
from actors.runtime.supervision import report_failure
from actors.session.attempt import Attempt
from actors.session.draft import Draft
from actors.session.requests import Failure
from actors.session.rules import is_private
from actors.store.entries import CONTEXT_MAX_ENTRIES
from actors.text import estimate_tokens, safe_text
from actors.turn import compaction
from actors.turn.model_call import call_model
from actors.turn.pruning import prune
from actors.turn.request import build_messages, cut_results, size, visible
from actors.turn.tool_step import ToolStep

COMPACTIONS_PER_CALL = 2
CUTS_PER_CALL = 3
COMPACT_ABOVE_SHARE = 0.8
CALLS_MAX = 128


async def run_turn(attempt: Attempt) -> Entry | Failure:
    """The reply, which is not yet committed, or why there is none. Raises only `Cancelled`."""
    limit_s = attempt.lead.timeout_s or attempt.services.rules.spec.limits.turn_s
    try:
        with trio.move_on_after(limit_s) as deadline:
            return await _Turn(attempt, deadline).run()
    except ModelError as error:
        return Failure(safe_text(str(error)), in_backend=True)
    except TrioclawError as error:
        return Failure(safe_text(str(error)))
    except Exception as error:  # noqa: BLE001 - a bug in a backend ends its turn, and the queue goes on
        report_failure(f"A turn of {name_of(attempt.address)}", error)
        return Failure(f"The turn failed with an internal {type(error).__name__}. See the gateway's log.")
    return Failure(
        f"The turn timed out after {limit_s:g} s. Raise agents.defaults.timeoutSeconds.", in_backend=True
    )


class _Turn:
    def __init__(self, attempt: Attempt, deadline: trio.CancelScope) -> None:
        self._attempt, self._deadline = attempt, deadline
        self._services, self._spec = attempt.services, attempt.services.rules.spec
        self._backend = self._spec.backend_for(attempt.row.model)
        self._tools = self._services.tools
        if denied := attempt.lead.authority.deny_tools:
            self._tools = {
                n: t
                for n, t in self._tools.items()
                if not any(fnmatch(n.lower(), glob.lower()) for glob in denied)
            }
        self._compact_ahead = self._spec.compaction.ahead

    async def run(self) -> Entry | Failure:
        attempt = self._attempt
        if attempt.lead.kind == "compact":
            return self._over_limit() or await self._compact_on_request()
        step = ToolStep(attempt, self._tools, self._backend.context_window, self._deadline)
        if attempt.row.turn is not None and attempt.row.turn.open_calls:
            asked = [entry for entry in attempt.context if entry.calls and not entry.parent_call]
            await (step.run(asked[-1], replay=True) if asked else step.close_nested())
        system = await self._system_prompt()
        while True:
            await attempt.steer()
            if failure := self._over_limit():
                return failure
            reply = await self._ask_any_model(system)
            attempt.deltas.flush()
            if not reply.calls:
                return reply
            attempt.deltas.start_over()
            await step.run(await attempt.record(reply))

    async def _system_prompt(self) -> str:
        attempt, private = self._attempt, is_private(self._attempt.row)
        system = await self._services.workspace.prompt(
            private, alone=self._services.shared.turns_running == 1
        )
        if private and attempt.lead.kind == "user" and self._services.rules.recalls:
            recalled = await self._services.recall.section(attempt.lead)
            return "\n\n".join(filter(None, [system, recalled]))
        return system

    def _over_limit(self) -> Failure | None:
        limits, row = self._spec.limits, self._attempt.row
        if row.turn is not None and row.turn.rounds >= limits.tool_rounds:
            return Failure(f"Stopped after {limits.tool_rounds} rounds of tools. Send a message to go on.")
        today = row.day_tokens if row.day == self._services.shared.clock() // DAY_MS else 0
        if (most := limits.session_tokens_per_day) is not None and today >= most:
            return Failure(
                f"This session has used its {most:,} tokens for today. The count restarts at 00:00 UTC."
            )
        if (most := limits.agent_tokens_per_day) is not None and self._services.tokens_today() >= most:
            return Failure(
                f"This agent has used its {most:,} tokens for today. The count restarts at 00:00 UTC."
            )
        return None

    async def _compact_on_request(self) -> Entry | Failure:
        backend = self._backend
        if backend.self_contained:
            return Entry("notice", f"{backend.name} compacts its own history.")
        done = await compaction.compact(
            self._attempt, backend, backend.context_window, focus=self._attempt.lead.text
        )
        if done.problem:
            return Entry("notice", safe_text(f"Not compacted: {done.problem}."))
        return Entry(
            "notice", f"Compacted from about {done.tokens_before:,} to {done.tokens_after:,} tokens."
        )

    async def _ask_any_model(self, system: str) -> Entry:
        """A model that was chosen for this session, or locked, is not replaced behind its user's back."""
        row = self._attempt.row
        fallbacks = () if row.model or row.model_locked else self._spec.fallbacks
        errors: list[str] = []
        for backend in dict.fromkeys([self._backend, *fallbacks]):
            try:
                reply = await self._ask(backend, system)
            except ModelError as error:
                errors.append(str(error))
            else:
                self._backend = backend  # The rest of the turn does not wait for the failed ones again.
                return reply
        raise ModelError(" Then: ".join(errors))

    async def _ask(self, backend: Backend, system: str) -> Entry:
        attempt, window = self._attempt, backend.context_window
        request = self._request(backend, system)
        if self._compact_ahead and not backend.self_contained and self._nearly_full(request, window):
            self._compact_ahead = not (await compaction.compact(attempt, backend, window)).problem
            await attempt.steer()
            request = self._request(backend, system)
        compactions, cuts, unsigned = 0, 0, False
        while True:
            try:
                completion = await call_model(attempt, backend, request, shown=True)
                break
            except ModelError as error:
                if error.kind == "rejected" and any(message.signed for message in request.messages):
                    unsigned = True
                elif error.kind != "overflow" or backend.self_contained:
                    raise
                elif cuts >= CUTS_PER_CALL or (cuts and all(m.role != "tool" for m in request.messages)):
                    raise ModelError(
                        f"The conversation does not fit {backend.name}, even when shortened. Send a shorter "
                        "message, or /new."
                    ) from None
                elif cuts:
                    cuts, window = cuts + 1, window // 3
                else:
                    # The real window may be smaller than the configured one, and our estimate may be low.
                    window = min(window, error.window or window, _size(request))
                    compactions += 1
                    if (
                        compactions > COMPACTIONS_PER_CALL
                        or (await compaction.compact(attempt, backend, window)).problem
                    ):
                        cuts = 1
            request = self._request(backend, system, unsigned=unsigned, cut_to=window if cuts else None)
        if unsigned:
            await attempt.edit(partial(Draft.set, unsigned_before=attempt.row.last_seq + 1))
        return self._reply(backend, request, completion)

    def _request(
        self, backend: Backend, system: str, unsigned: bool = False, cut_to: int | None = None
    ) -> Request:
        row, entries = self._attempt.row, visible(self._attempt.context)
        if (pause_s := self._spec.compaction.prune_after_s) is not None:
            entries = prune(entries, backend.context_window, pause_s)
        if cut_to is not None:
            entries = cut_results(entries, cut_to // max(1, sum(entry.role == "tool" for entry in entries)))
        messages = build_messages(entries, backend, row.last_seq + 1 if unsigned else row.unsigned_before)
        tools = () if backend.self_contained else tuple(one.schema for one in self._tools.values())
        own = row.backend_session
        resume = own[1] if own and own[0] == backend.name else None
        return Request(system, messages, tools, resume=resume, ephemeral=row.expires_at is not None)

    def _nearly_full(self, request: Request, window: int) -> bool:
        """The last request's real size, and an estimate of what came after it."""
        tokens = self._attempt.row.context_tokens
        if tokens:
            for message in reversed(request.messages):
                if message.role == "assistant":
                    break
                tokens += size(message)
        many = len(self._attempt.context) > CONTEXT_MAX_ENTRIES * COMPACT_ABOVE_SHARE
        return many or (tokens or _size(request)) > window * COMPACT_ABOVE_SHARE

    def _reply(self, backend: Backend, request: Request, completion: Completion) -> Entry:
        calls, text = completion.calls, safe_text(completion.text)
        if calls and completion.stop == "length":
            raise ModelError(
                f"{backend.name} ran out of tokens inside a tool call, which was not run. Raise its maxTokens."
            )
        if len(calls) > CALLS_MAX:
            raise ModelError(f"{backend.name} made over {CALLS_MAX} tool calls at once, and none was run.")
        if calls:
            taken = {call.id for entry in self._attempt.context for call in entry.calls}
            calls = tuple(_with_own_id(call, taken) for call in calls)
        entry = Entry(
            "assistant",
            text,
            calls=calls,
            model=backend.name,
            usage=completion.usage,
            signed=completion.signed,
            stop="toolUse" if calls else completion.stop,
        )
        # Token limits must hold on a server that reports no usage, too.
        return entry if entry.usage else replace(entry, usage=Usage(_size(request), size(entry)))


def _with_own_id(call: ToolCall, taken: set[str]) -> ToolCall:
    """Some servers give no id, or the same one each time, or one that another provider would refuse."""
    usable = re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id) and call.id not in taken
    call_id = call.id if usable else f"call_{secrets.token_hex(12)}"
    taken.add(call_id)
    return ToolCall(call_id, safe_text(call.name[:128]), safe_text(call.arguments).strip() or "{}")


def _size(request: Request) -> int:
    tools = len(msgspec.json.encode(request.tools)) // 4
    return estimate_tokens(request.system) + tools + sum(map(size, request.messages))
