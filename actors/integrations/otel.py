"""OpenTelemetry spans for a host's turns, in the GenAI semantic conventions. See docs/tracing.md.

A span covers only work that is under way. When a turn parks, its spans end and are forgotten, and it gets new ones
when it resumes.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
except ImportError as error:
    raise ImportError(
        "actors.integrations.otel needs OpenTelemetry. Run: pip install 'trioclaw[otel]'"
    ) from error

from actors import events
from actors.core.routing.keys import is_incognito
from actors.host.host import Host
from actors.model.addresses import Address
from actors.model.redaction import without_secrets
from actors.model.text import cut_middle
from actors.model.transcript import Entry, Usage

__all__ = ["trace_host"]

TEXT_MAX_CHARS = 16_000

_PROVIDERS = {"google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
"""Where the conventions' name for a provider is not the usual one."""
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_DELEGATED = re.compile(r"([^:]+):\d+:(.+)/[^/]+")
"""The id of a run that a tool began. It holds the session id and the call id of that tool."""


@contextmanager
def trace_host(
    host: Host,
    tracer_provider: trace.TracerProvider | None = None,
    *,
    include_text: bool = False,
    include_ids: bool = False,
) -> Iterator[None]:
    """Make spans while the block lasts, with the global provider by default. Incognito sessions get none.

    `include_text` adds messages, replies, and tools' arguments and results. `include_ids` adds session keys and
    run ids, which may name a person.
    """
    spans = _Spans(trace.get_tracer("trioclaw", tracer_provider=tracer_provider), include_text, include_ids)
    try:
        with host.listen(spans.note):
            yield
    finally:
        spans.close()


@dataclass
class _Turn:
    """A stretch of a turn that one agent runs without parking."""

    span: trace.Span
    run_id: str
    began_ns: int
    session_id: str = ""
    usage: Usage | None = None
    inputs: list[str] = field(default_factory=list)
    tools: dict[str, trace.Span] = field(default_factory=dict)


class _Spans:
    def __init__(self, tracer: trace.Tracer, include_text: bool, include_ids: bool) -> None:
        self._tracer, self._include_text, self._include_ids = tracer, include_text, include_ids
        self._turns: dict[Address, _Turn] = {}
        self._by_session_id: dict[str, _Turn] = {}

    def note(self, event: events.Event) -> None:
        address = event.address
        if isinstance(event, events.Delta) or is_incognito(address.key):
            return
        turn = self._turns.get(address)
        match event:
            case events.TurnStarted():
                turn = self._begin(event, address.agent, self._delegating_tool(event.run_ids[0]))
                turn.span.set_attribute("trioclaw.recovered", event.recovered)
            case events.Resumed():
                self._begin(event, address.agent, None).span.set_attribute("trioclaw.resumed", True)
            case events.ModelCalled():
                self._model_called(event, turn)
            case events.ToolStarted():
                turn = turn or self._begin(event, address.agent, None)  # It began before the tracing did.
                span = self._tool(turn, event.call.id, event.call.name, event.parent_call, time.time_ns())
                if self._include_text:
                    span.set_attribute("gen_ai.tool.call.arguments", _text(event.call.arguments))
            case _ if turn is None:
                pass
            case events.Stored():
                self._stored(event, turn)
            case events.ToolEnded():
                self._tool_ended(event.result, turn)
            case events.HandedOff():
                self._end(address)
                self._begin(event, event.agent, turn.span)
            case events.Parked():
                for span in (turn.span, *turn.tools.values()):
                    span.set_attribute("trioclaw.parked", True)
                self._end(address)
            case events.Ended(outcome=outcome) if outcome.run_id == turn.run_id:
                if self._include_text and outcome.status == "answered":
                    reply = _message("assistant", outcome.text) | {
                        "finish_reason": outcome.cut_short or "stop"
                    }
                    turn.span.set_attribute("gen_ai.output.messages", msgspec.json.encode([reply]).decode())
                self._end(address, "" if outcome.status == "answered" else outcome.status)

    def close(self) -> None:
        for address in list(self._turns):
            self._end(address, "interrupted")

    def _begin(self, event: events.RunEvent, agent: str, parent: trace.Span | None) -> _Turn:
        if event.address in self._turns:
            self._end(event.address, "interrupted")
        now = time.time_ns()
        span = self._start("invoke_agent", agent, {"gen_ai.agent.name": agent}, parent, now)
        if self._include_ids:
            span.set_attributes(
                {"trioclaw.session.key": event.address.key, "trioclaw.run.id": event.run_ids[0]}
            )
        turn = self._turns[event.address] = _Turn(span, event.run_ids[0], now)
        return turn

    def _end(self, address: Address, error: str = "") -> None:
        turn = self._turns.pop(address)
        self._by_session_id.pop(turn.session_id, None)
        for span in reversed(turn.tools.values()):
            _finish(span, error)
        if turn.inputs:
            messages = [_message("user", text) for text in turn.inputs]
            turn.span.set_attribute("gen_ai.input.messages", msgspec.json.encode(messages).decode())
        _set_usage(turn.span, turn.usage)
        _finish(turn.span, error)

    def _stored(self, event: events.Stored, turn: _Turn) -> None:
        """Only this event tells the session's id, whom it was handed to, and which calls a resumed turn has open."""
        entry, row = event.entry, event.row
        if row.turn is None:
            return
        if not turn.session_id:
            turn.session_id, self._by_session_id[event.session_id] = event.session_id, turn
            agent = row.handed_to or event.address.agent
            turn.span.update_name(f"invoke_agent {agent}")
            turn.span.set_attributes(
                {
                    "gen_ai.agent.name": agent,
                    "gen_ai.conversation.id": event.session_id,
                    "trioclaw.turn.started_at": row.turn.started_at,
                }
            )
        if self._include_text and entry.role == "user":
            turn.inputs.append(entry.text)
        new = {call.id for call in entry.calls}
        for call in row.turn.open_calls:
            if call.id not in new:
                self._tool(turn, call.id, call.name, call.parent, turn.began_ns)

    def _model_called(self, event: events.ModelCalled, turn: _Turn | None) -> None:
        provider, _, model = event.model.partition("/")
        provider, model = _PROVIDERS.get(provider, provider), model or provider
        attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
        if turn is not None:
            turn.span.set_attributes(attributes)
            if turn.session_id:
                attributes["gen_ai.conversation.id"] = turn.session_id
            if (used := event.usage) is not None:
                turn.usage = used if turn.usage is None else turn.usage + used
        # Not `started_at`: the host's clock need not be the one that the other spans go by.
        began_ns = time.time_ns() - round(1e9 * event.seconds)
        span = self._start("chat", model, attributes, turn.span if turn else None, began_ns)
        _set_usage(span, event.usage)
        _finish(span, event.error)

    def _tool(self, turn: _Turn, call_id: str, name: str, parent_call: str, began_ns: int) -> trace.Span:
        if call_id not in turn.tools:
            name = name if _TOOL_NAME.fullmatch(name) else "unknown"  # A model can write anything there.
            attributes = {
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": _without_digests(call_id),
                "gen_ai.tool.type": "function",
            }
            parent = turn.tools.get(parent_call, turn.span)
            turn.tools[call_id] = self._start("execute_tool", name, attributes, parent, began_ns)
        return turn.tools[call_id]

    def _tool_ended(self, result: Entry, turn: _Turn) -> None:
        span = self._tool(turn, result.call_id, result.tool, result.parent_call, turn.began_ns)
        del turn.tools[result.call_id]
        if result.stop == "pending":
            span.set_attribute("trioclaw.parked", True)
        elif self._include_text:
            span.set_attribute("gen_ai.tool.call.result", _text(result.text))
        _finish(span, (result.stop or "tool_error") if result.error else "")

    def _delegating_tool(self, run_id: str) -> trace.Span | None:
        found = _DELEGATED.fullmatch(run_id)
        turn = self._by_session_id.get(found[1]) if found else None
        return turn.tools.get(found[2]) if found and turn else None

    def _start(
        self, operation: str, what: str, attributes: dict[str, str], parent: trace.Span | None, began_ns: int
    ) -> trace.Span:
        # Never the current context: that is of whichever task published the event.
        context = Context() if parent is None else trace.set_span_in_context(parent, Context())
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        attributes = {"gen_ai.operation.name": operation, **attributes}
        return self._tracer.start_span(f"{operation} {what}", context, kind, attributes, start_time=began_ns)


def _finish(span: trace.Span, error: str) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def _set_usage(span: trace.Span, usage: Usage | None) -> None:
    if usage is not None:
        span.set_attribute("gen_ai.usage.input_tokens", usage.input)
        span.set_attribute("gen_ai.usage.output_tokens", usage.output)
        span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached)
        if usage.cache_written:
            span.set_attribute("gen_ai.usage.cache_creation.input_tokens", usage.cache_written)
        if usage.reasoning:
            span.set_attribute("gen_ai.usage.reasoning.output_tokens", usage.reasoning)


def _without_digests(call_id: str) -> str:
    """A nested call's id holds a digest of its arguments, from which short ones could be guessed."""
    return call_id.partition("/")[0]


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": _text(text)}]}


def _text(text: str) -> str:
    return cut_middle(without_secrets(text), TEXT_MAX_CHARS)
