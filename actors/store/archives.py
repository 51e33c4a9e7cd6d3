"""Writing archive files: a deleted session's transcripts, as compressed JSON lines.

The first line is `{"type": "session", ...}` with the session's row; each other line is one entry. A file has
its final name only once it is synced and has been read back.
"""

import hashlib
import os
import sys
from functools import partial
from pathlib import Path

import apsw

from actors.model.errors import Unavailable
from actors.store import archive_files, entries, generations
from actors.store.schema import sync_folder
from actors.store.store import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PAGE_BYTES = 4 << 20
READ_ERRORS = (OSError, EOFError, zstd.ZstdError)


async def write_archives(store: Store, keys: list[str], now: int) -> list[Path]:
    """One file for each generation of these sessions. No read is held open while compressing."""
    if store.path is None:
        return []
    heads = await store.read("archive", partial(generations.archive_heads, keys=keys))
    archives = [
        _Archive(archive_files.path_for(store.path, session_id, now), session_id, head)
        for session_id, head in heads
    ]
    try:
        while unfinished := [archive for archive in archives if not archive.finished]:
            filled = await store.read("archive", partial(_read_pages, unfinished))
            await store.reading.run(partial(_write_pages, filled))
    except (OSError, EOFError, zstd.ZstdError) as error:
        raise Unavailable(
            f"The session is kept, because its archive file cannot be written: {error}. Free disk space."
        ) from None
    paths = [archive.path for archive in archives]
    if store.replica is not None and paths:
        await store.reading.run(partial(store.replica.keep_files, paths))
    return paths


async def remove_archives(store: Store, names: list[str]) -> None:
    assert store.path is not None
    if store.replica is not None and names:
        await store.reading.run(partial(store.replica.drop_files, names))
    await store.reading.run(partial(archive_files.remove, store.path, names))


def open_archive(store_path: Path, name: str) -> zstd.ZstdFile:
    """Blocking. Opening and reading it raise `READ_ERRORS`."""
    return zstd.ZstdFile(archive_files.folder_of(store_path) / name)


class _Archive:
    def __init__(self, path: Path, session_id: str, head: str) -> None:
        self.path, self.session_id = path, session_id
        self.page, self.last_seq, self.finished = head + "\n", 0, False
        self._part = path.with_name(path.name + archive_files.UNFINISHED)
        self._digest = hashlib.sha256()
        self._mode = "wb"

    def write_page(self) -> None:
        data, self.page = self.page.encode(), ""
        self._digest.update(data)
        try:
            with open(self._part, self._mode, opener=partial(os.open, mode=0o600)) as file:
                file.write(zstd.compress(data))
            self._mode = "ab"
            if self.finished:
                self._verify()
                self._part.rename(self.path)
        except (OSError, EOFError, zstd.ZstdError):
            self._part.unlink(missing_ok=True)
            raise

    def _verify(self) -> None:
        with self._part.open("rb") as file, zstd.open(file) as plain:
            os.fsync(file.fileno())
            if hashlib.file_digest(plain, "sha256").digest() != self._digest.digest():
                raise OSError("it reads back differently")


def _read_pages(archives: list[_Archive], db: apsw.Connection) -> list[_Archive]:
    room = PAGE_BYTES
    for count, archive in enumerate(archives, 1):
        lines, archive.last_seq, archive.finished = entries.lines_after(
            db, archive.session_id, archive.last_seq, room
        )
        archive.page += lines
        room -= len(lines)
        if room <= 0:
            return archives[:count]
    return archives


def _write_pages(archives: list[_Archive]) -> None:
    folder = archives[0].path.parent
    folder.mkdir(0o700, exist_ok=True)
    for archive in archives:
        archive.write_page()
    sync_folder(folder)
    sync_folder(folder.parent)
