"""A coding agent's command line as a model: a subprocess that streams JSON lines and keeps its own session.

It reads the lines of `claude -p --output-format stream-json` and of `codex exec --json`. All text goes in on
standard input, never in an argument.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import trio

from actors.backends.anthropic import token_count, usage_of
from actors.backends.failures import program_error
from actors.backends.sse import EVENT_MAX_BYTES, Lines, TooLarge
from actors.model.backend import Backend, Completion, ModelError, Request, Stream, Thinking, report_reasoning
from actors.model.redaction import keep_secret_field
from actors.model.settings import setting
from actors.model.text import cut_middle, decode_json, safe_text
from actors.model.transcript import Entry, ToolCall, Usage
from actors.runtime.guest import on_trio

ACTIVITY_MAX_CHARS = 20_000

NEW_SYSTEM = "[Your instructions have changed. These replace the earlier ones.]\n"

_LINE = msgspec.json.Decoder(dict[str, Any])
_SESSION_ID = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)
_CODEX_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "web_search")
# In the order of Usage's fields.
_CODEX_COUNTS = ("input", "output", "cached_input", "cache_write_input", "reasoning_output")


class CliBackend(Backend):
    """`resume_command` is used when the conversation has a session there, with `{sessionId}` filled in.

    `ephemeral_args` are added when the program must keep no record. If it has none, such a call is refused.
    `thinking_args` are added for a request's thinking level. A level that they lack is left to the program.
    A command with `--input-format stream-json` gets the text as one JSON message, and any other gets it plain.
    """

    self_contained = True

    def __init__(
        self,
        command: Sequence[str],
        *,
        name: str,
        resume_command: Sequence[str] = (),
        ephemeral_args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        context_window: int = 200_000,
        silence_s: float = 600,
        thinking_args: Mapping[Thinking, Sequence[str]] | None = None,
    ) -> None:
        self.name, self.context_window, self.silence_s = name, context_window, silence_s
        self._command, self._resume_command, self._ephemeral_args = command, resume_command, ephemeral_args
        self._env, self._cwd, self._thinking_args = env, cwd, thinking_args or {}
        for variable, value in (env or {}).items():
            keep_secret_field(variable, value)

    @on_trio
    async def complete(self, request: Request, stream: Stream) -> Completion:
        if request.ephemeral and not self._ephemeral_args:
            raise ModelError(
                f"{self.name} has no ephemeral mode. Set its {setting('ephemeral_args')}, or choose another model."
            )
        thinking = self._thinking_args.get(request.thinking, ()) if request.thinking else ()
        if request.resume and self._resume_command and not request.ephemeral:
            replies = [i for i, entry in enumerate(request.messages) if entry.model == self.name]
            unseen = request.messages[replies[-1] + 1 :] if replies else request.messages
            command = [part.replace("{sessionId}", request.resume) for part in self._resume_command]
            output = _Output(stream, resumable=True)
            last_reply = request.messages[replies[-1]] if replies else None
            prompt = _prompt(_news_of(request.system, last_reply), unseen)
            await self._run([*command, *thinking], prompt, output)
            if output.begun or not output.error:
                return self._completion(output, request.system, last_reply)
            # The program has lost that session. A new one is given the whole history.
        output = _Output(stream, resumable=not request.ephemeral)
        command = [*self._command, *thinking, *(self._ephemeral_args if request.ephemeral else ())]
        await self._run(command, _prompt(request.system, request.messages), output)
        return self._completion(output, request.system, None)

    def _completion(self, output: "_Output", system: str, last_reply: Entry | None) -> Completion:
        if output.refused:
            return Completion(usage=output.usage, stop="content_filter")
        if output.error:
            raise program_error(self.name, output.error)
        told = {"system": _digest(system)} if self._resume_command else {}
        if not output.totals:
            return Completion(output.text, usage=output.usage, signed=(told,) if told else ())
        # Codex sums its usage over the thread. The sums are stored with the reply, so they outlast a restart.
        before = _totals_at(last_reply, output.session)
        used = [now - then for now, then in zip(output.totals, before, strict=True)]
        if min(used) < 0:
            used = output.totals
        kept = {"thread": output.session, "totals": output.totals, **told}
        return Completion(output.text, usage=Usage(*used), signed=(kept,))

    async def _run(self, command: list[str], prompt: str, output: "_Output") -> None:
        stderr_tail = bytearray()
        try:
            async with _process(command, self._env, self._cwd) as process, trio.open_nursery() as nursery:
                assert process.stdin and process.stdout and process.stderr
                nursery.start_soon(_feed, process.stdin, _input(command, prompt))
                nursery.start_soon(_keep_tail, process.stderr, stderr_tail)
                await output.read(process.stdout)
                with trio.move_on_after(5):  # Give the program time to save its session.
                    await process.wait()
                await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
        except* OSError as group:
            raise ModelError(
                f"Cannot run {command[0]}: {group.exceptions[0]}. Install it or mend its command.",
                reason="The model's program cannot be run. Ask the operator to install it.",
                code="program_not_run",
            ) from None
        except* TooLarge:
            raise ModelError(f"{self.name} wrote a line of over {EVENT_MAX_BYTES >> 20} MiB.") from None
        except* ModelError as group:
            raise group.exceptions[0] from None
        if not output.ended:
            output.error = output.error or stderr_tail.decode(errors="replace") or "it ended without a result"


@asynccontextmanager
async def _process(
    command: list[str], env: Mapping[str, str] | None, cwd: Path | None
) -> AsyncIterator[trio.Process]:
    """Run in the process group of a guard, which kills that group when its pipe from us closes.

    The kernel closes the pipe even if we are killed, so neither the program nor its children outlive us.
    """
    pipe = subprocess.PIPE
    guard = await trio.lowlevel.open_process(
        ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=pipe, process_group=0
    )
    started = [guard]
    try:
        with trio.CancelScope(shield=True):
            started.append(
                await trio.lowlevel.open_process(
                    command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    env={**os.environ, **(env or {})},
                    cwd=cwd,
                    process_group=guard.pid,
                )
            )
        yield started[-1]
    finally:
        with trio.CancelScope(shield=True):
            for process in started:
                for stream in (process.stdin, process.stdout, process.stderr):
                    if stream is not None:
                        await stream.aclose()
                if process is not guard:
                    process.kill()  # In case it has left the group.
                await process.wait()


async def _feed(stdin: trio.abc.SendStream, data: bytes) -> None:
    with suppress(trio.BrokenResourceError):
        async with stdin:
            await stdin.send_all(data)


async def _keep_tail(stderr: trio.abc.ReceiveStream, tail: bytearray) -> None:
    async for data in stderr:
        tail[:] = (tail + data)[-400:]


def _digest(system: str) -> str:
    return hashlib.blake2b(safe_text(system).encode(), digest_size=8).hexdigest()


def _news_of(system: str, last_reply: Entry | None) -> str:
    """What a resumed session needs of the system prompt: it has the one that its last reply was given under."""
    if last_reply is None:
        return ""
    told = last_reply.signed[0].get("system") if last_reply.signed else None
    return "" if (told or _digest("")) == _digest(system) else NEW_SYSTEM + system


def _prompt(system: str, messages: Sequence[Entry]) -> str:
    alone = all(entry.role == "user" for entry in messages)
    lines = [entry.text if alone else f"{entry.role}: {entry.text}" for entry in messages]
    return "\n\n".join(filter(None, [system, *lines]))


def _input(command: Sequence[str], prompt: str) -> bytes:
    """Unless it is marked `client_composed`, Claude runs a leading `/` as a command and reads `@path` as a file."""
    if ("--input-format", "stream-json") not in pairwise(
        command
    ) and "--input-format=stream-json" not in command:
        return prompt.encode()
    message = {"role": "user", "content": prompt}
    line = {"type": "user", "message": message, "parent_tool_use_id": None, "client_composed": True}
    return msgspec.json.encode(line) + b"\n"


def _totals_at(reply: Entry | None, thread: str) -> list[int]:
    """The sums that Codex had reported for `thread` when it gave `reply`."""
    match reply:
        case Entry(signed=({"thread": stored, "totals": list(totals)},)) if stored == thread:
            return totals
        case Entry(signed=(), usage=Usage() as usage):  # An older reply has the sums themselves as its usage.
            return [usage.input, usage.output, usage.cached, usage.cache_written, usage.reasoning]
    return [0] * len(_CODEX_COUNTS)


class _Output:
    """Parses the program's lines. The session's announcement is not a start: it comes before any model is reached."""

    def __init__(self, stream: Stream, resumable: bool) -> None:
        self._stream, self._resumable = stream, resumable
        self.text = self.error = self.session = ""
        self.totals: list[int] = []
        self.usage: Usage | None = None
        self.begun = self.ended = self.refused = self._streaming = False
        self._tools: dict[str, str] = {}

    async def read(self, stdout: trio.abc.ReceiveStream) -> None:
        lines = Lines()
        while not self.ended:
            data = await stdout.receive_some()
            for line in lines.feed(bytes(data) or b"\n"):
                # Programs print banners and warnings too.
                with suppress(msgspec.DecodeError, RecursionError):
                    await self._add(decode_json(line, _LINE))
            if not data:
                return

    async def _add(self, line: dict[str, Any]) -> None:
        match line:
            case {"type": "system", "session_id": str(session)} | {
                "type": "thread.started",
                "thread_id": str(session),
            }:
                self.session = session
                if self._resumable and _SESSION_ID.fullmatch(session):
                    await self._stream.resumable(session)
            case {"type": "stream_event", "event": {"type": "ping"}} | {"type": "ping" | "keep_alive"}:
                pass
            case {"type": "turn.started"}:
                self._stream.started()
            case {"type": "stream_event", "event": {"delta": {"text": str(text)}}} if not line.get(
                "parent_tool_use_id"
            ):
                self.begun = self._streaming = True
                self._stream.text(text)
            case {"type": "stream_event", "event": {"delta": {"thinking": str(thought)}}} if not line.get(
                "parent_tool_use_id"
            ):
                report_reasoning(self._stream, thought)
            case {"type": "item.completed", "item": {"type": "reasoning", "text": str(thought)}}:
                report_reasoning(self._stream, f"{thought}\n\n")
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}} if not line.get(
                "error"
            ):
                self._stream.alive()
                for block in blocks:
                    await self._add_block(
                        block, spoken=line["type"] == "assistant" and not line.get("parent_tool_use_id")
                    )
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self._say(text)
            case {
                "type": "item.started" | "item.completed",
                "item": {"id": str(call), "type": kind} as item,
            } if kind in _CODEX_TOOLS:
                await self._call(call, kind, {"command": item.get("command")})
                if line["type"] == "item.completed":
                    await self._result(
                        call, item.get("aggregated_output") or "", item.get("status") == "failed"
                    )
            case {"type": "result"}:
                self.ended, self.usage = True, usage_of(line.get("usage") or {})
                self.text = str(line.get("result") or self.text)
                if line.get("stop_reason") == "refusal":
                    self.refused = True
                elif line.get("is_error"):
                    self.error = str(line.get("result") or line.get("errors") or line.get("subtype"))
            case {"type": "turn.completed", "usage": dict(used)}:
                self.ended = True
                self.totals = [token_count(used.get(f"{name}_tokens")) for name in _CODEX_COUNTS]
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self.ended, self.error = True, message
            case _:
                self._stream.alive()

    async def _add_block(self, block: object, spoken: bool) -> None:
        match block:
            case {"type": "text", "text": str(text)} if spoken:
                self._say(text)
            case {"type": "tool_use", "id": str(call), "name": str(name), "input": arguments}:
                await self._call(call, name, arguments)
            case {"type": "tool_result", "tool_use_id": str(call), **rest}:
                await self._result(call, rest.get("content") or "", bool(rest.get("is_error")))

    def _say(self, text: str) -> None:
        if not self._streaming:
            self._stream.text(f"\n\n{text}" if self.text else text)
        self.begun = True
        self.text = f"{self.text}\n\n{text}" if self.text else text

    async def _call(self, call: str, name: str, arguments: object) -> None:
        if call not in self._tools:
            self.begun, self._tools[call] = True, safe_text(name)
            made = ToolCall(safe_text(call), self._tools[call], msgspec.json.encode(arguments).decode())
            said, self.text = self.text, ""
            await self._stream.activity(Entry("assistant", said, calls=(made,)))

    async def _result(self, call: str, content: object, error: bool) -> None:
        if call in self._tools:
            text = content if isinstance(content, str) else msgspec.json.encode(content).decode()
            text = safe_text(cut_middle(text, ACTIVITY_MAX_CHARS))
            await self._stream.activity(
                Entry("tool", text, call_id=safe_text(call), tool=self._tools[call], error=error)
            )
