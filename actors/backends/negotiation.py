"""Backends that learn what their model takes from what it refuses.

Which thinking levels and parameters a model takes differs within one API, and changes with every release. So a
request asks for what is wanted. If the server refuses something optional, the request goes again without it. A
refusal is remembered only once a request without it has worked, since an error's words can mislead.

All of this is in memory: after a restart it costs a refused request or two to learn it again.
"""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from actors.backends.http import HttpClient
from actors.backends.openai import OpenAIBackend
from actors.backends.provider import HttpBackend
from actors.backends.structured import Refusals, may_be_refusal
from actors.model.backend import Completion, ModelError, Request, Stream, report_reasoning

FORMAT = "structured output"
"""Stands among the refused things for the request's schema. It is remembered for that schema alone."""

_NO_ROUTE_STATUSES = (403, 404, 405, 410, 501)
_NO_ROUTE = re.compile(
    r"(unknown|unexpected|unsupported|unrecognized|invalid) (request )?(endpoint|route|path|url)\b"
    r"|not implemented|not support\w* (\w+ ){0,2}\W?(v1/)?responses|api\.responses\.write"
    r"|\bmessages\b.{0,20}required|missing.{0,30}\bmessages\b",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(
    r"model_not_found|DeploymentNotFound|\bmodel\b.{0,200}not (found|exist)|(unknown|invalid|no such) model",
    re.IGNORECASE,
)
_ALWAYS_ROUTED = ("api.openai.com", "api.x.ai")

log = logging.getLogger("trioclaw")


class Reply(ABC):
    """An answer as it streams in."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.begun = self.has_text = False
        self._text: list[str] = []

    @abstractmethod
    def add(self, data: bytes) -> None:
        """Take an event, or the whole body if the server did not stream."""

    @abstractmethod
    def completion(self) -> Completion | None:
        """None if the stream ended before the answer did."""

    def _begin(self) -> None:
        if not self.begun:
            self.begun = True
            self._stream.started()

    def _say(self, text: str) -> None:
        if text:
            self.has_text = True
            self._text.append(text)
            self._stream.text(text)

    def _think(self, text: str) -> None:
        if text:
            report_reasoning(self._stream, text)


class NegotiatingBackend(HttpBackend):
    def __init__(self, client: HttpClient) -> None:
        super().__init__(client)
        self._refused: set[str] = set()
        self._refused_schemas = Refusals()

    @abstractmethod
    def _body(self, request: Request, refused: Collection[str]) -> dict[str, Any]: ...

    @abstractmethod
    def _reply(self, request: Request, stream: Stream) -> Reply: ...

    @abstractmethod
    def _culprits(self, complaint: str, body: dict[str, Any]) -> Iterable[str]:
        """The optional things in `body` that the server's complaint names. The complaint is in lower case."""

    async def _negotiate(self, path: str, request: Request, stream: Stream) -> Completion:
        refused, schema = set(self._refused), request.output
        if schema is None or schema in self._refused_schemas:
            refused.add(FORMAT)
        learned: set[str] = set()
        while True:
            body, reply = self._body(request, refused), self._reply(request, stream)
            try:
                await self._post(path, body, reply)
                break
            except ModelError as error:
                if reply.begun:
                    raise
                culprits = set[str]()
                if error.kind == "rejected":
                    culprits = set(self._culprits(self._complaint(error).lower(), body)) - refused
                if not culprits and may_be_refusal(error) and self._body(request, refused | {FORMAT}) != body:
                    culprits = {FORMAT}
                if not culprits:
                    raise
                refused |= culprits
                learned |= culprits
        if (completion := reply.completion()) is None:
            raise self._cut_off()
        if FORMAT in learned:
            self._refused_schemas.add(schema)
        if news := learned - self._refused - {FORMAT}:
            self._refused |= news
            log.info("%s refuses, and is no longer sent: %s", self.name, ", ".join(sorted(news)))
        return completion

    def _complaint(self, error: ModelError) -> str:
        """The server's words and code, without the model's name, which may hold any word."""
        return f"{str(error).removeprefix(self.name)} {error.code}"


class ChatFallbackBackend(NegotiatingBackend):
    """An API that a proxy or an older server may lack. Such a server is asked for chat completions instead."""

    def __init__(self, client: HttpClient, chat: OpenAIBackend, model: str | None) -> None:
        super().__init__(client)
        self._chat, self._model = chat, model
        self._has_api: bool | None = None

    @abstractmethod
    async def _complete_natively(self, request: Request, stream: Stream) -> Completion: ...

    async def complete(self, request: Request, stream: Stream) -> Completion:
        if self._has_api is False:
            return await self._chat.complete(request, stream)
        self._model = self._model or await self._chat._first_model()
        try:
            completion = await self._complete_natively(request, stream)
        except ModelError as error:
            if self._has_api or not self._may_lack_api(error):
                raise
        else:
            self._has_api = True
            return completion
        completion = await self._chat.complete(request, stream)
        if self._has_api is None:
            self._has_api = False
            log.warning("The server of %s lacks the configured API, so chat completions are used", self.name)
        return completion

    async def aclose(self) -> None:
        await super().aclose()
        await self._chat.aclose()

    def _may_lack_api(self, error: ModelError) -> bool:
        complaint = self._complaint(error)
        if _NO_ROUTE.search(complaint):
            return True
        if error.kind == "rejected" or _NO_MODEL.search(complaint) or self._client.host in _ALWAYS_ROUTED:
            return False
        return error.status in _NO_ROUTE_STATUSES


def nearest(wanted: str, scale: Sequence[str], refused: Collection[str]) -> str | None:
    """The level of `scale` that is closest to `wanted` and not refused. A tie goes to the higher."""
    at = scale.index(wanted)
    left = [index for index, level in enumerate(scale) if level_token(level) not in refused]
    return scale[min(left, key=lambda index: (abs(index - at), -index))] if left else None


def level_token(level: object) -> str:
    """What stands for a thinking level among the refused things."""
    return f"thinking level {level}"


def section(params: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A copy of an object within the user's `params`, to add to."""
    found = params.get(name)
    return dict(found) if isinstance(found, Mapping) else {}
