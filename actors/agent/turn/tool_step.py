"""Running the tool calls of one model message.

The message is committed before any of its calls starts, and each result as soon as it is known. After a crash,
a call with no result runs again only if its tool is safe to repeat, or is known not to have started.
"""

import math
from collections.abc import Awaitable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.turn.approval import approval_name, approval_wait, checked_verdict
from actors.agent.turn.attempt import STORE_RETRY_S, Attempt
from actors.agent.turn.call_context import Context
from actors.agent.turn.call_results import (
    DENIED,
    EXPIRED,
    SKIPPED,
    UNKNOWN,
    WITHDRAWN,
    NotRun,
    as_result,
    settled,
)
from actors.agent.turn.client_step import ONE_AT_A_TIME, ClientStep
from actors.agent.turn.journal import Journal
from actors.core.client_tools import RESULT_MAX_CHARS
from actors.core.session import turns
from actors.model.client_tools import CLIENT_WAIT
from actors.model.errors import Unavailable
from actors.model.records import DETACHED, StepRecord
from actors.model.text import cut_middle, decode_json, safe_text
from actors.model.tool import Tool, ToolError
from actors.model.transcript import Entry, ToolCall, ToolResult
from actors.model.turn_commands import OpenWait, Parking
from actors.model.validation import checked
from actors.model.waits import ALLOWED, ALLOWED_ALWAYS, Approval
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.descriptors import retry_on_shortage
from actors.store import steps

PARALLEL_MAX = 8

_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


class ToolStep:
    def __init__(
        self, attempt: Attempt, tools: Mapping[str, Tool], window: int, deadline: trio.CancelScope
    ) -> None:
        self.attempt, self.tools = attempt, tools
        self.client = ClientStep(attempt, tools)
        # A result may fill about a third of the window.
        self._result_chars = min(RESULT_MAX_CHARS, window)
        self._deadline = deadline
        self._blocked_on: list[tuple[str, str]] = []
        self._verdicts: dict[ToolCall, bool | Approval | Exception] = {}
        """For each call of the present message, whether it needs approval, or the error that came of asking."""

    def offer(self, tools: Mapping[str, Tool]) -> None:
        """The agent's tools have changed between two messages of the model."""
        self.tools = tools
        self.client.check_names(tools)

    async def run(self, reply: Entry) -> Parking | None:
        """Commit the model's message and run its calls. Each has a result afterwards, unless the turn must park."""
        attempt = self.attempt
        seq = attempt.row.last_seq + 1  # Only the turn adds entries while it runs.
        self._verdicts.clear()  # After a compaction, a model may use a call's id again.
        approvals = []
        for call in reply.calls:
            approvals += await self._approvals_for(call, Journal(attempt, call, self._call_id(call, seq), []))
        if given := await self._calls_for_client(reply):
            reply = replace(reply, client_calls=tuple(call.id for call in given))
            # It belongs to the last call, and so holds the results until all are in the transcript.
            last, name, timeout_s = given[-1], f"{CLIENT_WAIT}{seq}", self.client.tools.timeout_s
            approvals.append(
                OpenWait(last, self._call_id(last, seq), name, "client", last, "", timeout_s, None, given)
            )
        return await self._run_all(await attempt.record(reply, tuple(approvals)), replay=False)

    async def _calls_for_client(self, reply: Entry) -> tuple[ToolCall, ...]:
        """Those that the sender is to run. Its other calls fail here, each with its verdict."""
        given: list[ToolCall] = []
        for call in reply.calls:
            if not self.client.offers(call.name):
                continue
            try:
                if given and not self.client.tools.parallel:
                    raise NotRun(ONE_AT_A_TIME)
                if _arguments_of(await self._after_hooks(call)) != _arguments_of(call):
                    raise NotRun("A hook changed the arguments of a client's tool, so it was not run.")
            except Exception as error:  # noqa: BLE001 - it is raised again when the call is to start
                self._verdicts[call] = error
            else:
                given.append(call)
        return tuple(given)

    async def _take_client_results(self, asking: Entry, unanswered: set[str]) -> None:
        stored = self.client.wait_of(asking)
        if stored.end is None:
            self._blocked_on.append((stored.call_id, stored.name))
            return
        for call, result in zip(stored.wait.calls, stored.results, strict=True):
            if call.id in unanswered:
                result, error, stop = await settled(call, self._result_after_hooks(call, result))
                await self._record(call, "", result, error=error, stop=stop)
        self.client.take_new_tools()

    async def run_again(self) -> Parking | None:
        """Go on with the calls that an earlier attempt left open, if there are any."""
        attempt = self.attempt
        if attempt.row.turn is None or not attempt.row.turn.open_calls:
            return None
        asked = [entry for entry in attempt.context if entry.calls and entry.parent_call in ("", DETACHED)]
        if asked:
            return await self._run_all(asked[-1], replay=True)
        await self._close_nested()
        return None

    async def _run_all(self, asking: Entry, *, replay: bool) -> Parking | None:
        turn = self.attempt.row.turn
        assert turn is not None
        unanswered = {call.id for call in turn.open_calls}
        calls = iter(
            [call for call in asking.calls if call.id in unanswered and call.id not in asking.client_calls]
        )

        async def work() -> None:
            for call in calls:
                if self.attempt.steering and not replay:
                    await self._record(call, "", ToolResult(SKIPPED), error=True, stop="skipped")
                else:
                    await self.call(call, asking.seq, asking.parent_call, replay)

        async with trio.open_nursery() as nursery:
            for _ in range(min(PARALLEL_MAX, len(asking.calls))):
                nursery.start_soon(work)
        if unanswered.intersection(asking.client_calls):
            await self._take_client_results(asking, unanswered)
        if self._blocked_on:
            return Parking(tuple(self._blocked_on))
        await self._close_nested()
        await self._take_slot_again()
        return None

    async def call(self, call: ToolCall, seq: int, parent: str, replay: bool) -> None:
        """Run one of the model's calls, until it has a result or waits."""
        call_id = self.attempt.lead.call_id if parent == DETACHED else self._call_id(call, seq)
        journal = Journal(self.attempt, call, call_id, await self._recorded_steps(call_id) if replay else [])
        with journal.scope, journal.busy():
            result, error, stop = await settled(call, self._run(call, journal, seq, replay, True))
        if journal.scope.cancel_called:
            await journal.save()
            self._blocked_on += [(call_id, name) for name in journal.blocked_on]
        else:
            await self._record(call, parent, result, error=error, stop=stop)

    async def _call_nested(
        self, journal: Journal, seq: int, may_wait: bool, call: ToolCall, parent: ToolCall
    ) -> tuple[str, bool]:
        """The transcript shows what an earlier run of the parent got, or had begun."""
        since = [entry for entry in self.attempt.context if entry.seq > seq and entry.stop != "pending"]
        result = next((entry for entry in since if entry.call_id == call.id), None)
        if result is None:
            replay = any(call in entry.calls for entry in since)
            if not replay:
                if not journal.has_begun(call):
                    await journal.allow_new()
                approvals = await self._approvals_for(call, journal) if may_wait else []
                await self.attempt.record(
                    Entry("assistant", calls=(call,), parent_call=parent.id), tuple(approvals)
                )
            got, error, stop = await settled(call, self._run(call, journal, seq, replay, may_wait))
            result = await self._record(call, parent.id, got, error=error, stop=stop)
        return result.text, result.error

    async def _run(
        self, call: ToolCall, journal: Journal, seq: int, replay: bool, may_wait: bool
    ) -> ToolResult:
        """`may_wait` speaks for the tools above it."""
        found, started = self.tools.get(call.name), f"{call.id} start"
        approved = journal.stored_wait(approval_name(call)) is not None
        if approved:
            replay = journal.recorded(started) is not None
        if replay and not (found and found.safe_to_repeat):
            withdrawn = found is None and journal.has_begun(call)
            raise NotRun(WITHDRAWN if withdrawn else self._unknown(call, seq), "unknown")
        if not approved and await self._approvals_for(call, journal):
            if not may_wait:
                raise NotRun(
                    f"{call.name} needs approval, so only tools that are safe to repeat may call it."
                )
            approved = True
        if approved:
            with journal.idle():
                decided = await journal.wait(approval_wait(call, journal, self._verdicts.get(call)))
            if decided.value not in (ALLOWED, ALLOWED_ALWAYS):
                raise NotRun(EXPIRED if decided.end == "timed-out" else DENIED, "denied")
        if found is None and journal.has_begun(call):
            raise NotRun(WITHDRAWN, "unknown")
        if isinstance(verdict := self._verdicts.get(call), Exception):
            raise verdict
        if found is None:
            names = [*self.tools, *(schema.name for schema in self.client.schemas if call is journal.call)]
            raise NotRun(f"There is no tool called {call.name}. Use one of: {', '.join(names) or 'none'}.")

        arguments = await self._arguments_after_hooks(found, call, journal, approved)
        if approved and not found.safe_to_repeat:
            journal.note(started, "started")
            await journal.save()
        result = await self._run_tool(found, call, arguments, journal, seq, may_wait and found.safe_to_repeat)
        if call is journal.call:
            journal.check_replayed()
        return await self._result_after_hooks(call, result)

    async def _result_after_hooks(self, call: ToolCall, result: ToolResult) -> ToolResult:
        for hook in self.attempt.services.hooks:
            if (changed := await hook.after_tool(self.attempt.turn_context(), call, result.text)) is not None:
                result = replace(result, text=checked(changed, str, "What after_tool returned"))
        return result

    async def _run_tool(
        self,
        found: Tool,
        call: ToolCall,
        arguments: dict[str, Any],
        journal: Journal,
        seq: int,
        may_wait: bool,
    ) -> ToolResult:
        def run() -> Awaitable[object]:
            nested = partial(self._call_nested, journal, seq, may_wait)
            return found.run(
                arguments, Context(self.attempt, journal, call, nested, may_wait=may_wait, tools=self.tools)
            )

        limit_s = found.timeout_s or self.attempt.services.rules.spec.limits.tool_s
        await stop_if_overdue()
        with trio.move_on_after(limit_s), journal.idle() if may_wait else nullcontext():
            return as_result(await (retry_on_shortage(run) if found.safe_to_repeat else run()))
        raise ToolError(
            f"The tool did not finish in {limit_s:g} s and was stopped. It may have taken effect."
        )

    async def _approvals_for(self, call: ToolCall, journal: Journal) -> list[OpenWait]:
        """The approval that the call needs, if any. Its tool is asked once in an attempt.

        A call that has begun is not judged again, since its own steps may have changed what the rule looks at.
        """
        found = self.tools.get(call.name)
        if found is None or found.needs_approval is False or journal.has_begun(call):
            return []
        if call not in self._verdicts:
            try:
                self._verdicts[call] = await self._needs_approval(found, call, journal)
            except Exception as error:  # noqa: BLE001 - it is raised again when the call is to start
                self._verdicts[call] = error
        verdict = self._verdicts[call]
        return (
            []
            if verdict is False or isinstance(verdict, Exception)
            else [approval_wait(call, journal, verdict)]
        )

    async def _needs_approval(self, found: Tool, call: ToolCall, journal: Journal) -> bool | Approval:
        arguments = _arguments_of(call)
        if isinstance(found.needs_approval, bool):
            return found.needs_approval
        limit_s = found.timeout_s or self.attempt.services.rules.spec.limits.tool_s
        with trio.move_on_after(limit_s):
            context = Context(self.attempt, journal, call, None, may_wait=False, tools=self.tools)
            return checked_verdict(await found.needs_approval(arguments, context))
        raise ToolError(
            f"It was not known in {limit_s:g} s whether the call needs approval, so it was not run."
        )

    async def _after_hooks(self, call: ToolCall) -> ToolCall:
        changed = call
        for hook in self.attempt.services.hooks:
            if (replacement := await hook.before_tool(self.attempt.turn_context(), changed)) is not None:
                changed = replace(
                    call, arguments=checked(replacement, ToolCall, "What before_tool returned").arguments
                )
        return changed

    async def _arguments_after_hooks(
        self, found: Tool, call: ToolCall, journal: Journal, approved: bool
    ) -> dict[str, Any]:
        changed = await self._after_hooks(call)
        arguments = _arguments_of(changed)
        is_changed = changed is not call and arguments != _arguments_of(call)
        if is_changed and (approved or await self._needs_approval(found, changed, journal)):
            raise NotRun("A hook changed the arguments of a call that needs approval, so it was not run.")
        return arguments

    async def _recorded_steps(self, call_id: str) -> list[StepRecord]:
        attempt = self.attempt
        if not (attempt.lead.call_id or (attempt.row.turn and attempt.row.turn.has_steps)):
            return []
        store = attempt.services.store_for(attempt.address.key)
        while True:
            try:
                return await store.read("steps", partial(steps.of_call, call_id=call_id))
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)

    def _call_id(self, call: ToolCall, seq: int) -> str:
        return f"{self.attempt.row.session_id}:{seq}:{call.id}"

    def _unknown(self, call: ToolCall, seq: int) -> str:
        done = [
            f"\nIt had called {entry.tool}, which returned: {entry.text}"
            for entry in self.attempt.context
            if entry.seq > seq and entry.role == "tool" and entry.parent_call == call.id
        ]
        return UNKNOWN + "".join(done)

    async def _close_nested(self) -> None:
        """Close the calls that were cut off along with the tool or backend that made them."""
        assert self.attempt.row.turn is not None
        for left in self.attempt.row.turn.open_calls:
            await self.attempt.record(turns.unknown_result(left, UNKNOWN))

    async def _record(
        self, call: ToolCall, parent: str, result: ToolResult, *, error: bool, stop: str = ""
    ) -> Entry:
        text = safe_text(cut_middle(result.text, self._result_chars))
        entry = Entry(
            "tool", text, call_id=call.id, tool=call.name, parent_call=parent, error=error, stop=stop
        )
        return await self.attempt.record(replace(entry, images=result.images))

    async def _take_slot_again(self) -> None:
        """A tool that waited for another run gave the slot up. Waiting for it uses none of the turn's time."""
        ready = trio.Event()
        if not self.attempt.lease.claim(ready.set):
            left = self._deadline.deadline - trio.current_time()
            self._deadline.deadline = math.inf
            await ready.wait()
            self._deadline.deadline = trio.current_time() + left


def _arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        return decode_json(call.arguments, _ARGUMENTS)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ToolError(f"The arguments are no JSON object. {type(error).__name__}: {error}") from None
