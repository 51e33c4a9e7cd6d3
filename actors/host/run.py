"""A handle on one input, from its acknowledgement to its end."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.events import Delta, Ended, RunEvent
from actors.host import placement
from actors.model import shapes
from actors.model.addresses import Address
from actors.model.agent_commands import FindRun
from actors.model.commands import Resolve
from actors.model.errors import Refused, Unavailable
from actors.model.inputs import Outcome
from actors.model.text import safe_text
from actors.model.validation import check_names, checked

T = TypeVar("T")

VALUE_MAX_CHARS = 1 << 20
RETRY_S = 0.25
LOOK_AGAIN_S = 2
"""In a cluster, a waiter looks its run up this often, because a node can die between a commit and its event."""


class Run:
    """Made by `Host.send` and `Host.run`. Dropping it, or cancelling a wait on it, does not stop the turn."""

    def __init__(self, agent: Agent, run_id: str, incognito: bool, agents: Mapping[str, Agent]) -> None:
        self.id, self.agent = run_id, agent.id
        self.repeat = False
        """Whether `Host.send` found the input already there."""
        self.seen: Outcome | None = None
        """The run's status when it was acknowledged, or last looked up."""
        self._first_owner, self._agents = agent, agents
        self._incognito, self._hub = incognito, agent.shared.hub
        self._watch = self._hub.watch(agent.id, run_id, incognito)

    @property
    def _owner(self) -> Agent:
        """Look the agent up each time, because it may have been removed and added again."""
        return self._agents.get(self.agent, self._first_owner)

    @property
    def session(self) -> Address:
        """The run's session, which is known once the run is acknowledged or has been looked up."""
        if self.seen is None:
            raise RuntimeError("The run has not been looked up yet. Await its status() first.")
        return Address(self.agent, self.seen.key)

    async def status(self) -> Outcome:
        """How far the run has come. Raises `NotFound` for an id that the agent does not have."""
        find = FindRun(safe_text(self.id), self._incognito)
        ended = self._watch.outcome
        self.seen = ended if ended is not None and not ended.waits else await placement.ask(self._owner, find)
        return self.seen

    async def resolve(self, wait_id: str, value: object = None) -> None:
        """End one of the run's waits: an approval with True or False, and a `wait_for` with any JSON value.

        It returns once that is committed, and cancelling it does not undo it. Repeating it is harmless, and another
        value raises `Conflict`. A `wait_for` may be resolved by its name before the tool has come to it.
        """
        check_names(checked(wait_id, str, "wait_id"), "wait_id")
        text = msgspec.json.encode(shapes.to_json(value), order="sorted").decode()
        if len(text) > VALUE_MAX_CHARS:
            raise Refused(
                f"The value has more than {VALUE_MAX_CHARS:,} characters as JSON. Give a smaller one."
            )
        key = (self.seen or await self.status()).key
        await placement.ask(self._owner, Resolve(self.id, wait_id, text), key)

    async def output(self, kind: type[T]) -> T:
        """Wait for the run's end, and return its answer as a `kind`. Raises `Refused` if it has no such answer."""
        outcome = await self.result()
        if outcome.status != "answered":
            raise Refused(f"The run has no output, since it ended as {outcome.status}. {outcome.error}")
        try:
            return shapes.from_json(msgspec.json.decode(outcome.text), kind)
        except (msgspec.DecodeError, shapes.Mismatch):
            raise Refused(
                "The run's answer is not of that type. Give the same type to send, as output=."
            ) from None

    async def result(self) -> Outcome:
        """Wait for the run's end. Raises `Unavailable` if the host closes first; it then goes on at the next start."""
        with self._following():
            await self._catch_up()
            while self._watch.outcome is None:
                await self._changed()
        return self._watch.outcome

    async def events(self) -> AsyncIterator[RunEvent]:
        """The run's events, up to `Ended`. A slow reader gets deltas merged, and the last 1,000 events."""
        with self._following():
            await self._catch_up()
            position, shown = 0, ""
            while True:
                for number, event in [item for item in self._watch.events if item[0] > position]:
                    position = number
                    if isinstance(event, Delta):
                        goes_on = event.text.startswith(shown) and not (event.replace and shown)
                        added = event.text[len(shown) :] if goes_on else event.text
                        event = replace(event, added=added, replace=not goes_on)
                        shown = event.text
                    yield event
                    if isinstance(event, Ended):
                        return
                if position == self._watch.count:
                    await self._changed()

    def _following(self) -> AbstractContextManager[None]:
        cluster = self._owner.elsewhere
        return nullcontext() if cluster is None else cluster.following(self.id)

    async def _catch_up(self) -> None:
        """Look the run up. The watch was set first, so either the look-up or the watch sees the run's end."""
        if self.seen is not None and self._owner.elsewhere is not None and not self.seen.ended:
            await self._look_again()  # Events from the run's node were not relayed until now.
        while self.seen is None:
            try:
                await self.status()
            except Unavailable:  # Its agent is restarting, or moving.
                if self._hub.closed or self._owner.down or self.agent not in self._agents:
                    raise
                if not await self._owner.wait_for_restart():
                    await trio.sleep(RETRY_S)
        self._note_end()

    async def _look_again(self) -> None:
        with suppress(Unavailable):
            await self.status()

    def _note_end(self) -> None:
        if self.seen is not None and self.seen.ended:
            self._watch.add(Ended(self.session, (self.id,), self.seen))

    async def _changed(self) -> None:
        if self._hub.closed:
            await trio.lowlevel.checkpoint_if_cancelled()  # The same cancellation may be what closed it.
            raise Unavailable("The host has closed. The run goes on when it is next opened.")
        if self._owner.shared.cluster is None:
            await self._watch.changed()
            return
        with trio.move_on_after(LOOK_AGAIN_S):
            await self._watch.changed()
            return
        await self._look_again()
        self._note_end()
