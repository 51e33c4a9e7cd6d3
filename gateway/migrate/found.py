"""What a reader finds in OpenClaw's folder, whichever format that has."""

from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

import actors

Kind = Literal["problem", "notice", "works", "step", "no counterpart"]


class Note(msgspec.Struct, frozen=True):
    """A `problem` is something that could not be brought over, and a `step` is one that the user has to take.

    It never quotes a conversation or a secret.
    """

    kind: Kind
    where: str
    message: str


class Notes(list[Note]):
    def problem(self, where: object, message: str) -> None:
        self._add("problem", where, message)

    def notice(self, where: object, message: str) -> None:
        self._add("notice", where, message)

    def works(self, where: object, message: str) -> None:
        self._add("works", where, message)

    def step(self, where: object, message: str) -> None:
        self._add("step", where, message)

    def no_counterpart(self, where: object, message: str) -> None:
        self._add("no counterpart", where, message)

    def _add(self, kind: Kind, where: object, message: str) -> None:
        self.append(Note(kind, actors.safe_text(str(where)), actors.safe_text(message)))


class Transcript(msgspec.Struct, frozen=True):
    """`lines` gives its JSON entries, and can be called again. `version` changes when they do."""

    session_id: str
    name: str
    version: str
    lines: Callable[[], Iterator[bytes]]


class Found(msgspec.Struct, frozen=True):
    """A session: its key, its row as JSON, and its transcripts with the live one last."""

    key: str
    row: bytes
    transcripts: list[Transcript]


class Unreadable(Exception):
    """One session or one store cannot be read. The import goes on with the others."""


def unlinked(transcript: Transcript, at: int) -> Found:
    """A transcript that no key leads to becomes an archived session, so that it can still be searched and read."""
    row = {"sessionId": transcript.session_id, "updatedAt": at, "archivedAt": at, "archiveReason": "legacy"}
    return Found(f"imported:{transcript.session_id}", msgspec.json.encode(row), [transcript])
