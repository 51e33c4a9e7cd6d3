"""The tables `blobs`, with the bytes of files by their digest, and `files`, with who keeps them.

A fork, or a file that is sent twice, adds only a row to `files`. Bytes go with the last row that names them.
"""

from collections.abc import Sequence
from contextlib import closing

import apsw

from actors.model.attachments import Attachment
from actors.model.media import Reach, StoredFile
from actors.store import rows

LISTED_MAX = 1000

COPY = """
INSERT OR IGNORE INTO files
SELECT copy.value->>1, blob, name, media_type, size, seq, at, chat, person
FROM json_each(:rows) AS copy JOIN files ON owner = copy.value->>0 WHERE seq <= copy.value->>2
"""
"""Its rows are those of `entries.COPY`."""
SIZE = "SELECT coalesce(sum(size), 0) FROM files WHERE owner = generations.session_id"

_IN_REACH = """
FROM generations CROSS JOIN files ON owner = session_id
WHERE generations.key IN (SELECT value FROM json_each(?1, '$.keys'))
    AND (?1->>'chat' IS NULL OR chat IN ('', ?1->>'chat') OR person = nullif(?1->>'person', ''))
"""
_FILE = "json_object('name', name, 'media_type', media_type, 'size', size, 'ref', blob) AS body"
_OF_UNSENT = """
SELECT json_quote(owner) AS body FROM files WHERE seq = 0 AND at < ?
    AND NOT EXISTS (SELECT 1 FROM outbox WHERE id = owner AND lane IS NOT NULL) LIMIT 20
"""


def add(db: apsw.Connection, files: Sequence[StoredFile], at: int) -> None:
    for stored in files:
        file = stored.file
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [file.ref, file.data])
        described = (file.ref, file.name, file.media_type, len(file.data))
        db.execute(
            "INSERT OR IGNORE INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [stored.owner, *described, stored.seq, at, stored.chat, stored.person],
        )


def release(db: apsw.Connection, owners: Sequence[str]) -> None:
    among = "IN (SELECT value FROM json_each(:rows))"
    delete = f"""
    DELETE FROM blobs WHERE id IN (SELECT blob FROM files WHERE owner {among})
        AND NOT EXISTS (SELECT 1 FROM files WHERE blob = blobs.id AND NOT owner {among});
    DELETE FROM files WHERE owner {among}
    """
    rows.write(db, delete, [rows.encode(owner) for owner in owners])


def data(db: apsw.Connection, digest: str) -> bytes | None:
    found: bytes | None = db.execute("SELECT data FROM blobs WHERE id = ?", [digest]).get
    return found


def listed(db: apsw.Connection, reach: Reach) -> list[Attachment]:
    """The files in reach, the newest first, and without their data."""
    select = f"SELECT {_FILE} {_IN_REACH} ORDER BY at DESC, seq DESC LIMIT {LISTED_MAX}"
    return list(dict.fromkeys(rows.read(db, Attachment, select, rows.text(reach))))


def find(db: apsw.Connection, reach: Reach, digest_start: str) -> bytes | None:
    """The bytes of a file, if it is in reach."""
    select = f"SELECT blob {_IN_REACH} AND blob BETWEEN ?2 AND ?2 || 'g' LIMIT 1"
    digest = db.execute(select, [rows.text(reach), digest_start]).get
    return data(db, digest) if digest else None


def part(
    db: apsw.Connection, owner: str, digest_start: str, offset: int, length: int
) -> tuple[int, bytes] | None:
    """The size of a file that `owner` keeps, and some of its bytes."""
    select = """
    SELECT blobs.rowid FROM files JOIN blobs ON blobs.id = blob
    WHERE owner = ?1 AND blob BETWEEN ?2 AND ?2 || 'g' LIMIT 1
    """
    if (rowid := db.execute(select, [owner, digest_start]).get) is None:
        return None
    # `substr` would load the whole file for each part.
    with closing(db.blob_open("main", "blobs", "data", rowid, False)) as blob:
        blob.seek(min(offset, blob.length()))
        return blob.length(), blob.read(length)


def has_unsent_before(db: apsw.Connection, before: int) -> bool:
    """Whether there are old files of dead letters, or of replies whose rows were set aside."""
    return bool(rows.read(db, str, _OF_UNSENT, before))


def forget_unsent_slice(db: apsw.Connection, before: int) -> None:
    release(db, rows.read(db, str, _OF_UNSENT, before))
