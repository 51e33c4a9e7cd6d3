"""A handle on one session, for looking at it and changing it from outside."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
from msgspec import UNSET, UnsetType

from actors.agent.agent import Agent
from actors.agent.session import CONTROL_ROOM
from actors.agent.session_requests import Delete, Edit
from actors.core.routing.keys import is_incognito
from actors.core.session import lifecycle, turns
from actors.core.session.draft import Draft
from actors.host.placement import Handle, portable
from actors.model.addresses import Address, Route
from actors.model.errors import NotFound, Refused, Unavailable
from actors.model.listing import History
from actors.model.session import SessionRow
from actors.model.text import one_line, safe_text
from actors.model.transcript import Generation
from actors.model.validation import check_names, checked
from actors.runtime.mailbox import Reply
from actors.store import entries, generations, inputs, sessions
from actors.store.store import Store

T = TypeVar("T")

PAGE_MAX_ENTRIES = 1000
PAGE_MAX_BYTES = 16 << 20


class SessionHandle(Handle):
    """Made by `Host.session`. The session need not exist.

    A method that changes it returns once the change is committed. Cancelling the call does not undo it.
    """

    def __init__(self, agent: Agent, key: str) -> None:
        super().__init__(agent, key)
        self.address, self._incognito = Address(agent.id, key), is_incognito(key)

    @portable
    async def row(self) -> SessionRow | None:
        """All that is stored about it, apart from its transcripts. None if it does not exist."""
        found = await self._agent.read(
            self._incognito, "describe", partial(sessions.by_keys, keys=[self._key])
        )
        return found.get(self._key)

    @portable
    async def history(
        self,
        *,
        limit: int = 200,
        offset: int = 0,
        session_id: str | None = None,
        max_bytes: int = PAGE_MAX_BYTES,
    ) -> History:
        """The newest `limit` entries that lie `offset` from the end, of an earlier generation if one is named."""
        if not 1 <= limit <= PAGE_MAX_ENTRIES or offset < 0:
            raise Refused(f"A page holds 1 to {PAGE_MAX_ENTRIES} entries. Ask for the rest with an offset.")

        def read(db: apsw.Connection) -> History:
            if (row := sessions.by_keys(db, [self._key]).get(self._key)) is None:
                return History()
            wanted, total = row.session_id, row.last_seq
            if session_id not in (None, row.session_id):
                if (earlier := generations.one(db, self._key, session_id or "")) is None:
                    raise NotFound(f"{self._key} has had no such session id. List its generations.")
                wanted, total = earlier.session_id, earlier.last_seq
            last = max(0, total - offset)
            page = entries.page(db, wanted, last - limit + 1, last, min(max_bytes, PAGE_MAX_BYTES))
            running = row.turn.run_ids if row.turn else ()
            waiting = inputs.open_by_keys(db, [self._key]).get(self._key, []) if row.open_inputs else []
            return History(row, page, total, [input for input in waiting if input.run_id not in running])

        found = await self._agent.read(self._incognito, "history", read)
        live, turn = self._agent.sessions.get(self._key), found.row and found.row.turn
        if turn and live and live.attempt and live.attempt.turn_id == turn.id:
            return History(found.row, found.entries, found.total, found.pending, live.attempt.deltas.text)
        return found

    @portable
    async def generations(self) -> list[Generation]:
        """Every session id that this key has had: the present one, then the latest first."""
        return await self._agent.read(
            self._incognito, "generations", partial(generations.of_key, key=self._key)
        )

    def may_send(self, route: Route | None = None) -> bool:
        """Whether the send policy lets this session's replies out."""
        return self._agent.rules.may_send(self._key, route)

    async def create(
        self, *, label: str | None = None, model: str | None = None, parent_key: str | None = None
    ) -> SessionRow:
        """Create it, empty. One that exists is kept, and gets the label and model if they are given."""
        return await self._create(label, model, parent_key, None)

    @portable
    async def _create(
        self, label: str | None, model: str | None, parent_key: str | None, life_ms: int | None
    ) -> SessionRow:
        wanted = checked(
            lifecycle.Patch(label=label or UNSET, model=model or UNSET), lifecycle.Patch, "session"
        )
        if parent_key is not None:
            check_names(parent_key := safe_text(checked(parent_key, str, "parent_key")), "parent_key")

        def decide(draft: Draft) -> None:
            new = draft.maybe_row is None
            if new:
                lifecycle.create(draft, parent_key, expires_at=life_ms and draft.now + life_ms)
            lifecycle.patch(draft, wanted)
            draft.reason = "create" if new else "patch"

        return await self._change(decide)

    @portable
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
    ) -> SessionRow:
        """Change the settings that are given. Archiving stops its work and unpins it."""
        wanted = lifecycle.Patch(
            label=label,
            model=model,
            model_locked=model_locked,
            pinned=pinned,
            archived=archived,
            unread=unread,
            expected_session_id=expected_session_id,
        )
        checked(lifecycle.Patch(label=label, model=model), lifecycle.Patch, "session")
        return await self._change(partial(lifecycle.patch, wanted=wanted))

    @portable
    async def stop(self, run_id: str | None = None) -> list[str]:
        """Cancel its pending input and its turn, or only one run. Returns the runs that this ended."""
        return await self._edit(partial(turns.stop, why="The run was stopped.", run_id=run_id))

    @portable
    async def reset(self) -> SessionRow:
        """Stop its work and start a new generation. The earlier one stays readable. An incognito session ends."""
        return await self._change(lifecycle.start_again)

    @portable
    async def recover(self) -> SessionRow:
        """After recovery was exhausted: start a successor with the history, and run the held input."""
        return await self._change(lifecycle.recover)

    @portable
    async def notify(self, text: str, *, topic: str | None = None) -> None:
        """Leave a system event for its next turn. Events of one topic are coalesced; the newest 20 are kept."""
        line = safe_text(one_line(checked(text, str, "text"), 2000))
        name = safe_text(checked(topic or line, str, "topic")[:2000])
        await self._edit(lambda draft: draft.notify(self._key, name, line))

    @portable
    async def delete(self) -> list[Path] | None:
        """Stop its work, write its archive files and remove it. Returns them; None if it did not exist."""
        if self._key == f"agent:{self._agent.id}:main":
            raise Refused(f"Cannot delete the main session ({self._key}). Reset it instead.")
        reply = Reply[list[Path] | None]()
        self._agent.post(self._key, Delete(reply), CONTROL_ROOM)
        files = await reply.wait()
        with suppress(Unavailable):  # It is deleted. Maintenance frees what is left.
            await self._agent.use_store(self._incognito, Store.purge)
        return files

    async def _change(self, decide: Callable[[Draft], None]) -> SessionRow:
        def keeping(draft: Draft) -> Draft:
            decide(draft)
            return draft

        done = await self._edit(keeping)
        return done.maybe_row or done.before or done.row

    async def _edit(self, decide: Callable[[Draft], T]) -> T:
        reply = Reply[T]()
        self._agent.post(self._key, Edit(decide, reply), CONTROL_ROOM)
        with self._agent.shared.admission_queue.urgent():
            return await reply.wait()
