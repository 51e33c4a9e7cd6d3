"""OpenAI's streaming chat completions, as OpenAI and the servers that imitate it speak them."""

import base64
import hashlib
import re
import ssl
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from actors.backends.chat_reply import ChatReply
from actors.backends.dialects import Fields, Quirk, dialect_of, quirks_asked_for
from actors.backends.http import HttpClient, HttpError
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, may_be_refusal, openai_format
from actors.backends.tool_schemas import OPENAI_TOOLS_MAX, ToolFitter
from actors.model.backend import Completion, ModelError, Request, Stream, Thinking
from actors.model.text import arguments_object
from actors.model.transcript import Entry

_BROKEN_OFF = ("insufficient_system_resource", "network_error", "abort")
_ABOUT_THINKING = re.compile(r"reasoning|thinking|effort|chat_template_kwargs", re.IGNORECASE)
_TOO_MANY_TOOLS = re.compile(rf"\b{OPENAI_TOOLS_MAX}\b|too many tools|tools.{{0,20}}too long", re.IGNORECASE)
# What Google documents for a call that Gemini did not make itself.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# Other servers may force the reply to fit a response_format, so that the model can no longer call a tool.
_FORMAT_WITH_TOOLS = re.compile(r"(.+\.)?(api\.openai\.com|openai\.azure\.com)(:443)?")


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
        self._dialect = dialect_of(self._client.host, self.name, model or "")
        self._quirks: set[Quirk] = set(self._dialect.quirks)
        self._tools = ToolFitter(self.name, self._dialect.tools_max)
        self._thinks_with: dict[Thinking | None, Fields] = {}
        self._refusals = Refusals()

    async def complete(self, request: Request, stream: Stream) -> Completion:
        """A request that is refused for something that it can do without is sent again without it."""
        self._model = self._model or await self._first_model()
        ways, format_refused = self._ways_to_think(request.thinking), False
        guessed = False
        while True:
            reply, body = ChatReply(stream, self._error), self._body(request, ways[0])
            response_format = None if format_refused else self._response_format(request.output, body)
            try:
                sent = body | {"response_format": response_format} if response_format else body
                await self._post("/chat/completions", sent, reply)
                break
            except ModelError as error:
                if reply.begun:
                    raise
                self._learn(error, body)
                if self._body(request, ways[0]) != body:
                    continue
                if ways[0] and error.kind == "rejected" and _ABOUT_THINKING.search(self._complaint(error)):
                    ways = ways[1:]
                elif response_format and may_be_refusal(error):
                    format_refused = True
                elif ways[0] and error.kind == "rejected" and request.thinking not in self._thinks_with:
                    ways, guessed = [{}], True  # Some servers do not say what they refuse.
                else:
                    raise
        if not reply.finish or reply.finish in _BROKEN_OFF:
            raise self._cut_off()
        if format_refused:
            self._refusals.add(request.output)
        if not guessed:
            self._thinks_with[request.thinking] = ways[0]
        in_tool_loop = bool(request.messages) and request.messages[-1].role == "tool"
        return reply.completion(keeps_reasoning=in_tool_loop or "reasoning_on_every_reply" in self._quirks)

    def _ways_to_think(self, level: Thinking | None) -> list[Fields]:
        ways = self._dialect.ways_to_think(level)
        return ways[ways.index(self._thinks_with.get(level, ways[0])) :]

    def _complaint(self, error: ModelError) -> str:
        """The server's words, without our name for the model, which may hold a word such as "thinking"."""
        return str(error).removeprefix(self.name)

    def _learn(self, error: ModelError, body: dict[str, Any]) -> None:
        if error.kind == "overflow":  # vLLM's overflow names max_completion_tokens, for one.
            return
        complaint = self._complaint(error)
        self._quirks |= quirks_asked_for(complaint)
        too_many = len(body.get("tools", ())) > OPENAI_TOOLS_MAX
        if too_many and error.kind == "rejected" and _TOO_MANY_TOOLS.search(complaint):
            self._tools.most = OPENAI_TOOLS_MAX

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

    def _body(self, request: Request, thinking: Fields) -> dict[str, Any]:
        quirks, messages = self._quirks, _messages(request, self._quirks)
        body = {"model": self._model, "stream": True, "messages": messages, **self._params}
        for field, value in thinking.items():
            both_objects = isinstance(value, dict) and isinstance(body.get(field), dict)
            body[field] = body[field] | value if both_objects else value
        if "no_stream_options" not in quirks:
            body["stream_options"] = {"include_usage": True}
        if "no_sampling" in quirks:
            body.pop("temperature", None)
            body.pop("top_p", None)
        if most := request.max_tokens or self._max_tokens:
            body["max_completion_tokens" if "max_completion_tokens" in quirks else "max_tokens"] = most
        if request.tools and "no_tools" not in quirks:
            body["tools"] = [
                {"type": "function", "function": tool} for tool in self._tools.fit(request.tools)
            ]
            if "no_thinking_with_tools" in quirks:
                body["reasoning_effort"] = "none"
        return body


def _messages(request: Request, quirks: Collection[Quirk]) -> list[dict[str, Any]]:
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for entry in request.messages:
        message, before = _message(entry), messages[-1]["role"] if messages else ""
        if quirks:
            _adapt(message, quirks)
            if "alternating_roles" in quirks and before == entry.role != "tool":
                message["content"] = _joined(messages.pop()["content"], message["content"])
            if "reply_after_results" in quirks and (before, entry.role) == ("tool", "user"):
                messages.append({"role": "assistant", "content": "[Interrupted by a new message]"})
        messages.append(message)
    return messages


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
    elif entry.calls or entry.signed:
        # A block with a type is from another API, over which this model was called before.
        signed = entry.signed[0] if entry.signed and "type" not in entry.signed[0] else {}
        message |= signed.get("message", {})
        if entry.calls:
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


def _adapt(message: dict[str, Any], quirks: Collection[Quirk]) -> None:
    """Fill in what a server wants of a message that another model wrote, as after a fallback."""
    calls = message.get("tool_calls", ())
    if "reasoning_on_every_reply" in quirks and message["role"] == "assistant":
        message.setdefault("reasoning_content", " ")  # Moonshot takes an empty one as missing.
    if "signature_on_every_call" in quirks and calls:
        calls[0].setdefault("extra_content", _NO_SIGNATURE)  # Of parallel calls, only the first has one.
    if "indexed_calls" in quirks:
        for index, call in enumerate(calls):
            call["index"] = index
    if "short_call_ids" in quirks:
        for call in calls:
            call["id"] = _short_id(call["id"])
        if message["role"] == "tool":
            message["tool_call_id"] = _short_id(message["tool_call_id"])


def _short_id(call_id: str) -> str:
    fits = len(call_id) == 9 and call_id.isalnum()
    return call_id if fits else hashlib.sha256(call_id.encode()).hexdigest()[:9]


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
