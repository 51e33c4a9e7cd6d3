"""OpenAI's Responses API, as OpenAI and xAI speak it. No response is stored: each request has the whole history."""

import re
import ssl
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec

from actors.backends.chat_fallback import ChatFallbackBackend
from actors.backends.chat_reply import TICKS_PER_DOLLAR
from actors.backends.dialects import quirks_asked_for
from actors.backends.http import HttpClient
from actors.backends.negotiation import FORMAT, Reply, level_token, nearest, section
from actors.backends.openai import OpenAIBackend
from actors.backends.responses_items import BETWEEN_MESSAGES, Item, input_items, outline
from actors.backends.structured import formats_beside_tools, openai_format
from actors.backends.tool_schemas import OPENAI_TOOLS_MAX, ToolFitter
from actors.model.backend import Completion, ModelError, Request, Stream
from actors.model.text import decode_json
from actors.model.transcript import ToolCall, Usage

OUTPUT_MIN_TOKENS = 16

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SEALED, _SUMMARY = "sealed reasoning", "reasoning summaries"
_KNOWN_TO_REASON = re.compile(r"(.*/)?(o\d|gpt-[5-9])(?!.*chat)")
_REFUSED_INPUT = re.compile(r"invalid_|image|policy")
_REFUSED_PARAMETER = re.compile(
    r"(?:unknown|unsupported|not support(?:ed)?)\W+(?:parameter|argument)?\W*(\w+)"
)
_LOST_ITEM = re.compile(rb"Item with id .{0,200} not found")


class ResponsesBackend(ChatFallbackBackend):
    """A model behind the Responses API, as on OpenAI or xAI. A server without it is asked for chat completions.

    With no `model`, it is the first that the server lists. `params` go into every request, and may have the names
    that they have in chat completions.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str = "https://api.openai.com/v1",
        api_key: str | None = None,
        name: str | None = None,
        context_window: int = 128_000,
        max_tokens: int | None = None,
        takes_images: bool = False,
        silence_s: float = 300,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self.name, self.context_window = name or f"openai/{model or 'default'}", context_window
        self.takes_images, self.silence_s = takes_images, silence_s
        fields = ({"authorization": f"Bearer {api_key.strip()}"} if api_key else {}) | dict(headers or {})
        chat = OpenAIBackend(
            model,
            base_url=base_url,
            name=self.name,
            max_tokens=max_tokens,
            headers=fields,
            params=params,
            proxy=proxy,
            ssl_context=ssl_context,
        )
        super().__init__(HttpClient(base_url, fields, proxy=proxy, ssl_context=ssl_context), chat, model)
        self._max_tokens, self._params = max_tokens, _renamed(params or {})
        self._tools = ToolFitter(self.name)

    async def _complete_natively(self, request: Request, stream: Stream) -> Completion:
        return await self._negotiate("/responses", request, stream)

    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        reasoning = self._reasoning(request, refused)
        body = {
            name: value
            for name, value in self._params.items()
            if name != "reasoning" and _parameter_token(name, reasoning) not in refused
        }
        items = input_items(request, alternating="alternating_roles" in refused)
        body |= {"model": self._model, "stream": True, "store": False, "input": items}
        if reasoning:
            body["reasoning"] = reasoning
        if _SEALED not in refused:
            body["include"] = list(dict.fromkeys([*body.get("include", ()), "reasoning.encrypted_content"]))
        if limit := self._limit(request):
            body["max_output_tokens"] = limit
        if request.tools:
            # Left to itself, the API makes a tool strict, and with that every optional argument required.
            body["tools"] = [
                {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
                for tool in self._tools.fit(request.tools, OPENAI_TOOLS_MAX)
            ]
        may_format = FORMAT not in refused and (not request.tools or formats_beside_tools(self._client.host))
        if request.output and may_format and (wanted := openai_format(request.output)):
            body["text"] = {"format": _text_format(wanted)} | section(body, "text")
        return body

    def _limit(self, request: Request) -> int | None:
        most = request.max_tokens or self._max_tokens or self._params.get("max_output_tokens")
        return max(most, OUTPUT_MIN_TOKENS) if isinstance(most, int) else None

    def _reasoning(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        reasoning, level = section(self._params, "reasoning"), request.thinking
        known_to_reason = bool(_KNOWN_TO_REASON.match(self._model or ""))
        if level is None and request.max_tokens and known_to_reason:
            level = "off"  # Reasoning counts towards the limit, and could leave nothing for the answer.
        if level == "adaptive":
            reasoning.pop("effort", None)
        elif level:
            reasoning["effort"] = "none" if level == "off" else level
        if reasoning.get("effort") in _EFFORTS:
            reasoning["effort"] = nearest(reasoning["effort"], _EFFORTS, refused)
        if _SUMMARY in refused:
            reasoning.pop("summary", None)
        elif level != "off" and reasoning.get("effort") != "none" and (level or reasoning or known_to_reason):
            reasoning.setdefault("summary", "auto")
        return {name: value for name, value in reasoning.items() if value is not None}

    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterator[str]:
        reasoning = section(body, "reasoning")
        effort, named = reasoning.get("effort"), _REFUSED_PARAMETER.findall(complaint)
        if parameters := [name for name in self._params if name in named and name != "reasoning"]:
            yield from (_parameter_token(name, reasoning) for name in parameters)
        elif "alternating_roles" in quirks_asked_for(complaint):
            yield "alternating_roles"
        elif "encrypted content is not supported" in complaint or "include" in named:
            yield _SEALED
        elif "summary" in reasoning and re.search(r"reasoning.summar", complaint):
            yield _SUMMARY
        elif effort and (f"'{effort}'" in complaint or "effort" in complaint):
            if taken := complaint.partition("supported values")[2]:
                yield from (level_token(level) for level in _EFFORTS if f"'{level}'" not in taken)
            elif "parameter" in complaint:
                yield from map(level_token, _EFFORTS)
            yield level_token(effort)
        elif reasoning and re.search(
            r"not support\w* (thinking|reasoning)|parameter\W+reasoning\b", complaint
        ):
            yield from (_SUMMARY, *map(level_token, _EFFORTS))

    def _reply(self, request: Request, stream: Stream) -> Reply:
        return _Reply(stream, self._error, self._limit(request), only_last_message=request.output is not None)

    def _error(self, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
        # This 404 is about replayed reasoning. As a rejection, it makes the turn go on without that.
        lost_item = status == 404 and _LOST_ITEM.search(body)
        return super()._error(400 if lost_item else status, body, retry_after_s)


def _parameter_token(name: str, reasoning: dict[str, Any]) -> str:
    """A model may take `temperature` only while it does not reason, so a refusal holds for one effort."""
    return f"{name} at effort {reasoning.get('effort', 'default')}"


def _renamed(params: Mapping[str, Any]) -> dict[str, Any]:
    """Give parameters that were written for chat completions the names and places that they have here."""
    renamed = dict(params)
    renamed.pop("stream_options", None)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in renamed:
            renamed["max_output_tokens"] = renamed.pop(name)
    if "reasoning_effort" in renamed:
        renamed["reasoning"] = section(renamed, "reasoning") | {"effort": renamed.pop("reasoning_effort")}
    if "verbosity" in renamed:
        renamed["text"] = section(renamed, "text") | {"verbosity": renamed.pop("verbosity")}
    if wanted := section(renamed, "response_format"):
        renamed["text"] = section(renamed, "text") | {"format": _text_format(wanted)}
        del renamed["response_format"]
    return renamed


def _text_format(response_format: dict[str, Any]) -> dict[str, Any]:
    return {"type": response_format.get("type"), **section(response_format, "json_schema")}


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    cost_in_usd_ticks: float | None = None
    cost: Any = None


class _Response(msgspec.Struct):
    status: str | None = None
    output: list[Item] | None = None
    incomplete_details: dict[str, Any] | None = None
    usage: Any = None
    error: Any = None


class _Event(msgspec.Struct):
    type: str = ""
    delta: Any = None
    item: Item | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None
    object: str | None = None
    choices: Any = None


_EVENT, _RESPONSE = msgspec.json.Decoder(_Event), msgspec.json.Decoder(_Response)


class _Reply(Reply):
    def __init__(
        self,
        stream: Stream,
        error: Callable[[int, bytes], ModelError],
        limit: int | None,
        *,
        only_last_message: bool,
    ) -> None:
        super().__init__(stream)
        self._error, self._limit, self._only_last_message = error, limit, only_last_message
        self._items: list[Item] = []
        self._final: _Response | None = None
        self._text_gap = self._reasoning_gap = ""

    def add(self, data: bytes) -> None:
        if data in (b"[DONE]", b""):
            return
        event = decode_json(data, _EVENT)
        match event.type:  # New kinds of event may appear at any time, and are to be ignored.
            case "response.output_text.delta" | "response.refusal.delta" if isinstance(event.delta, str):
                self._begin()
                self._say(self._text_gap + event.delta)
                self._text_gap = ""
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" if event.delta:
                self._begin()
                self._think(f"{self._reasoning_gap}{event.delta}")
                self._reasoning_gap = ""
            case "response.reasoning_summary_text.done" | "response.reasoning_text.done":
                self._reasoning_gap = "\n\n"
            case "response.function_call_arguments.delta" if str(event.delta or "").strip():
                self._stream.alive()
            case "response.output_item.added":
                self._begin()
                self._stream.alive()
            case "response.output_item.done" if event.item:
                self._items.append(event.item)
                if event.item.type == "message" and self.has_text:
                    self._text_gap = BETWEEN_MESSAGES
            case "response.completed" | "response.incomplete" | "response.failed" | "response.done":
                self._end(event.response or _Response(), event.type.removeprefix("response."))
            case "error" | "response.error":
                raise self._failure(event.error or {"code": event.code, "message": event.message})
            case "" if event.object == "response":
                self._end(decode_json(data, _RESPONSE), "completed")
            case "" if event.error:
                raise self._failure(event.error)
            case "" if event.choices is not None:
                raise self._error(404, b"It speaks only chat completions")

    def _end(self, response: _Response, status: str) -> None:
        response.status = response.status or status
        if response.error or response.status == "failed":
            raise self._failure(response.error or {"code": "server_error", "message": "No reason was given"})
        self._begin()
        if response.status in ("completed", "incomplete", "done"):
            self._final = response

    def _failure(self, error: Any) -> ModelError:
        """Only the error is judged. The event around it repeats the request, whose words could pass for a cause."""
        if isinstance(error, dict) and _REFUSED_INPUT.search(str(error.get("code"))):
            error = error | {"type": "invalid_request_error"}
        return self._error(200, msgspec.json.encode({"error": error}))

    def completion(self) -> Completion | None:
        if (final := self._final) is None:
            return None
        # The streamed items come first, as only they are sure to hold the whole of the sealed reasoning.
        items = max(self._items, final.output or [], key=len)
        calls = tuple(
            ToolCall(item.call_id or item.id or "", item.name or "", item.arguments_text)
            for item in items
            if item.type == "function_call"
        )
        texts = [text for item in items if (text := item.text)]
        if self._only_last_message and not calls:
            texts = texts[-1:]
        text = BETWEEN_MESSAGES.join(texts) or "".join(self._text)
        if not self.has_text:
            self._say(text)
        reason, usage = (final.incomplete_details or {}).get("reason"), _usage(final.usage)
        # llama.cpp and Ollama call a response completed even when the limit has cut it.
        at_limit = usage is not None and usage.output == self._limit
        declined = any(item.is_refusal for item in items)
        if reason == "content_filter" or (calls and declined):
            stop = "content_filter"
        elif at_limit or "incomplete" in (final.status, *(item.status for item in items)):
            stop = "length"
        else:
            stop = "stop"
        return Completion(text, calls, usage, stop, outline(items) if stop == "stop" else (), declined)


def _usage(reported: Any) -> Usage | None:
    try:
        usage = msgspec.convert(reported, _Usage)
    except msgspec.ValidationError:  # Bad counts must not fail a good reply.
        return None
    if not usage.input_tokens:
        return None
    read, written = usage.input_tokens_details or _Details(), usage.output_tokens_details or _Details()
    cost = float(usage.cost) if isinstance(usage.cost, int | float) else None
    if usage.cost_in_usd_ticks is not None:
        cost = usage.cost_in_usd_ticks / TICKS_PER_DOLLAR
    return Usage(
        usage.input_tokens,
        # Some servers count the reasoning only in the total.
        max(usage.output_tokens or 0, (usage.total_tokens or 0) - usage.input_tokens),
        read.cached_tokens or 0,
        read.cache_write_tokens or 0,
        written.reasoning_tokens or 0,
        cost,
    )
