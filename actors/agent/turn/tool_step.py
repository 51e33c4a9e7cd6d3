"""Running the tool calls of one model message.

The message is committed before any of its calls starts, and each result as soon as it is known. After a crash,
a call with no result runs again only if its tool is safe to repeat.
"""

import hashlib
import math
import uuid
from collections.abc import Awaitable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.turn.attempt import STORE_RETRY_S, Attempt
from actors.core import admission
from actors.core.routing.keys import name_of
from actors.core.session import turns
from actors.core.session.lifecycle import LABEL_MAX_CHARS
from actors.model.addresses import Address, Route
from actors.model.backend import ModelError
from actors.model.errors import Refused, TrioclawError, Unavailable
from actors.model.inputs import Delegation, Inbound, Outcome
from actors.model.redaction import without_secrets
from actors.model.session import Child
from actors.model.text import cut_middle, decode_json, one_line, safe_text
from actors.model.tool import Tool, ToolError
from actors.model.transcript import Entry, ToolCall
from actors.model.turn_commands import ExpectChild, SettleChild
from actors.model.validation import checked
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.descriptors import retry_on_shortage
from actors.runtime.supervision import report_failure

PARALLEL_MAX = 8
RESULT_MAX_CHARS = 100_000
NESTING_MAX = 4
HOPS_MAX = 16
"""The most messages in one chain of sessions that write to each other, reports included."""

SKIPPED = "Skipped: a new message arrived before this call started."
UNKNOWN = (
    "The gateway was restarted while this call ran, so its outcome is unknown: it may have taken effect. "
    "Check before you repeat it."
)

_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


class ToolStep:
    def __init__(
        self, attempt: Attempt, tools: Mapping[str, Tool], window: int, deadline: trio.CancelScope
    ) -> None:
        self.attempt, self.tools = attempt, tools
        # A result may fill about a third of the window.
        self._result_chars = min(RESULT_MAX_CHARS, window)
        self._deadline = deadline

    async def run(self, asking: Entry, *, replay: bool = False) -> None:
        """Leaves every call of `asking` with a result, unless it is cancelled."""
        turn = self.attempt.row.turn
        assert turn is not None
        unanswered = {call.id for call in turn.open_calls}
        calls = iter([call for call in asking.calls if call.id in unanswered])

        async def work() -> None:
            for call in calls:
                if self.attempt.steering and not replay:
                    await self._record(call, "", SKIPPED, error=True, stop="skipped")
                else:
                    await self.call(call, asking.seq, "", replay)

        async with trio.open_nursery() as nursery:
            for _ in range(min(PARALLEL_MAX, len(asking.calls))):
                nursery.start_soon(work)
        await self.close_nested()
        await self._take_slot_again()

    async def close_nested(self) -> None:
        """Close the calls that were cut off along with the tool or backend that made them."""
        assert self.attempt.row.turn is not None
        for left in self.attempt.row.turn.open_calls:
            await self.attempt.record(turns.unknown_result(left, UNKNOWN))

    async def call(self, call: ToolCall, step: int, parent: str, replay: bool) -> Entry:
        found = self.tools.get(call.name)
        if replay and not (found and found.safe_to_repeat):
            done = [
                entry
                for entry in self.attempt.context
                if entry.seq > step and entry.role == "tool" and entry.parent_call == call.id
            ]
            text = UNKNOWN + "".join(f"\nIt had called {e.tool}, which returned: {e.text}" for e in done)
            return await self._record(call, parent, text, error=True, stop="unknown")
        if found is None:
            text = f"There is no tool called {call.name}. Use one of: {', '.join(self.tools) or 'none'}."
            return await self._record(call, parent, text, error=True)
        limit_s = found.timeout_s or self.attempt.services.rules.spec.limits.tool_s
        text = f"The tool did not finish in {limit_s:g} s and was stopped. It may have taken effect."
        failed = True
        await stop_if_overdue()
        try:
            with trio.move_on_after(limit_s):
                text, failed = await self._run(found, call, step), False
        except TrioclawError as error:
            text = without_secrets(error.reason if isinstance(error, ModelError) else str(error))
        except Exception as error:  # noqa: BLE001 - a tool's bug is its call's failure, and the model's to handle
            report_failure(f"The tool {call.name}", error)
            # Its message was not written for the model, and may hold a secret or another person's data.
            text = f"The tool failed with an internal {type(error).__name__}. It may have taken effect."
        return await self._record(call, parent, text, error=failed)

    async def _run(self, found: Tool, call: ToolCall, step: int) -> str:
        try:
            arguments = decode_json(call.arguments, _ARGUMENTS)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"The arguments are no JSON object. {type(error).__name__}: {error}") from None

        def run() -> Awaitable[object]:
            return found.run(arguments, _Context(self, call, step))

        result = await (retry_on_shortage(run) if found.safe_to_repeat else run())
        return result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=str).decode()

    async def _record(self, call: ToolCall, parent: str, text: str, *, error: bool, stop: str = "") -> Entry:
        text = safe_text(cut_middle(text, self._result_chars))
        return await self.attempt.record(
            Entry("tool", text, call_id=call.id, tool=call.name, parent_call=parent, error=error, stop=stop)
        )

    async def _take_slot_again(self) -> None:
        """A tool that waited for another run gave the slot up. Waiting for it uses none of the turn's time."""
        ready = trio.Event()
        if not self.attempt.lease.claim(ready.set):
            left = self._deadline.deadline - trio.current_time()
            self._deadline.deadline = math.inf
            await ready.wait()
            self._deadline.deadline = trio.current_time() + left


class _Context:
    """The `ToolContext` of one call. What it starts is numbered, so that a repeat finds its own work."""

    def __init__(self, step: ToolStep, call: ToolCall, seq: int) -> None:
        self._step, self._attempt, self._call, self._seq = step, step.attempt, call, seq
        self._started: dict[str, int] = {}
        self.call_id = f"{step.attempt.row.session_id}:{seq}:{call.id}"
        self.session = step.attempt.address
        self.workspace: Path | None = step.attempt.services.rules.spec.workspace
        self.host = step.attempt.services.tool_host
        self._directory = step.attempt.services.directory

    def _number(self, *what: object) -> str:
        """Give a request an id that is the same when the call is repeated, whatever the order of its requests."""
        name = hashlib.blake2b(msgspec.json.encode(what, order="sorted"), digest_size=6).hexdigest()
        self._started[name] = self._started.get(name, 0) + 1
        return f"{name}.{self._started[name]}"

    async def call(self, name: str, /, **arguments: Any) -> str:
        name = safe_text(checked(name, str, "name")[:128])
        if self._call.id.count("/") >= NESTING_MAX:
            raise ToolError(f"Tool calls may nest only {NESTING_MAX} deep.")
        call = ToolCall(
            f"{self._call.id}/{self._number(name, arguments)}", name, msgspec.json.encode(arguments).decode()
        )
        since = [entry for entry in self._attempt.context if entry.seq > self._seq]
        result = next((entry for entry in since if entry.call_id == call.id), None)
        if result is None:
            replay = any(call in entry.calls for entry in since)
            if not replay:
                await self._attempt.record(Entry("assistant", calls=(call,), parent_call=self._call.id))
            result = await self._step.call(call, self._seq, self._call.id, replay)
        if result.error:
            raise ToolError(result.text)
        return result.text

    async def send(self, to: Address, text: str, *, wait_s: float = 0) -> Outcome:
        to, text = checked(to, Address, "to"), safe_text(checked(text, str, "text"))
        run_id = f"{self.call_id}/{self._number(to, text)}"
        return await self._delegate(self._directory.resolve(to.key, to.agent), text, run_id, wait_s)

    async def spawn(
        self,
        task: str,
        *,
        agent: str | None = None,
        label: str | None = None,
        model: str | None = None,
        wait_s: float = 0,
        thread: bool = False,
    ) -> Outcome:
        task = safe_text(checked(task, str, "task"))
        if label is not None:
            label = one_line(safe_text(checked(label, str, "label")), LABEL_MAX_CHARS)
        lineage = (*self._attempt.row.lineage, self.session)
        depth = self._attempt.services.rules.spec.limits.subagent_depth
        if len(lineage) > depth:
            raise Refused(f"Subagents may be nested only {depth} deep. Do this task yourself.")
        run_id = f"{self.call_id}/{self._number(agent, task)}"
        expires_at = self._attempt.row.expires_at
        prefix = "subagent:" if expires_at is None else "subagent:incognito-"
        key = f"{prefix}{uuid.uuid5(uuid.NAMESPACE_URL, run_id)}"
        to = self._directory.resolve(key, agent or self.session.agent)
        if expires_at is not None and not self._directory.runs_here(to.agent):
            raise Refused("An incognito thread's subagent must be on the same node. Leave the agent out.")
        if thread:
            route = self._thread_for(to)
            subagent = Delegation(self.session, 1, route, lineage, label, model, bound=True)
            inbound = Inbound.to(
                to.key,
                task,
                id=run_id,
                kind="agent",
                route=route,
                authority=self._attempt.lead.authority,
                delegation=subagent,
            )
            return await self._send_and_wait(to, inbound, 0)
        subagent = Delegation(self.session, 0, None, lineage, label, model, expires_at)
        return await self._delegate(to, task, run_id, wait_s, subagent)

    def _thread_for(self, to: Address) -> Route:
        lead = self._attempt.lead
        if not self._attempt.services.rules.policy.bind_threads or to.agent != self.session.agent:
            raise Refused(
                "A thread can be attached only to this agent's own subagent, with session.threadBindings on."
            )
        if lead.route is None or lead.kind != "user" or not (thread := lead.route.thread or lead.new_thread):
            raise Refused("This conversation has no threads. Spawn it without one.")
        return msgspec.structs.replace(lead.route, thread=thread)

    async def _delegate(
        self, to: Address, text: str, run_id: str, wait_s: float, subagent: Delegation | None = None
    ) -> Outcome:
        """`subagent` describes the subagent, if this message creates one."""
        attempt, lead, child = self._attempt, self._attempt.lead, Child(to, run_id)
        hops = 1 + (lead.delegation.hops if lead.delegation else 0)
        if hops > HOPS_MAX:
            raise Refused(f"Sessions have passed this along {HOPS_MAX} times without a person. Answer now.")
        sender_name = "a session" if attempt.row.expires_at else name_of(self.session)
        inbound = Inbound(
            text=text,
            id=run_id,
            session=to.key,
            agent=to.agent,
            kind="agent",
            authority=lead.authority,
            sender_name="" if subagent else sender_name,
            delegation=replace(subagent or Delegation(self.session, 0), hops=hops, route=lead.route),
        )
        # Check the message now, so that one that would be refused never reaches the outbox.
        admission.prepare(inbound, self._directory.routing)
        with attempt.services.wait_graph.waiting(self.session, to) if wait_s else nullcontext():
            await attempt.ask(ExpectChild(child, inbound))
            try:
                outcome = await self._send_and_wait(to, inbound, wait_s)
            except Refused:
                await attempt.ask(SettleChild(child))
                raise
        if wait_s and outcome.ended:
            await attempt.ask(SettleChild(child))
        return outcome

    async def _send_and_wait(self, to: Address, inbound: Inbound, wait_s: float) -> Outcome:
        """The Courier also sends this message, in case this task dies first. Its id makes the two sends one."""
        while True:
            await self._directory.wait_for(to.agent)
            try:
                run = await self._directory.send(inbound)
                break
            except Unavailable:
                await trio.sleep(STORE_RETRY_S)
        if wait_s:
            self._attempt.lease.release()
            with trio.move_on_after(wait_s):
                return await run.result()
        return Outcome(run.id, run.session.key, "running")
