"""The Responses API."""

import ssl
from collections.abc import Mapping
from typing import Any

from actors.backends.http import HttpClient
from actors.backends.provider import HttpBackend
from actors.model.backend import Completion, Request, Stream


class ResponsesBackend(HttpBackend):
    """A model behind the Responses API. `params` go into every request, named as for `OpenAIBackend`."""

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
        super().__init__(HttpClient(base_url, headers, proxy=proxy, ssl_context=ssl_context))
        self.name = name or f"responses/{model}"

    async def complete(self, request: Request, stream: Stream) -> Completion:
        raise NotImplementedError
