"""Google's Gemini API."""

import re
import ssl
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from actors.backends.failures import BROKEN_CALL, BrokenCall
from actors.backends.gemini_contents import GIF, contents, declaration, wire_name
from actors.backends.http import HttpClient
from actors.backends.negotiation import FORMAT, NegotiatingBackend, Reply, level_token, nearest, section
from actors.model.backend import Completion, ModelError, Request, Stream
from actors.model.settings import setting
from actors.model.text import decode_json
from actors.model.transcript import ToolCall, Usage

_LEVELS = ("MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH")
_LEVEL_OF = {"off": "MINIMAL", "xhigh": "XHIGH", "max": "XHIGH"}
# Gemini 2 takes a number of tokens instead of a level. All its models take these, but Pro cannot stop thinking.
_BUDGETS = {"off": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 16_384, "adaptive": -1}
_BUDGET_MAX = 24_576
_BEFORE_LEVELS = re.compile(r"gemini-[12]\.")
_THINKING, _SYSTEM = "thinking", "a system instruction"
_NOT_GENERATION = ("safetySettings", "toolConfig", "cachedContent", "serviceTier", "store", "tools", "labels")
_RENAMED = {"maxTokens": "maxOutputTokens", "maxCompletionTokens": "maxOutputTokens", "stop": "stopSequences"}

_STOPS = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_GARBLED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_BROKEN_OFF = ("", "OTHER", "FINISH_REASON_UNSPECIFIED")
_RETRY_DELAY = re.compile(rb'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')


class GeminiBackend(NegotiatingBackend):
    """A Gemini model.

    `params` are fields of `generationConfig`, such as `temperature`, or of the request, such as `safetySettings`.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str = "https://generativelanguage.googleapis.com/v1beta",
        api_key: str | None = None,
        name: str | None = None,
        context_window: int = 1_000_000,
        max_tokens: int | None = None,
        takes_images: bool = True,
        silence_s: float = 300,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        proxy: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        fields = ({"x-goog-api-key": api_key.strip()} if api_key else {}) | dict(headers or {})
        parts = urlsplit(base_url.strip())
        root = parts._replace(path=parts.path.rstrip("/").removesuffix("/openai") or "/v1beta").geturl()
        super().__init__(HttpClient(root, fields, proxy=proxy, ssl_context=ssl_context))
        self.name, self.context_window = name or f"google/{model}", context_window
        self.takes_images, self.silence_s = takes_images, silence_s
        resource = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        self._path = f"/{quote(resource)}:streamGenerateContent?alt=sse"
        self._model, self._max_tokens, self._params = model, max_tokens, _sorted_params(params or {})
        self._before_levels = bool(_BEFORE_LEVELS.search(model))

    async def complete(self, request: Request, stream: Stream) -> Completion:
        return await self._negotiate(self._path, request, stream)

    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        body = self._params | {"contents": contents(request.messages, refused)}
        if request.system and _SYSTEM in refused:
            body["contents"][0]["parts"].insert(0, {"text": request.system})
        elif request.system:
            body["systemInstruction"] = {"parts": [{"text": request.system}]}
        if request.tools:
            declarations = [declaration(tool) for tool in request.tools]
            body["tools"] = [{"functionDeclarations": declarations}, *body.get("tools", ())]
        config = body["generationConfig"] = section(body, "generationConfig")
        config.pop("thinkingConfig", None)
        if _THINKING not in refused and (thinking := self._thinking(request, refused)):
            config["thinkingConfig"] = thinking
        if most := request.max_tokens or self._max_tokens:
            config["maxOutputTokens"] = most
        may_format = "responseMimeType" not in config and not (request.tools and self._before_levels)
        if request.output and FORMAT not in refused and may_format:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": request.output}
        return body

    def _thinking(self, request: Request, refused: Collection[str]) -> dict[str, Any]:
        # Thinking counts towards a limit, and could leave nothing for the answer.
        level = request.thinking or ("off" if request.max_tokens else None)
        if level is None:
            return {"includeThoughts": True} | section(self._params["generationConfig"], "thinkingConfig")
        config: dict[str, Any] = {} if level == "off" else {"includeThoughts": True}
        if self._before_levels:
            if level == "off" and ("pro" in self._model or level_token(0) in refused):
                level = "minimal"
            config["thinkingBudget"] = _BUDGETS.get(level, _BUDGET_MAX)
        elif level != "adaptive" and (
            named := nearest(_LEVEL_OF.get(level, level.upper()), _LEVELS, refused)
        ):
            config["thinkingLevel"] = named
        return config

    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterator[str]:
        thinking = section(body["generationConfig"], "thinkingConfig")
        if GIF in complaint:
            yield GIF
        elif "developer instruction is not enabled" in complaint:
            yield _SYSTEM
        elif "thinkingLevel" in thinking and re.search(r"thinking.?level", complaint):
            yield level_token(thinking["thinkingLevel"])
        elif (
            thinking.get("thinkingBudget") == 0 and "budget" in complaint and "not supported" not in complaint
        ):
            yield level_token(0)
        elif thinking and re.search(r"thinking|include_thoughts", complaint):
            yield _THINKING

    def _reply(self, request: Request, stream: Stream) -> Reply:
        names = {wire_name(tool.name): tool.name for tool in request.tools}
        return _Reply(stream, self._error, self.name, names)

    def _error(self, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
        # Gemini answers 400 to faults of the account too, which no change to the conversation can mend.
        if b"FAILED_PRECONDITION" in body:
            return ModelError(
                str(super()._error(status, body)),
                reason="The model's provider does not serve this account or region. Ask the operator to check it.",
                status=status,
                code="FAILED_PRECONDITION",
            )
        if delay := _RETRY_DELAY.search(body):
            retry_after_s = retry_after_s or float(delay[1])
        error = super()._error(401 if b"API_KEY_INVALID" in body else status, body, retry_after_s)
        error.status = status
        return error


def _sorted_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Put each parameter where Gemini looks for it, under the name that it has there."""
    named = _camel_case(params)
    fields = {name: named.pop(name) for name in _NOT_GENERATION if name in named}
    nested = section(named, "generationConfig")
    named.pop("generationConfig", None)
    config = {_RENAMED.get(name, name): value for name, value in (named | _camel_case(nested)).items()}
    if isinstance(config.get("stopSequences"), str):
        config["stopSequences"] = [config["stopSequences"]]
    config["thinkingConfig"] = _camel_case(section(config, "thinkingConfig"))
    return fields | {"generationConfig": config}


def _camel_case(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub(r"_(\w)", lambda found: found[1].upper(), name): value for name, value in fields.items()}


class _Call(msgspec.Struct):
    name: str = ""
    args: dict[str, Any] | None = None
    id: str | None = None


class _Part(msgspec.Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(msgspec.Struct):
    parts: list[_Part] | None = None


class _Candidate(msgspec.Struct, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(msgspec.Struct, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Chunk(msgspec.Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: dict[str, Any] | None = None
    usage_metadata: _Usage | None = None
    error: Any = None


_CHUNKS: msgspec.json.Decoder[_Chunk | list[_Chunk]] = msgspec.json.Decoder(_Chunk | list[_Chunk])


class _Reply(Reply):
    def __init__(
        self, stream: Stream, error: Callable[[int, bytes], ModelError], model: str, names: Mapping[str, str]
    ) -> None:
        super().__init__(stream)
        self._error, self._model, self._names = error, model, names
        self._calls: list[ToolCall] = []
        self._signed: list[dict[str, Any]] = []
        self._usage: _Usage | None = None
        self._finish = ""

    def add(self, data: bytes) -> None:
        if data in (b"[DONE]", b""):
            return
        decoded = decode_json(data, _CHUNKS)  # A proxy that drops the query gets a list instead of events.
        for chunk in decoded if isinstance(decoded, list) else (decoded,):
            if chunk.error:
                raise self._error(200, msgspec.json.encode({"error": chunk.error}))
            self._begin()
            if chunk.usage_metadata and chunk.usage_metadata.prompt_token_count:
                self._usage = chunk.usage_metadata
            if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
                self._finish = "SAFETY"
            for candidate in chunk.candidates or ():
                if not candidate.index:
                    self._finish = candidate.finish_reason or self._finish
                    for part in (candidate.content and candidate.content.parts) or ():
                        self._add_part(part)

    def _add_part(self, part: _Part) -> None:
        kept: dict[str, Any] = {"thoughtSignature": part.thought_signature} if part.thought_signature else {}
        if call := part.function_call:
            self._stream.alive()
            if call.id:
                kept["id"] = call.id
            if kept:
                kept["call"] = len(self._calls)
            arguments = msgspec.json.encode(call.args or {}).decode()
            self._calls.append(ToolCall(call.id or "", self._names.get(call.name, call.name), arguments))
        elif part.thought:
            self._think(part.text or "")
        else:
            self._say(part.text or "")
        if kept:
            self._signed.append(kept)

    def completion(self) -> Completion | None:
        if self._finish in _BROKEN_OFF:
            return None
        if self._finish == "MISSING_THOUGHT_SIGNATURE":
            raise self._error(400, b"A thought signature is missing")
        if self._finish in _GARBLED:
            raise BrokenCall(
                f"{self._model} wrote a tool call that its API could not read, and none was run. "
                f"If the call was long, raise its {setting('max_tokens')}.",
                reason=BROKEN_CALL,
                status=200,
                code=self._finish,
            )
        # Nearly every other reason is a filter, and new ones keep coming.
        stop = _STOPS.get(self._finish, "content_filter")
        return Completion("".join(self._text), tuple(self._calls), self._counted(), stop, tuple(self._signed))

    def _counted(self) -> Usage | None:
        if (usage := self._usage) is None:
            return None
        thoughts = usage.thoughts_token_count or 0
        return Usage(
            (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0),
            (usage.candidates_token_count or 0) + thoughts,
            usage.cached_content_token_count or 0,
            reasoning=thoughts,
        )
