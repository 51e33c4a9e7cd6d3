"""How a command finds the gateway that runs on its state folder. The file outlives a crash, so it is only a hint."""

from contextlib import suppress
from pathlib import Path

import filelock
import msgspec

from gateway.files import write_private

FILE = "gateway.json"


class Location(msgspec.Struct, frozen=True):
    url: str
    token: str
    link: str = ""
    """A URL that opens the web app and logs in. Empty if the web app is off."""


def announce(state_dir: Path, location: Location) -> None:
    write_private(state_dir / FILE, msgspec.json.encode(location))


def withdraw(state_dir: Path) -> None:
    with suppress(OSError):
        (state_dir / FILE).unlink()


def is_held(state_dir: Path) -> bool:
    """Whether a gateway has announced itself and is still alive, whether or not it answers."""
    if find(state_dir) is None:
        return False
    try:
        with filelock.FileLock(state_dir / "owner.lock", mode=0o600).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True


def find(state_dir: Path) -> Location | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((state_dir / FILE).read_bytes(), type=Location)
    return None
