"""A tool's messages to chats.

The outbox row and the journal's record of it are one commit. So a call that runs again finds the record, and sends
nothing, even if the row has been delivered and removed since.
"""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.agent.turn.journal import Journal
from actors.core.delivery import as_delivery, channel_id, fingerprint, lane_of, reply_for
from actors.core.files import without_data
from actors.core.turn.shown import shown
from actors.model.addresses import Route
from actors.model.attachments import Attachment
from actors.model.errors import Refused, Unavailable
from actors.model.outbox import Delivery, OutboxRow
from actors.model.records import StepRecord
from actors.model.settings import setting
from actors.model.turn_commands import SendToChat
from actors.store import outbox

TEXT_MAX_CHARS = 50_000
LOOK_AFTER_S = (0.02, 1)
"""The first pause before a look at the outbox, and the longest."""


async def send_once(
    attempt: Attempt,
    journal: Journal,
    name: str,
    route: Route,
    text: str,
    wait_s: float,
    files: tuple[Attachment, ...],
    load: Callable[[], Awaitable[tuple[Attachment, ...]]],
    reply_to: str,
    silent: bool,
) -> Delivery:
    """`name` is that of the operation in the journal. `load` gives the `files` as they are to be stored."""
    key, services = attempt.address.key, attempt.services
    max_chars = services.rules.channel_limits.get(channel_id(route.channel, route.account))
    digest = hashlib.sha256(f"{journal.call_id} {name}".encode()).hexdigest()[:16]
    if (tagged := shown(text)).reply_to:  # Other tokens alone are no reason to touch a program's text.
        text = tagged.text
    reply = reply_for(services.rules, route, text, key, services.clock(), verbatim=False)
    reply = replace(reply, reply_to=reply_to, silent=silent)
    row = OutboxRow(f"reply-{digest}", lane_of(route), replace(reply, files=files))
    with journal.busy():
        if journal.recorded(name) is None:
            _check(attempt, route, text, has_channel=max_chars is not None, has_files=bool(files))
            blobs = await load()
            row = replace(row, effect=replace(reply, files=without_data(blobs)))
            await journal.allow_new()
            await journal.save()
            record = StepRecord(journal.call_id, name, key, "returned", "null")
            await attempt.ask(SendToChat(row, fingerprint(route, text), record, blobs, tagged.reply_to))
            journal.note(name, "returned")
        return await _fate(attempt, as_delivery(row), wait_s)


def _check(attempt: Attempt, route: Route, text: str, *, has_channel: bool, has_files: bool) -> None:
    if attempt.row.expires_at is not None:
        raise Refused(
            "An incognito thread stores nothing, so it cannot send to a chat. Use an ordinary session."
        )
    if not has_channel:
        raise Refused("That channel or account is not configured, or is off. Nothing was sent.")
    if not (text.strip() or has_files) or len(text) > TEXT_MAX_CHARS:
        raise Refused(f"A message to a chat is 1 to {TEXT_MAX_CHARS:,} characters of text. Nothing was sent.")
    if not attempt.services.rules.may_send_for(attempt.lead, route):
        raise Refused(
            f"The send policy ({setting('SessionPolicy.send_rules')}) denies that chat. Nothing was sent."
        )


async def _fate(attempt: Attempt, delivery: Delivery, wait_s: float) -> Delivery:
    """The Courier announces nothing, since that would cost every reply, so this looks at the row."""
    store, (pause_s, longest_s) = attempt.services.store_for(delivery.key), LOOK_AFTER_S
    with trio.move_on_after(wait_s):
        while not delivery.dead:
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, longest_s)
            try:
                row = await store.read("outbox", partial(outbox.find, row_id=delivery.id))
            except Unavailable:
                continue
            if row is None:
                return replace(delivery, sent=delivery.parts, error="")
            delivery = as_delivery(row)
    return delivery
