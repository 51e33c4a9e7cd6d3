"""A handle on one session, for looking at it and changing it from outside."""

import datetime
from pathlib import Path
from typing import TypeVar

from msgspec import UNSET, UnsetType

from actors.agent.agent import Agent
from actors.core import files
from actors.host import placement, usage
from actors.model.addresses import Address, Route
from actors.model.agent_commands import GetAttachment, GetHistory, GetRow, ListGenerations, ListWaits
from actors.model.attachments import Attachment
from actors.model.commands import Command, Create, Delete, Fork, Notify, Patch, Recover, Reset, Rewind, Stop
from actors.model.errors import Refused
from actors.model.listing import PAGE_MAX_BYTES, History
from actors.model.session import SessionRow
from actors.model.spending import UsageReport
from actors.model.text import safe_text
from actors.model.transcript import Generation
from actors.model.validation import check_names, checked
from actors.model.waits import Wait

T = TypeVar("T")

PAGE_MAX_ENTRIES = 1000


class SessionHandle:
    """Made by `Host.session`. The session need not exist.

    A method that changes it returns once the change is committed. Cancelling the call does not undo it.
    """

    def __init__(self, agent: Agent, key: str) -> None:
        self.address, self._agent = Address(agent.id, key), agent

    async def row(self) -> SessionRow | None:
        """All that is stored about the session, apart from its transcripts. None if it does not exist."""
        return await self._ask(GetRow())

    async def history(
        self,
        *,
        limit: int = 200,
        offset: int = 0,
        session_id: str | None = None,
        max_bytes: int = PAGE_MAX_BYTES,
        before: int | None = None,
        side_notes: bool = False,
    ) -> History:
        """The newest `limit` entries that lie `offset` from the end, of an earlier generation if one is named.

        With `before`, the page ends ahead of that seq, and so stays in place while the transcript grows.
        """
        if not 1 <= limit <= PAGE_MAX_ENTRIES or offset < 0:
            raise Refused(f"A page holds 1 to {PAGE_MAX_ENTRIES} entries. Ask for the rest with an offset.")
        return await self._ask(GetHistory(limit, offset, session_id, max_bytes, before, side_notes))

    async def attachment(
        self,
        seq: int,
        index: int = 0,
        *,
        session_id: str | None = None,
        offset: int = 0,
        max_bytes: int = 16 << 20,
    ) -> Attachment:
        """One of the `files` of the entry `seq`. `data` is its bytes from `offset`, and `size` that of all.

        Raises `NotFound` if it was never received, or went to a chat in a reply.
        """
        if not all(0 <= number < 1 << 62 for number in (seq, index, offset)) or max_bytes < 1:
            raise Refused("A file's seq, index and offset count from 0, and max_bytes from 1.")
        offset, max_bytes = min(offset, files.MAX_BYTES), min(max_bytes, files.MAX_BYTES)
        return await self._ask(
            GetAttachment(seq, index, session_id and safe_text(session_id), offset, max_bytes)
        )

    async def waits(self) -> list[Wait]:
        """Its open waits, the oldest first, also those that are detached."""
        return await self._ask(ListWaits(limit=PAGE_MAX_ENTRIES))

    async def generations(self) -> list[Generation]:
        """Every session id that this key has had: the present one, then the latest first."""
        return await self._ask(ListGenerations())

    async def usage(
        self, *, since: datetime.date | None = None, until: datetime.date | None = None
    ) -> UsageReport:
        """What it has spent in these UTC days, both included, in all of its conversations."""
        return await usage.report([self._agent], self.address.key, since, until, 1)

    def may_send(self, route: Route | None = None) -> bool:
        """Whether the send policy lets this session's replies out."""
        return self._agent.rules.may_send(self.address.key, route)

    async def create(
        self, *, label: str | None = None, model: str | None = None, parent_key: str | None = None
    ) -> SessionRow:
        """Create the session, empty. One that exists is kept, and gets the label and model if they are given."""
        return await self._create(label, model, parent_key, None)

    async def _create(
        self, label: str | None, model: str | None, parent_key: str | None, life_ms: int | None
    ) -> SessionRow:
        checked(Patch(label=label or UNSET, model=model or UNSET), Patch, "session")
        if parent_key is not None:
            parent_key = safe_text(checked(parent_key, str, "parent_key"))
            check_names(parent_key, "parent_key")
        return await self._ask(Create(label or None, model or None, parent_key, life_ms))

    async def patch(
        self,
        *,
        label: str | UnsetType | None = UNSET,
        model: str | UnsetType | None = UNSET,
        model_locked: bool | None = None,
        pinned: bool | None = None,
        archived: bool | None = None,
        unread: bool | None = None,
        expected_session_id: str | None = None,
        thinking: str | UnsetType | None = UNSET,
        reasoning: str | UnsetType | None = UNSET,
    ) -> SessionRow:
        """Change the settings that are given. Archiving stops the session's work and unpins it.

        `thinking` and `reasoning` take the levels of `/think` and `/reasoning`, or None for the agent's.
        """
        checked(Patch(label=label, model=model, thinking=thinking, reasoning=reasoning), Patch, "session")
        wanted = Patch(
            label=label,
            model=model,
            model_locked=model_locked,
            pinned=pinned,
            archived=archived,
            unread=unread,
            thinking=thinking,
            reasoning=reasoning,
            expected_session_id=expected_session_id,
        )
        return await self._ask(wanted)

    async def stop(self, run_id: str | None = None) -> list[str]:
        """Cancel the pending input and the turn, or only one run. Returns the runs that this ended."""
        return await self._ask(Stop(run_id))

    async def reset(self) -> SessionRow:
        """Stop the work and start a new generation. The earlier one stays readable. An incognito session ends."""
        return await self._ask(Reset())

    async def rewind(self, seq: int, *, expected_session_id: str | None = None) -> SessionRow:
        """Stop the work and go back to just after the entry `seq`, in a new generation. The earlier one stays readable.

        What tools have done is not undone. With `expected_session_id`, a reset since you read `seq` raises `Refused`.
        """
        return await self._ask(checked(Rewind(seq, expected_session_id), Rewind, "rewind"))

    async def fork(
        self, key: str, seq: int | None = None, *, expected_session_id: str | None = None
    ) -> "SessionHandle":
        """Create the session `key` of the same agent, with a copy of the history: all, or up to the entry `seq`.

        This session goes on undisturbed. Raises `Conflict` if `key` exists, and `Refused` for an incognito thread.
        `expected_session_id` is as for `rewind`.
        """
        address = self._agent.rules.routing.resolve(checked(key, str, "key"), self._agent.id)
        fork = SessionHandle(self._agent, address.key)
        await fork._ask(checked(Fork(self.address.key, seq, expected_session_id), Fork, "fork"))
        return fork

    async def recover(self) -> SessionRow:
        """After recovery was exhausted: start a successor with the history, and run the held input."""
        return await self._ask(Recover())

    async def notify(self, text: str, *, topic: str | None = None) -> None:
        """Leave a system event for the next turn. Events of one topic are coalesced; the newest 20 are kept."""
        await self._ask(Notify(checked(text, str, "text"), checked(topic or "", str, "topic")))

    async def delete(self) -> list[Path] | None:
        """Stop the work, write the archive files and remove the session. Returns them; None if it did not exist."""
        return await self._ask(Delete())

    async def _ask(self, command: Command[T]) -> T:
        return await placement.ask(self._agent, command, self.address.key)
