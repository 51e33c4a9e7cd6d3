"""Finding the bytes of a file that a transcript names."""

import apsw
from msgspec.structs import replace

from actors.core import files
from actors.model.agent_commands import GetAttachment
from actors.model.attachments import Attachment
from actors.model.errors import NotFound
from actors.model.transcript import Entry
from actors.store import blobs, entries, generations, sessions


def read(db: apsw.Connection, key: str, wanted: GetAttachment) -> Attachment:
    session_id = _generation(db, key, wanted.session_id)
    found = entries.page(db, session_id, wanted.seq, wanted.seq, 0)
    if not found or wanted.index >= len(found[0].files):
        raise NotFound(f"{key} has no such file. Load its history again.")
    file = found[0].files[wanted.index]
    if file.data:
        return replace(file, data=file.data[wanted.offset : wanted.offset + wanted.max_bytes])
    digest = _digest(db, session_id, found[0], wanted.index)
    part = blobs.part(db, session_id, digest, wanted.offset, wanted.max_bytes)
    if part is None:
        raise NotFound(f"The file {file.name} is no longer kept. Ask for it to be sent again.")
    size, data = part
    return replace(file, ref="", size=size, data=data)


def _generation(db: apsw.Connection, key: str, session_id: str | None) -> str:
    if (row := sessions.by_keys(db, [key]).get(key)) is None:
        raise NotFound(f"No session found: {key}. List the sessions to see their keys.")
    if session_id is None or session_id == row.session_id:
        return row.session_id
    if generations.by_id(db, key, session_id) is None:
        raise NotFound(f"{key} has had no such session id. List its generations.")
    return session_id


def _digest(db: apsw.Connection, session_id: str, entry: Entry, index: int) -> str:
    """A message is stored before its files are fetched, so only the notice that follows each can name its digest."""
    file = entry.attachments[index]
    if entry.role == "assistant":
        if not file.ref:
            raise NotFound(f"The file {file.name} went to a chat, and is not kept. Open it there.")
        return file.ref
    notices = entries.notices_after(db, session_id, entry, files.RECEIVED, index + 1)
    digest = files.id_in_notice(notices[index]) if index < len(notices) else None
    if digest is None:
        raise NotFound(f"The file {file.name} has not been received. If its turn has ended, send it again.")
    return digest
