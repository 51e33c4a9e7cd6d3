"""The Ollama API."""

import ssl
from collections.abc import Mapping
from typing import Any

from actors.backends.http import HttpClient
from actors.backends.provider import HttpBackend
from actors.model.backend import Completion, Request, Stream


class OllamaBackend(HttpBackend):
    """A model behind the Ollama API. `params` go into every request, named as for `OpenAIBackend`."""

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
        super().__init__(HttpClient(base_url, headers, proxy=proxy, ssl_context=ssl_context))
        self.name = name or f"ollama/{model}"

    async def complete(self, request: Request, stream: Stream) -> Completion:
        raise NotImplementedError
