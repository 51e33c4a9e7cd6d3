"""The task beside a Turn that keeps its preview current. It looks at the turn now and then, so no chunk wakes it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from actors.agent.turn.attempt import Attempt
from actors.core.delivery import channel_id
from actors.core.session import previews
from actors.model.addresses import Route
from actors.model.errors import TrioclawError
from actors.model.rich_channel import PreviewMode
from actors.model.turn_commands import AttemptResult, BeginPreview

FIRST_LOOK_AFTER_S = 1
LOOK_EVERY_S = 0.5

OfferText = Callable[[Route, str, str], None]
"""Takes a preview's chat, its id and its newest text."""


async def with_preview(
    run: Callable[[Attempt], Awaitable[AttemptResult]], attempt: Attempt, offer: OfferText
) -> AttemptResult:
    mode = previews.mode_for(attempt.services.rules, attempt.row, attempt.lead)
    if mode == "off":
        return await run(attempt)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_keep_current, attempt, mode, offer)
        result = await run(attempt)
        nursery.cancel_scope.cancel()
    return result


async def _keep_current(attempt: Attempt, mode: PreviewMode, offer: OfferText) -> None:
    route = attempt.lead.route
    assert route is not None
    # Only what fits the first message is shown. The rest need not be parsed or stored.
    max_chars = 2 * attempt.services.rules.channel_limits[channel_id(route.channel, route.account)]
    was_wanted = False
    await trio.sleep(FIRST_LOOK_AFTER_S)
    while (turn := attempt.row.turn) is not None:
        if mode == "progress":
            text = previews.status_of(turn)
        else:
            text = previews.text_of(attempt.deltas.text[:max_chars], mode)
        if text and turn.preview:
            offer(route, turn.preview, text)
        elif text and was_wanted:  # A text that is over between two looks gets no preview.
            with suppress(TrioclawError):  # The turn itself hears of whatever is wrong.
                await attempt.ask(BeginPreview(text, verbatim=mode == "progress"))
        was_wanted = bool(text) and not turn.preview
        await trio.sleep(LOOK_EVERY_S)
