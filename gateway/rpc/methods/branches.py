"""Going back to a message, in its own session or in a copy."""

import re
import uuid
from contextlib import suppress
from typing import NamedTuple

import actors
from gateway.access.scopes import ADMIN, WRITE
from gateway.protocol import shapes
from gateway.protocol.shapes import Json
from gateway.rpc.registry import Call, Params, method

_ENTRY_ID = re.compile(r"(.+):([0-9]{1,15})")
_NO_SUCH_ENTRY = "The session has no such message. Give the __openclaw.id of one from chat.history."


class AtEntry(Params, frozen=True):
    session_key: str
    entry_id: str
    agent_id: str | None = None


class Fork(AtEntry, frozen=True):
    idempotency_key: str | None = None


class Cut(NamedTuple):
    """`seq` is the last entry that is kept. `editor` has the message that was cut off, for a client to edit."""

    session_id: str
    seq: int
    editor: Json


async def _cut_at(session: actors.SessionHandle, entry_id: str) -> Cut:
    """Just before a person's message, and just after any other."""
    if (match := _ENTRY_ID.fullmatch(entry_id)) is None:
        raise actors.NotFound(_NO_SUCH_ENTRY)
    session_id, seq = match[1], int(match[2])
    page = await session.history(limit=1, session_id=session_id, before=seq + 1)
    if not page.entries or page.entries[0].seq != seq:
        raise actors.NotFound(_NO_SUCH_ENTRY)
    entry = page.entries[0]
    if entry.role != "user":
        return Cut(session_id, seq, {})
    pictures = [{"mimeType": image.media_type, "data": image.data} for image in entry.images]
    editor = {"editorText": entry.text or None, "editorAttachments": pictures or None}
    return Cut(session_id, seq - 1, shapes.present(editor))


@method("sessions.rewind", ADMIN)
async def rewind(call: Call, params: AtEntry) -> Json:
    session = call.session(params.session_key, params.agent_id)
    cut = await _cut_at(session, params.entry_id)
    await session.rewind(cut.seq, expected_session_id=cut.session_id)
    return cut.editor


@method("sessions.fork", WRITE)
async def fork(call: Call, params: Fork) -> Json:
    source = call.session(params.session_key, params.agent_id)
    cut = await _cut_at(source, params.entry_id)
    # A repeat finds the fork that the first try made. The same key for another message makes another.
    request = f"{params.entry_id} {params.idempotency_key or uuid.uuid4()}"
    copy = call.session(f"dashboard:{uuid.uuid5(uuid.NAMESPACE_OID, request)}", source.address.agent)
    with suppress(actors.Conflict):
        await source.fork(copy.address.key, cut.seq, expected_session_id=cut.session_id)
    return {"sessionKey": copy.address.key} | cut.editor
