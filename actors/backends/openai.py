"""OpenAI's streaming chat completions, as OpenAI and the servers that imitate it speak them."""

import base64
import hashlib
import re
import ssl
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from actors.backends.chat_reply import ChatReply
from actors.backends.dialects import Fields, dialect_of, quirks_asked_for
from actors.backends.gemini_contents import NO_SIGNATURE
from actors.backends.http import HttpClient, HttpError
from actors.backends.negotiation import FORMAT, NegotiatingBackend, Reply, is_about_history, level_token
from actors.backends.structured import formats_beside_tools, openai_format
from actors.backends.tool_schemas import OPENAI_TOOLS_MAX, ToolFitter
from actors.model.backend import Completion, ModelError, Request, Stream, Thinking
from actors.model.text import arguments_object
from actors.model.transcript import Entry

_ABOUT_THINKING = re.compile(r"reasoning|thinking|effort|chat_template_kwargs", re.IGNORECASE)


class OpenAIBackend(NegotiatingBackend):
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
        self._refused.update(self._dialect.quirks)
        self._tools = ToolFitter(self.name)

    async def complete(self, request: Request, stream: Stream) -> Completion:
        if not self._model:
            self._model = await self._first_model()
            self._refused.update(dialect_of(self._client.host, self.name, self._model).quirks)
        return await self._negotiate("/chat/completions", request, stream)

    def _reply(self, request: Request, stream: Stream) -> Reply:
        in_tool_loop = bool(request.messages) and request.messages[-1].role == "tool"
        keeps_reasoning = in_tool_loop or "reasoning_on_every_reply" in self._refused
        return ChatReply(stream, self._error, keeps_reasoning=keeps_reasoning)

    def _culprits(self, complaint: str, body: dict[str, Any]) -> set[str]:
        return quirks_asked_for(complaint)

    def _suspects(self, error: ModelError, request: Request, body: dict[str, Any]) -> Iterator[set[str]]:
        complaint = self._complaint(error)
        yield self._culprits(complaint, body)  # Whatever the status: a chat template refuses with a 500.
        if error.kind == "rejected" and _ABOUT_THINKING.search(complaint) and not is_about_history(complaint):
            near = list(map(level_token, self._dialect.levels_near(request.thinking)))
            yield from (set(near[: count + 1]) for count in range(len(near)))
        yield from super()._suspects(error, request, body)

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

    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        messages = _messages(request, refused)
        body = {"model": self._model, "stream": True, "messages": messages, **self._params}
        for field, value in self._thinking(request.thinking, refused).items():
            both_objects = isinstance(value, dict) and isinstance(body.get(field), dict)
            body[field] = body[field] | value if both_objects else value
        if "no_stream_options" not in refused:
            body["stream_options"] = {"include_usage": True}
        if "no_sampling" in refused:
            body.pop("temperature", None)
            body.pop("top_p", None)
        if most := request.max_tokens or self._max_tokens:
            body["max_tokens"] = most
        if "max_completion_tokens" in refused and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if request.tools and "no_tools" not in refused:
            tools = self._tools.fit(request.tools, OPENAI_TOOLS_MAX if "128_tools" in refused else None)
            body["tools"] = [{"type": "function", "function": tool} for tool in tools]
            if "no_thinking_with_tools" in refused:
                body["reasoning_effort"] = "none"
        if request.output and FORMAT not in refused:
            may_format = "tools" not in body or formats_beside_tools(self._client.host)
            if may_format and (wanted := openai_format(request.output)):
                body.setdefault("response_format", wanted)
        return body

    def _thinking(self, wanted: Thinking | None, refused: Collection[str]) -> Fields:
        left = [level for level in self._dialect.levels_near(wanted) if level_token(level) not in refused]
        return self._dialect.levels[left[0]] if left else {}


def _messages(request: Request, quirks: Collection[str]) -> list[dict[str, Any]]:
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for entry in request.messages:
        message, before = _message(entry), messages[-1]["role"] if messages else ""
        if entry.role != "user":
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


def _adapt(message: dict[str, Any], quirks: Collection[str]) -> None:
    """Fill in what a server wants of a message that another model wrote, as after a fallback."""
    calls = message.get("tool_calls", ())
    if "reasoning_on_every_reply" in quirks and message["role"] == "assistant":
        message.setdefault("reasoning_content", " ")  # Moonshot takes an empty one as missing.
    if "signature_on_every_call" in quirks and calls:
        # Of parallel calls, only the first has one.
        calls[0].setdefault("extra_content", {"google": {"thought_signature": NO_SIGNATURE}})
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
