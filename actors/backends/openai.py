"""OpenAI's streaming chat completions, as OpenAI and the servers that imitate it speak them."""

import base64
import re
import ssl
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from actors.backends.http import HttpClient, HttpError
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, may_be_refusal, openai_format
from actors.model.backend import Completion, ModelError, Request, Stream
from actors.model.text import arguments_object, decode_json
from actors.model.transcript import Entry, ToolCall, Usage

# What some servers refuse, by a word of their error. Each is given up for good at its first refusal.
_QUIRKS = ("stream_options", "max_completion_tokens", "alternate", "does not support tools")
_CUT_SHORT = dict.fromkeys(("length", "max_tokens", "model_length"), "length") | dict.fromkeys(
    ("content_filter", "safety", "recitation", "prohibited_content", "sensitive"), "content_filter"
)
_BROKEN_OFF = ("insufficient_system_resource", "network_error", "abort")
# Other servers may force the reply to fit a response_format, so that the model can no longer call a tool.
_FORMAT_WITH_TOOLS = re.compile(r"(.+\.)?(api\.openai\.com|openai\.azure\.com)(:443)?")
CALLS_MAX = 1000


class OpenAIBackend(HttpBackend):
    """A model on OpenAI, Ollama, vLLM, llama.cpp, OpenRouter or the like.

    With no `model`, it is the first that the server lists. `params` go into every request.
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
        fields = ({"authorization": f"Bearer {api_key.strip()}"} if api_key else {}) | dict(headers or {})
        super().__init__(HttpClient(base_url, fields, proxy=proxy, ssl_context=ssl_context))
        self.name, self.context_window = name or f"openai/{model or 'default'}", context_window
        self.takes_images, self.silence_s = takes_images, silence_s
        self._model, self._max_tokens, self._params = model, max_tokens, dict(params or {})
        self._quirks: set[str] = set()
        self._refusals = Refusals()

    async def complete(self, request: Request, stream: Stream) -> Completion:
        self._model = self._model or await self._first_model()
        refused = False
        while True:
            reply, quirks, body = _Reply(stream, self._error), set(self._quirks), self._body(request)
            if response_format := None if refused else self._response_format(request.output, body):
                body["response_format"] = response_format
            try:
                await self._post("/chat/completions", body, reply)
            except ModelError as error:
                self._quirks.update(word for word in _QUIRKS if word in str(error))
                if reply.begun:
                    raise
                if self._quirks == quirks:
                    if not (response_format and may_be_refusal(error)):
                        raise
                    refused = True
            else:
                if not reply.finish or reply.finish in _BROKEN_OFF:
                    raise self._cut_off()
                if refused:
                    self._refusals.add(request.output)
                return reply.completion()

    def _response_format(self, schema: dict[str, Any] | None, body: dict[str, Any]) -> dict[str, Any] | None:
        if schema is None or schema in self._refusals or "response_format" in body:
            return None
        if "tools" in body and not _FORMAT_WITH_TOOLS.fullmatch(self._client.host):
            return None
        return openai_format(schema)

    async def _first_model(self) -> str:
        try:
            response = await self._client.request("GET", "/models")
            if response.status not in (200, 404):
                raise self._error(response.status, response.body, response.retry_after_s)
            return msgspec.json.decode(response.body, type=_Models).data[0].id
        except HttpError as error:
            raise self._unreachable(error) from None
        except (msgspec.DecodeError, IndexError):
            raise ModelError(
                f"{self._client.host} lists no model (HTTP {response.status}). Check the key, or name a model.",
                reason="The model's server lists no model. Ask the operator to name one.",
                status=response.status,
                code="model_not_found",
            ) from None

    def _body(self, request: Request) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for entry in request.messages:
            message = _message(entry)
            if "alternate" in self._quirks and messages and messages[-1]["role"] == message["role"] != "tool":
                earlier = messages.pop()["content"]
                message["content"] = _joined(earlier, message["content"])
            messages.append(message)
        body = {"model": self._model, "stream": True, "messages": messages, **self._params}
        if "stream_options" not in self._quirks:
            body["stream_options"] = {"include_usage": True}
        if most := request.max_tokens or self._max_tokens:
            body["max_completion_tokens" if "max_completion_tokens" in self._quirks else "max_tokens"] = most
        if request.tools and "does not support tools" not in self._quirks:
            body["tools"] = [{"type": "function", "function": schema} for schema in request.tools]
        return body


def _message(entry: Entry) -> dict[str, Any]:
    message: dict[str, Any] = {"role": entry.role, "content": entry.text}
    if entry.role == "tool":
        message["tool_call_id"] = entry.call_id
    elif entry.images:
        urls = [
            f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
            for image in entry.images
        ]
        message["content"] = _parts(entry.text) + [
            {"type": "image_url", "image_url": {"url": url}} for url in urls
        ]
    elif entry.calls:
        signed = entry.signed[0] if entry.signed else {}
        message |= signed.get("message", {})
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _valid(call.arguments)},
            }
            | signed.get(str(index), {})
            for index, call in enumerate(entry.calls)
        ]
    return message


def _valid(arguments: str) -> str:
    return arguments if arguments_object(arguments) else "{}"


def _parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _joined(earlier: Any, later: Any) -> Any:
    both_text = isinstance(earlier, str) and isinstance(later, str)
    return f"{earlier}\n\n{later}" if both_text else _parts(earlier) + _parts(later)


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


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


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class _Call:
    def __init__(self, piece: _CallPiece) -> None:
        self.index, self.id, self.name, self.extra = piece.index, piece.id or "", "", piece.extra_content
        self.arguments: list[str] = []


class _Reply:
    def __init__(self, stream: Stream, error: Callable[[int, bytes], ModelError]) -> None:
        self._stream, self._error = stream, error
        self.begun = self.has_text = False
        self.finish = ""
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._usage: Usage | None = None

    def add(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.finish = self.finish or "stop"
        if data in (b"[DONE]", b""):
            return
        chunk = decode_json(data, _CHUNK)
        if chunk.error or (chunk.choices and chunk.choices[0].finish_reason == "error"):
            raise self._error(200, data)
        if not self.begun:
            self.begun = True
            self._stream.started()
        if (usage := chunk.usage) and usage.prompt_tokens:
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            self._usage = Usage(usage.prompt_tokens, usage.completion_tokens or 0, cached or 0)
        if chunk.choices:
            choice = chunk.choices[0]
            self.finish = choice.finish_reason or self.finish
            if delta := choice.delta or choice.message:
                self._add_delta(delta)

    def _add_delta(self, delta: _Delta) -> None:
        text = delta.content or delta.refusal
        if isinstance(text, list):
            text = "".join(str(part.get("text") or "") for part in text if part.get("type") == "text")
        if text:
            self.has_text = True
            self._text.append(text)
            self._stream.text(text)
        if delta.reasoning_content:
            self._reasoning.append(delta.reasoning_content)
        if (
            delta.reasoning_content
            or delta.reasoning
            or delta.reasoning_details
            or (delta.content and not text)
        ):
            self._stream.alive()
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

    def completion(self) -> Completion:
        # Gemini wants each call's signature back, and DeepSeek the reasoning that led to a call.
        signed: dict[str, Any] = {
            str(index): {"extra_content": call.extra} for index, call in enumerate(self._calls) if call.extra
        }
        if self._calls and self._reasoning:
            signed["message"] = {"reasoning_content": "".join(self._reasoning)}
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls)
        stop = _CUT_SHORT.get(self.finish.lower(), "stop")
        return Completion("".join(self._text), calls, self._usage, stop, (signed,) if signed else ())
