"""A stored reply as the messages that its channel is given, and one call to that channel."""

import hashlib
from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from actors.model.channel import Channel, DeliveryError
from actors.model.outbox import Deliver
from actors.model.rich_channel import Outgoing, RichChannel
from actors.model.text import safe_text, split
from actors.model.validation import checked
from actors.runtime.deadlines import stop_if_overdue
from actors.runtime.descriptors import is_shortage
from actors.runtime.supervision import report_failure

SEND_WITHIN_S = 60
MESSAGE_ID_MAX_CHARS = 1000
SHORT_TEXT_CHARS = 1000
"""A longer text is split in a thread, since parsing its Markdown can take seconds."""
SPLITS_AT_ONCE = 2
"""Each such thread competes with the event loop for the interpreter."""


class Splitter:
    """Has channels cut texts into messages. `inline` says that nothing may run in a thread."""

    def __init__(self, *, inline: bool) -> None:
        self._inline, self._threads = inline, trio.CapacityLimiter(SPLITS_AT_ONCE)

    async def parts_of(self, channel: Channel, text: str, *, verbatim: bool) -> tuple[str, ...]:
        """A channel that cannot cut a text does not lose it."""
        if text and isinstance(channel, RichChannel):
            try:
                given = await self._ask(channel, text, verbatim)
                parts = checked(given, tuple[str, ...], "The parts")
                if kept := tuple(safe_text(part) for part in parts if part.strip()):
                    return kept
            except Exception as error:  # noqa: BLE001 - a channel's bug must not block its chat
                report_failure(f"Splitting a reply for the channel {channel.name}", error)
        return split(text, channel.max_chars)

    async def cut_to_size(self, reply: Deliver, channel: Channel) -> Deliver:
        if not reply.uncut:
            return reply
        parts = await self.parts_of(channel, "".join(reply.parts), verbatim=reply.verbatim)
        return replace(reply, parts=parts, uncut=False)

    async def _ask(self, channel: RichChannel, text: str, verbatim: bool) -> tuple[str, ...]:
        def cut() -> tuple[str, ...]:
            return tuple(channel.split(text, verbatim=verbatim))

        if self._inline or len(text) <= SHORT_TEXT_CHARS:
            return cut()
        return await trio.to_thread.run_sync(cut, abandon_on_cancel=True, limiter=self._threads)


def key_of(row_id: str, number: int) -> str:
    return hashlib.sha256(f"{row_id} {number}".encode()).hexdigest()[:32]


def next_message(row_id: str, reply: Deliver, channel: Channel) -> Outgoing:
    number, texts = reply.sent, len(reply.parts)
    has_buttons = number == texts - 1 and isinstance(channel, RichChannel) and channel.has_buttons
    return Outgoing(
        route=reply.route,
        key=key_of(row_id, number),
        text=reply.parts[number] if number < texts else "",
        verbatim=reply.verbatim,
        file=reply.files[number - texts] if number >= texts else None,
        reply_to=reply.reply_to if number == 0 or reply.all_reply else "",
        buttons=reply.buttons if has_buttons else (),
        silent=reply.silent,
    )


async def post(channel: Channel, message: Outgoing) -> str:
    """Returns the message's id, or nothing if the channel does not tell it."""
    if not isinstance(channel, RichChannel):
        if message.file is not None:
            raise DeliveryError(f"The channel {channel.name} cannot send files.", "permanent")
        await channel.send(message.route, message.text, message.key)
        return ""
    message_id: object = await channel.post(message)
    is_usable = isinstance(message_id, str | int) and len(str(message_id)) <= MESSAGE_ID_MAX_CHARS
    return safe_text(str(message_id)) if is_usable else ""


async def outcome_of(
    channel: Channel, call: Callable[[], Awaitable[str | None]], within_s: float = SEND_WITHIN_S
) -> str | DeliveryError:
    """What a call to a channel returns, or why it failed."""
    await stop_if_overdue()
    try:
        with trio.move_on_after(within_s):
            return await call() or ""
    except DeliveryError as error:
        return error
    except Exception as error:  # noqa: BLE001 - a channel's bug is its send's failure
        if is_shortage(error):
            return DeliveryError("The gateway has no more open files.", "not-sent")
        report_failure(f"The channel {channel.name}", error)
        return DeliveryError(f"The channel failed with {type(error).__name__}.", "unknown")
    return DeliveryError(f"The channel did not answer in {within_s:g} s.", "unknown")
