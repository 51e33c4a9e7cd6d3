"""A session whose whole agent is one tool: a backend that only calls that tool, and passes its result on.

A backend cannot record steps or wait, and a tool can. So an agent of another framework runs as the tool.
"""

import re
import secrets

import msgspec

from actors.core.turn.request import build_messages, visible
from actors.host.session_handle import PAGE_MAX_ENTRIES
from actors.host.tool_context import ToolContext
from actors.model.backend import Backend, Completion, ModelError, Request, Stream
from actors.model.transcript import Entry, ToolCall, Usage

STILL_WAITING = "Your work on the request above is waiting, and goes on by itself. Do not begin it again."
FAILED = "Your work on the request above did not finish. Part of it may have taken effect."
GO_ON = "The conversation has been handed to you. Go on with it."

_USAGE = re.compile(r"\n\[Tokens: (\d{1,12}) in, (\d{1,12}) out, (\d{1,12}) cached\]\Z")


def with_usage(answer: str, usage: Usage) -> str:
    """The tool's result. Only a backend can report tokens, so they travel to it on a last line."""
    return f"{answer}\n[Tokens: {usage.input} in, {usage.output} out, {usage.cached} cached]"


class Relay(Backend):
    """It calls `tool` with no arguments, or with the JSON Schema of the wanted answer as `output`."""

    self_contained = True
    takes_images = True
    metered = False  # The tool counts each of its own calls.

    def __init__(self, name: str, tool: str) -> None:
        self.name, self._tool = name, tool

    async def complete(self, request: Request, stream: Stream) -> Completion:
        stream.started()
        last = request.messages[-1]
        if last.role == "user" and not last.seq:
            # The host asks for a correction. Another run of the agent would repeat its effects.
            raise ModelError("The agent's answer is not of the wanted type.", code="bad_output")
        result = next((entry for entry in reversed(request.messages) if entry.role != "user"), last)
        is_ours = result.role == "tool" and result.tool == self._tool
        if is_ours and result.error and result is last:
            raise ModelError(result.text, code="agent_failed")
        answered = is_ours and not (result.error or result.stop)
        answer, usage = _split(result.text) if answered else ("", Usage())
        stream.text(answer)
        if answered and result is last:
            return Completion(answer, usage=usage)
        # If a message came in while the agent ran, its answer to the one before is said first.
        arguments = msgspec.json.encode({} if request.output is None else {"output": request.output})
        call = ToolCall(f"call_{secrets.token_hex(12)}", self._tool, arguments.decode())
        return Completion(answer, (call,), usage)

    async def conversation(self, ctx: ToolContext) -> list[Entry]:
        """The user and assistant messages before the tool's call, ending with a user's.

        They are found by the call's place in its transcript, so that a call which runs again, however much later,
        gets the same ones.
        """
        session_id, seq, _ = ctx.call_id.rsplit(":", 2)
        session = ctx.host.session(ctx.session.key, ctx.session.agent)
        newest = (await session.history(limit=1, session_id=session_id)).entries[-1]
        page = await session.history(
            limit=PAGE_MAX_ENTRIES, offset=max(0, newest.seq - int(seq)), session_id=session_id
        )
        entries = visible([entry for entry in page.entries if entry.seq < int(seq)])
        messages = build_messages([said for entry in entries if (said := self._as_said(entry))], self)
        if not messages or messages[-1].role != "user":
            messages += build_messages([Entry("system", GO_ON)], self)
        return messages

    def _as_said(self, entry: Entry) -> Entry | None:
        """An answer counts where the tool gave it, which may be before a message that the relay's copy follows."""
        if entry.role == "assistant":
            return None if entry.model == self.name else Entry("assistant", entry.text)
        if entry.role != "tool":
            return entry
        if entry.tool != self._tool or entry.stop == "skipped":
            return None
        if entry.stop == "pending":
            return Entry("system", STILL_WAITING)
        return Entry("system", FAILED) if entry.error else Entry("assistant", _split(entry.text)[0])


def _split(result: str) -> tuple[str, Usage]:
    found = _USAGE.search(result)
    return (result[: found.start()], Usage(*map(int, found.groups()))) if found else (result, Usage())
