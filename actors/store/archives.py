"""Writing archive files: a deleted session's transcripts, as compressed JSON lines.

The first line is `{"type": "session", ...}` with the session's row; each other line is one entry. A file has
its final name only once it is synced and has been read back.

A sweep writes thousands of small files beside a busy loop, and each system call lets go of the GIL and must win it
back. So files are written through bare descriptors: Python's file objects would make twice as many calls.
"""

import os
import sys
from contextlib import ExitStack, suppress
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
OPEN_FILES_MAX = 64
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
            filled = await store.read("archive", partial(_read_pages, unfinished[:OPEN_FILES_MAX]))
            await store.reading.run(partial(_write_pages, filled))
    except (OSError, zstd.ZstdError) as error:
        await store.reading.run(partial(_discard, archives))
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
    """A file that is written a page at a time. Each page is one zstd frame."""

    def __init__(self, path: Path, session_id: str, head: str) -> None:
        self.path, self.session_id = path, session_id
        self.part = f"{path}{archive_files.UNFINISHED}"
        self.page, self.last_seq, self.finished = head + "\n", 0, False
        self._page_at = self._size = 0

    def open(self) -> int:
        # Only the first page creates the file, so one that is removed halfway is never finished without its start.
        return os.open(self.part, os.O_RDWR | (0 if self._size else os.O_CREAT | os.O_TRUNC), 0o600)

    def write_page(self, descriptor: int) -> None:
        frame, self._page_at = zstd.compress(self.page.encode()), self._size
        while frame:
            written = os.pwrite(descriptor, frame, self._size)
            frame, self._size = frame[written:], self._size + written
        if sys.platform == "linux":
            # This starts the write to disk. The syncs that follow then find theirs under way, and take a third as long.
            os.posix_fadvise(descriptor, self._page_at, 0, os.POSIX_FADV_DONTNEED)

    def sync_page(self, descriptor: int) -> None:
        os.fsync(descriptor)
        frame = os.pread(descriptor, self._size - self._page_at, self._page_at)
        if zstd.decompress(frame) != self.page.encode():
            raise OSError("it reads back differently")
        self.page = ""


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
    """Write every page before syncing any, so that the disk takes them together."""
    folder = archives[0].path.parent
    folder.mkdir(0o700, exist_ok=True)
    with ExitStack() as stack:
        descriptors = {}
        for archive in archives:
            descriptors[archive] = descriptor = archive.open()
            stack.callback(os.close, descriptor)
            archive.write_page(descriptor)
        for archive, descriptor in descriptors.items():
            archive.sync_page(descriptor)
    for archive in archives:
        if archive.finished:
            os.rename(archive.part, archive.path)
    sync_folder(folder)
    sync_folder(folder.parent)


def _discard(archives: list[_Archive]) -> None:
    for archive in archives:
        with suppress(OSError):
            os.unlink(archive.part)
