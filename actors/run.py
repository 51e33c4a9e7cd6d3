"""A handle on one input, from its acknowledgement to its end."""

from collections.abc import AsyncIterator, Awaitable, Callable

import trio
from msgspec.structs import replace

from actors.errors import Unavailable
from actors.events import Delta, Ended, RunEvent
from actors.messages import Address, Outcome
from actors.runtime.hub import Hub


class Run:
    """Made by `Host.send` and `Host.run`. Dropping it, or cancelling a wait on it, does not stop the turn."""

    def __init__(
        self, hub: Hub, agent: str, run_id: str, incognito: bool, look_up: Callable[[], Awaitable[Outcome]]
    ) -> None:
        self.id, self.agent = run_id, agent
        self.repeat = False
        """Whether `Host.send` found the input already there."""
        self.seen: Outcome | None = None
        """Its status when it was acknowledged, or last looked up."""
        self._hub, self._look_up = hub, look_up
        self._watch = hub.watch(agent, run_id, incognito)

    @property
    def session(self) -> Address:
        """Known once the run is acknowledged, or has been looked up."""
        if self.seen is None:
            raise RuntimeError("The run has not been looked up yet. Await its status() first.")
        return Address(self.agent, self.seen.key)

    async def status(self) -> Outcome:
        """How far it has come. Raises `NotFound` for an id that the agent does not have."""
        self.seen = self._watch.outcome or await self._look_up()
        return self.seen

    async def result(self) -> Outcome:
        """Wait for its end. Raises `Unavailable` if the host closes first; the run then goes on at the next start."""
        await self._catch_up()
        while self._watch.outcome is None:
            await self._changed()
        return self._watch.outcome

    async def events(self) -> AsyncIterator[RunEvent]:
        """What happens to it, up to `Ended`. A slow reader gets deltas merged, and the last 1,000 events."""
        await self._catch_up()
        position, shown = 0, ""
        while True:
            for number, event in [item for item in self._watch.events if item[0] > position]:
                position = number
                if isinstance(event, Delta):
                    goes_on = event.text.startswith(shown) and not (event.replace and shown)
                    event = replace(event, added=event.text[len(shown) * goes_on :], replace=not goes_on)
                    shown = event.text
                yield event
                if isinstance(event, Ended):
                    return
            if position == self._watch.count:
                await self._changed()

    async def _catch_up(self) -> None:
        """The watch was set before the look-up, so an end is in one or the other."""
        seen = self.seen or await self.status()
        if seen.ended:
            self._watch.add(Ended(self.session, (self.id,), seen))

    async def _changed(self) -> None:
        if self._hub.closed:
            await trio.lowlevel.checkpoint_if_cancelled()  # The same cancellation may be what closed it.
            raise Unavailable("The host has closed. The run goes on when it is next opened.")
        await self._watch.changed()
