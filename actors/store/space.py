"""A store's bytes on disk: measuring them, and giving free ones back."""

from pathlib import Path

import apsw

from actors.model.cleanup import Space
from actors.store import archive_files
from actors.store.schema import file_bytes

VACUUM_SLICE_PAGES = 500


def wal_bytes(path: Path) -> int:
    return file_bytes(path.with_name(path.name + "-wal"))


def measure(path: Path, files: list[archive_files.ArchiveFile] | None = None) -> Space:
    """Measure by `stat` alone: closing a live database as a plain file would drop this process's locks on it."""
    files = archive_files.listed(path) if files is None else files
    return Space(file_bytes(path), wal_bytes(path), sum(file.size for file in files))


def free_bytes(db: apsw.Connection) -> tuple[int, int]:
    """Return the bytes in the database's free pages, and the bytes in all of its pages."""
    size = db.pragma("page_size")
    return db.pragma("freelist_count") * size, db.pragma("page_count") * size


def vacuum_slice(db: apsw.Connection) -> bool:
    """Returns whether there is more to free."""
    # Each row fetched frees one page.
    db.execute(f"PRAGMA incremental_vacuum({VACUUM_SLICE_PAGES})").fetchall()
    return bool(db.pragma("freelist_count") and db.pragma("auto_vacuum"))


def rewrite(db: apsw.Connection) -> None:
    """Build every page anew. Deleted text stays in free pages, and also in the unused parts of the others."""
    db.pragma("temp_store", "FILE")  # The scratch copy is as large as the store.
    try:
        db.execute("VACUUM")
    finally:
        db.pragma("temp_store", "MEMORY")
