"""Anthropic's Messages API."""

import ssl
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from actors.backends.claude_images import within_limits
from actors.backends.claude_models import BUDGET_MIN, Family, corrected, culprits, family_of, thinking_fields
from actors.backends.http import HttpClient
from actors.backends.negotiation import FORMAT, NegotiatingBackend, Reply, section
from actors.backends.structured import anthropic_format
from actors.backends.tool_schemas import as_object
from actors.model.backend import Completion, ModelError, Request, Stream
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
_EVENT = msgspec.json.Decoder(dict[str, Any])


class _Default(int):
    """Tells an argument that was left out from the same number, given."""


_BY_FAMILY = _Default(200_000)


class AnthropicBackend(NegotiatingBackend):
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

    async def complete(self, request: Request, stream: Stream) -> Completion:
        try:
            return await self._negotiate("/v1/messages", request, stream)
        except (KeyError, TypeError, AttributeError) as error:  # Its events are read as plain JSON.
            raise self._malformed(error) from None

    def _reply(self, request: Request, stream: Stream) -> Reply:
        return _Reply(stream, self._error)

    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterator[str]:
        return culprits(complaint, body)

    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        family = corrected(self._family, refused)
        messages: list[dict[str, Any]] = []
        for entry in within_limits(request.messages, family.image_max_bytes):
            role = "assistant" if entry.role == "assistant" else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += _blocks(entry)
        body = {"model": self._model, "stream": True, **self._settings(request, family), "messages": messages}
        if request.output and FORMAT not in refused and (wanted := anthropic_format(request.output)):
            body["output_config"] = {"format": wanted} | section(body, "output_config")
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

    def _settings(self, request: Request, family: Family) -> dict[str, Any]:
        """`params`, with the thinking and the room for it, and without what the model would refuse."""
        settings, level = dict(self._params), request.thinking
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


def usage_of(counts: Mapping[str, Any]) -> Usage | None:
    """Anthropic's `input_tokens` leaves out what was read from, or written to, the cache.

    None if nothing was counted, as by some proxies. The call is then estimated, and not taken as free.
    """
    fresh, read, written, output = (
        token_count(counts.get(f"{name}_tokens"))
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    if not (fresh or read or written or output):
        return None
    details = counts.get("output_tokens_details")
    thinking = token_count(details.get("thinking_tokens")) if isinstance(details, dict) else 0
    return Usage(fresh + read + written, output, read, written, thinking)


class _Reply(Reply):
    def __init__(self, stream: Stream, error: Callable[[int, bytes], ModelError]) -> None:
        super().__init__(stream)
        self._error, self._complete = error, False
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._usage: dict[str, Any] = {}
        self._stop = ""

    def add(self, data: bytes) -> None:
        if data in (b"[DONE]", b""):  # Some proxies end this stream as they end one of chat completions.
            return
        event = decode_json(data, _EVENT)
        match event.get("type"):  # New kinds of event may appear at any time, and are to be ignored.
            case "error":
                raise self._error(200, data)
            case "message_start":
                self._usage = event["message"].get("usage") or {}
                self._begin()
            case "content_block_start":
                self._blocks[event["index"]], self._pieces[event["index"]] = event["content_block"], {}
            case "content_block_delta":
                for field in ("text", "partial_json", "thinking", "signature"):
                    if piece := event["delta"].get(field):
                        self._pieces[event["index"]].setdefault(field, []).append(piece)
                        if field == "text":
                            self._say(piece)
                        elif field == "thinking":
                            self._think(piece)
                        elif piece.strip():
                            self._stream.alive()
            case "message_delta":
                self._stop = event["delta"].get("stop_reason") or self._stop
                self._usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}
            case "message_stop":
                self._complete = True

    def completion(self) -> Completion | None:
        if not self._complete:
            return None
        if self._stop in _DISCARDED:
            return Completion(usage=usage_of(self._usage), stop=_DISCARDED[self._stop])
        blocks = [_whole(block, self._pieces[index]) for index, block in self._blocks.items()]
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
        if self._stop == "model_context_window_exceeded" and (calls or not text):
            raise self._error(200, b"The context window filled up before the answer")
        stop = _CUT_SHORT.get(self._stop, "stop")
        return Completion(text, calls, usage_of(self._usage), stop, _signed(blocks))


def _whole(block: dict[str, Any], pieces: Mapping[str, list[str]]) -> dict[str, Any]:
    return block | {field: (block.get(field) or "") + "".join(more) for field, more in pieces.items()}


def _signed(blocks: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """The thinking blocks. One that is not at the start says how many of the entry's blocks it comes `after`."""
    signed, calls, has_text = [], 0, False
    for block in blocks:
        calls += block["type"] == "tool_use"
        has_text = has_text or (block["type"] == "text" and bool(block["text"].strip()))
        if block["type"] in _THINKING:
            signed.append(block | {"after": calls + has_text} if calls or has_text else block)
    return tuple(signed)
