"""Ollama's own API. Unlike its imitation of OpenAI's, this one can set the window, and refuse to cut a prompt."""

import logging
import re
import ssl
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from actors.backends.chat_fallback import ChatFallbackBackend
from actors.backends.http import Events, HttpClient, HttpError
from actors.backends.negotiation import FORMAT, Reply, level_token, section
from actors.backends.ollama_messages import chat_messages, tool_definition
from actors.backends.openai import OpenAIBackend
from actors.backends.sse import Lines
from actors.model.backend import Completion, ModelError, Request, Stream
from actors.model.settings import setting
from actors.model.text import estimate_tokens
from actors.model.transcript import Entry, ToolCall, Usage

DEFAULT_WINDOW = 16_384
"""Ollama reserves the whole window's memory as it loads a model: 2 GiB for this many tokens of Llama 3.1 8B."""
WORTH_COMPACTING_SHARE = 0.25
"""If a reply runs into the end of the window, and the history fills this much of it, compacting makes room."""
REPEATS_MAX = 30
"""Ollama ends a stream, with no last line and no error, when the model repeats one token more often than this."""

_NOT_OPTIONS = ("think", "keep_alive", "format", "logprobs", "top_logprobs", "truncate", "shift")
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_OWN_WINDOW = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)
_NO_MEMORY = re.compile(rb"more system memory|out of memory|unable to allocate", re.IGNORECASE)
_BAD_IMAGE = re.compile(rb"image: unknown format|(process|decode|create) \w* ?(image|bitmap)|invalid image")

log = logging.getLogger("trioclaw")


class _Shown(msgspec.Struct):
    """What `/api/show` says of a model. Older servers list no capabilities."""

    capabilities: list[str] | None = None
    model_info: dict[str, Any] | None = None
    parameters: str | None = None
    remote_host: str | None = None


class OllamaBackend(ChatFallbackBackend):
    """A model on Ollama. With no `model`, it is the first that the server lists.

    With no `context_window`, the first call sets it: to the Modelfile's `num_ctx`, or else 16,384. It is never more
    than the model has. With no `takes_images`, the server is asked. `params` are Ollama's `options`, such as
    `temperature`, or fields of the request, such as `keep_alive`.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str = "http://127.0.0.1:11434",
        api_key: str | None = None,
        name: str | None = None,
        context_window: int | None = None,
        max_tokens: int | None = None,
        takes_images: bool | None = None,
        silence_s: float = 300,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self.name, self.silence_s = name or f"ollama/{model or 'default'}", silence_s
        root = base_url.strip().rstrip("/").removesuffix("/v1").removesuffix("/api")
        fields = ({"authorization": f"Bearer {api_key.strip()}"} if api_key else {}) | dict(headers or {})
        chat = OpenAIBackend(
            model,
            base_url=f"{root}/v1",
            name=self.name,
            max_tokens=max_tokens,
            headers=fields,
            params=params,
            proxy=proxy,
            ssl_context=ssl_context,
        )
        super().__init__(HttpClient(root, fields, proxy=proxy, ssl_context=ssl_context), chat, model)
        self._max_tokens, self._params = max_tokens, _sorted_params(params or {})
        own_window = self._params["options"].get("num_ctx")
        self._wanted_window = own_window if isinstance(own_window, int) and own_window > 0 else context_window
        # Until the server has been asked, guess high: too long a prompt is refused, but compaction is not undone.
        self.context_window = self._wanted_window or self.context_window
        self.takes_images, self._wanted_images = takes_images is not False, takes_images
        self._shown: _Shown | None = None
        self._warned_of_tools = False

    async def complete(self, request: Request, stream: Stream) -> Completion:
        completion = await super().complete(request, stream)
        if self._has_api is False:  # The default window is for a server that is told of it.
            self.context_window = self._wanted_window or OpenAIBackend.context_window
            self.takes_images = bool(self._wanted_images)
        return completion

    async def _complete_natively(self, request: Request, stream: Stream) -> Completion:
        if self._shown is None or not self._has_api:
            self._adopt(await self._show())
        window = self.context_window
        # Older servers ignore `truncate`, and cut the prompt whatever they are told.
        if self._shown and self._shown.model_info and self._prompt_tokens(request) > window:
            raise self._overflow()
        completion = await self._negotiate("/api/chat", request, stream)
        if request.tools and not self._can("tools", self._refused) and not self._warned_of_tools:
            self._warned_of_tools = True
            log.warning("%s cannot call tools, so it is offered none. Choose a model that can.", self.name)
        if (usage := completion.usage) is None:
            return completion
        out_of_room = completion.stop == "length" and usage.input + usage.output >= window - 1
        if usage.input >= window or (
            out_of_room and _tokens(request.messages[:-1]) > window * WORTH_COMPACTING_SHARE
        ):
            raise self._overflow()
        return completion

    async def _show(self) -> _Shown:
        try:
            body = msgspec.json.encode({"model": self._model})
            response = await self._client.request("POST", "/api/show", body)
        except HttpError as error:
            raise self._unreachable(error) from None
        if response.status == 200:
            with suppress(msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(response.body, type=_Shown)
        elif (
            failure := self._error(response.status, response.body, response.retry_after_s)
        ).kind == "transient":
            raise failure
        return _Shown()  # A proxy may let only chats through. Any other fault will show in the chat too.

    def _adopt(self, shown: _Shown) -> None:
        self._shown, info = shown, shown.model_info or {}
        trained = info.get(f"{info.get('general.architecture')}.context_length") or next(
            (value for name, value in info.items() if name.endswith(".context_length")), None
        )
        most = trained if isinstance(trained, int) and trained > 0 else None
        own = _OWN_WINDOW.search(shown.parameters or "")
        # A model in Ollama's cloud takes none of this machine's memory.
        default = (own and int(own[1])) or (shown.remote_host and most) or DEFAULT_WINDOW
        window = self._wanted_window or int(default)
        self.context_window = min(window, most or window)
        if self._wanted_images is None:
            self.takes_images = self._can("vision")

    def _can(self, capability: str, refused: Collection[str] = ()) -> bool:
        listed = self._shown.capabilities if self._shown else None
        return capability not in refused and (not listed or capability in listed)

    def _prompt_tokens(self, request: Request) -> int:
        tools = request.tools if self._can("tools", self._refused) else ()
        return (
            estimate_tokens(request.system) + len(msgspec.json.encode(tools)) // 4 + _tokens(request.messages)
        )

    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        with_tools = self._can("tools", refused)
        messages = chat_messages(request, tools=with_tools, images=self.takes_images and self._can("vision"))
        options = self._params["options"] | {"num_ctx": self.context_window}
        if most := request.max_tokens or self._max_tokens:
            options["num_predict"] = most
        # By default Ollama drops old messages to fit the prompt, and more of them as the reply grows.
        body = {"model": self._model, "stream": True, "truncate": False, "shift": False, **self._params}
        body |= {"messages": messages, "options": options, "think": self._think(request, refused)}
        if body["think"] is None:
            del body["think"]
        if request.tools and with_tools:
            body["tools"] = [tool_definition(tool) for tool in request.tools]
        elif request.output and FORMAT not in refused:  # A format leaves the model no way to call a tool.
            body.setdefault("format", request.output)
        return body

    def _think(self, request: Request, refused: Collection[str]) -> object:
        if not self._can("thinking", refused):
            return None
        # Thinking counts towards a limit, and could leave nothing for the answer.
        level = request.thinking or ("off" if request.max_tokens else None)
        if level is None:
            return self._params.get("think")
        if level == "off":  # gpt-oss ignores false.
            return "low" if "gpt-oss" in (self._model or "") else False
        named = _LEVELS.get(level)
        return named if named and level_token(named) not in refused else True

    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterator[str]:
        if "does not support tools" in complaint:
            yield "tools"
        elif "does not support thinking" in complaint:
            yield "thinking"
        elif "think" in complaint and isinstance(body.get("think"), str):
            yield from map(level_token, _LEVELS.values())

    def _reply(self, request: Request, stream: Stream) -> Reply:
        return _Reply(stream, self._error)

    def _parser(self, on_event: Callable[[bytes], None]) -> Events:
        return _JsonLines(on_event)

    def _overflow(self) -> ModelError:
        return self._error(400, b"the input length exceeds the context length")

    def _error(self, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
        # Ollama answers 500 to much that no retry can mend.
        if _NO_MEMORY.search(body):
            return ModelError(
                f"{self.name} does not fit its server's memory with a window of {self.context_window:,} tokens. "
                f"Lower its {setting('context_window')}, or choose a smaller model.",
                reason="The model does not fit its server's memory. Ask the operator to choose a smaller one.",
                status=status,
                code="out_of_memory",
            )
        error = super()._error(400 if _BAD_IMAGE.search(body) else status, body, retry_after_s)
        if error.kind == "overflow":
            error.window = error.window or self.context_window
        elif status == 404 and re.search(rb"model .* not found", body):
            error.args = (f"{error} Run `ollama pull {self._model}`.",)
        elif status == 200 and error.kind == "failed":  # Its runner died, and the next request restarts it.
            return super()._error(500, body)
        return error


def _tokens(entries: list[Entry]) -> int:
    return sum(
        estimate_tokens(entry.text) + sum(estimate_tokens(call.arguments) for call in entry.calls)
        for entry in entries
    )


def _sorted_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Put each parameter where Ollama looks for it, also one that was written for chat completions."""
    options = {name: value for name, value in params.items() if name not in (*_NOT_OPTIONS, "options")}
    fields = {name: value for name, value in params.items() if name in _NOT_OPTIONS}
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["num_predict"] = options.pop(name)
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if effort := options.pop("reasoning_effort", None):
        fields.setdefault("think", _LEVELS.get(str(effort), False))
    wanted = section(options, "response_format")
    if options.pop("response_format", None) and wanted.get("type") != "text":
        fields.setdefault("format", section(wanted, "json_schema").get("schema", "json"))
    return fields | {"options": options | section(params, "options")}


class _JsonLines:
    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line, self._lines = on_line, Lines()

    def feed(self, chunk: bytes) -> None:
        for line in self._lines.feed(chunk):
            if line:
                self._on_line(line)


class _Function(msgspec.Struct):
    name: str = ""
    arguments: Any = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Chunk(msgspec.Struct):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class _Reply(Reply):
    def __init__(self, stream: Stream, error: Callable[[int, bytes], ModelError]) -> None:
        super().__init__(stream)
        self._error = error
        self._thinking: list[str] = []
        self._calls: list[ToolCall] = []
        self._last: _Chunk | None = None

    def add(self, data: bytes) -> None:
        if data.startswith(b"data:"):
            raise self._error(404, b"It speaks only chat completions")
        # A proxy may label the stream as JSON, and then all its lines come at once.
        for chunk in _CHUNK.decode_lines(data):
            if chunk.error:
                raise self._error(200, msgspec.json.encode({"error": chunk.error}))
            self._begin()
            if chunk.message:
                self._add_message(chunk.message)
            if chunk.done:
                self._last = chunk

    def _add_message(self, message: _Message) -> None:
        if message.thinking:
            self._thinking.append(message.thinking)
            self._think(message.thinking)
        self._say(message.content or "")
        for call in message.tool_calls or ():
            self._stream.alive()
            written = call.function.arguments or {}
            arguments = written if isinstance(written, str) else msgspec.json.encode(written).decode()
            self._calls.append(ToolCall(call.id or "", call.function.name, arguments))

    def completion(self) -> Completion | None:
        if (last := self._last) is None:
            # A model that is stuck is no outage: it would get stuck again on every retry.
            tail = [piece.strip() for piece in (self._text or self._thinking)[-REPEATS_MAX:]]
            is_stuck = len(tail) == REPEATS_MAX and len(set(tail)) == 1
            return Completion("".join(self._text), tuple(self._calls), stop="length") if is_stuck else None
        usage = Usage(last.prompt_eval_count, last.eval_count or 0) if last.prompt_eval_count else None
        # A model wants back the thinking that led to a call. Its template drops any other.
        signed = ({"thinking": "".join(self._thinking)},) if self._calls and self._thinking else ()
        stop = "length" if last.done_reason == "length" else "stop"
        return Completion("".join(self._text), tuple(self._calls), usage, stop, signed)
