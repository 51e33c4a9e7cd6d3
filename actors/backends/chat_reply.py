"""A reply of the chat completions API, put together from its stream."""

from collections.abc import Callable
from typing import Any

import msgspec

from actors.backends.negotiation import Reply
from actors.model.backend import Completion, ModelError, Stream
from actors.model.text import decode_json
from actors.model.transcript import ToolCall, Usage

CALLS_MAX = 1000
TICKS_PER_DOLLAR = 10**10
"""xAI bills in ticks."""

_BROKEN_OFF = ("", "insufficient_system_resource", "network_error", "abort")
_CUT_SHORT = dict.fromkeys(
    ("length", "max_tokens", "model_length", "model_context_window_exceeded"), "length"
) | dict.fromkeys(
    ("content_filter", "safety", "recitation", "prohibited_content", "sensitive"), "content_filter"
)
# The kinds of OpenRouter's reasoning details that come in pieces, and the field that holds the piece.
_IN_PIECES = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _CallPiece(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: dict[str, Any] | None = None


class _Delta(msgspec.Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: Any = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None
    error: Any = None
    usage: dict[str, Any] | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class _Call:
    def __init__(self, piece: _CallPiece) -> None:
        self.index, self.id, self.name, self.extra = piece.index, piece.id or "", "", piece.extra_content
        self.arguments: list[str] = []


class ChatReply(Reply):
    """The reasoning that led to a call is always kept, to be given back in the field that it came in."""

    def __init__(
        self, stream: Stream, error: Callable[[int, bytes], ModelError], *, keeps_reasoning: bool
    ) -> None:
        super().__init__(stream)
        self._error, self._keeps_reasoning = error, keeps_reasoning
        self._refused = self._declined = False
        self._finish = ""
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[tuple[dict[str, Any], list[str]]] = []
        self._calls: list[_Call] = []
        self._usage: Usage | None = None

    def add(self, data: bytes) -> None:
        if data == b"[DONE]":
            self._finish = self._finish or "stop"
        if data in (b"[DONE]", b""):
            return
        chunk = decode_json(data, _CHUNK)
        choice = chunk.choices[0] if chunk.choices else None
        if chunk.error:
            raise self._error(200, data)
        if choice and (choice.error or choice.finish_reason == "error"):
            error = choice.error or {"message": "It gave no reason", "code": "server_error"}
            raise self._error(200, msgspec.json.encode({"error": error}))
        if not self.begun:
            self._begin()
        if counts := chunk.usage or (choice and choice.usage):
            self._usage = _usage_of(counts) or self._usage
        if choice:
            if choice.finish_reason:
                self._finish = choice.finish_reason
                self._refused = "refusal" in (self._finish, choice.native_finish_reason)
            if delta := choice.delta or choice.message:
                self._add_delta(delta)

    def _add_delta(self, delta: _Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._add_reasoning(delta)
        text = delta.content
        if not text and delta.refusal:
            text, self._declined = delta.refusal, True
        if isinstance(text, list):
            self._stream.alive()
            for part in text:
                self._think(_text_of(part.get("thinking")))
            text = _text_of(text)
        if text:
            self._say(text)
        for piece in delta.tool_calls or ():
            call = self._call_of(piece)
            call.extra = piece.extra_content or call.extra
            if function := piece.function:
                call.name = call.name or function.name or ""
                written = function.arguments or ""
                if not isinstance(written, str) or written.strip():
                    self._stream.alive()
                call.arguments.append(
                    written if isinstance(written, str) else msgspec.json.encode(written).decode()
                )

    def _add_reasoning(self, delta: _Delta) -> None:
        """A server may send the same words in several of the three fields."""
        self._stream.alive()
        details = delta.reasoning_details if isinstance(delta.reasoning_details, list) else []
        thought = "".join(self._add_detail(detail) for detail in details if isinstance(detail, dict))
        plain = delta.reasoning_content or delta.reasoning
        if plain and isinstance(plain, str):
            thought = plain
            self._reasoning.append(plain)
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
        self._think(thought)

    def _add_detail(self, detail: dict[str, Any]) -> str:
        """Join a piece to its block, as the signature that comes last is of the whole. Returns its words."""
        field = _IN_PIECES.get(str(detail.get("type")))
        words = str(detail.get(field) or "") if field else ""
        last = self._details[-1][0] if self._details else {}
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if field and same_block and not (words and last.get("signature")):
            last |= {key: value for key, value in detail.items() if value}
            self._details[-1][1].append(words)
        else:
            self._details.append((detail, [words]))
        return words

    def _call_of(self, piece: _CallPiece) -> _Call:
        """Find the call that a streamed piece belongs to, or begin a new one.

        Servers leave out the index, or the id, or give every call index 0, or every piece a new id.
        """
        named = bool(piece.function and piece.function.name)
        for call in reversed(self._calls):
            if piece.index in (None, call.index):
                another = piece.id != call.id if piece.id else piece.index is None
                if not (named and another and call.name):
                    return call
                break
        if len(self._calls) >= CALLS_MAX:
            raise ModelError(f"The model made over {CALLS_MAX} tool calls at once, and none was run.")
        self._calls.append(_Call(piece))
        return self._calls[-1]

    def completion(self) -> Completion | None:
        if self._finish in _BROKEN_OFF:
            return None
        if self._refused:
            return Completion(usage=self._usage, stop="content_filter")
        signed: dict[str, Any] = {
            str(index): {"extra_content": call.extra} for index, call in enumerate(self._calls) if call.extra
        }
        if self._details:
            signed["message"] = {"reasoning_details": [_whole(*detail) for detail in self._details]}
        elif self._reasoning and (self._calls or self._keeps_reasoning):
            signed["message"] = {self._reasoning_field: "".join(self._reasoning)}
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls)
        stop = _CUT_SHORT.get(self._finish.lower(), "stop")
        return Completion(
            "".join(self._text), calls, self._usage, stop, (signed,) if signed else (), self._declined
        )


def _whole(detail: dict[str, Any], pieces: list[str]) -> dict[str, Any]:
    field = _IN_PIECES.get(str(detail.get("type")))
    return detail | {field: "".join(pieces)} if field and any(pieces) else detail


def _text_of(parts: object) -> str:
    if not isinstance(parts, list):
        return parts if isinstance(parts, str) else ""
    texts = [part for part in parts if isinstance(part, dict) and part.get("type") == "text"]
    return "".join(str(part.get("text") or "") for part in texts)


def _number(counts: object, *path: str) -> float | None:
    """What is no number counts as missing, so that bad usage data cannot fail a good reply."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return counts if isinstance(counts, int | float) else None


def _usage_of(counts: dict[str, Any]) -> Usage | None:
    def tokens(*path: str) -> int:
        return int(_number(counts, *path) or 0)

    if not (prompt := tokens("prompt_tokens")):
        return None
    # Gemini and xAI leave the reasoning out of completion_tokens, and count it only in the total.
    hidden = max(0, tokens("total_tokens") - prompt - tokens("completion_tokens"))
    cost = _number(counts, "cost")
    if cost is not None and counts.get("is_byok"):  # OpenRouter's `cost` is then only its own fee.
        cost += _number(counts, "cost_details", "upstream_inference_cost") or 0
    if cost is None and (ticks := _number(counts, "cost_in_usd_ticks")) is not None:
        cost = ticks / TICKS_PER_DOLLAR
    return Usage(
        prompt,
        tokens("completion_tokens") + hidden,
        tokens("prompt_tokens_details", "cached_tokens")
        or tokens("prompt_cache_hit_tokens")
        or tokens("cached_tokens"),
        tokens("prompt_tokens_details", "cache_write_tokens"),
        tokens("completion_tokens_details", "reasoning_tokens") or hidden,
        None if cost is None else float(cost),
    )
