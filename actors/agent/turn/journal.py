"""The record of one of the model's calls, with which its tool can be run again from its start.

Each operation of the tool has a name that is the same in every run. One that is in the record returns what it
returned before. A new one may begin only once the whole record has been asked for: a tool that goes another way than
it did before could otherwise repeat an effect under a new name.

A wait that is not over blocks. Once nothing else of the call is under way, the tool is unwound by cancelling it.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

import msgspec
import trio

from actors.agent.turn.attempt import Attempt
from actors.model.records import StepRecord, StoredWait
from actors.model.tool import ToolError
from actors.model.transcript import ToolCall
from actors.model.turn_commands import OpenWait, RecordSteps
from actors.runtime.gauge import Gauge

T = TypeVar("T")

STEPS_MAX = 10_000
CATCH_UP_S = 2
"""How long a new operation waits for the tool's other tasks to come to their recorded ones."""
SETTLE_PASSES = 10
"""The passes of the loop that a tool's other tasks get to begin an operation before it is unwound."""


class Journal:
    """`call` is the model's call. The calls that are nested in it share its journal."""

    def __init__(self, attempt: Attempt, call: ToolCall, call_id: str, steps: list[StepRecord]) -> None:
        self.call, self.call_id = call, call_id
        self.scope = trio.CancelScope()
        """It is cancelled to unwind the tool."""
        self.blocked_on: list[str] = []
        self.departure: ToolError | None = None
        self._attempt = attempt
        self._steps = {step.name: step for step in steps}
        self._unsaved: list[StepRecord] = []
        self._unreplayed = self._steps.keys() | {
            stored.name for stored in attempt.waits.values() if stored.call_id == call_id
        }
        self._caught_up = trio.Event()
        self._busy = Gauge()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The tool is not unwound while the block lasts."""
        self._busy.increment()
        try:
            yield
        finally:
            self._busy.decrement()

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Inside `busy`: a part that may be unwound after all."""
        self._busy.decrement()
        try:
            yield
        finally:
            self._busy.increment()

    def recorded(self, name: str) -> StepRecord | None:
        self._note_replayed([name])
        return self._steps.get(name)

    async def unless_given_up(self, name: str, operation: Callable[[], Awaitable[T]]) -> T:
        """An operation that the tool has cancelled, as in a race or at a timeout, waits to be cancelled again.

        Otherwise the loser of a race could win it in a later run, or begin a second time.
        """
        given_up = f"{name} given up"
        if given_up in self._steps:
            self._note_replayed([name, *self._unreplayed_of(name)])
            await trio.sleep_forever()
        try:
            return await operation()
        except trio.Cancelled:
            if not self.scope.cancel_called:
                self._note_replayed(self._unreplayed_of(name))
                self.note(given_up, "returned")
            raise

    def has_begun(self, call: ToolCall) -> bool:
        """Whether the record holds operations of this call that have yet to be asked for."""
        return bool(self._unreplayed_of(call.id))

    def skip_nested(self, nested: ToolCall) -> None:
        """The nested call has its result, so its own operations will not be asked for."""
        self._note_replayed(self._unreplayed_of(nested.id))

    def _unreplayed_of(self, owner: str) -> list[str]:
        return [name for name in self._unreplayed if name.startswith((f"{owner} ", f"{owner}/"))]

    def stored_wait(self, name: str) -> StoredWait | None:
        waits = self._attempt.waits.values()
        return next((one for one in waits if one.call_id == self.call_id and one.name == name), None)

    async def allow_new(self) -> None:
        """Call it before an operation that is not in the record. Raises `ToolError` if that may not begin."""
        await self._catch_up()
        if self.scope.cancel_called:
            await trio.lowlevel.checkpoint()
            raise ToolError("The tool is being unwound to wait, so it can begin nothing more.")
        if len(self._steps) >= STEPS_MAX:
            raise ToolError(f"A call may record at most {STEPS_MAX:,} steps. Split its work.")

    def check_replayed(self) -> None:
        """Call it once the tool has returned."""
        if self._unreplayed:
            self._depart()
        if self.departure is not None:
            raise self.departure

    def note(self, name: str, state: Literal["started", "returned", "raised"], value: object = None) -> None:
        """Add to the record. It is committed with the next `save`, which is soon enough for what can be found again."""
        text = msgspec.json.encode(value).decode()
        self._steps[name] = StepRecord(self.call_id, name, self._attempt.address.key, state, text)
        self._unsaved.append(self._steps[name])

    async def save(self) -> None:
        if self._unsaved:
            steps, self._unsaved = tuple(self._unsaved), []
            await self._attempt.ask(RecordSteps(steps))

    async def wait(self, wanted: OpenWait) -> StoredWait:
        """Return the wait if it is over, and otherwise unwind the tool."""
        self._note_replayed([wanted.name])
        if self.stored_wait(wanted.name) is None:
            await self.allow_new()
            with self.busy():
                await self.save()
                await self._attempt.ask(wanted)
        stored = self.stored_wait(wanted.name)
        assert stored is not None
        if stored.end is not None:
            return stored
        self.blocked_on.append(wanted.name)
        try:
            await self._catch_up()
            await self._until_settled()
            self.scope.cancel()
            await trio.lowlevel.checkpoint()
        finally:
            if not self.scope.cancel_called:
                self.blocked_on.remove(wanted.name)
        raise ToolError("The tool is being unwound to wait.")  # Only a shielded task gets here.

    async def _until_settled(self) -> None:
        passes = 0
        while passes < SETTLE_PASSES:
            await trio.lowlevel.checkpoint()
            passes = 0 if self._busy.value else passes + 1
            await self._busy.wait_until_at_most(0)

    async def _catch_up(self) -> None:
        if self._unreplayed and self.departure is None:
            with trio.move_on_after(CATCH_UP_S):
                await self._caught_up.wait()
            if self._unreplayed:
                self._depart()
        if self.departure is not None:
            raise self.departure

    def _note_replayed(self, names: list[str]) -> None:
        self._unreplayed.difference_update(names)
        if not self._unreplayed:
            self._caught_up.set()

    def _depart(self) -> None:
        self.departure = ToolError(
            f"The tool ran again, and did not come to its recorded {min(self._unreplayed).partition(' ')[2]}. "
            "So it was stopped, and began nothing new. A tool must make the same steps and waits each time it runs."
        )
