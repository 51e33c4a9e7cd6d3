"""What the backends that speak HTTP share: the request, and what a provider's error means."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from actors.backends.base import Backend, ModelError, Stream
from actors.backends.http import EventParser, HttpClient, HttpError
from actors.text import one_line, safe_text

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (context|prompt|model) length|(prompt|input) is too long"
    r"|input token count|request_too_large|reduce the length",
    re.IGNORECASE,
)
_WINDOW = re.compile(r'"n_ctx": ?(\d+)|maximum context length is (\d+)|> (\d+) maximum')
_TRANSIENT = re.compile(r"overloaded|rate_limit|api_error|server_error|timeout|unavailable", re.IGNORECASE)


class HttpBackend(Backend):
    def __init__(self, client: HttpClient, api_key: str | None) -> None:
        self._client, self._api_key = client, api_key

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _post(
        self, path: str, body: dict[str, Any], on_data: Callable[[bytes], None], stream: Stream
    ) -> None:
        """`on_data` gets each event, or the whole body if the server did not stream."""
        try:
            parser = EventParser(on_data, stream.alive)
            response = await self._client.request("POST", path, msgspec.json.encode(body), events=parser)
            if response.status != 200:
                raise self._error(response.status, response.body, response.retry_after_s)
            if response.body:
                on_data(response.body)
        except HttpError as error:
            raise self._unreachable(error) from None
        except msgspec.DecodeError as error:
            raise ModelError(
                f"{self.name} sent what its API does not allow ({error}). Check its api setting."
            ) from None

    def _error(self, status: int, body: bytes, retry_after_s: float | None = None) -> ModelError:
        """`status` is 200 for an error inside a stream."""
        raw = detail = body[:20_000].decode(errors="replace")
        with suppress(msgspec.DecodeError, UnicodeError):
            found = msgspec.json.decode(body)
            found = found[0] if isinstance(found, list) and found else found
            for field in ("error", "message", "detail"):
                found = found.get(field, found) if isinstance(found, dict) else found
            detail = str(found)
        if self._api_key and len(self._api_key) >= 8:
            detail = detail.replace(self._api_key, "…")
        where = "failed in mid-reply" if status == 200 else f"answered HTTP {status}"
        message = f"{self.name} {where}: {one_line(safe_text(detail), 400).rstrip('.')}."
        if status == 413 or (status != 429 and _OVERFLOW.search(raw)):
            window = int(match[match.lastindex or 0]) if (match := _WINDOW.search(raw)) else None
            return ModelError(message, "overflow", window=window)
        if status in (401, 403):
            return ModelError(f"{message} Check its apiKey.")
        if "insufficient_quota" not in raw and (
            status in (408, 409, 429) or status >= 500 or (status == 200 and _TRANSIENT.search(raw))
        ):
            return ModelError(message, "transient", retry_after_s=retry_after_s)
        return ModelError(message, "rejected" if status in (400, 422) else "failed")

    def _unreachable(self, error: HttpError) -> ModelError:
        message = f"{self.name} cannot be reached at {error}. Check its baseUrl."
        return ModelError(message, "failed" if error.permanent else "transient")

    def _cut_off(self) -> ModelError:
        return ModelError(f"{self.name} ended its stream before the reply was complete.", "transient")


def arguments_object(arguments: str) -> dict[str, Any]:
    """A call's arguments, or none if the model wrote bad JSON: a provider would refuse that in the history."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(arguments, type=dict[str, Any])
    return {}
