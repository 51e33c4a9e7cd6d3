"""Anthropic's Messages API."""

import ssl
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from actors.backends.http import HttpClient
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, anthropic_format, may_be_refusal
from actors.model.backend import Completion, ModelError, Request, Stream
from actors.model.text import arguments_object, decode_json
from actors.model.transcript import Entry, ToolCall, Usage

API_VERSION = "2023-06-01"
_CACHED = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_CUT_SHORT = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}
_EVENT = msgspec.json.Decoder(dict[str, Any])


class AnthropicBackend(HttpBackend):
    """A Claude model. `params` go into every request: `{"thinking": {"type": "adaptive"}}` turns thinking on."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str = "https://api.anthropic.com",
        api_key: str | None = None,
        name: str | None = None,
        context_window: int = 200_000,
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
        self.name, self.context_window = name or f"anthropic/{model}", context_window
        self.takes_images, self.silence_s = takes_images, silence_s
        self._model, self._max_tokens, self._params = model, max_tokens or 16_000, dict(params or {})
        self._refusals = Refusals()

    async def complete(self, request: Request, stream: Stream) -> Completion:
        body, schema = self._body(request), request.output
        output_format = None if schema is None or schema in self._refusals else anthropic_format(schema)
        if output_format is None:
            return await self._ask(body, _Reply(stream, self._error))
        config = {"format": output_format, **(body.get("output_config") or {})}
        reply = _Reply(stream, self._error)
        try:
            return await self._ask(body | {"output_config": config}, reply)
        except ModelError as error:
            if reply.begun or not may_be_refusal(error):
                raise
        completion = await self._ask(body, _Reply(stream, self._error))
        self._refusals.add(schema)
        return completion

    async def _ask(self, body: dict[str, Any], reply: "_Reply") -> Completion:
        try:
            await self._post("/v1/messages", body, reply)
            if not reply.complete:
                raise self._cut_off()
            return reply.completion()
        except (KeyError, TypeError, AttributeError) as error:
            raise self._malformed(error) from None

    def _body(self, request: Request) -> dict[str, Any]:
        messages: list[dict[str, Any]] = []
        for entry in request.messages:
            role = "assistant" if entry.role == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += _blocks(entry)
        body = {"model": self._model, "stream": True, "max_tokens": self._max_tokens, **self._params}
        body["messages"] = messages
        last_reply = next((entry for entry in reversed(request.messages) if entry.role == "assistant"), None)
        # The API refuses thinking in a tool loop that began without it, or with a budget above max_tokens.
        if request.max_tokens or (last_reply and last_reply.calls and not last_reply.signed):
            body.pop("thinking", None)
            body["max_tokens"] = request.max_tokens or body["max_tokens"]
        cached = {} if request.ephemeral else _CACHED
        # The last user message writes the cache; the one before it is where the last request wrote it.
        for message in [message for message in messages if message["role"] == "user"][-2:]:
            message["content"][-1] |= cached
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **cached}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        return body


def _blocks(entry: Entry) -> list[dict[str, Any]]:
    if entry.role == "tool":
        content = entry.text or "(no output)"
        return [
            {"type": "tool_result", "tool_use_id": entry.call_id, "content": content, "is_error": entry.error}
        ]
    blocks = list(entry.signed)
    for image in entry.images:  # msgspec writes bytes as base64.
        blocks.append(
            {
                "type": "image",
                "source": {"type": "base64", "media_type": image.media_type, "data": image.data},
            }
        )
    if entry.text.strip():
        blocks.append({"type": "text", "text": entry.text})
    for call in entry.calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call.arguments)}
        )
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
    return Usage(fresh + read + written, output, read)


class _Reply:
    def __init__(self, stream: Stream, error: Callable[[int, bytes], ModelError]) -> None:
        self._stream, self._error = stream, error
        self.begun = self.has_text = self.complete = False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._usage: dict[str, Any] = {}
        self._stop = ""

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
                        elif piece.strip():
                            self._stream.alive()
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}
            case "message_stop":
                self.complete = True

    def completion(self) -> Completion:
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
        stop = _CUT_SHORT.get(self._stop, "stop")
        signed = tuple(block for block in blocks if block["type"] in _THINKING)
        return Completion(text, calls, usage_of(self._usage), stop, signed)
