"""Speech to text, through OpenAI's `/audio/transcriptions` or a server that copies it."""

import secrets
from collections.abc import Mapping
from contextlib import suppress

import msgspec
import trio

from actors.backends.http import HttpClient, HttpError, Response
from actors.model.attachments import Attachment
from actors.model.errors import Refused, Unavailable
from actors.model.redaction import keep_secret
from actors.runtime.guest import on_trio

BACKOFF_S = (1, 4)
RETRY_AFTER_MAX_S = 30

# OpenAI tells the format by the file's name, and refuses `.opus` and any name that has no ending.
_ENDINGS = {
    "ogg": "ogg",
    "opus": "ogg",
    "mpeg": "mp3",
    "mp3": "mp3",
    "mp4": "m4a",
    "m4a": "m4a",
    "wav": "wav",
    "wave": "wav",
    "webm": "webm",
    "flac": "flac",
}


class _Transcript(msgspec.Struct):
    text: str


class Transcriber:
    """A `MediaPolicy.transcribe` for an OpenAI-compatible server. `language` is a code such as `de`."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str = "https://api.openai.com/v1",
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        language: str = "",
        prompt: str = "",
        max_bytes: int = 20 << 20,
        timeout_s: float = 60,
    ) -> None:
        keep_secret(api_key)
        key = {"authorization": f"Bearer {api_key}"} if api_key else {}
        self._client = HttpClient(base_url, {**key, **(headers or {})})
        self._fields = {"model": model, "language": language, "prompt": prompt}
        self._max_bytes, self._timeout_s = max_bytes, timeout_s

    @on_trio
    async def __call__(self, recording: Attachment) -> str:
        """Raises `Refused`, or `Unavailable` if three tries have found the server away."""
        if len(recording.data) > self._max_bytes:
            raise Refused("It is too large to transcribe. A shorter one would do.")
        boundary = secrets.token_hex(16)
        body = self._form(recording, boundary)
        for pause_s in BACKOFF_S:
            response = None
            with suppress(Unavailable):
                response = await self._post(body, boundary)
                return _words(response)
            asked_s = response.retry_after_s if response else None
            await trio.sleep(max(pause_s, min(asked_s or 0, RETRY_AFTER_MAX_S)))
        return _words(await self._post(body, boundary))

    async def _post(self, body: bytes, boundary: str) -> Response:
        headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
        try:
            with trio.move_on_after(self._timeout_s):
                return await self._client.request("POST", "/audio/transcriptions", body, headers=headers)
        except HttpError as error:
            failure = Refused if error.permanent else Unavailable
            raise failure(f"The transcription server cannot be reached: {error}.") from None
        raise Refused(f"The transcription server did not answer in {self._timeout_s:g} s.")

    def _form(self, recording: Attachment, boundary: str) -> bytes:
        """The file's own name is not sent, since it may say something about its sender."""
        own = recording.name.rpartition(".")[2].lower()
        subtype = recording.media_type.partition("/")[2].removeprefix("x-")
        ending = (
            _ENDINGS.get(subtype) or _ENDINGS.get(own) or (own if own.isascii() and own.isalnum() else "ogg")
        )
        start = f"--{boundary}\r\nContent-Disposition: form-data; name="
        head = "".join(f'{start}"{name}"\r\n\r\n{value}\r\n' for name, value in self._fields.items() if value)
        head += f'{start}"file"; filename="audio.{ending}"\r\n'
        head += f"Content-Type: {recording.media_type or 'application/octet-stream'}\r\n\r\n"
        return b"".join([head.encode(), recording.data, f"\r\n--{boundary}--\r\n".encode()])


def _words(response: Response) -> str:
    if response.status != 200:
        failure = Unavailable if response.status in (408, 429) or response.status >= 500 else Refused
        cure = " The operator must check its key." if response.status in (401, 403) else ""
        raise failure(f"The transcription server answered HTTP {response.status}.{cure}")
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(response.body, type=_Transcript).text
    if response.headers.get(b"content-type", b"").startswith(b"text/plain"):
        return response.body.decode(errors="replace")
    raise Refused("The transcription server's answer holds no text. The operator must check its URL.")
