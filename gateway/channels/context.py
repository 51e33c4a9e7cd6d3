"""What surrounds a chat's message: how long to wait for the rest of it, and whose words go along with it."""

from collections import OrderedDict

import trio

import actors
from gateway.channels.adapter import Adapter, Heard
from gateway.logs import log

ALBUM_WAIT_MS = 1000
CUT_WAIT_MS = 1500
FORWARD_WAIT_MS = 300
DEBOUNCE_MAX_MS = 600_000
HISTORY_MAX = 500
THREAD_WITHIN_S = 5
THREADS_KEPT = 10_000


def piece_of(adapter: Adapter, heard: Heard) -> actors.Piece:
    inbound = adapter.settings.config.messages.inbound
    by_channel = inbound.by_channel
    debounce_ms = _first(
        by_channel.get(adapter.name),
        by_channel.get(adapter.config.service),
        inbound.debounce_ms,
        adapter.debounce_ms,
    )
    wait_ms = 0 if heard.attachments else min(debounce_ms, DEBOUNCE_MAX_MS)
    # Services count in UTF-16.
    length = len(heard.text.encode("utf-16-le", "surrogatepass")) // 2
    cut = adapter.cuts_text_at is not None and length >= adapter.cuts_text_at
    if cut:
        wait_ms = max(wait_ms, CUT_WAIT_MS)
    if heard.album:
        wait_ms = max(wait_ms, ALBUM_WAIT_MS)
    if any(quote.kind == "forward" for quote in heard.quoted):
        wait_ms = max(wait_ms, FORWARD_WAIT_MS)
    return actors.Piece(wait_ms=wait_ms, album=heard.album, cut=cut)


def history_limit(adapter: Adapter) -> int:
    shared = adapter.settings.config.messages.group_chat.history_limit
    return min(_first(adapter.config.keys.history_limit, shared, adapter.history_limit), HISTORY_MAX)


def shows_strangers(adapter: Adapter) -> bool:
    """Whether the model may see the words of a group's members who may not write to it."""
    return adapter.config.keys.context_visibility in (None, "all")


def _first(*values: int | None) -> int:
    return next(value for value in values if value is not None)


class Quoter:
    def __init__(self, host: actors.Host) -> None:
        self._host = host
        self._known_threads: OrderedDict[actors.Route, None] = OrderedDict()

    async def quotes_for(self, adapter: Adapter, heard: Heard, is_command: bool) -> tuple[actors.Quoted, ...]:
        """A service does not say whether a quotation's author is allowed. So where that matters, it is left out."""
        if heard.route.kind != "direct" and not shows_strangers(adapter):
            keeps_reply = adapter.config.keys.context_visibility == "allowlist_quote"
            return tuple(quote for quote in heard.quoted if quote.kind == "forward" or keeps_reply)
        if not heard.route.thread or is_command or heard.route in self._known_threads:
            return heard.quoted
        return (*heard.quoted, *await self._of_thread(adapter, heard))

    def admitted(self, heard: Heard) -> None:
        """Its thread needs no look-up again."""
        if heard.route.thread:
            self._known_threads[heard.route] = None
            if len(self._known_threads) > THREADS_KEPT:
                self._known_threads.popitem(last=False)

    async def _of_thread(self, adapter: Adapter, heard: Heard) -> list[actors.Quoted]:
        routed = self._host.routing.route(heard.origin)
        row = await self._host.session(routed.key, routed.agent).row()
        if row is not None and row.route == heard.route:
            return []
        # A session that has other chats or threads too has heard this one's messages, and is only told where it is.
        limit = history_limit(adapter) if row is None or row.route is None else 0
        try:
            with trio.fail_after(THREAD_WITHIN_S):
                earlier = await adapter.earlier(heard, limit)
        except (actors.DeliveryError, trio.TooSlowError) as error:
            why = str(error) or "The service took too long."
            log.warning("A message on %s is answered without the start of its thread: %s", adapter.name, why)
            return []
        return [quote for quote in earlier if not quote.id or quote.id != heard.message_id]
