"""What the backends that speak HTTP share: the request, and the ways in which it fails."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from actors.backends.failures import UNAVAILABLE, http_error
from actors.backends.http import Events, HttpClient, HttpError
from actors.backends.sse import EventParser
from actors.model.backend import Backend, ModelError
from actors.model.settings import setting

STREAM_MAX_BYTES = 128 << 20
PREAMBLE_EVENTS = 50
"""A reply with more events than this before its first text is reasoning or writing a call, and may take long."""


class StreamedReply(Protocol):
    has_text: bool

    def add(self, data: bytes) -> None:
        """Take an event, or the whole body if the server did not stream."""


class HttpBackend(Backend):
    def __init__(self, client: HttpClient) -> None:
        self._client = client

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _post(self, path: str, body: dict[str, Any], reply: StreamedReply) -> None:
        events = received = 0

        def on_event(data: bytes) -> None:
            nonlocal events, received
            events += 1
            received += len(data)
            if received > STREAM_MAX_BYTES:
                raise ModelError(
                    f"{self.name} sent over {STREAM_MAX_BYTES >> 20} MiB. Set its {setting('max_tokens')}."
                )
            reply.add(data)

        try:
            response = await self._client.request(
                "POST",
                path,
                msgspec.json.encode(body),
                events=self._parser(on_event),
                is_flowing=lambda: reply.has_text or events > PREAMBLE_EVENTS,
            )
            if response.status != 200:
                raise self._error(response.status, response.body, response.retry_after_s)
            if response.body:
                reply.add(response.body)
        except HttpError as error:
            raise self._unreachable(error) from None
        except (msgspec.DecodeError, RecursionError) as error:
            raise self._malformed(error) from None

    def _parser(self, on_event: Callable[[bytes], None]) -> Events:
        return EventParser(on_event)

    def _error(self, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
        return http_error(self.name, status, body, retry_after_s)

    def _unreachable(self, error: HttpError) -> ModelError:
        message = f"{self.name} cannot be reached at {error}. Check its {setting('base_url')}."
        if error.permanent:
            reason = "The model cannot be reached. Ask the operator to check its address."
            return ModelError(message, reason=reason, code="bad_connection")
        return ModelError(message, "transient", reason=UNAVAILABLE, code="unreachable")

    def _malformed(self, error: Exception) -> ModelError:
        return ModelError(
            f"{self.name} sent what its API does not allow ({error}). Check its {setting('class')}.",
            reason="The model's answer could not be read. Ask the operator to check its settings.",
            status=200,
            code="malformed_response",
        )

    def _cut_off(self) -> ModelError:
        message = f"{self.name} ended its stream before the reply was complete."
        return ModelError(message, "transient", reason=UNAVAILABLE, status=200, code="stream_cut_off")
