"""Archive files: a deleted session's transcripts, as compressed JSON lines.

The first line is `{"type": "session", ...}` with the session's row; each other line is one entry. A file has
its final name only once it is synced and has been read back.
"""

import hashlib
import os
import re
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from actors.errors import Unavailable
from actors.messages import SessionRow
from actors.store import entries, generations, rows
from actors.store.schema import sync_folder
from actors.store.store import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PAGE_ENTRIES = 200
UNFINISHED = ".part"


def folder_of(store_path: Path) -> Path:
    return store_path.parents[1] / "sessions"


async def write_archives(store: Store, row: SessionRow, now: int) -> list[Path]:
    """One file for each generation of the session. No read is held open while compressing."""
    if store.path is None:
        return []
    stamp = datetime.fromtimestamp(now / 1000, UTC).strftime("%Y-%m-%dT%H-%M-%S") + f".{now % 1000:03}Z"
    paths = []
    for generation in await store.read("generations", partial(generations.of_key, key=row.key)):
        session_id = generation.session_id
        name = re.sub(r"[^\w-]", "_", session_id, flags=re.ASCII)
        archive = _Archive(folder_of(store.path) / f"{name}.jsonl.deleted.{stamp}.zst")
        lines = [(0, rows.text({"type": "session", "version": 1, "id": session_id, "row": row}))]
        try:
            while lines:
                await store.reading.run(partial(archive.add, [line for _, line in lines]))
                after = partial(
                    entries.lines_after, session_id=session_id, seq=lines[-1][0], limit=PAGE_ENTRIES
                )
                lines = await store.read("archive", after)
            paths.append(await store.reading.run(archive.finish))
        except (OSError, EOFError, zstd.ZstdError) as error:
            raise Unavailable(
                f"The session is kept, because its archive file cannot be written: {error}. Free disk space."
            ) from None
        finally:
            await store.reading.run(archive.discard)
    return paths


class _Archive:
    def __init__(self, path: Path) -> None:
        self._path, self._part = path, path.with_name(path.name + UNFINISHED)
        self._digest = hashlib.sha256()

    def add(self, lines: list[str]) -> None:
        data = "".join(line + "\n" for line in lines).encode()
        self._digest.update(data)
        self._path.parent.mkdir(0o700, exist_ok=True)
        with open(self._part, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(zstd.compress(data))

    def finish(self) -> Path:
        with self._part.open("rb") as file, zstd.open(file) as plain:
            os.fsync(file.fileno())
            if hashlib.file_digest(plain, "sha256").digest() != self._digest.digest():
                raise OSError("it reads back differently")
        self._part.rename(self._path)
        sync_folder(self._path.parent)
        sync_folder(self._path.parents[1])
        return self._path

    def discard(self) -> None:
        self._part.unlink(missing_ok=True)
