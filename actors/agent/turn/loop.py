"""The Turn: ask the model, run the tools that it calls, and ask again until it answers."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.turn import compaction, meter
from actors.agent.turn.asides import Asides
from actors.agent.turn.attempt import Attempt
from actors.agent.turn.carry_over import carry_over
from actors.agent.turn.model_call import FailedAfterActing, call_model
from actors.agent.turn.outgoing_files import attach_to
from actors.agent.turn.receiving import receive_files
from actors.agent.turn.services import tools_by_name
from actors.agent.turn.skill_call import dispatch
from actors.agent.turn.system_prompt import system_prompt
from actors.agent.turn.tool_step import ToolStep
from actors.core.routing.keys import name_of
from actors.core.session import failures, recovery
from actors.core.turn import forgetting
from actors.core.turn.asides import start_of_turn
from actors.core.turn.completions import as_reply
from actors.core.turn.envelopes import with_envelopes
from actors.core.turn.media_lines import AS_VOICE
from actors.core.turn.pruning import prune
from actors.core.turn.request import build_messages, cut_results, omission_steps, size, unaccepted, visible
from actors.model import shapes
from actors.model.backend import Backend, Completion, ModelError, Request
from actors.model.errors import TrioclawError
from actors.model.redaction import error_text
from actors.model.settings import setting
from actors.model.text import estimate_tokens, one_line, safe_text
from actors.model.tool import Tool
from actors.model.transcript import Entry
from actors.model.turn_commands import AttemptResult, DropSignatures, Failure
from actors.runtime.descriptors import retry_on_shortage
from actors.runtime.supervision import report_failure
from actors.store.entries import CONTEXT_MAX_ENTRIES

T = TypeVar("T")

OUTPUT_TRIES = 3
COMPACTIONS_PER_CALL = 2
CUTS_PER_CALL = 3
COMPACT_ABOVE_SHARE = 0.8
REFUSED_HISTORY = "The model refused part of this conversation, which is now left out of what it is sent."


async def run_turn(attempt: Attempt) -> AttemptResult:
    """The reply, which is not yet committed, or why there is none yet. Raises only `Cancelled`."""
    turn, timeout_s = attempt.row.turn, attempt.lead.timeout_s
    assert turn is not None
    limit_s = attempt.services.rules.spec.limits.turn_s
    if timeout_s:
        limit_s = max(0, recovery.time_left_s(turn, timeout_s, attempt.services.clock()))
    try:
        with trio.move_on_after(limit_s) as deadline:
            while True:
                agent = attempt.handed_to
                attempt.act_as(agent)
                if (result := await _Turn(attempt, deadline, agent).run()) is not None:
                    return result
    except TrioclawError as error:
        return Failure(error_text(error))
    except Exception as error:  # noqa: BLE001 - a bug in a backend ends its turn, and the queue goes on
        report_failure(f"A turn of {name_of(attempt.address)}", error)
        return Failure(f"The turn failed with an internal {type(error).__name__}. See the gateway's log.")
    if timeout_s:
        return Failure(failures.timed_out(timeout_s))
    return Failure(
        f"The turn timed out after {limit_s:g} s. Raise {setting('Limits.turn_s')}.", in_backend=True
    )


class _Turn:
    """As much of an attempt as one agent runs. `agent` is None for the session's own."""

    def __init__(self, attempt: Attempt, deadline: trio.CancelScope, agent: str | None) -> None:
        self._attempt, self._deadline, self._agent = attempt, deadline, agent
        self._services, self._spec = attempt.services, attempt.services.rules.spec
        self._own_backend = self._spec.backend_for(attempt.row.model)
        self._backend = self._spec.backends_for(attempt.row)[0]
        self._visitor = None if self._backend is self._own_backend else self._backend
        """The model of this turn alone. The session's history is never compacted to fit it."""
        self._tools: Mapping[str, Tool] = {}
        self._compact_ahead = self._spec.compaction.ahead
        self._thinking = attempt.lead.thinking or attempt.row.thinking
        """Read once, since some providers refuse a change of level within a tool loop."""
        self._asides = Asides(attempt)
        self._misfits = 0
        self._output = ""
        """What the model last wrote, with its tags."""

    async def run(self) -> AttemptResult | None:
        """Returns None once another agent is to go on."""
        attempt = self._attempt
        if attempt.lead.kind == "compact":
            return await self._over_limit() or await self._compact_on_request()
        self._tools = await self._allowed_tools()
        step = ToolStep(attempt, self._tools, self._backend.context_window, self._deadline)
        self._client = step.client
        parking = await step.run_again()
        if parking is None and (use := attempt.lead.skill) and use.tool:
            return await receive_files(attempt) or await dispatch(attempt, step, use)
        system = None
        while parking is None and attempt.handed_to == self._agent:
            if system is None:
                system = await retry_on_shortage(partial(system_prompt, attempt, self._tools))
                await retry_on_shortage(self._asides.recall)
                if attempt.row.carry_from is not None and not await self._over_limit():
                    await carry_over(attempt, self._own_backend, self._deadline.deadline)
            await attempt.steer()
            if failure := await self._over_limit() or await receive_files(attempt):
                return failure
            if reminder := self._client.reminder():
                self._asides.remind(reminder)
            reply = await self._ask_any_model(system)
            if isinstance(reply, Failure):
                return reply
            attempt.deltas.finish(reply.text)
            if reply.calls:
                attempt.deltas.start_over()
                parking = await step.run(self._asides.store_with(reply))
                if parking is None and self._spec.has_live_tools:
                    self._tools = await self._allowed_tools()
                    step.offer(self._tools)
            elif self._client.refuses():
                continue
            elif (answer := await self._checked_output(reply)) is not None:
                return self._asides.store_with(answer) if isinstance(answer, Entry) else answer
        return parking

    async def _allowed_tools(self) -> Mapping[str, Tool]:
        tools, authority = self._services.tools, self._attempt.lead.authority
        if callable(self._spec.tools):
            chosen = await _awaited(self._spec.tools(self._attempt.turn_context()))
            found = tools_by_name(self._spec.id, chosen)
            # The same tools in another order would be another prefix. Those of MCP servers, named `server__tool`,
            # go last, since a provider that takes only so many tools gets the first.
            tools = {name: found[name] for name in sorted(found, key=lambda name: ("__" in name, name))}
        if not authority.deny_tools:
            return tools
        return {name: tool for name, tool in tools.items() if authority.allows(name)}

    async def _checked_output(self, reply: Entry) -> Entry | Failure | None:
        """Returns None if the reply is not of the wanted type, and the model is to be asked again."""
        attempt = self._attempt
        if attempt.lead.output is None:
            if "MEDIA:" not in reply.text:
                return reply
            return await attach_to(attempt, self._tools, reply, as_voice=bool(AS_VOICE.search(self._output)))
        try:
            return replace(reply, text=shapes.parse_output(reply.text, attempt.lead.output))
        except shapes.Mismatch as error:
            problem = one_line(safe_text(str(error)), 1000)
        attempt.deltas.start_over()
        correction = f"That does not fit the schema: {problem}\nAnswer again, with only the JSON."
        self._asides.correct(reply.text or "(nothing)", correction)
        self._misfits += 1
        if self._misfits < OUTPUT_TRIES:
            return None
        return Failure(
            f"The model gave no answer of the wanted type in {OUTPUT_TRIES} tries. Simplify the type."
        )

    async def _over_limit(self) -> Failure | None:
        limits, row = self._spec.limits, self._attempt.row
        if row.turn is not None and row.turn.rounds >= limits.tool_rounds:
            return Failure(f"Stopped after {limits.tool_rounds} rounds of tools. Send a message to go on.")
        reason = await meter.over_daily_limit(self._attempt) if self._backend.metered else None
        return Failure(reason) if reason else None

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

    async def _ask_any_model(self, system: str) -> Entry | Failure:
        attempt, errors = self._attempt, list[ModelError]()
        backends = [self._backend]
        backends += [
            other for other in self._spec.backends_for(attempt.row)[1:] if other is not self._backend
        ]
        for backend in backends:
            try:
                reply = await self._ask(backend, system)
            except ModelError as error:
                errors.append(error)
            else:
                self._backend = backend  # The rest of the turn does not wait for the failed ones again.
                attempt.probes.answered()
                return reply
        acted = any(isinstance(error, FailedAfterActing) for error in errors)
        transient = [] if acted else [error for error in errors if error.kind == "transient"]
        rejected = errors[0].kind in ("rejected", "overflow")  # A fallback's refusal withdraws nothing.
        if transient:
            attempt.probes.failed()
        else:  # The failure is no outage, so the turns that wait for this model may go on.
            attempt.probes.answered()
        return Failure(
            " ".join(dict.fromkeys(error.reason for error in errors)),
            in_backend=True,
            transient=bool(transient),
            retry_after_s=min((error.retry_after_s or 0 for error in transient), default=None),
            withdraws=unaccepted(attempt.context, attempt.run_ids) if rejected else (),
        )

    async def _ask(self, backend: Backend, system: str) -> Entry:
        """Raises `ModelError` once nothing is left to shorten or to leave out."""
        attempt, repair = self._attempt, _Repair(backend.context_window)
        request = self._request(backend, system, repair)
        compacts = not backend.self_contained and backend is not self._visitor
        ahead = self._compact_ahead and compacts and not attempt.in_outage
        if ahead and self._nearly_full(request, repair.window):
            self._compact_ahead = not (await compaction.compact(attempt, backend, repair.window)).problem
            await attempt.steer()
            await receive_files(attempt)
            request = self._request(backend, system, repair)
        while True:
            try:
                completion = await call_model(attempt, backend, request, shown=True)
                break
            except ModelError as error:
                if error.kind == "overflow" and compacts:
                    await self._shorten(backend, request, repair, error)
                elif error.kind != "rejected" or not self._leave_more_out(backend, request, repair):
                    raise
            request = self._request(backend, system, repair)
        if repair.unsigned:
            await attempt.ask(DropSignatures())
        if repair.left_out:
            await attempt.record(
                Entry("notice", REFUSED_HISTORY, model=backend.name, leaves_out=repair.left_out)
            )
        if repair.forgets:
            await attempt.record(Entry("notice", forgetting.NOTICE))
        return await self._reply(backend, request, completion)

    def _leave_more_out(self, backend: Backend, request: Request, repair: "_Repair") -> bool:
        """Returns whether there is anything left to try."""
        if any(message.signed for message in request.messages):
            repair.unsigned = True
            return True
        if self._asides.drop_new_quotes():
            return True
        steps = omission_steps(
            visible(self._attempt.context, backend.name), backend.name, self._attempt.run_ids
        )
        further = [step for step in steps if len(step) > len(repair.left_out)]
        if further:
            repair.left_out = further[0]
        return bool(further)

    async def _shorten(
        self, backend: Backend, request: Request, repair: "_Repair", error: ModelError
    ) -> None:
        """Compact the history, and failing that cut the tools' results, and perhaps the oldest turns."""
        can_cut = repair.forgets or any(message.role == "tool" for message in request.messages)
        if repair.cuts >= CUTS_PER_CALL or (repair.cuts and not can_cut):
            raise repair.outage or ModelError(
                f"The conversation does not fit {backend.name}, even when shortened. Send a shorter "
                "message, or /new.",
                "overflow",
            )
        if repair.cuts:
            repair.cuts, repair.window = repair.cuts + 1, repair.window // 3
            return
        # The real window may be smaller than the configured one, and our estimate may be low.
        repair.window = min(repair.window, error.window or repair.window, _size(request))
        repair.compactions += 1
        if repair.compactions <= COMPACTIONS_PER_CALL:
            done = await compaction.compact(self._attempt, backend, repair.window)
            repair.outage, repair.forgets = done.outage, done.unfinished
            if not done.problem:
                return
        repair.cuts = 1

    def _request(self, backend: Backend, system: str, repair: "_Repair") -> Request:
        row, entries = self._attempt.row, visible(self._attempt.context, backend.name, repair.left_out)
        if (pause_s := self._spec.compaction.prune_after_s) is not None:
            entries = prune(entries, backend.context_window, pause_s)
        if repair.forgets:
            turn_start = start_of_turn(self._attempt.context, self._attempt.turn_id)
            entries = forgetting.without_oldest(entries, repair.window // 2, turn_start)
        if repair.cuts:
            results = sum(entry.role == "tool" for entry in entries)
            entries = cut_results(entries, repair.window // max(1, results))
        unsigned_before = row.last_seq + 1 if repair.unsigned else row.unsigned_before
        entries = self._asides.among(entries)
        if self._spec.prompt is not None:
            entries = with_envelopes(entries, self._spec.timezone)
        messages = build_messages(entries, backend, unsigned_before)
        tools = () if backend.self_contained else tuple(tool.schema for tool in self._tools.values())
        tools += () if backend.self_contained else self._client.schemas
        own = row.backend_session
        resume = own[1] if own and own[0] == backend.name else None
        ephemeral, output = row.expires_at is not None, self._attempt.lead.output
        thinking = self._thinking or self._spec.thinking_for(backend)
        return Request(
            system, messages, tools, resume=resume, ephemeral=ephemeral, output=output, thinking=thinking
        )

    def _nearly_full(self, request: Request, window: int) -> bool:
        """Judge by the last request's real size, plus an estimate of the messages that came after it."""
        tokens = self._attempt.row.context_tokens
        if tokens:
            for message in reversed(request.messages):
                if message.role == "assistant":
                    break
                tokens += size(message)
        many = len(self._attempt.context) > CONTEXT_MAX_ENTRIES * COMPACT_ABOVE_SHARE
        return many or (tokens or _size(request)) > window * COMPACT_ABOVE_SHARE

    async def _reply(self, backend: Backend, request: Request, completion: Completion) -> Entry:
        attempt, services, self._output = self._attempt, self._services, completion.text
        try:
            return as_reply(
                completion, backend.name, attempt.context, heartbeat=attempt.lead.kind == "heartbeat"
            )
        except ModelError as error:
            attempt.deltas.start_over()
            services.models.failed(backend.name, error, services.clock(), attempt.address.key)
            raise


@dataclass
class _Repair:
    """What has been done so far to a request that a model would not take."""

    window: int
    compactions: int = 0
    cuts: int = 0
    forgets: bool = False
    unsigned: bool = False
    left_out: tuple[int, ...] = ()
    outage: ModelError | None = None
    """The transient error that kept the history from being compacted, if there was one."""


async def _awaited(value: T | Awaitable[T]) -> T:
    return await value if isinstance(value, Awaitable) else value


def _size(request: Request) -> int:
    tools = len(msgspec.json.encode(request.tools)) // 4
    return estimate_tokens(request.system) + tools + sum(map(size, request.messages))
