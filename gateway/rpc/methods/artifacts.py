"""Downloading the files of messages and replies."""

import re

import actors
from gateway.access.scopes import READ
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Count, Params, Whole, method

PART_MAX_BYTES = 16 << 20
"""In base64 this still fits a frame."""

_ID = re.compile(r"(.+):([0-9]{1,15}):([0-9]{1,4})")


class Download(Params, frozen=True):
    session_key: str
    artifact_id: str
    agent_id: str | None = None
    offset: Whole = 0
    max_bytes: Count = PART_MAX_BYTES


@method("artifacts.download", READ)
async def download(call: Call, params: Download) -> Json:
    session = call.session(params.session_key, params.agent_id)
    if (match := _ID.fullmatch(params.artifact_id)) is None:
        raise actors.NotFound("There is no such file. Give an artifactId from the attachments of a message.")
    file = await session.attachment(
        int(match[2]),
        int(match[3]),
        session_id=match[1],
        offset=params.offset,
        max_bytes=min(params.max_bytes, PART_MAX_BYTES),
    )
    artifact = {
        "id": params.artifact_id,
        "type": "file",
        "title": file.name,
        "mimeType": file.media_type,
        "sizeBytes": file.size,
        "sessionKey": session.address.key,
        "download": {"mode": "bytes"},
    }
    answer = {"artifact": artifact, "encoding": "base64", "data": file.data}
    end = params.offset + len(file.data)
    return answer | {"nextOffset": end} if end < file.size else answer
