"""Downloads from Discord's file servers. Their URLs are signed, so no token is sent."""

from urllib.parse import urlsplit

import msgspec

import actors
from gateway.channels.calls import client_for, failure, request_file
from gateway.channels.discord.api import Api
from gateway.channels.discord.payloads import Message
from gateway.channels.discord.reading import FileRef

HOSTS = ("cdn.discordapp.com", "media.discordapp.net")
_EXPIRED = (403, 404)


async def fetch(api: Api, api_root: str, ref: str, max_bytes: int) -> bytes:
    try:
        file = msgspec.json.decode(ref, type=FileRef)
    except msgspec.DecodeError:
        raise actors.DeliveryError("That is not a file on Discord.", "permanent") from None
    status, data = await _download(file.url, api_root, max_bytes)
    if status in _EXPIRED:
        message = await api.get(f"/channels/{file.channel}/messages/{file.message}", Message)
        parts = (message, *(snapshot.message for snapshot in message.message_snapshots))
        if url := next((one.url for part in parts for one in part.attachments if one.id == file.id), None):
            status, data = await _download(url, api_root, max_bytes)
    if status != 200:
        raise failure("Discord's file server", status)
    return data


async def _download(url: str, api_root: str, max_bytes: int) -> tuple[int, bytes]:
    async with client_for(url) as (client, path):
        parts, root = urlsplit(url), urlsplit(api_root)
        is_discords = parts.scheme == "https" and parts.netloc in HOSTS
        if not is_discords and (parts.scheme, parts.hostname) != (root.scheme, root.hostname):
            raise actors.DeliveryError("The file is not on Discord's servers.", "permanent")
        response = await request_file(client, path, max_bytes)
    return response.status, response.body
