"""The gateway's small private files."""

import os
from functools import partial
from pathlib import Path

import actors


def write_private(path: Path, data: bytes) -> None:
    """Only the owner can read it, and a crash leaves the old file or the new, whole."""
    draft = path.with_name(path.name + ".part")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        actors.sync_folder(path.parent)
    except OSError as error:
        raise actors.Unavailable(
            f"Cannot write {path}: {error.strerror}. Free disk space and check its permissions."
        ) from None
