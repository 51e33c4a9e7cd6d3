"""The Courier's previews. Each call runs in its chat's lane, so that no edit can pass the message that ends it.

A preview's outbox row goes through these states:

    waiting    in its lane. If its end is there already, it is dropped unsent.
    in doubt   it may have been posted. With an idempotency key it is posted again, to learn its id. Without one it
               is dropped, and the message, if there is one, stays in the chat.
    shown      it has a message id and no lane. Edits are not stored, since a newer text soon follows.
    outdated   shown, and unfit to become the reply: it is deleted, and the reply is posted.

A `Deliver` that names it ends it. An edit and a deletion can be repeated, so neither is ever in doubt.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import trio
from msgspec.structs import replace

from actors.agent import sending
from actors.model.addresses import Route
from actors.model.channel import Channel, DeliveryError
from actors.model.outbox import Deliver, OutboxRow, Preview
from actors.model.rich_channel import Outgoing, RichChannel
from actors.store import outbox
from actors.store.store import Store

EDIT_WITHIN_S = 10
"""For an edit that is not the last. The reply waits behind it."""
UNKNOWN_TRIES = 5
SLOWER_BY_EDIT, SLOWEST = 0.25, 5
"""Each edit lengthens the gap before the next, up to `SLOWEST` times `edit_gap_s`, as services count by the minute."""
STATUS_WATCHED_MS = 60_000
"""An edit notifies nobody. Whoever saw a status longer ago than this has looked away, and gets a new message."""

Changes = list[tuple[str, OutboxRow | None]]

log = logging.getLogger("trioclaw")


@dataclass
class _Shown:
    row: OutboxRow
    preview: Preview
    wanted: str = ""
    """The newest text that was offered, and `tried` the one that needs no more edit."""
    tried: str = ""
    text: str = ""
    """What the chat has, which may be only the start of `tried`."""
    edits: int = 0
    editable: bool = True


@dataclass
class _Chat:
    written_at: float
    shown: dict[str, _Shown] = field(default_factory=dict)


class Previews:
    """`save` commits its changes together. `pause` sleeps as a lane that is not busy."""

    def __init__(
        self,
        store: Store,
        splitter: sending.Splitter,
        save: Callable[[Changes], Awaitable[None]],
        pause: Callable[[float], Awaitable[None]],
    ) -> None:
        self._store, self._splitter, self._save, self._pause = store, splitter, save, pause
        self._chats: dict[str, _Chat] = {}
        self._loading, self._loaded = trio.Lock(), False
        self._held_until: dict[tuple[str, str], float] = {}
        """Until when each account makes only last edits, to stay within its service's limit."""

    def offer(self, lane: str, row_id: str, text: str, channel: RichChannel) -> bool:
        """Note a preview's newest text. Returns whether its lane should be worked now."""
        chat = self._chats.get(lane)
        if chat is None or (shown := chat.shown.get(row_id)) is None:
            return not self._loaded
        shown.wanted = text
        return self._is_due(chat, shown, channel)

    def _is_due(self, chat: _Chat, shown: _Shown, channel: RichChannel) -> bool:
        gap_s = channel.edit_gap_s * min(1 + SLOWER_BY_EDIT * shown.edits, SLOWEST)
        due_at = max(chat.written_at + gap_s, self._held_until.get((channel.name, channel.account), 0))
        return shown.editable and shown.wanted != shown.tried and trio.current_time() >= due_at

    async def load(self) -> None:
        """Learn which previews an earlier process has left in the chats."""
        if self._loaded:
            return
        async with self._loading:
            if not self._loaded:
                for row in await self._store.read("previews", outbox.shown_previews):
                    self._add(row)
                self._loaded = True

    def _add(self, row: OutboxRow) -> _Shown:
        assert isinstance(row.effect, Preview)
        chat = self._chats.setdefault(row.lane, _Chat(trio.current_time()))
        return chat.shown.setdefault(row.id, _Shown(row, row.effect))

    async def post(self, row: OutboxRow, channel: RichChannel, failures: int) -> DeliveryError | None:
        """One try. After an error, the row is still first in its lane."""
        preview = row.effect
        assert isinstance(preview, Preview)
        if preview.in_doubt:
            is_wanted = channel.idempotent
        else:
            is_wanted = not await self._store.read("previews", partial(outbox.is_ended, preview=row))
        if not is_wanted:
            await self._save([(row.id, None)])
            return None
        await self.make_way(row.lane, preview.route)
        message = await self._message(row.id, preview, preview.text, channel)
        if not preview.in_doubt:
            await self._save([(row.id, replace(row, effect=replace(preview, in_doubt=True)))])
        outcome = await sending.outcome_of(channel, partial(sending.post, channel, message))
        if isinstance(outcome, DeliveryError) and _is_worth_another_try(outcome, failures):
            if outcome.kind == "not-sent":
                await self._save([(row.id, row)])
                return outcome
            if channel.idempotent:
                return outcome
        if isinstance(outcome, DeliveryError) or not outcome:
            await self._save([(row.id, None)])
            return None
        posted = replace(row, dead=True, effect=replace(preview, text="", message_id=outcome))
        await self._save([(row.id, posted)])
        shown = self._add(posted)
        shown.wanted = shown.tried = preview.text
        shown.text, self._chats[row.lane].written_at = message.text, trio.current_time()
        return None

    async def make_way(self, lane: str, route: Route) -> None:
        """Call before any post. A reply that took the place of a preview above it would stand out of order."""
        await self.load()
        for shown in self.shown_in(lane):
            if await self._find(shown.row.id) is None:  # It was erased, or could not be deleted in a day.
                self._forget(lane, shown.row.id)
            elif shown.preview.route.thread == route.thread:
                await self._outdate(shown)

    def shown_in(self, lane: str) -> list[_Shown]:
        return list(self._chats[lane].shown.values()) if lane in self._chats else []

    async def _outdate(self, shown: _Shown) -> None:
        if not shown.preview.outdated:
            outdated = replace(shown.preview, outdated=True)
            await self._save([(shown.row.id, replace(shown.row, effect=outdated))])
            shown.preview = outdated

    async def edit(self, shown: _Shown, channel: RichChannel) -> None:
        """Show the newest text if that is due. A failure is left to the next offer."""
        chat, wanted = self._chats[shown.row.lane], shown.wanted
        if not self._is_due(chat, shown, channel):
            return
        message = await self._message(shown.row.id, shown.preview, wanted, channel)
        if message.text == shown.text:
            shown.tried = wanted
            return
        if not self._is_due(chat, shown, channel):  # Another chat took the account's turn during the split.
            return
        if channel.edits_share_limit:
            self._held_until[channel.name, channel.account] = trio.current_time() + channel.edit_gap_s
        call = partial(channel.edit, shown.preview.message_id, message)
        outcome = await sending.outcome_of(channel, call, EDIT_WITHIN_S)
        chat.written_at, shown.edits = trio.current_time(), shown.edits + 1
        if not isinstance(outcome, DeliveryError):
            shown.tried, shown.text = wanted, message.text
        elif outcome.kind != "not-sent":
            # An edit that got no answer may yet arrive, after the last one, and would put half a reply in its place.
            shown.editable = outcome.kind != "permanent"
            await self._outdate(shown)
        elif outcome.retry_after_s:
            wait_s = min(outcome.retry_after_s, sending.SEND_WITHIN_S)
            self._held_until[channel.name, channel.account] = trio.current_time() + wait_s
            await self._pause(wait_s)

    async def end(
        self, row: OutboxRow, reply: Deliver, channel: Channel | None, failures: int
    ) -> tuple[Deliver, DeliveryError | None]:
        """One try to make the preview the reply's first message, or else to delete it. Returns the reply as stored."""
        await self.load()  # A load that ended after this would bring the preview back.
        shown, after = await self._find(reply.preview), replace(reply, preview="", error="")
        if shown is not None and isinstance(channel, RichChannel):
            await trio.sleep_until(self._chats[row.lane].written_at + channel.edit_gap_s)
            message_id, in_place = shown.preview.message_id, self._can_become(shown.preview, reply, channel)
            if in_place:
                call = partial(channel.edit, message_id, sending.next_message(row.id, reply, channel))
            else:
                # Some services take an edit of a deleted message without complaint.
                await self._outdate(shown)
                call = partial(channel.delete, shown.preview.route, message_id)
            outcome = await sending.outcome_of(channel, call)
            self._chats[row.lane].written_at = trio.current_time()
            if not isinstance(outcome, DeliveryError):
                after = replace(after, sent=int(in_place))
            elif _is_worth_another_try(outcome, failures):
                failed = replace(reply, error=str(outcome))
                await self._save([(row.id, replace(row, effect=failed))])
                return failed, outcome
            elif in_place:
                await self._outdate(shown)
                return reply, None
            else:
                log.warning("A preview of %s stays in its chat: %s", reply.key, outcome)
        rest = replace(row, effect=after) if after.sent < after.messages else None
        await self._save([(reply.preview, None), (row.id, rest)])
        self._forget(row.lane, reply.preview)
        return after, None

    def _can_become(self, preview: Preview, reply: Deliver, channel: RichChannel) -> bool:
        """A question with buttons has to notify, and no edit changes what a message replies to."""
        if preview.outdated or not reply.parts or reply.buttons or reply.reply_to != preview.reply_to:
            return False
        return channel.preview != "progress" or reply.since - preview.since <= STATUS_WATCHED_MS

    async def _find(self, row_id: str) -> _Shown | None:
        # The store is asked, since the row may have been erased, or saved by a Courier that has since restarted.
        row = await self._store.read("previews", partial(outbox.find, row_id=row_id))
        if row is None or not isinstance(row.effect, Preview) or not row.effect.message_id:
            return None
        return self._add(row)

    def _forget(self, lane: str, row_id: str) -> None:
        if (chat := self._chats.get(lane)) is not None:
            chat.shown.pop(row_id, None)
            if not chat.shown:
                del self._chats[lane]

    async def _message(self, row_id: str, preview: Preview, text: str, channel: RichChannel) -> Outgoing:
        parts = await self._splitter.parts_of(channel, text, verbatim=preview.verbatim)
        key = sending.key_of(row_id, 0)
        return Outgoing(
            route=preview.route, key=key, text=parts[0], verbatim=preview.verbatim, reply_to=preview.reply_to
        )


def _is_worth_another_try(error: DeliveryError, failures: int) -> bool:
    """A service that is down would not take the reply either. One that fails only this call must not hold that up."""
    return error.kind == "not-sent" or (error.kind == "unknown" and failures < UNKNOWN_TRIES)
