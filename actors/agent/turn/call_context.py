"""The `ToolContext` of one call."""

import hashlib
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from actors.agent.turn import attached, chat_sends, meter, outgoing_files, recorded_errors
from actors.agent.turn.approval import approval_name
from actors.agent.turn.attempt import Attempt
from actors.agent.turn.delegation import Delegator
from actors.agent.turn.journal import Journal
from actors.agent.turn.steps import IN_STEP, run_step
from actors.core.client_tools import RESULT_MAX_CHARS
from actors.core.rules import is_private
from actors.core.session.lifecycle import LABEL_MAX_CHARS
from actors.core.session.waits import APPROVAL
from actors.core.turn.completions import bounded_usage
from actors.model import shapes
from actors.model.addresses import Address, Route
from actors.model.attachments import Attachment
from actors.model.client_tools import is_client_wait
from actors.model.errors import Refused
from actors.model.file_scope import FileScope
from actors.model.inputs import Delegation, Outcome
from actors.model.outbox import Delivery
from actors.model.records import StoredWait
from actors.model.session import Child
from actors.model.text import one_line, safe_text
from actors.model.tool import Tool, ToolError, WaitTimedOut
from actors.model.transcript import ToolCall, Usage
from actors.model.turn_commands import HandOff, OpenWait
from actors.model.validation import check_names, checked
from actors.model.waits import ALLOWED_ALWAYS, Approval, WaitKind

NESTING_MAX = 4
NAME_MAX_CHARS = 200
WAIT_MAX_S = 1e9

RunNested = Callable[[ToolCall, ToolCall], Awaitable[tuple[str, bool]]]
"""It runs a call nested in another, and returns its result's text and whether that is an error."""


class Context:
    """`may_wait` says that the tool, and every tool above it, is safe to repeat.

    What the tool starts is numbered, so that when it runs again it finds its own work. The context of a
    rule for approval has no `run_nested`, and can start nothing.
    """

    def __init__(
        self,
        attempt: Attempt,
        journal: Journal,
        call: ToolCall,
        run_nested: RunNested | None,
        *,
        may_wait: bool,
        tools: Mapping[str, Tool],
    ) -> None:
        turn = attempt.turn_context()
        self.session, self.agent, self.context, self.deps = turn.session, turn.agent, turn.context, turn.deps
        self.call_id = journal.call_id + call.id.removeprefix(journal.call.id)
        self.workspace: Path | None = attempt.services.rules.spec.workspace
        self.authority, self.route = attempt.lead.authority, attempt.lead.route
        self.received_at = attempt.lead.at
        self.host = attempt.services.tool_host
        self._attempt, self._journal, self._call = attempt, journal, call
        self._run_nested, self._may_wait, self._tools = run_nested, may_wait, tools
        self._delegator = Delegator(attempt, journal, call)
        self._counts = Counter[str]()

    @property
    def file_scope(self) -> FileScope:
        spec, row = self._attempt.services.rules.spec, self._attempt.row
        window = spec.backends_for(row)[0].context_window
        return FileScope(
            spec.readable_folders, is_private(row), min(RESULT_MAX_CHARS, window), self._attempt.stopped
        )

    @property
    def approval(self) -> Approval | None:
        stored = self._journal.stored_wait(approval_name(self._call))
        return (stored.wait.approval or Approval()) if stored and self._run_nested else None

    @property
    def approved_always(self) -> bool:
        stored = self._journal.stored_wait(approval_name(self._call))
        return stored is not None and stored.value == ALLOWED_ALWAYS

    async def step(self, name: str, function: Callable[[], Any], *, safe_to_repeat: bool = False) -> Any:
        if not callable(function):
            raise ToolError(
                "ctx.step takes a function, and not its result. Write partial(function, argument)."
            )
        label = _label(name)
        name = self._name(f"step {label}")
        run = partial(
            run_step,
            self._journal,
            name,
            label,
            function,
            safe_to_repeat=safe_to_repeat,
            inline=self._attempt.services.inline,
        )
        return await self._journal.unless_given_up(name, run)

    async def sleep(self, seconds: float) -> None:
        await self._wait("sleep", "", _seconds(seconds))

    async def wait_for(self, name: str, *, timeout_s: float | None = None) -> Any:
        label = _label(name)
        if label.startswith(APPROVAL):
            raise ToolError(f"A name that begins with {APPROVAL} is kept for approvals. Choose another.")
        if is_client_wait(label):
            raise ToolError(f"The name {label} is kept for the calls of a client's tools. Choose another.")
        stored = await self._wait("signal", label, None if timeout_s is None else _seconds(timeout_s))
        if stored.end != "resolved":
            raise WaitTimedOut(f"The wait for {label} has timed out.")
        return msgspec.json.decode(stored.value)

    async def handoff(self, agent: str) -> None:
        self._refuse_in_rule()
        spec = self._attempt.services.directory.spec(checked(agent, str, "agent"))
        await self._attempt.ask(HandOff(spec.id))

    async def spend(self, model: str, usage: Usage) -> None:
        name = safe_text(checked(model, str, "model")[:NAME_MAX_CHARS])
        used = bounded_usage(checked(usage, Usage, "usage"))
        (await meter.meter_for(self._attempt, name)).count(used)
        if not IN_STEP.get():
            await meter.commit_charges(self._attempt)

    async def check_limits(self) -> None:
        if reason := await meter.over_daily_limit(self._attempt):
            raise ToolError(reason)

    async def attachments(self) -> list[Attachment]:
        return await attached.listed(self._attempt)

    async def load_attachment(self, path: str) -> bytes:
        return await attached.load(self._attempt, checked(path, str, "path"))

    async def call(self, name: str, /, **arguments: Any) -> str:
        name = safe_text(checked(name, str, "name")[:128])
        if self._call.id.count("/") >= NESTING_MAX:
            raise ToolError(f"Tool calls may nest only {NESTING_MAX} deep.")
        call_id = f"{self._call.id}/{self._number(name, arguments)}"
        call = ToolCall(call_id, name, msgspec.json.encode(arguments, enc_hook=shapes.to_json).decode())
        return await self._journal.unless_given_up(call.id, partial(self._call_nested, call))

    async def _call_nested(self, call: ToolCall) -> str:
        assert self._run_nested is not None
        name = f"{call.id} call of {call.name}"
        if (record := self._journal.recorded(name)) is not None:
            text, failed = msgspec.json.decode(record.value)
        else:
            with self._journal.busy():
                text, failed = await self._run_nested(call, self._call)
                self._journal.note(name, "returned", (text, failed))
        self._journal.skip_nested(call)
        if failed:
            raise ToolError(text)
        return str(text)

    async def deliver(
        self,
        text: str,
        to: Route | None = None,
        *,
        wait_s: float = 0,
        files: Sequence[Attachment] = (),
        reply_to: str = "",
        silent: bool = False,
    ) -> Delivery:
        if to is None and self.route is None:
            raise Refused("This message came from no chat. Name the chat to send to.")
        route, text = checked(to or self.route, Route, "to"), safe_text(checked(text, str, "text"))
        check_names(route, "to")
        reply_to, silent = checked(reply_to, str, "reply_to"), checked(silent, bool, "silent")
        check_names(reply_to, "reply_to")
        wanted = checked(files, tuple[Attachment, ...], "files")
        # Not their data, which a tool that runs again may make anew.
        name = (
            f"{self._call.id} delivery {self._number(route, text, *(one.name or one.ref for one in wanted))}"
        )
        load = partial(outgoing_files.load_all, self._attempt, self._tools, route, wanted)
        return await chat_sends.send_once(
            self._attempt, self._journal, name, route, text, _seconds(wait_s), wanted, load, reply_to, silent
        )

    async def send(self, to: Address, text: str, *, wait_s: float = 0, park: bool = False) -> Outcome:
        to, text = checked(to, Address, "to"), safe_text(checked(text, str, "text"))
        number = self._number(to, text)
        address = self._attempt.services.directory.resolve(to.key, to.agent)
        return await self._delegate(number, address, text, wait_s, None, park)

    async def spawn(
        self,
        task: str,
        *,
        agent: str | None = None,
        label: str | None = None,
        model: str | None = None,
        wait_s: float = 0,
        thread: bool = False,
        park: bool = False,
    ) -> Outcome:
        task = safe_text(checked(task, str, "task"))
        if label is not None:
            label = one_line(safe_text(checked(label, str, "label")), LABEL_MAX_CHARS)
        number = self._number(agent, task)
        to, subagent = self._delegator.subagent(f"{self.call_id}/{number}", agent, label, model)
        return await self._delegate(number, to, task, wait_s, subagent, park, thread)

    async def _delegate(
        self,
        number: str,
        to: Address,
        text: str,
        wait_s: float,
        subagent: Delegation | None,
        park: bool,
        thread: bool = False,
    ) -> Outcome:
        name, child = f"{self._call.id} message {number}", Child(to, f"{self.call_id}/{number}")
        send = partial(self._send_once, name, child, text, _seconds(wait_s or 0), subagent, park, thread)
        return await self._journal.unless_given_up(name, send)

    async def _send_once(
        self,
        name: str,
        child: Child,
        text: str,
        wait_s: float,
        subagent: Delegation | None,
        park: bool,
        thread: bool,
    ) -> Outcome:
        if (record := self._journal.recorded(name)) is not None:
            self._journal.recorded(f"{name} wait")
            if record.state == "raised":
                raise recorded_errors.rebuilt(record.value)
            return msgspec.json.decode(record.value, type=Outcome)
        try:
            if thread and subagent is not None:
                await self._journal.allow_new()
                with self._journal.busy():
                    outcome = await self._delegator.start_in_thread(
                        child.address, text, child.run_id, subagent
                    )
            else:
                park_as = f"{name} wait" if park and self._may_wait else None
                outcome = await self._delegator.delegate(child, text, wait_s, subagent, park_as)
        except Refused as refusal:  # The tool may catch it and go on, and must then go the same way again.
            self._journal.note(name, "raised", recorded_errors.described(refusal))
            raise
        self._journal.note(name, "returned", outcome)
        return outcome

    async def _wait(self, kind: WaitKind, label: str, timeout_s: float | None) -> StoredWait:
        if not self._may_wait:
            raise ToolError(
                "A tool that sleeps or waits runs again from its start. So it, and any tool that calls it, must be "
                "marked with @tool(safe_to_repeat=True), and do its effects in ctx.step."
            )
        journal, name = self._journal, self._name(f"wait for {label}" if label else "sleep")
        wanted = OpenWait(journal.call, journal.call_id, name, kind, self._call, label, timeout_s)
        return await journal.unless_given_up(name, partial(journal.wait, wanted))

    def _name(self, operation: str) -> str:
        return f"{self._call.id} {operation} #{self._count(operation)}"

    def _number(self, *what: object) -> str:
        """Give a request an id that is the same when the call is repeated, whatever the order of its requests."""
        encoded = msgspec.json.encode(what, enc_hook=shapes.to_json, order="sorted")
        digest = hashlib.blake2b(encoded, digest_size=6).hexdigest()
        return f"{digest}.{self._count(digest)}"

    def _refuse_in_rule(self) -> None:
        """An operation in the record means that its call has begun, and needs no approval any more."""
        if self._run_nested is None:
            raise ToolError("A rule for approval may only read ctx. Make its calls and steps in the tool.")

    def _count(self, operation: str) -> int:
        self._refuse_in_rule()
        if IN_STEP.get():
            raise ToolError(
                "A step cannot use ctx, since it does not run again with its tool. Move that outside it."
            )
        self._counts[operation] += 1
        return self._counts[operation]


def _label(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= NAME_MAX_CHARS or safe_text(name) != name:
        raise ToolError(f"The name of a step or a wait is 1 to {NAME_MAX_CHARS} characters of valid text.")
    return name


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or math.isnan(value):
        raise ToolError("Give the time to wait as a number of seconds.")
    return min(max(value, 0), WAIT_MAX_S)
