"""A server that lacks the configured API is asked for chat completions instead."""

import logging
import re
from abc import abstractmethod

from actors.backends.http import HttpClient
from actors.backends.negotiation import NegotiatingBackend
from actors.backends.openai import OpenAIBackend
from actors.model.backend import Completion, ModelError, Request, Stream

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


class ChatFallbackBackend(NegotiatingBackend):
    """An API that a proxy or an older server may lack."""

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
