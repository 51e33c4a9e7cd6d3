"""The names of archive files. Nothing else in their folder is ever counted or removed."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from actors.model.value import Value
from actors.store.schema import sync_folder

UNFINISHED = ".part"

_NAME = re.compile(r".+\.jsonl\.deleted\.(\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3})Z\.zst(\.part)?")


class ArchiveFile(Value, frozen=True, order=True):
    at: int
    name: str
    size: int


def folder_of(store_path: Path) -> Path:
    return store_path.parents[1] / "sessions"


def path_for(store_path: Path, session_id: str, now: int) -> Path:
    stamp = datetime.fromtimestamp(now // 1000, UTC).strftime("%Y-%m-%dT%H-%M-%S") + f".{now % 1000:03}Z"
    name = re.sub(r"[^\w-]", "_", session_id, flags=re.ASCII)
    return folder_of(store_path) / f"{name}.jsonl.deleted.{stamp}.zst"


def listed(store_path: Path) -> list[ArchiveFile]:
    """The oldest first, by the time in the name, which a copy does not change. Raises `OSError`."""
    files = []
    with suppress(FileNotFoundError), os.scandir(folder_of(store_path)) as items:
        for item in items:
            with suppress(FileNotFoundError, ValueError):
                if match := _NAME.fullmatch(item.name):
                    at = datetime.fromisoformat(
                        match[1][:11] + match[1][11:].replace("-", ":") + "Z"
                    ).timestamp()
                    files.append(ArchiveFile(round(at * 1000), item.name, item.stat().st_size))
    return sorted(files)


def remove(store_path: Path, names: list[str]) -> None:
    for name in names:
        (folder_of(store_path) / name).unlink(missing_ok=True)
    if names and folder_of(store_path).exists():  # Or a power cut could bring back what was erased.
        sync_folder(folder_of(store_path))
