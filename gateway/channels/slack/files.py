"""Files to and from Slack."""

from urllib.parse import urljoin, urlsplit

import msgspec

import actors
from gateway.channels.calls import client_for, failure, request, request_file
from gateway.channels.slack.api import WebApi

REDIRECTS_MAX = 3

_DOMAINS = (".slack.com", ".slack-edge.com", ".slack-files.com", ".slack-gov.com")


class Files:
    def __init__(self, api: WebApi, api_root: str, token: str) -> None:
        self._api, self._root, self._token = api, urlsplit(api_root), token

    async def download(self, file: actors.Attachment, max_bytes: int) -> bytes:
        """`ref` is the file's URL, or its id where the event gave none, as for a file of another workspace."""
        url = file.ref
        if "/" not in url:
            found = (await self._api.get("files.info", file=file.ref)).get("file", {})
            url = found.get("url_private_download") or found.get("url_private") or ""
        for _ in range(1 + REDIRECTS_MAX):
            if not self._is_slacks(url):
                raise actors.DeliveryError("The file is not kept by Slack.", "permanent")
            async with client_for(url, {"authorization": f"Bearer {self._token}"}) as (client, path):
                response = await request_file(client, path, max_bytes)
            if response.status not in (301, 302, 303, 307, 308):
                break
            url = urljoin(url, response.headers.get(b"location", b"").decode("latin-1"))
        is_page = response.headers.get(b"content-type", b"").startswith(b"text/html")
        # A token that may not read files gets the sign-in page, with status 200.
        if response.status == 403 or (response.status == 200 and is_page and file.media_type != "text/html"):
            raise actors.DeliveryError(
                "Slack withheld the file. Give the app the scope files:read, and install it again.",
                "permanent",
            )
        if response.status != 200:
            raise failure("Slack", response.status, retry_after_s=response.retry_after_s)
        return response.body

    async def upload(self, file: actors.Attachment, chat: str, thread: str) -> str:
        """Return the file's id. Nobody sees it before the last call, so until then a failure is safe to repeat."""
        name = file.name or "file"
        try:
            slot = await self._api.post_form(
                "files.getUploadURLExternal", filename=name, length=len(file.data)
            )
            async with client_for(slot["upload_url"]) as (client, path):
                headers = {"content-type": "application/octet-stream"}
                response = await request(client, "POST", path, file.data, headers)
            if response.status != 200:
                raise failure("Slack", response.status, retry_after_s=response.retry_after_s)
        except actors.DeliveryError as error:
            if error.kind == "unknown":
                raise actors.DeliveryError(str(error), "not-sent", error.retry_after_s) from None
            raise
        await self._api.post_form(
            "files.completeUploadExternal",
            files=msgspec.json.encode([{"id": slot["file_id"], "title": name}]).decode(),
            channel_id=chat,
            **({"thread_ts": thread} if thread else {}),
        )
        return str(slot["file_id"])

    def _is_slacks(self, url: str) -> bool:
        """Whether the bot's token may go there."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return False
        if (parts.scheme, parts.netloc) == (self._root.scheme, self._root.netloc):
            return True
        return parts.scheme == "https" and f".{parts.netloc.lower()}".endswith(_DOMAINS)
