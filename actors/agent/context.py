"""A session's cached context: the entries that its next request may hold."""

import trio

from actors.model.change import Change
from actors.model.session import SessionRow
from actors.model.transcript import Entry
from actors.store.store import Store


class ContextCache:
    """The context is read once, when a turn first needs it, and kept equal to the store from then on."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: list[Entry] | None = None

    async def get(self, store: Store, row: SessionRow) -> list[Entry]:
        """Return the cached list itself, which `follow` keeps changing. Cancel the call if `row` goes out of date."""
        if self._entries is None:
            found = await store.context(row)
            await trio.lowlevel.checkpoint_if_cancelled()
            # The read may have seen a commit that the session has yet to adopt, and `follow` will add that.
            self._entries = [entry for entry in found if entry.seq <= row.last_seq]
        return self._entries

    def follow(self, before: SessionRow | None, row: SessionRow | None, change: Change) -> None:
        """Call it with each committed change, and the session's rows before and after it."""
        if row is None:
            self._entries = []
            return
        added = [entry for owner, entry in change.entries if owner == row.session_id]
        if before is None or row.session_id != before.session_id:
            self._entries = added if row.last_seq == len(added) else None
        elif self._entries is not None:
            self._entries += added
            if row.context_from != before.context_from:
                self._entries[:] = [entry for entry in self._entries if entry.seq >= row.context_from]
