"""Whom an erasure is about, what it finds, and what it reports."""

from actors.model.addresses import Address, Route
from actors.model.value import Value


class Subject(Value, frozen=True):
    """All that is known so far of the person to erase."""

    ids: tuple[tuple[str, str], ...] = ()
    """Each is a channel and their id on it. An empty channel stands for any."""
    name: str = ""
    """Their name in the identity links."""
    sessions: frozenset[Address] = frozenset()
    """The sessions that were named as theirs."""
    found: frozenset[Address] = frozenset()
    """Those that have been found to be theirs. Someone else's session may have had such a key at another time."""
    spared: frozenset[Address] = frozenset()
    """The sessions that have their id in the key, and have taken someone else's messages."""
    chats: frozenset[Route] = frozenset()
    """Where their direct sessions reply to. On some channels that is not their id."""


class Holdings(Value, frozen=True):
    """Things of one agent that are to be removed: session keys, names of archive files and job ids."""

    sessions: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    jobs: frozenset[str] = frozenset()


class Traces(Value, frozen=True):
    """What one agent holds of a subject, and what that adds to the subject's fields of the same names."""

    held: Holdings
    found: frozenset[Address]
    spared: frozenset[Address]
    chats: frozenset[Route]


class Erasure(Value, frozen=True):
    """What one call of `Host.erase` removed, and where the person's words may remain.

    `shared` lists the sessions, live or in archive files, that are not theirs alone and in which they wrote or are
    named. Those are left as they were. `unchecked` says, in words, what could not be looked at or cleaned.
    """

    sessions: tuple[Address, ...] = ()
    archive_files: int = 0
    jobs: int = 0
    shared: tuple[Address, ...] = ()
    unchecked: tuple[str, ...] = ()
