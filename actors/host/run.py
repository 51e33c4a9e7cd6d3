"""A handle on one input, from its acknowledgement to its end."""

import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from actors.agent.agent import Agent
from actors.core.client_tools import checked_results, checked_tools
from actors.events import Ended, RunEvent
from actors.host import placement
from actors.host.run_events import Reader, rebuilt
from actors.model import shapes
from actors.model.addresses import Address
from actors.model.agent_commands import FindRun, GetHistory
from actors.model.client_tools import ClientTools
from actors.model.commands import Resolve
from actors.model.errors import NotFound, Refused, Unavailable
from actors.model.inputs import Outcome
from actors.model.text import safe_text
from actors.model.transcript import Entry, ToolResult
from actors.model.validation import check_names, checked

T = TypeVar("T")

VALUE_MAX_CHARS = 1 << 20
REBUILT_MAX_ENTRIES = 5000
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
        if ended is None or ended.waits:
            self.seen = await placement.ask(self._owner, find)
            return self.seen
        with suppress(NotFound, Unavailable):  # A detached call may have come to another wait since the end.
            ended = replace(ended, waits=(await placement.ask(self._owner, find)).waits)
        self.seen = ended
        return ended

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

    async def give_results(
        self, wait_id: str, results: Sequence[str | ToolResult], *, tools: ClientTools | None = None
    ) -> None:
        """End a `client` wait, with a result for each of its calls in their order. `tools` replace the message's.

        It returns once that is committed, and cancelling it does not undo it. Repeating it is harmless, and other
        results raise `Conflict`. Raises `NotFound` if the turn ended without them.
        """
        check_names(checked(wait_id, str, "wait_id"), "wait_id")
        given = checked_results(results)
        digest = hashlib.blake2b(msgspec.msgpack.encode(given), digest_size=16).hexdigest()
        resolve = Resolve(self.id, wait_id, f'"{digest}"', given, tools and checked_tools(tools))
        await placement.ask(self._owner, resolve, (self.seen or await self.status()).key)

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

    async def events(self, after: str | None = None) -> AsyncIterator[RunEvent]:
        """The run's events, up to `Ended`: all of them, or those after the one with the id `after`.

        Any reader may begin at any time, also in a later process, and is given what it has missed from the transcript.
        A slow one gets deltas merged. One that resumes gets the text so far and the open waits again.
        """
        reader, watch = Reader(after), self._watch
        with self._following():
            await self._catch_up()
            position, must_rebuild = 0, bool(after) or watch.missing_up_to >= 0
            while True:
                happened: list[RunEvent] = []
                if must_rebuild or position < watch.missing_up_to:
                    position, must_rebuild = watch.count, False
                    happened = await self._rebuilt()
                    if watch.outcome is not None:  # Its last event is the end, which is never rebuilt.
                        position = min(position, watch.count - 1)
                else:
                    happened = [event for number, event in watch.events if number > position]
                    position = watch.count
                for event in reader.unseen(happened):
                    yield reader.take(event)
                    if isinstance(event, Ended):
                        return
                if position == watch.count:
                    await self._changed()

    async def _rebuilt(self) -> list[RunEvent]:
        """What the store says has happened to the run so far."""
        while True:
            try:
                outcome = await self.status()
                entries, streamed = await self._entries_after_message(outcome)
            except Unavailable as error:
                await self._wait_to_ask_again(error)
            else:
                return [] if entries is None else rebuilt(self.session, outcome, entries, streamed)

    async def _entries_after_message(self, outcome: Outcome) -> tuple[list[Entry] | None, str]:
        """None if its message is not in the transcript, as with one that is still queued or a chat command."""
        if outcome.status == "queued" or (outcome.status == "answered" and not outcome.seq):
            return None, ""
        entries: list[Entry] = []
        offset, streamed = 0, ""
        with suppress(NotFound):  # Its generation has been deleted.
            while len(entries) < REBUILT_MAX_ENTRIES:
                wanted = GetHistory(offset=offset, session_id=outcome.session_id or None)
                page = await placement.ask(self._owner, wanted, outcome.key)
                streamed = streamed if offset else page.streamed
                entries[:0] = [entry for entry in page.entries if not entries or entry.seq < entries[0].seq]
                if any(
                    entry.run_id == self.id and entry.role in ("user", "system") for entry in page.entries
                ):
                    first = next(n for n, entry in enumerate(entries) if entry.run_id == self.id)
                    return entries[first + 1 :], streamed
                if not entries or entries[0].seq <= 1:
                    break
                offset = page.total - entries[0].seq + 1
                if outcome.seq and entries[0].seq > outcome.seq + 1:
                    entries, offset = [], page.total - outcome.seq
        return None, ""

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
            except Unavailable as error:
                await self._wait_to_ask_again(error)
        self._note_end()

    async def _wait_to_ask_again(self, error: Unavailable) -> None:
        """The run's agent is restarting, or moving to another node. Raises `error` if it is not coming back."""
        if self._hub.closed or self._owner.down or self.agent not in self._agents:
            raise error
        if not await self._owner.wait_for_restart():
            await trio.sleep(RETRY_S)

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
