"""What earlier imports have brought, so that the next one follows OpenClaw and undoes nothing that was done here.

A thing is written first, and noted afterwards. After a kill between the two, the next import finds both sides equal.
"""

import hashlib
import os
from pathlib import Path
from typing import Literal

import msgspec

import actors
from gateway.files import read_private, write_private

FILE = "imported.json"
JOB_SOURCES = "imported-jobs-from"
"""The folders whose OpenClaw may still be running the imported jobs, one a line."""

Verdict = Literal["take", "same", "ours", "conflict"]
"""`ours` if it was changed or removed only here, and `conflict` if the two sides differ in any other way."""


class _Entry(msgspec.Struct, array_like=True):
    """The digests of both sides just after it was brought."""

    theirs: str
    ours: str
    source: str


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def job_sources(state_dir: Path) -> list[Path]:
    if not os.path.isfile(state_dir / JOB_SOURCES):
        return []
    return [Path(os.fsdecode(line)) for line in read_private(state_dir / JOB_SOURCES).splitlines() if line]


def add_job_source(state_dir: Path, source: Path) -> None:
    sources = dict.fromkeys([*job_sources(state_dir), source])
    write_private(state_dir / JOB_SOURCES, b"\n".join(map(os.fsencode, sources)) + b"\n")


class Ledger:
    def __init__(self, state_dir: Path, source: Path, *, dry_run: bool = False) -> None:
        self._file, self._source, self._dry_run = state_dir / FILE, actors.safe_text(str(source)), dry_run
        self._entries: dict[str, _Entry] = {}
        self.revert()

    def revert(self) -> None:
        """Drop what was noted since the last `save`."""
        try:
            self._entries = msgspec.json.decode(read_private(self._file) or b"{}", type=dict[str, _Entry])
        except (msgspec.DecodeError, UnicodeError):
            raise actors.StateError(
                f"{self._file} is damaged. Delete it; the next import then brings back what you have removed here."
            ) from None

    def judge(self, kind: str, name: str, theirs: str, ours: str | None) -> Verdict:
        """`ours` is None if we have no such thing. After `take`, the caller brings it and calls `note`."""
        entry = self._entries.get(_key(kind, name))
        if ours == theirs:
            self.note(kind, name, theirs)
            return "same"
        if entry is not None and entry.theirs == theirs:
            return "same" if ours == entry.ours else "ours"
        # What came from another folder is no older version of this, and may be the only copy left.
        is_outdated = entry is not None and (entry.ours, entry.source) == (ours, self._source)
        return "take" if ours is None or is_outdated else "conflict"

    def note(self, kind: str, name: str, theirs: str, ours: str | None = None) -> None:
        self._entries[_key(kind, name)] = _Entry(theirs, ours or theirs, self._source)

    def brought(self, kind: str) -> dict[str, str]:
        """Our digest of each thing of this kind that came from this source, by its name."""
        return {
            key.removeprefix(f"{kind} "): entry.ours
            for key, entry in self._entries.items()
            if key.startswith(f"{kind} ") and entry.source == self._source
        }

    def forget(self, kind: str, name: str) -> None:
        self._entries.pop(_key(kind, name), None)

    def save(self) -> None:
        if not self._dry_run and (self._entries or self._file.exists()):
            write_private(self._file, msgspec.json.encode(self._entries))


def _key(kind: str, name: str) -> str:
    return actors.safe_text(f"{kind} {name}")
