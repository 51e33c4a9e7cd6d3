"""What can be looked up about sessions: a filtered list, a search hit and a page of history."""

from actors.model.addresses import Address
from actors.model.inputs import Input
from actors.model.session import SessionRow
from actors.model.side_notes import SideNote
from actors.model.transcript import Entry
from actors.model.value import Value

PAGE_MAX_BYTES = 16 << 20


class History(Value, frozen=True):
    """A page of a transcript, oldest first, and the session as it stood at the same moment."""

    row: SessionRow | None = None
    entries: list[Entry] = []
    total: int = 0
    pending: list[Input] = []
    """The inputs that are acknowledged, and not yet in the transcript."""
    streamed: str = ""
    """The open turn's provisional text."""
    side_notes: list[SideNote] = []
    """Those that belong among the `entries`, if they were asked for."""


class SessionFilter(Value, frozen=True, kw_only=True):
    """Which sessions to list. `archived=None` takes both kinds; `search` looks in key, label, title and sender."""

    archived: bool | None = False
    incognito: bool = False
    """List the incognito sessions, and no others."""
    pinned: bool = False
    updated_since: int | None = None
    parent_key: str | None = None
    label: str | None = None
    search: str = ""
    key_suffix: str = ""
    descendants_of: tuple[Address, ...] = ()
    """List only the descendants of one session, given as its lineage followed by its own address."""
    parent_agent: str | None = None
    """The agent of `parent_key`. The key is not enough, since every agent may have a session called `global`."""
    background: bool | None = None
    """True lists only what programs made for one job, such as cron runs and subagents. False leaves those out."""
    spawned: bool = False
    """List only the subagents."""
    exhausted: bool = False
    """List only the sessions whose recovery is exhausted."""


class Hit(Value, frozen=True):
    """An entry that a search found. A higher `score` is a better match."""

    key: str
    session_id: str
    seq: int
    role: str
    at: int
    snippet: str
    score: float
    position: int = 0
    """Its place among all of its agent's entries. A later one has a higher position."""
