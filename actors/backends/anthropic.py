"""Anthropic's Messages API."""

import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from actors.backends.claude_images import within_limits
from actors.backends.claude_models import BUDGET_MIN, corrected, family_of, thinking_fields
from actors.backends.http import HttpClient
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, anthropic_format, may_be_refusal
from actors.backends.tool_schemas import as_object
from actors.model.backend import Completion, ModelError, Request, Stream, report_reasoning
from actors.model.text import arguments_object, decode_json
from actors.model.transcript import Entry, ToolCall, Usage

API_VERSION = "2023-06-01"
ANSWER_TOKENS = 16_000

_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_SAMPLING = ("temperature", "top_p", "top_k")
_CUT_SHORT = {"max_tokens": "length", "model_context_window_exceeded": "length"}
# Anthropic says to discard a reply that ends so, with its calls.
_DISCARDED = {"refusal": "content_filter", "schema_enforcement_failed": "stop"}
_IMAGE_LIMIT = re.compile(r"image exceeds .{0,60}> (\d{1,12}) bytes")
_EVENT = msgspec.json.Decoder(dict[str, Any])


class _Default(int):
    """Tells an argument that was left out from the same number, given."""


_BY_FAMILY = _Default(200_000)


class AnthropicBackend(HttpBackend):
    """A Claude model. `params` go into every request: `{"thinking": {"type": "adaptive"}}` turns thinking on.

    `context_window` defaults to that of the model's family, and to 200,000 for an unknown one.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str = "https://api.anthropic.com",
        api_key: str | None = None,
        name: str | None = None,
        context_window: int = _BY_FAMILY,
        max_tokens: int | None = None,
        takes_images: bool = True,
        silence_s: float = 300,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        fields = {"anthropic-version": API_VERSION} | ({"x-api-key": api_key.strip()} if api_key else {})
        root = base_url.rstrip("/").removesuffix("/v1")
        super().__init__(HttpClient(root, fields | dict(headers or {}), proxy=proxy, ssl_context=ssl_context))
        self._family = family_of(model)
        self.name = name or f"anthropic/{model}"
        self.context_window = self._family.window if context_window is _BY_FAMILY else context_window
        self.takes_images, self.silence_s = takes_images, silence_s
        self._model, self._max_tokens, self._params = model, max_tokens, dict(params or {})
        self._image_max_bytes: int | None = None
        self._refusals = Refusals()

    async def complete(self, request: Request, stream: Stream) -> Completion:
        """A request that is refused for something that it can do without is sent again without it."""
        schema, format_refused = request.output, False
        output_format = None if schema is None or schema in self._refusals else anthropic_format(schema)
        while True:
            reply, body = _Reply(stream, self._error), self._body(request)
            sent = body
            if output_format:
                sent = body | {
                    "output_config": {"format": output_format, **(body.get("output_config") or {})}
                }
            try:
                completion = await self._ask(sent, reply)
            except ModelError as error:
                if reply.begun:
                    raise
                if error.kind == "rejected":
                    self._learn(str(error).removeprefix(self.name), body)
                    if self._body(request) != body:
                        continue
                if not (output_format and may_be_refusal(error)):
                    raise
                output_format, format_refused = None, True
            else:
                if format_refused:
                    self._refusals.add(schema)
                return completion

    def _learn(self, complaint: str, body: dict[str, Any]) -> None:
        self._family = corrected(self._family, complaint, body)
        if limit := _IMAGE_LIMIT.search(complaint):
            self._image_max_bytes = min(int(limit[1]), self._image_max_bytes or int(limit[1]))

    async def _ask(self, body: dict[str, Any], reply: "_Reply") -> Completion:
        try:
            await self._post("/v1/messages", body, reply)
            if not reply.complete:
                raise self._cut_off()
            completion = reply.completion()
        except (KeyError, TypeError, AttributeError) as error:
            raise self._malformed(error) from None
        if reply.stop == "model_context_window_exceeded" and (completion.calls or not completion.text):
            raise self._error(200, b"The context window filled up before the answer")
        return completion

    def _body(self, request: Request) -> dict[str, Any]:
        messages: list[dict[str, Any]] = []
        for entry in within_limits(request.messages, self._image_max_bytes):
            role = "assistant" if entry.role == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += _blocks(entry)
        body = {"model": self._model, "stream": True, **self._settings(request), "messages": messages}
        cached = {} if request.ephemeral else _CACHED
        # The last user message writes the cache; the one before it is where the last request wrote it.
        for message in [message for message in messages if message["role"] == "user"][-2:]:
            message["content"][-1] |= cached
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in map(as_object, request.tools)
            ]
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **cached}]
        elif request.tools:
            body["tools"][-1] |= cached
        return body

    def _settings(self, request: Request) -> dict[str, Any]:
        """`params`, with the thinking and the room for it, and without what the model would refuse."""
        family, settings = self._family, dict(self._params)
        level = request.thinking
        if level is None and request.max_tokens:  # Thinking would use up a small limit before any answer.
            settings.pop("thinking", None)
            level = "off" if family.thinks_by_default else None
        written = settings.get("thinking")
        if level is None and isinstance(written, dict) and written.get("type") in family.refuses:
            level = "off" if written["type"] == "disabled" else "adaptive"
        room = family.room_by_default
        if level is not None:
            settings.pop("thinking", None)
            fields, room = thinking_fields(family, level)
            if config := (settings.get("output_config") or {}) | fields.get("output_config", {}):
                fields["output_config"] = config
            settings |= fields
        cap = settings.get("max_tokens") or self._max_tokens
        most = request.max_tokens + room if request.max_tokens else cap or ANSWER_TOKENS + room
        settings["max_tokens"] = most = min(most, family.output_max or most)
        match settings.get("thinking"):
            # With a budget, the API refuses thinking in a tool loop that began without it.
            case {"type": "enabled"} if _loop_began_unthinking(request.messages):
                del settings["thinking"]
            case {"type": "enabled", "budget_tokens": int(budget)} if budget >= most:
                settings["thinking"] = settings["thinking"] | {"budget_tokens": most // 2}
                if most // 2 < BUDGET_MIN:
                    del settings["thinking"]
        if not family.takes_sampling or (family.is_claude and _thinks(settings)):
            for name in _SAMPLING:
                settings.pop(name, None)
        elif family.is_claude and "temperature" in settings:  # It takes only one of the two.
            settings.pop("top_p", None)
        return settings


def _thinks(settings: Mapping[str, Any]) -> bool:
    thinking = settings.get("thinking")
    return isinstance(thinking, dict) and thinking.get("type") != "disabled"


def _loop_began_unthinking(messages: Sequence[Entry]) -> bool:
    first = None
    for entry in reversed(messages):
        if entry.calls:
            first = entry
        elif entry.role == "assistant" or (first and entry.role == "user"):
            break
    return first is not None and not any(block.get("type") in _THINKING for block in first.signed)


def _blocks(entry: Entry) -> list[dict[str, Any]]:
    if entry.role == "tool":
        content = entry.text or "(no output)"
        return [
            {"type": "tool_result", "tool_use_id": entry.call_id, "content": content, "is_error": entry.error}
        ]
    blocks: list[dict[str, Any]] = [  # msgspec writes bytes as base64.
        {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}
        for image in entry.images
    ]
    if entry.text.strip():
        blocks.append({"type": "text", "text": entry.text})
    for call in entry.calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call.arguments)}
        )
    # Thinking goes back where it stood, but never last, which the API refuses. Other blocks are another API's.
    last = max(0, len(blocks) - 1)
    for block in reversed(entry.signed):
        if block.get("type") in _THINKING:
            as_sent = {field: value for field, value in block.items() if field != "after"}
            blocks.insert(min(block.get("after", 0), last), as_sent)
    return blocks


def token_count(reported: object) -> int:
    """A count that is not a number is taken as 0, so that bad usage data cannot fail a good reply."""
    return int(reported) if isinstance(reported, int | float) else 0


def usage_of(counts: Mapping[str, Any]) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from, or written to, the cache."""
    fresh, read, written, output = (
        token_count(counts.get(f"{name}_tokens"))
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    details = counts.get("output_tokens_details")
    thinking = token_count(details.get("thinking_tokens")) if isinstance(details, dict) else 0
    return Usage(fresh + read + written, output, read, written, thinking)


class _Reply:
    def __init__(self, stream: Stream, error: Callable[[int, bytes], ModelError]) -> None:
        self._stream, self._error = stream, error
        self.begun = self.has_text = self.complete = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._usage: dict[str, Any] = {}
        self.stop = ""

    def add(self, data: bytes) -> None:
        event = decode_json(data, _EVENT)
        match event.get("type"):  # New kinds of event may appear at any time, and are to be ignored.
            case "error":
                raise self._error(200, data)
            case "message_start":
                self._usage = event["message"].get("usage") or {}
                self.begun = True
                self._stream.started()
            case "content_block_start":
                self._blocks[event["index"]], self._pieces[event["index"]] = event["content_block"], {}
            case "content_block_delta":
                for field in ("text", "partial_json", "thinking", "signature"):
                    if piece := event["delta"].get(field):
                        self._pieces[event["index"]].setdefault(field, []).append(piece)
                        if field == "text":
                            self.has_text = True
                            self._stream.text(piece)
                        elif field == "thinking":
                            report_reasoning(self._stream, piece)
                        elif piece.strip():
                            self._stream.alive()
            case "message_delta":
                self.stop = event["delta"].get("stop_reason") or self.stop
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}
            case "message_stop":
                self.complete = True

    def completion(self) -> Completion:
        if self.stop in _DISCARDED:
            return Completion(usage=usage_of(self._usage), stop=_DISCARDED[self.stop])
        blocks = [
            block
            | {field: block.get(field, "") + "".join(pieces) for field, pieces in self._pieces[index].items()}
            for index, block in self._blocks.items()
        ]
        calls = tuple(
            ToolCall(
                block["id"],
                block["name"],
                block.get("partial_json") or msgspec.json.encode(block.get("input") or {}).decode(),
            )
            for block in blocks
            if block["type"] == "tool_use"
        )
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        stop = _CUT_SHORT.get(self.stop, "stop")
        return Completion(text, calls, usage_of(self._usage), stop, _signed(blocks))


def _signed(blocks: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """The thinking blocks. One that is not at the start says how many of the entry's blocks it comes `after`."""
    signed, calls, has_text = [], 0, False
    for block in blocks:
        calls += block["type"] == "tool_use"
        has_text = has_text or (block["type"] == "text" and bool(block["text"].strip()))
        if block["type"] in _THINKING:
            signed.append(block | {"after": calls + has_text} if calls or has_text else block)
    return tuple(signed)
