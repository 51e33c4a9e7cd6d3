"""How far the bot has heard. It is stored a little late, which is safe: what comes again is known as a repeat."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio

import actors
from gateway.protocol.shapes import Json

SAVE_EVERY_S = 1
CURSORS_MAX = 500
"""Of direct chats, and as many of guilds' channels."""


class Cursor(msgspec.Struct, frozen=True):
    after: int
    """The id of the last message that was taken."""
    guild: str = ""


class Position(msgspec.Struct):
    bot: str = ""
    application: str = ""
    login: str = ""
    """A digest of the API's address, the token and the intents, which a session is good for."""
    session: str = ""
    resume_url: str = ""
    seq: int | None = None
    """The last event of the session that has been dealt with."""
    floor: int = 0
    """In a chat that has no cursor, no message up to this id was missed."""
    cursors: dict[str, Cursor] = {}
    """By channel, the one that was heard longest ago first."""

    def heard(self, channel: str, guild: str, message_id: int) -> None:
        before = self.cursors.pop(channel, None)
        self.cursors[channel] = Cursor(max(message_id, before.after if before else 0), guild)
        if before is None:
            alike = [one for one, cursor in self.cursors.items() if bool(cursor.guild) == bool(guild)]
            for old in alike[:-CURSORS_MAX]:
                self.forget(old)

    def forget(self, channel: str) -> None:
        if cursor := self.cursors.pop(channel, None):
            self.floor = max(self.floor, cursor.after)


class Keeper:
    """Stores the position once a second at most, so that a busy guild does not cost a sync for each message."""

    def __init__(self, stored: Json, store: Callable[[Json], Awaitable[None]]) -> None:
        try:
            self.position = msgspec.convert(stored, Position)
        except msgspec.ValidationError:
            self.position = Position()
        self.stored_seq = self.position.seq
        self._store, self._changed, self._saving = store, trio.Event(), trio.Lock()

    def note_change(self) -> None:
        self._changed.set()

    async def save(self) -> None:
        """Raises `Unavailable` if the disk or the cluster's database does not take it."""
        async with self._saving:
            self._changed, woken = trio.Event(), self._changed
            woken.set()
            seq = self.position.seq
            try:
                await self._store(msgspec.to_builtins(self.position))
            except BaseException:
                self.note_change()
                raise
            self.stored_seq = seq

    async def save_changes(self) -> None:
        if self._changed.is_set():
            # It is tried again, and meanwhile only more would come twice.
            with suppress(actors.TrioclawError):
                await self.save()

    async def keep_saving(self) -> None:
        while True:
            await self._changed.wait()
            await trio.sleep(SAVE_EVERY_S)
            await self.save_changes()
