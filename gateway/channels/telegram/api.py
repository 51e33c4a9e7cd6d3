"""Calls to the Bot API, and its files."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec
import trio

import actors
from gateway.channels import multipart
from gateway.channels.calls import call_api, failure, file_too_large, request_file
from gateway.protocol.shapes import Json

OPTIONAL_WITHIN_S = 3


class BadRequest(actors.DeliveryError):
    """Telegram has refused a call with a 400, and did nothing. Only its description tells the reasons apart."""

    def __init__(self, answer: Json) -> None:
        self.description = str(answer.get("description") or "")
        self.moved_to = str(answer.get("parameters", {}).get("migrate_to_chat_id") or "")
        super().__init__(str(failure("Telegram", 400, self.description)), "permanent")

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.description, re.IGNORECASE) is not None


class Api:
    """Both clients have the token in their path, so no error may name a path."""

    def __init__(self, methods: actors.HttpClient, files: actors.HttpClient) -> None:
        self._methods, self._files = methods, files

    async def call(self, method: str, **params: Any) -> Any:
        """A parameter that is an `Attachment` is uploaded."""
        if any(isinstance(value, actors.Attachment) for value in params.values()):
            body, headers = multipart.form(params)
        else:
            body, headers = msgspec.json.encode(params), None
        status, answer, wait_s = await call_api(self._methods, "POST", f"/{method}", body, headers)
        if answer.get("ok"):
            return answer["result"]
        if status == 400:
            raise BadRequest(answer)
        wait_s = answer.get("parameters", {}).get("retry_after", wait_s)
        # Telegram answers 404 to every method if the token is malformed, so 404 is treated as 401.
        raise failure("Telegram", 401 if status == 404 else status, answer.get("description"), wait_s)

    async def try_call(self, method: str, **params: Any) -> bool:
        """Make a call that the bot can do without, and say whether it worked."""
        with suppress(actors.DeliveryError), trio.move_on_after(OPTIONAL_WITHIN_S):
            await self.call(method, **params)
            return True
        return False

    async def download(self, file_id: str, max_bytes: int) -> bytes:
        """A file's id lasts, while its path is good for an hour, so each try asks for the path again."""
        try:
            file = await self.call("getFile", file_id=file_id)
        except BadRequest as refusal:
            if refusal.says("too big"):
                raise actors.DeliveryError("Telegram gives a bot no file over 20 MB.", "permanent") from None
            if refusal.says("temporarily unavailable"):
                raise actors.DeliveryError(str(refusal), "not-sent") from None
            raise
        if file.get("file_size", 0) > max_bytes:
            raise file_too_large(max_bytes)
        return await self._get(file.get("file_path", ""), max_bytes)

    async def _get(self, path: str, max_bytes: int) -> bytes:
        if not path or path.startswith("/") or ".." in path.split("/"):
            raise actors.DeliveryError(
                "The Bot API server gave no link to the file. Run it without --local.", "permanent"
            )
        response = await request_file(self._files, f"/{quote(path)}", max_bytes)
        if response.status != 200:
            raise failure("Telegram", response.status, retry_after_s=response.retry_after_s)
        return response.body
